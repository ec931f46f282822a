"""Loops and branches. In a traced function each is one instruction; anywhere else they are Python's."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar, cast

from mpishard.arrays.core.array import ShardedArray
from mpishard.executor.sites import user_site
from mpishard.graph.control.nesting import Inner, bind_control
from mpishard.graph.control.originals import Originals
from mpishard.graph.control.state import Tree, UnlikeError, fitted, shown
from mpishard.graph.control.subgraphs import cond_p, fori_loop_p, while_loop_p
from mpishard.graph.trace.builder import Builder, tracing
from mpishard.graph.trace.numbers import Number
from mpishard.graph.trace.signature import signature_of
from mpishard.graph.trace.trees import flatten, unflatten

T = TypeVar("T")


def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Any, T], T], init_val: T) -> T:
    """`for i in range(lower, upper): state = body_fun(i, state)`, from `init_val` to the last state.

    In a pure function under `jit` the body is compiled once, and the bounds may be run-time
    values. The state may be nested, and keeps its shapes, dtypes and shardings; a Python number in
    it may become an array's scalar. A body that needs the value of `i`, as `x[i]` does, is unrolled
    if the bounds are known.
    """
    if tracer := tracing():
        for bound in (lower, upper):
            _check_bound(bound)
        try:
            loop = _Loop(tracer, body_fun, init_val, index=[0])
        except Exception as error:  # Unrolled, the body either works or raises as it does eagerly.
            if isinstance(error, UnlikeError) or not all(map(_is_known, (lower, upper))):
                raise
        else:
            return loop.results(
                bind_control(fori_loop_p, (lower, upper), loop.state, body=loop.body)
            )
    for index in range(lower, upper):
        init_val = body_fun(index, init_val)
    return init_val


def while_loop(cond_fun: Callable[[T], Any], body_fun: Callable[[T], T], init_val: T) -> T:
    """`while cond_fun(state): state = body_fun(state)`, from `init_val` to the last state.

    Under `jit` both functions are compiled once. The state is as in `fori_loop`.
    """
    if not (tracer := tracing()):
        while cond_fun(init_val):
            init_val = body_fun(init_val)
        return init_val
    loop = _Loop(tracer, body_fun, init_val)
    test = loop.traced(lambda state: _flag(cond_fun(state)))
    test.close(test.returned.signatures)
    return loop.results(bind_control(while_loop_p, (), loop.state, test=test, body=loop.body))


def cond(pred: Any, true_fun: Callable[..., T], false_fun: Callable[..., T], *operands: Any) -> T:
    """`true_fun(*operands) if pred else false_fun(*operands)`.

    Under `jit`, `pred` may depend on arrays. Both functions are then compiled, one of them runs, and
    their results must agree in nesting, shapes and dtypes. They get the first one's shardings.
    """
    if not tracing() or type(pred) not in (ShardedArray, Number):
        return true_fun(*operands) if pred else false_fun(*operands)
    flag, originals = _flag(pred), Originals()
    leaves, structure = flatten(operands)

    def traced(branch: Callable[..., T]) -> Inner:
        return Inner(lambda: branch(*originals.lent(operands, unflatten(structure, leaves))))

    first, second = traced(true_fun), traced(false_fun)
    tree = first.returned
    signatures = tree.joined(
        tree.signatures, second.returned, "one branch of cond gives {}, the other {}"
    )
    first.close(signatures)
    second.close(signatures)
    found = bind_control(cond_p, [flag], (), body=first, otherwise=second)
    result = tree.holding(list(map(shown, signatures, found, tree.leaves)))
    return cast(T, originals.restored(result, tree.whole, second.returned.whole))


class _Loop(Generic[T]):
    """A body, traced until its state has signatures that it keeps. They only widen, so that is soon."""

    def __init__(
        self, tracer: Builder, body: Callable[..., Any], state: T, index: Sequence[int] = ()
    ) -> None:
        self._tree = tree = Tree(tracer, state)
        self._originals, self._signatures, settled = Originals(), tree.signatures, False
        while not settled:
            self.body = self.traced(body, index)
            change = "the loop's state has {} at first, but {} after the body"
            signatures = tree.joined(self._signatures, self.body.returned, change)
            self._signatures, settled = signatures, signatures == self._signatures
        self.body.close(signatures)
        self.body.check_copies_unseen(self.body.graph.inputs[len(index) :])
        self.state = list(map(fitted, signatures, tree.leaves))

    def traced(self, function: Callable[..., Any], index: Sequence[int] = ()) -> Inner:
        def on_leaves(*leaves: Any) -> Any:
            state = self._tree.holding(leaves[len(index) :])
            return function(*leaves[: len(index)], self._originals.lent(self._tree.whole, state))

        return Inner(
            on_leaves, [*map(signature_of, index), *self._signatures], [*index, *self._tree.leaves]
        )

    def results(self, found: Sequence[Any]) -> T:
        leaves = map(shown, self._signatures, found, self.body.returned.leaves)
        state, originals = self._tree.whole, self._originals
        no_trip, some_trips = originals.lent(state, state), self.body.returned.whole
        return cast(T, originals.restored(self._tree.holding(list(leaves)), no_trip, some_trips))


def _check_bound(bound: Any) -> None:
    if type(bound) not in (ShardedArray, Number):
        operator.index(bound)
    elif (signature := signature_of(bound)).spec.shape or signature.spec.dtype.kind not in "biu":
        raise TypeError(
            f"{user_site()}: a bound of fori_loop must be a single integer, but is {signature}.\n"
            "Convert it with astype(int)."
        )


def _is_known(bound: Any) -> bool:
    return bound._guards is not None if type(bound) is Number else type(bound) is not ShardedArray


def _flag(value: Any) -> Any:
    if type(value) is not ShardedArray:
        return value if type(value) is Number else bool(value)
    if value.size != 1:
        raise TypeError(
            f"{user_site()}: a condition must be a single value, but is {signature_of(value)}.\n"
            "Use .any() or .all(); or numpy.where, to choose element by element."
        )
    return value[(0,) * value.ndim] if value.ndim else value

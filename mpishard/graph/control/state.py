"""The values that a loop carries or a branch returns, which must keep their signatures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mpishard.arrays.core.aliases import Alias, Memory
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.elementwise import assign
from mpishard.executor.sites import user_site
from mpishard.graph.trace.builder import Builder, Traced
from mpishard.graph.trace.guards import is_number
from mpishard.graph.trace.numbers import Number, number_p
from mpishard.graph.trace.signature import Signature, is_plain_array, signature_of
from mpishard.graph.trace.trees import flatten, unflatten
from mpishard.ops.core import Plain, bind
from mpishard.ops.creation.basic import empty_p


class UnlikeError(TypeError):
    """A loop's state changes in kind, or two branches' results differ in it."""


class Tree:
    """A loop's state or a branch's result: the leaves that vary, and all the rest."""

    def __init__(self, tracer: Builder, tree: Any) -> None:
        self.whole = tree
        self._all, self._structure = flatten(tree)
        self.leaves = [_lifted(tracer, each) for each in self._all if varies(each)]
        self.signatures = list(map(signature_of, self.leaves))

    def holding(self, leaves: Sequence[Any]) -> Any:
        new = iter(leaves)
        return unflatten(self._structure, (next(new) if varies(x) else x for x in self._all))

    def joined(self, signatures: Sequence[Signature], other: Tree, what: str) -> list[Signature]:
        """The signatures that hold both these and the other's. `what` has a gap for each of the two."""

        def differ(first: str, second: str, advice: str) -> TypeError:
            return UnlikeError(f"{user_site()}: {what.format(first, second)}.\n{advice}")

        if self._structure != other._structure:
            raise differ(self._outline(), other._outline(), "Under jit both must be nested alike.")
        for a, b in zip(self._all, other._all):
            if varies(a) != varies(b) or not (varies(a) or a is b or a == b):
                raise differ(repr(a), repr(b), "Under jit only arrays and numbers can differ.")
        found = []
        for first, second in zip(signatures, other.signatures):
            if (signature := first.joined(second)) is None:
                advice = "Under jit both need one shape and dtype: see astype, and ms.zeros_like."
                raise differ(str(first), str(second), advice)
            found.append(signature)
        return found

    def _outline(self) -> str:
        return repr(unflatten(self._structure, ["*"] * len(self._all))).replace("'*'", "*")


def fitted(signature: Signature, leaf: Any) -> Any:
    """The leaf itself, or a copy that has this spec."""
    spec = signature.spec
    if signature_of(leaf).spec == spec:
        return leaf
    if isinstance(spec, Plain):
        return Number(bind(number_p, leaf, function=spec.weak or spec.dtype.type, spec=spec))
    if type(leaf) is ShardedArray:
        return leaf.reshard(spec.sharding)
    element = ShardedArray(bind(empty_p, spec=spec))
    assign(element, leaf)
    return element


def shown(signature: Signature, traced: Traced, like: Any) -> Any:
    """What the user's function gets for a value. It keeps count of writes with `like`."""
    if isinstance(signature.spec, Plain):
        return Number(traced)
    traced.is_scalar, traced.is_plain = signature.is_scalar, signature.is_plain
    if type(like) is not ShardedArray:
        return ShardedArray(traced)
    memory, _, writeable = like._aliased()
    if like._value.spec != signature.spec:
        memory = memory.twin(None)
    if memory.regular != signature.regular:
        memory = Memory(signature.regular)
    return ShardedArray(traced, Alias(memory, signature.strides, writeable))


def varies(leaf: Any) -> bool:
    """Whether it can be a run-time value, unlike None or a string."""
    return type(leaf) in (ShardedArray, Number) or is_number(leaf) or is_plain_array(leaf)


def _lifted(tracer: Builder, leaf: Any) -> Any:
    return tracer.replicated(leaf) if is_plain_array(leaf) else leaf


def operand_for(leaf: Any) -> Any:
    """Unlike an operation, control flow hands a partial array on as it is."""
    return leaf._base if type(leaf) is ShardedArray else leaf

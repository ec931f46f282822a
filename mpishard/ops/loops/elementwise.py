"""Functions of single elements, with broadcasting: into a new array, or into a given one.

Each is a loop of one node. Operands that are in place take a short way past the engine.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mpishard.executor.context import place_of
from mpishard.executor.memory import pool
from mpishard.executor.memory.buffers import Array
from mpishard.executor.memory.temporaries import row_by_row
from mpishard.layout.box import Shape, shape_of
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import (
    ERRSTATE,
    Block,
    Frame,
    Plan,
    Primitive,
    Routine,
    Spec,
    check_complete,
    guarded,
)
from mpishard.ops.core.operands import no_elements
from mpishard.ops.loops.engine import LoopRoutine
from mpishard.ops.loops.loop import Input, Loop, Node, Output
from mpishard.ops.loops.plan import PlacedLoop
from mpishard.ops.loops.scalar import NUMPY_OPTIONS, Options, cast, scalar_op, unknown_option
from mpishard.ops.sharding.fetch import Fetch
from mpishard.ops.sharding.partition import Partition, partition
from mpishard.ops.sharding.rule import Rule, broadcast_dims


def _plan_new(*specs: Spec, function: Callable[..., Any], options: Options = ()) -> Plan:
    """The result lies as the first split operand of full shape does, halo included."""
    found = function(*map(no_elements, specs), **dict(options))
    shape = np.broadcast_shapes(*(spec.shape for spec in specs))
    dtypes = [each.dtype for each in (found if isinstance(found, tuple) else [found])]
    sharded = {n: spec for n, spec in enumerate(specs) if isinstance(spec, ArraySpec)}
    split = [n for n, spec in sharded.items() if any(spec.sharding.axes)]
    lead = next((n for n in split or sharded if sharded[n].shape == shape), None)
    if lead is not None and not split:  # Among views of single rows, any; else a replicated one.
        full = (n for n in sharded if sharded[n].shape == shape)
        lead = max(full, key=lambda n: sharded[n].sharding.mesh.size)
    divided = partition("elementwise", _rule(function, specs, shape, dtypes), specs, lead)
    results = [divided.result(number) for number in range(len(dtypes))]
    if lead is not None:
        sharding = sharded[lead].sharding
        sharding = sharding._replace(partial=()) if sharding.partial else sharding
        results = [spec._replace(sharding=sharding) for spec in results]
    return _plan(divided, tuple(results), function, options)


def _plan_update(
    out: ArraySpec,
    *specs: Spec,
    function: Callable[..., Any],
    options: Options = (),
    masked: bool = False,
) -> Plan:
    check_complete(out)
    _call(np, function, options, masked, list(map(no_elements, specs)), [no_elements(out)])
    if np.broadcast_shapes(out.shape, *(spec.shape for spec in specs)) != out.shape:
        shapes = " and ".join(str(spec.shape) for spec in specs)
        raise ValueError(f"could not broadcast input of shape {shapes} into shape {out.shape}")
    operands = (out, *specs)
    rule = _rule(function, operands, out.shape, [out.dtype])
    divided = partition("update", rule, operands, lead=0)
    return _plan(divided, (), function, options, masked)


def _plan(
    divided: Partition,
    results: tuple[ArraySpec, ...],
    function: Any,
    options: Options,
    masked: bool = False,
) -> Plan:
    return Plan(
        results[0] if len(results) == 1 else results or None,
        lambda _: _Routine(divided, results, function, options, masked).fastest(),
        lambda: divided.steps,
        divided.rule.may_raise,
        divided,
    )


def _unknown(
    *specs: Spec, function: Any, options: Options = (), masked: bool = False
) -> str | None:
    return unknown_option(options, NUMPY_OPTIONS.union(scalar_op(function).options))


elementwise_p = Primitive(
    "elementwise", _plan_new, writes=(), aliases=(), any_layout=True, refusal=_unknown
)
update_p = Primitive(
    "update", _plan_update, writes=(0,), aliases=(), any_layout=True, refusal=_unknown
)
"""Writes `function(*operands)` into the first operand. `numpy.copyto` is the plain assignment.

With `masked`, it writes only where the last operand is true.
"""


def _rule(function: Any, specs: tuple[Spec, ...], shape: Shape, dtypes: list[Any]) -> Rule:
    kinds, kind = {spec.dtype.kind for spec in specs}, dtypes[0].kind
    operands = {spec.dtype.kind for spec in specs[-2:]}  # out= may have floats.
    negative_power = function is np.power and (kind == "i" or operands <= set("biu"))
    parses_text = not kinds.isdisjoint("SUO")
    needs_dates = function in (np.busday_count, np.busday_offset) or ("M" in kinds and kind in "SU")
    return Rule(
        [broadcast_dims(len(spec.shape), len(shape)) for spec in specs],
        [range(len(shape))] * len(dtypes),
        dtypes,
        may_raise=negative_power or parses_text or needs_dates,
    )


def _call(
    xp: Any, function: Any, options: Options, masked: bool, elements: list[Any], outs: list[Array]
) -> None:
    keywords = dict(options)
    mask = {"where": elements.pop()} if masked else {}
    takes_out = isinstance(function, np.ufunc) and function.__name__ != "_slice"  # Of strings.
    if function is np.copyto:
        xp.copyto(*outs, *elements, **keywords, **mask)
    elif function is cast:
        xp.copyto(*outs, *elements, casting="unsafe")
    elif takes_out and (xp is np or not (masked or len(outs) > 1)):
        # CuPy's take no where=, and through NumPy only one out=.
        function(*elements, out=tuple(outs), **keywords, **mask)
    else:
        found = function(*elements, **keywords)
        for out, each in zip(outs, found if len(outs) > 1 else [found]):
            xp.copyto(out, each, **mask)


class _Routine:
    def __init__(
        self,
        divided: Partition,
        results: tuple[ArraySpec, ...],
        function: Any,
        options: Options,
        masked: bool,
    ) -> None:
        """Without results, the first operand is written."""
        self._divided, self._place = divided, (place := place_of(divided.mesh))
        self._function, self._options, self._masked = function, options, masked
        self._frames = list(map(Frame.of, results))
        self._fetches = [
            Fetch(divided, n, place) for n in range(not results, len(divided.operands))
        ]
        call = partial(_call, place.buffers.xp, function, options, masked)
        # Elements that must be cast go through NumPy's buffer anyway, and faster through a large one.
        casts = options or len({spec.dtype for spec in divided.operands if spec.shape}) > 1
        by_rows = isinstance(function, np.ufunc) and place.device == "cpu" and not casts
        self._call = (
            row_by_row(call, shape_of(divided.result(0).layout.box(place.rank)))
            if by_rows
            else call
        )
        self._loop: LoopRoutine | None = None

    def fastest(self) -> Routine:
        function, fetches = self._function, self._fetches
        if function is np.copyto and not self._masked and fetches[0].moves:
            out, value = self._divided.operands
            # Records arrive as bytes, which would also cover the fields that a view leaves out.
            if out[:2] == value[:2] and out.dtype.names is None:
                return self._move
        if self._divided.rule.may_raise or not all(fetch.in_place for fetch in fetches):
            return self._as_loop
        if not self._frames:
            return self._in_place
        frame, *others = self._frames
        if others or frame.layout.has_halo or not frame.box:
            return self._as_loop
        # A large result comes from the pool, unless that would take a copy.
        large = frame.spec._block_bytes >= pool.LEAST_BYTES
        if isinstance(function, np.ufunc):
            return self._into_new if large or self._options else self._small_ufunc()
        return self._into_new if large and function is cast else self._whole

    def _as_loop(self, operands: tuple[Any, ...]) -> Any:
        self._loop = self._loop or self._one_node()
        return self._loop.run(operands)

    def _one_node(self) -> LoopRoutine:
        specs, space, call = self._divided.operands, self._divided.result(0), self._call
        read, dtypes = range(not self._frames, len(specs)), self._divided.rule.dtypes
        loop = Loop(
            len(space.shape),
            tuple(Input(specs[n].dtype, getattr(specs[n], "weak", None)) for n in read),
            (Node(self._function, tuple(range(len(read))), dtypes[0], self._options),),
            tuple(Output(len(read), dtype) for dtype in dtypes),
        )
        stores = (None,) * len(self._frames) or ((0, (0,) * loop.ndim),)
        reads, results = tuple((n, None) for n in read), tuple(each.spec for each in self._frames)
        writes, aliased = ((), ()) if results else ((0,), tuple(read))
        return LoopRoutine(
            PlacedLoop(specs, loop, space, reads, stores, results, writes, aliased),
            self._place,
            lambda shape, inputs, outputs: call(list(inputs), list(outputs)),
            dict(enumerate(self._fetches)),
            direct=True,
            may_raise=self._divided.rule.may_raise,
        )

    def _small_ufunc(self) -> Routine:
        function, wrap, otherwise = self._function, self._frames[0].wrap, self._as_loop

        def run(operands: tuple[Any, ...]) -> Any:
            if ERRSTATE.get(None) is not None:
                return otherwise(operands)
            elements = []
            for each in operands:  # Faster than a comprehension before Python 3.12.
                elements.append(each.local if type(each) is Block else each)
            found = function(*elements)
            return wrap(found if found.flags.c_contiguous else found.copy())

        return run

    def _whole(self, operands: tuple[Any, ...]) -> Block:
        elements = [each.local if type(each) is Block else each for each in operands]
        work = partial(self._function, *elements, **dict(self._options))
        frame = self._frames[0]
        return frame.wrap(frame.own(guarded(self._place, False, work), elements))

    def _into_new(self, operands: tuple[Any, ...]) -> Any:
        if ERRSTATE.get(None) is not None:
            return self._as_loop(operands)
        frame = self._frames[0]
        out = frame.allocate()
        self._call([each.local if type(each) is Block else each for each in operands], [out])
        return frame.wrap(out)

    def _in_place(self, operands: tuple[Any, ...]) -> Any:
        if ERRSTATE.get(None) is not None:
            return self._as_loop(operands)
        out = operands[0]
        out.before_write()
        return self._call([x.local if type(x) is Block else x for x in operands[1:]], [out.local])

    def _move(self, operands: tuple[Any, ...]) -> None:
        out, value = operands
        out.before_write()
        self._fetches[0].into(value, out.local)

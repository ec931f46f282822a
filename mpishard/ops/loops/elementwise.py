"""Functions of single elements, with broadcasting: into a new array, or into a given one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from typing import Any, TypeAlias

import numpy as np

from mpishard.executor.context import Place, place_of
from mpishard.executor.memory import pool
from mpishard.executor.memory.buffers import Array
from mpishard.executor.memory.temporaries import row_by_row
from mpishard.layout.box import Box, Index, Shape, index_of, relative, shape_of
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core.block import Block, Frame, check_complete
from mpishard.ops.core.failures import ERRSTATE, guarded
from mpishard.ops.core.operands import Spec, no_elements
from mpishard.ops.core.primitive import Prepared, Routine
from mpishard.ops.loops.functions import cast
from mpishard.ops.sharding.fetch import Fetch
from mpishard.ops.sharding.partition import Partition, partition
from mpishard.ops.sharding.rule import Rule, broadcast_dims
from mpishard.planner.reduce import Reduce
from mpishard.planner.steps import Move

Options: TypeAlias = tuple[tuple[str, Any], ...]
"""A function's keyword arguments."""


@dataclass(frozen=True)
class ElementwisePlan:
    """With `updates`, the first operand is written; with `masked`, only where the last is true."""

    partition: Partition
    function: Callable[..., Any]
    options: Options
    results: tuple[ArraySpec, ...]
    updates: bool = False
    masked: bool = False

    @property
    def result(self) -> ArraySpec | tuple[ArraySpec, ...]:
        return self.results if len(self.results) > 1 else self.results[0]

    @property
    def steps(self) -> list[Move | Reduce]:
        return self.partition.steps

    def routine(self, place: Place) -> Routine:
        return _Routine(self, place_of(self.partition.mesh)).fastest()


def _plan_new(*specs: Spec, function: Callable[..., Any], options: Options = ()) -> ElementwisePlan:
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
    return ElementwisePlan(divided, function, options, tuple(results))


def _plan_update(
    out: ArraySpec,
    *specs: Spec,
    function: Callable[..., Any],
    options: Options = (),
    masked: bool = False,
) -> ElementwisePlan:
    check_complete(out)
    _call(np, function, options, masked, list(map(no_elements, specs)), [no_elements(out)])
    if np.broadcast_shapes(out.shape, *(spec.shape for spec in specs)) != out.shape:
        shapes = " and ".join(str(spec.shape) for spec in specs)
        raise ValueError(f"could not broadcast input of shape {shapes} into shape {out.shape}")
    operands = (out, *specs)
    rule = _rule(function, operands, out.shape, [out.dtype])
    divided = partition("update", rule, operands, lead=0)
    return ElementwisePlan(divided, function, options, (out,), updates=True, masked=masked)


elementwise_p = Prepared("elementwise", _plan_new)
update_p = Prepared("update", _plan_update)
"""Writes `function(*operands)` into the first operand. `numpy.copyto` is the plain assignment."""


def _rule(function: Any, specs: tuple[Spec, ...], shape: Shape, dtypes: list[Any]) -> Rule:
    kinds, kind = {spec.dtype.kind for spec in specs}, dtypes[0].kind
    negative_power = function is np.power and kind == "i"
    parses_text = not kinds.isdisjoint("SUO") and not isinstance(function, np.ufunc)
    needs_dates = function in (np.busday_count, np.busday_offset)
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
    if function is np.copyto:
        xp.copyto(*outs, *elements, **keywords, **mask)
    elif function is cast:
        xp.copyto(*outs, *elements, casting="unsafe")
    elif isinstance(function, np.ufunc) and (xp is np or not (masked or len(outs) > 1)):
        # CuPy's take no where=, and through NumPy only one out=.
        function(*elements, out=tuple(outs), **keywords, **mask)
    else:
        found = function(*elements, **keywords)
        for out, each in zip(outs, found if len(outs) > 1 else [found]):
            xp.copyto(out, each, **mask)


class _Routine:
    def __init__(self, plan: ElementwisePlan, place: Place) -> None:
        divided = plan.partition
        self._plan, self._place, self._may_raise = plan, place, divided.rule.may_raise
        self._frames = [Frame.of(spec) for spec in plan.results]
        self._fetches = [
            Fetch(divided, n, place) for n in range(plan.updates, len(divided.operands))
        ]
        shape = shape_of(self._frames[0].box)
        call = partial(_call, place.buffers.xp, plan.function, plan.options, plan.masked)
        # Elements that must be cast go through NumPy's buffer anyway, and faster through a large one.
        casts = plan.options or len({spec.dtype for spec in divided.operands if spec.shape}) > 1
        by_rows = isinstance(plan.function, np.ufunc) and place.device == "cpu" and not casts
        self._call = row_by_row(call, shape) if by_rows else call
        self._tiles = _tiles(shape, self._fetches)

    def fastest(self) -> Routine:
        plan, frame, fetches = self._plan, self._frames[0], self._fetches
        if plan.function is np.copyto and not plan.masked and fetches[0].moves:
            out, value = plan.partition.operands
            # Records arrive as bytes, which would also cover the fields that a view leaves out.
            if out[:2] == value[:2] and out.dtype.names is None:
                return self._move
        if self._may_raise or not all(fetch.in_place for fetch in fetches):
            return self._in_tiles
        if plan.updates:
            return self._in_place
        if len(self._frames) > 1 or frame.layout.has_halo or not frame.box:
            return self._in_tiles
        # A large result comes from the pool, unless that would take a copy.
        large = frame.spec._block_bytes >= pool.LEAST_BYTES
        if isinstance(plan.function, np.ufunc):
            return self._into_new if large or plan.options else self._small_ufunc()
        return self._into_new if large and plan.function is cast else self._whole

    def _small_ufunc(self) -> Routine:
        function, wrap, otherwise = self._plan.function, self._frames[0].wrap, self._in_tiles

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
        work = partial(self._plan.function, *elements, **dict(self._plan.options))
        frame = self._frames[0]
        return frame.wrap(frame.own(guarded(self._place, False, work), elements))

    def _into_new(self, operands: tuple[Any, ...]) -> Any:
        if ERRSTATE.get(None) is not None:
            return self._in_tiles(operands)
        frame = self._frames[0]
        out = frame.allocate()
        self._call([each.local if type(each) is Block else each for each in operands], [out])
        return frame.wrap(out)

    def _in_place(self, operands: tuple[Any, ...]) -> Any:
        if ERRSTATE.get(None) is not None:
            return self._in_tiles(operands)
        out = operands[0]
        out.before_write()
        self._call(
            [each.local if type(each) is Block else each for each in operands[1:]], [out.local]
        )
        return out

    def _move(self, operands: tuple[Any, ...]) -> Any:
        out, value = operands
        out.before_write()
        self._fetches[0].into(value, out.local)
        return out

    def _in_tiles(self, operands: tuple[Any, ...]) -> Any:
        if self._plan.updates:
            results, operands = list(operands[:1]), operands[1:]
            results[0].before_write()
        else:
            results = [Block(frame.spec) for frame in self._frames]
        outs = [result.local for result in results]
        patches = [fetch.patches(operand) for fetch, operand in zip(self._fetches, operands)]
        if self._plan.updates and len(self._tiles) > 1:
            self._keep_apart(patches, outs[0])
        guarded(self._place, self._may_raise, partial(self._compute, patches, outs))
        return tuple(results) if len(results) > 1 else results[0]

    def _keep_apart(self, patches: list[list[Any]], out: Array) -> None:
        """NumPy sees to overlap within one call, but a later tile must not read an earlier's result."""
        for each in patches:
            own = each[0]
            if own is not out and np.ndim(own) and self._place.buffers.overlap(own, out):
                same = self._place.buffers.same_elements(own, out)
                each[0] = own if same else own.copy()

    def _compute(self, patches: list[list[Any]], outs: list[Array]) -> None:
        if len(self._tiles) == 1:
            self._call([each[0] for each in patches], outs)
            return
        for tile, sources in self._tiles:
            elements = [
                each[0] if index is None else each[number][index]
                for each, (number, index) in zip(patches, sources)
            ]
            self._call(elements, [out[tile] for out in outs])


def _tiles(
    shape: Shape, fetches: list[Fetch]
) -> list[tuple[Index, list[tuple[int, Index | None]]]]:
    """Cuts a block so that each tile lies within one patch of every operand, and says which."""
    cuts = [{0, length} for length in shape]
    for fetch in fetches:
        if len(fetch.boxes) > 1:
            for box in fetch.boxes:
                for ends, elements, held in zip(cuts[::-1], box[::-1], fetch.box[::-1]):
                    ends.update((elements.start, elements.stop) if len(held) > 1 else ())
    ranges = ([range(*ends) for ends in pairwise(sorted(each))] or [range(0)] for each in cuts)
    tiles = list(product(*ranges))
    if len(tiles) == 1:
        return [(index_of(tiles[0]), [])]
    return [(index_of(tile), [_source(tile, fetch) for fetch in fetches]) for tile in tiles]


def _source(tile: Box, fetch: Fetch) -> tuple[int, Index | None]:
    if not fetch.box:
        return 0, None
    own = tile[len(tile) - len(fetch.box) :]
    wanted = tuple(
        range(1) if len(held) == 1 else elements for elements, held in zip(own, fetch.box)
    )
    return next(
        (number, index_of(relative(wanted, box)))
        for number, box in enumerate(fetch.boxes)
        if all(elements.start in held for elements, held in zip(wanted, box))
    )

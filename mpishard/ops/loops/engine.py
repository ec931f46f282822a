"""A rank's share of a loop, fused or of one eager call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box, index_of, relative, shape_of, shifted, whole
from mpishard.layout.reductions import identity
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import ERRSTATE, Block, Frame, guarded
from mpishard.ops.loops.halo import Halo
from mpishard.ops.loops.lagging import Lagging
from mpishard.ops.loops.loop import Kernel, Output
from mpishard.ops.loops.plan import PlacedLoop, Shift
from mpishard.ops.loops.scalar import KINDS
from mpishard.ops.loops.tiles import tiles_of
from mpishard.ops.sharding.fetch import Fetch


class LoopRoutine:
    """`fetches` bring the broadcast inputs, by their numbers.

    A `direct` kernel is one call of NumPy's, which sees to overlap itself and takes an empty box.
    """

    def __init__(
        self,
        plan: PlacedLoop,
        place: Place,
        kernel: Kernel,
        fetches: Mapping[int, Fetch],
        direct: bool = False,
        may_raise: bool = False,
    ) -> None:
        self._plan, self._place, self._buffers = plan, place, place.buffers
        self._box = plan.space.layout.box(place.rank)
        self._shape = shape = shape_of(self._box)
        self._kernel, self._may_raise = kernel, may_raise

        self._sources: list[tuple[int, Callable[[Any], list[Any]]]] = []
        """An operand's position, and what gives its patches."""
        self._suspects: list[tuple[int, bool]] = []
        """The patches that the loop may also write, and whether they are read unshifted."""
        self._patch_count = 0
        inputs: dict[int, dict[int, Box]] = {}
        in_place: list[tuple[int, Shift]] = []
        for stencil in plan.stencils:
            halo = Halo(stencil, place)
            first = self._add_source(stencil.operand, halo, len(halo.boxes))
            if halo.in_place and stencil.operand in plan.aliased:
                self._suspects.append((first, halo.boxes == [whole(shape)]))
            for number, shift in stencil.shifts.items():
                origin = relative(_moved(self._box, shift), halo.window)
                inputs[number] = {n: relative(b, origin) for n, b in enumerate(halo.boxes, first)}
                in_place += [(stencil.operand, shift)] * halo.in_place
        for number, fetch in fetches.items():
            operand = plan.reads[number][0]
            first = self._add_source(operand, fetch.patches, len(fetch.boxes))
            if fetch.shows_operand and operand in (*plan.aliased, *plan.writes):
                self._suspects.append((first, True))
            inputs[number] = dict(enumerate(fetch.boxes, first))
        results = iter(plan.results)
        self._targets = [
            self._written(*store) if store else self._new(next(results), output)
            for store, output in zip(plan.stores, plan.loop.outputs)
        ]
        shapes = [self._shape_of(output) for output in plan.loop.outputs]
        ordered = [inputs[number] for number in range(len(inputs))]
        self._tiles = tiles_of(shape, ordered, shapes) if all(shape) or direct else []
        if direct and len(self._tiles) == 1:
            self._suspects = []
        self._lagging = self._lagging_for(in_place)
        parts = {index is None for tile in self._tiles for _, index in tile.inputs}
        self._is_one_call = len(self._tiles) == 1 and parts == {True} and not self._lagging

    def run(self, operands: tuple[Any, ...]) -> Any:
        results: list[Block] = []
        outs = [target(operands, results) for target in self._targets]
        patches: list[Any] = []
        for position, source in self._sources:
            patches += source(operands[position])
        for number, unshifted in self._suspects:
            patches[number] = self._apart(patches[number], outs, unshifted)
        if ERRSTATE.get(None) is None and not self._may_raise:
            self._compute(operands, patches, outs)
        else:
            guarded(self._place, self._may_raise, partial(self._compute, operands, patches, outs))
        return results[0] if len(results) == 1 else tuple(results) or None

    def _compute(self, operands: tuple[Any, ...], patches: list[Any], outs: list[Array]) -> None:
        if self._is_one_call:
            self._kernel(self._shape, [patches[n] for n, _ in self._tiles[0].inputs], outs)
            return
        calls = [
            (
                shape,
                [patches[n] if index is None else patches[n][index] for n, index in inputs],
                [out if index is None else out[index] for out, index in zip(outs, outputs)],
            )
            for shape, inputs, outputs in self._tiles
        ]
        if not calls:
            self._check_numbers(operands)
        elif self._lagging:
            self._lagging(calls)
        else:
            for call in calls:
                self._kernel(*call)

    def _add_source(self, operand: int, source: Any, patches: int) -> int:
        """Gives the number of its first patch."""
        first = self._patch_count
        self._sources.append((operand, source))
        self._patch_count += patches
        return first

    def _written(self, operand: int, shift: Any) -> Callable[..., Array]:
        spec = self._plan.operands[operand]
        assert isinstance(spec, ArraySpec)
        index = index_of(relative(_moved(self._box, shift), spec.layout.box(self._place.rank)))

        def target(operands: tuple[Any, ...], _: list[Block]) -> Array:
            block: Block = operands[operand]
            block.before_write()
            return block.local[index]

        return target

    def _new(self, spec: ArraySpec, output: Output) -> Callable[..., Array]:
        frame, shape = Frame.of(spec), self._shape_of(output)
        reshaped, start = output.reduction and all(self._shape), None
        if output.reduction:
            start = self._buffers.adopt(identity(KINDS[output.reduction], spec.dtype))

        def target(_: tuple[Any, ...], results: list[Block]) -> Array:
            results.append(block := frame.new())
            if start is not None:
                block.local[...] = start
            return block.local.reshape(shape) if reshaped else block.local

        return target

    def _shape_of(self, output: Output) -> tuple[int, ...]:
        return tuple(1 if dim in output.axes else n for dim, n in enumerate(self._shape))

    def _lagging_for(self, in_place: list[tuple[int, Shift]]) -> Lagging | None:
        late, behind = set(), [0] * len(self._shape)
        for number, store in enumerate(self._plan.stores):
            for operand, shift in in_place:
                if store and store[1] and store[0] == operand:
                    distances = [write - read for write, read in zip(store[1], shift)]
                    if any(distances) and all(abs(d) < n for d, n in zip(distances, self._shape)):
                        late.add(number)
                        behind = list(map(max, behind, distances))
        return Lagging(self._kernel, self._buffers, sorted(late), behind) if late else None

    def _apart(self, elements: Any, outs: list[Array], unshifted: bool) -> Any:
        buffers = self._buffers
        clash = isinstance(elements, buffers.xp.ndarray) and any(
            buffers.overlap(elements, out)
            and not (unshifted and buffers.same_elements(elements, out))
            for out in outs
        )
        return elements.copy() if clash else elements

    def _check_numbers(self, operands: tuple[Any, ...]) -> None:
        """An integer that a dtype cannot hold must raise on the ranks without elements too."""
        loop, reads = self._plan.loop, self._plan.reads
        numbers = {n: operands[reads[n][0]] for n, x in enumerate(loop.inputs) if x.weak is int}
        terms: list[Any] = [*loop.inputs, *loop.nodes]
        for function, sources, _, options in loop.nodes if numbers else ():
            if not numbers.keys().isdisjoint(sources):
                given = (numbers.get(n, np.empty(0, terms[n].dtype)) for n in sources)
                function(*given, **dict(options))


def _moved(box: Box, shift: Shift) -> Box:
    return tuple(map(shifted, box, shift))

"""A rank's share of a sweep: the halo, the cores meanwhile, and then the rims."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from operator import or_
from typing import Any

import numpy as np

from mpishard.executor.algorithms.joint import JointHalos
from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import Array
from mpishard.executor.runner import observed
from mpishard.executor.threads import in_threads
from mpishard.layout.box import Box, Index, index_of, overlap, relative, shifted, whole
from mpishard.layout.reductions import identity
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import ERRSTATE, Block, Frame, guarded
from mpishard.ops.loops.choice import Kernels
from mpishard.ops.loops.codegen import faults
from mpishard.ops.loops.device import as_argument
from mpishard.ops.loops.scalar import KINDS
from mpishard.ops.loops.sweeps.dependences import Dependences
from mpishard.ops.loops.sweeps.strips import Strips
from mpishard.ops.loops.sweeps.tiling import copies, tiles_of

Copy = tuple[int, Index, int, Index]
"""An array's number and a part of it, and then where that goes."""


class SweepRoutine:
    def __init__(
        self, plan: Dependences, results: Sequence[ArraySpec], place: Place, kernels: Kernels
    ) -> None:
        self._plan, self._place, self._buffers = plan, place, place.buffers
        self._frames, self._fields = list(map(Frame.of, results)), plan.sweep.fields
        owned = [x.layout.box(place.rank) if x.layout else whole(x.shape) for x in self._fields]
        self._held = [
            self._read_of(n, x) if n in plan.sweep.aliased else x for n, x in enumerate(owned)
        ]
        self._aliased = [
            (n, index_of(relative(self._held[n], owned[n]))) for n in plan.sweep.aliased
        ]
        self._written = [n for n in plan.lasting if self._fields[n].role == "operand"]
        moves = list(plan.halos.values())
        self._halos = JointHalos(moves, place.communicator, place.buffers) if moves else None
        tiles = tiles_of(plan, place.rank, self._held, kernels.threads)
        self._strips = [Strips(plan, each, self._held, kernels, place.buffers) for each in tiles]
        self._cores = sum(each.is_core for each in tiles)
        self._size = sum(each.size for each in self._strips)
        self._totals: dict[int, tuple[Any, Array]] = {
            write.field: (
                how.reduction,
                place.buffers.adopt(identity(KINDS[how.reduction], how.dtype)),
            )
            for stage in plan.sweep.stages
            for write, how in zip(stage.writes, stage.loop.outputs)
            if plan.sweep.is_total(write.field)
        }
        self._copies = [self._copies_of(each) for each in self._strips]
        self._integers = _integers(plan)
        self._is_simple = not (moves or self._size or self._aliased or kernels.is_compiled)

    def run(self, operands: tuple[Any, ...]) -> Any:
        results = [frame.new() for frame in self._frames]
        shared = self._shared(operands, results)
        for n, check in self._integers:
            if not 0 <= shared[n] < 128:
                check(shared[n])
        if self._is_simple and ERRSTATE.get(None) is None:
            for each in self._strips:
                each.run(shared)
        else:
            self._exchange_and_compute(shared)
        return results[0] if len(results) == 1 else tuple(results) or None

    def _shared(self, operands: tuple[Any, ...], results: list[Block]) -> list[Any]:
        """Each field's array on this rank."""
        found = []
        for _, _, role, source, *_ in self._fields:
            x = (
                operands[source]
                if role == "operand"
                else results[source]
                if role == "result"
                else source
            )
            found.append(x.local if type(x) is Block else x)
        if self._buffers.device != "cpu":
            found = [as_argument(x, self._buffers) for x in found]
        for n in self._written:
            operands[self._fields[n].source].before_write()
        for n, (_, start) in self._totals.items():
            found[n][...] = start
        return found

    def _exchange_and_compute(self, shared: list[Any]) -> None:
        halos, buffers = self._halos, self._buffers
        started = halos and halos.start([shared[n] for n in self._plan.halos])
        patches: list[Array] | None = None if halos else []

        def wait() -> list[Array]:
            nonlocal patches
            if patches is None:
                assert halos and started  # noqa: PT018
                patches = []
                patches = observed(halos, halos.finish, started)
            return patches

        try:
            for n, index in self._aliased:
                shared[n] = shared[n][index]
                if any(buffers.overlap(shared[n], shared[each]) for each in self._written):
                    shared[n] = shared[n].copy()
            if ERRSTATE.get(None) is not None and faults.need_numpy():
                wait()  # The ranks agree on an error, and no other message may be under way then.
            guarded(self._place, False, partial(self._compute, shared, wait))
        except KeyboardInterrupt:
            self._place.communicator.transport.abandon()
            raise
        except Exception:
            wait()
            raise

    def _compute(self, shared: list[Any], wait: Any) -> None:
        workspace = self._buffers.take_workspace(self._size)
        tiles, offset = [], 0
        for strips, (own, _, _) in zip(self._strips, self._copies):
            arrays = strips.arrays(shared, None if workspace is None else workspace[offset:])
            tiles.append(arrays)
            offset += strips.size
            _copy(own, shared, arrays)
            for n in self._totals.keys() & strips.tile.private:
                arrays[n][...] = self._totals[n][1]
        met = self._run(range(self._cores), tiles)
        patches = wait()
        for arrays, (_, received, _) in zip(tiles, self._copies):
            _copy(received, patches, arrays)
        for number in range(self._cores, len(tiles)):
            met |= self._run([number], tiles)
        for arrays, (_, _, finished) in zip(tiles, self._copies):
            for n, source, _, target in finished:
                if n in self._totals:
                    ufunc, total = self._totals[n][0], shared[n][target]
                    total[...] = getattr(self._buffers.xp, ufunc.__name__)(total, arrays[n][source])
                else:
                    shared[n][target] = arrays[n][source]
        self._buffers.return_workspace(workspace)
        faults.report(met)

    def _run(self, numbers: Sequence[int], tiles: list[list[Any]]) -> int:
        """Gives the faults that have not been reported."""
        tables = []
        for n in numbers:
            if table := self._strips[n].compiled(tiles[n]):
                tables.append(table.run)
            else:
                self._strips[n].run(tiles[n])
        return reduce(or_, in_threads(tables), 0)

    def _read_of(self, field: int, owned: Box) -> Box:
        """The part of its block that any stage may read."""
        return tuple(
            overlap(a, b) or range(a.start, a.start) for a, b in zip(owned, self._plan.boxes[field])
        )

    def _copies_of(self, strips: Strips) -> tuple[list[Copy], list[Copy], list[Copy]]:
        """Into a tile's arrays from the rank's blocks and from the halo; and back when it is done."""
        tile, plan, rank = strips.tile, self._plan, self._place.rank
        own, received, finished = list[Copy](), list[Copy](), list[Copy]()
        for n, box in tile.private.items():
            field, held = self._fields[n], self._held[n]
            if field.role == "operand":
                own += [(n, index_of(a), n, index_of(b)) for a, b in copies(held, box, field.shape)]
            for number, patch in enumerate(self._halos.patches if self._halos else ()):
                if list(plan.halos)[patch.move] == n:
                    route = plan.halos[n].route
                    corner = (
                        x[i].start for x, i in zip(route.windows or (), route.target.blocks[rank])
                    )
                    pairs = copies(tuple(map(shifted, patch.box, corner)), box, field.shape)
                    received += [(number, index_of(a), n, index_of(b)) for a, b in pairs]
            done = tile.box(n, "touched" if n in self._totals else "targets")
            if n in plan.lasting and all(done):
                finished.append(
                    (n, index_of(relative(done, box)), n, index_of(relative(done, held)))
                )
        return own, received, finished


def _copy(parts: list[Copy], sources: Sequence[Any], targets: Sequence[Any]) -> None:
    for source, part, target, place in parts:
        targets[target][place] = sources[source][part]


def _integers(plan: Dependences) -> list[tuple[int, Any]]:
    """An integer that a dtype cannot hold must raise on the ranks without elements too."""

    def check(function: Any, operands: list[Any], options: Any, number: int) -> None:
        function(*[number if each is None else each for each in operands], **dict(options))

    found = {}
    for stage in plan.sweep.stages:
        terms: list[Any] = [*stage.loop.inputs, *stage.loop.nodes]
        for function, sources, dtype, options in stage.loop.nodes:
            for n in sources if dtype.kind in "iu" else ():
                if getattr(terms[n], "weak", None) is int:
                    given = [None if x == n else np.empty(0, terms[x].dtype) for x in sources]
                    key = stage.reads[n].field, function, dtype
                    found[key] = key[0], partial(check, function, given, options)
    return list(found.values())

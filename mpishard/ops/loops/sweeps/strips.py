"""Takes a tile's calls through its elements, in strips that stay in cache."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array, Buffers
from mpishard.layout.box import Box, Shape, shape_of
from mpishard.ops.loops.calls import Call, Piece, pieces, rows_of
from mpishard.ops.loops.choice import Kernels
from mpishard.ops.loops.loop import Kernel
from mpishard.ops.loops.sweeps.dependences import Dependences
from mpishard.ops.loops.sweeps.tiling import Tile
from mpishard.ops.loops.sweeps.write_back import written_back

COMPILED_ELEMENTS = 1 << 12
"""Of a strip, where machine code makes the calls."""
PYTHON_ELEMENTS = 1 << 16
"""Enough to hide the cost of a call from Python."""
_LINE, _PAGE = 64, 4096
_WIDER = {np.dtype("f4"): np.dtype("f8"), np.dtype("c8"): np.dtype("c16")}


class Strips:
    """A temporary is a ring of as many rows as its stages work on at a time."""

    def __init__(
        self, plan: Dependences, tile: Tile, held: Sequence[Box], kernels: Kernels, buffers: Buffers
    ) -> None:
        self.tile, self._buffers, sweep = tile, buffers, plan.sweep
        self._kernels = [kernels[call.loop] for call in tile.calls]
        is_native = kernels.are_native(call.loop for call in tile.calls)
        self._rows, self._height = rows_of(tile.calls), _height(tile.calls, kernels, is_native)
        self._compiled = kernels.joined(tile.calls, self._height) if is_native else None
        self._shapes = [shape_of(tile.private.get(n, box)) for n, box in enumerate(held)]
        self._rooms: dict[int, tuple[np.dtype[Any], int, Shape]] = {}
        """For each private array its dtype, its offset in the workspace, and its strides."""
        self.size = 0
        """Of its workspace, in bytes."""
        sums = {
            out.array
            for call in tile.calls
            for out, how in zip(call.outputs, call.loop.outputs)
            if how.reduction is np.add and sweep.is_total(out.array)
        }
        for n in tile.private:
            field, shape = sweep.fields[n], list(self._shapes[n])
            rows = field.dims[0] if sweep.has_strips else None
            if field.role == "temporary" and rows is not None:
                shape[rows] = min(
                    shape[rows], self._height * (1 - -plan.spreads[n] // self._height)
                )
            self._reserve(
                n,
                tuple(shape),
                _WIDER.get(field.dtype, field.dtype) if n in sums else field.dtype,
                rows,
            )
        self.size += -self.size % _LINE
        self._temporaries = [n for n in tile.private if sweep.fields[n].role == "temporary"]
        self._kept = list(self._pieces()) if len(self._rows) <= self._height else None
        if self._kept and buffers.device != "cpu":
            self._kept = written_back(self._kept, tile.calls, self._temporaries)

    def arrays(self, shared: list[Any], workspace: Array | None) -> list[Any]:
        """On a GPU there is no workspace, and temporaries come and go as the calls need them."""
        found = list(shared)
        for n, (dtype, offset, strides) in self._rooms.items():
            if workspace is not None:
                found[n] = np.ndarray(self._shapes[n], dtype, workspace, offset, strides)
            elif n not in self._temporaries:
                found[n] = self._buffers.empty(self._shapes[n], dtype)
        return found

    def compiled(self, arrays: list[Any]) -> Any:
        """What can `run` in any thread and give its faults; or None if `run` must be called here."""
        return self._compiled and self._compiled.bound(arrays)

    def run(self, arrays: list[Any]) -> None:
        if self._temporaries and self._buffers.device != "cpu":
            self._run_with_few_temporaries(arrays)
            return
        for kernel, (shape, inputs, outputs) in self._kept or self._pieces():
            kernel(
                shape, [each.of(arrays) for each in inputs], [each.of(arrays) for each in outputs]
            )

    def _run_with_few_temporaries(self, arrays: list[Any]) -> None:
        work = self._kept or []
        last = {x.array: n for n, (_, piece) in enumerate(work) for x in (*piece[1], *piece[2])}
        for number, (kernel, (shape, inputs, outputs)) in enumerate(work):
            used = {each.array for each in (*inputs, *outputs)}.intersection(self._temporaries)
            for n in used:
                if arrays[n] is None:
                    arrays[n] = self._buffers.empty(self._shapes[n], self._rooms[n][0])
            kernel(
                shape, [each.of(arrays) for each in inputs], [each.of(arrays) for each in outputs]
            )
            for n in used:
                arrays[n] = None if last[n] == number else arrays[n]

    def _pieces(self) -> Iterator[tuple[Kernel, Piece]]:
        for top in self._rows[:: self._height]:
            for kernel, call in zip(self._kernels, self.tile.calls):
                for piece in pieces(call, range(top, top + self._height), self._shapes):
                    yield kernel, piece

    def _reserve(self, n: int, shape: Shape, dtype: np.dtype[Any], rows: int | None) -> None:
        strides, size = [0] * len(shape), dtype.itemsize
        for dim in sorted(range(len(shape)), key=lambda dim: (dim == rows, -dim)):
            strides[dim], size = size, size * shape[dim]
        # Processors take a load for dependent on a store to the same place in another page.
        wanted = _PAGE // 2 + 5 * _LINE * len(self._rooms) if size > _PAGE else 0
        offset = self.size + (wanted - self.size) % (_PAGE if size > _PAGE else _LINE)
        self._shapes[n], self._rooms[n], self.size = (
            shape,
            (dtype, offset, (*strides,)),
            offset + size,
        )


def _height(calls: Sequence[Call], kernels: Kernels, is_native: bool) -> int:
    """A lone loop needs strips only if it goes over its elements more than once."""
    if kernels.buffers.device != "cpu" or (len(calls) == 1 and kernels.is_one_pass(calls[0])):
        return len(rows_of(calls))
    row = max(prod(call.shape) // len(call.rows) for call in calls)
    elements = COMPILED_ELEMENTS if is_native else PYTHON_ELEMENTS
    height = max(1, elements // row)
    return height - height % 16 if height > 16 else height

"""Runs a loop that reads the neighbours of the elements that it writes, without a large temporary."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from mpishard.executor.memory.buffers import Array, Buffers, Pairs
from mpishard.layout.box import Shape, index_of, whole
from mpishard.ops.loops.blocked import blocked_kernel, varies
from mpishard.ops.loops.codegen.compiled import CompiledKernel
from mpishard.ops.loops.loop import Input, Kernel, Loop, Output

_STRIP_BYTES = 768 << 10
"""Small enough to stay in cache, and large enough to hide the cost of a call from Python."""
_REPLAYED_ELEMENTS = 1 << 13
"""Of a strip, where machine code makes the calls."""
_ENOUGH_ROWS = 16
_PAGE, _LINE = 4096, 64

Call = tuple[Shape, list[Any], list[Array]]
"""A kernel's arguments."""


class Lagging(NamedTuple):
    """Results wait in small buffers until nobody reads the elements that they replace."""

    kernel: Kernel
    buffers: Buffers
    late: Sequence[int]
    """The outputs whose neighbours are read."""
    behind: Sequence[int]
    """Per dimension, how far a read lies behind the write at most."""

    def __call__(self, calls: list[Call]) -> None:
        """All but the last tile are the thin edges of a block."""
        *edges, middle = calls
        waiting = [pair for call in edges for pair in self._aside(call)]
        _write(self._in_strips(middle) + waiting)

    def _aside(self, call: Call) -> Pairs:
        shape, _, outputs = call
        rooms = [self.buffers.empty(shape, outputs[n].dtype) for n in self.late]
        self.kernel(*self._into(rooms, call))
        return [(room, outputs[n]) for room, n in zip(rooms, self.late)]

    def _in_strips(self, call: Call) -> Pairs:
        """Each strip is written when the next has been computed. Gives what is left to write."""
        shape, _, outputs = call
        size = prod(shape) * sum(outputs[n].itemsize for n in self.late)
        if size <= _STRIP_BYTES or self.buffers.device != "cpu":
            return self._aside(call)
        axis = next(d for d, n in enumerate(shape) if n >= min(_ENOUGH_ROWS, max(shape)))
        length = shape[axis]

        def rows(wanted: int) -> int:
            return min(max(wanted, self.behind[axis], 1), length)

        replayed = self._replayed(call, axis, rows(-(-_REPLAYED_ELEMENTS * length // prod(shape))))
        if replayed is not None:
            return replayed
        height = rows(_STRIP_BYTES * length // size)
        rings = self._rings(_strip(call, axis, 0, height))
        waiting: Pairs = []
        for turn, start in enumerate(range(0, length, height)):
            strip = _strip(call, axis, start, height)
            rooms = [ring[turn % 2][index_of(whole(strip[0]))] for ring in rings]
            self.kernel(*self._into(rooms, strip))
            _write(waiting)
            waiting = [(room, strip[2][n]) for room, n in zip(rooms, self.late)]
        return waiting

    def _replayed(self, call: Call, axis: int, height: int) -> Pairs | None:
        """Does the same in machine code, if it can, where far smaller strips cost nothing."""
        if not isinstance(self.kernel, CompiledKernel):
            return None
        (shape, inputs, outputs), first = call, _strip(call, axis, 0, height)
        rings = self._rings(first)
        computing = self.kernel.record(*self._into([ring[0] for ring in rings], first))
        if computing is None:
            return None
        count, left = divmod(shape[axis], height)
        turns, back = np.arange(count), len(shape) - axis
        moves = [
            turns * (height * x.strides[-back]) if varies(x, back) else 0 * turns
            for x in (*inputs, *outputs)
        ]
        copies = []
        for n, ring in zip(self.late, rings):
            copy = _copier(len(shape), ring.dtype).record(first[0], [ring[0]], [first[2][n]])
            if copy is None:
                return None
            sides = turns % 2 * ring.strides[0]
            copies.append(copy.moved([sides, moves[len(inputs) + n]])[:-1])
            moves[len(inputs) + n] = sides
        strips = computing.moved(moves)
        self.kernel.replay(np.append(strips[0], np.hstack([strips[1:], *copies])))
        last = _strip(call, axis, (count - 1) * height, height)[2]
        waiting = [(ring[(count - 1) % 2], last[n]) for n, ring in zip(self.late, rings)]
        return waiting + (self._aside(_strip(call, axis, count * height, left)) if left else [])

    def _rings(self, strip: Call) -> list[Array]:
        """Room for two strips of each late output."""
        shape, _, outputs = strip
        rings = []
        for out in (outputs[n] for n in self.late):
            memory = self.buffers.empty((2 * out.nbytes + _PAGE,), np.dtype(np.uint8))
            # Processors take a load for dependent on a store to the same place in another page.
            wanted = (self.buffers.address(out) + _PAGE // 2) // _LINE * _LINE
            offset = (wanted - self.buffers.address(memory)) % _PAGE
            rings.append(np.ndarray((2, *shape), out.dtype, memory, offset))
        return rings

    def _into(self, rooms: list[Array], call: Call) -> Call:
        shape, inputs, outputs = call
        late = dict(zip(self.late, rooms))
        return shape, inputs, [late.get(n, out) for n, out in enumerate(outputs)]


@cache
def _copier(ndim: int, dtype: np.dtype[Any]) -> CompiledKernel:
    loop = Loop(ndim, (Input(dtype),), (), (Output(0, dtype),))
    return CompiledKernel(loop, blocked_kernel(loop, Buffers()), least=0)


def _strip(call: Call, axis: int, start: int, height: int) -> Call:
    shape, inputs, outputs = call
    # Counted from the end, since an input may lack the first dimensions.
    back, after = len(shape) - axis, shape[axis + 1 :]
    index: Any = (..., slice(start, start + height), *[slice(None)] * len(after))
    return (
        (*shape[:axis], min(height, shape[axis] - start), *after),
        [x[index] if varies(x, back) else x for x in inputs],
        [x[index] if varies(x, back) else x for x in outputs],
    )


def _write(pairs: Pairs) -> None:
    for buffer, elements in pairs:
        elements[...] = buffer

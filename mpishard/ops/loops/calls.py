"""A rank's work as calls of loops on boxes of numbered arrays, which go through them strip by strip."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from mpishard.layout.box import Shape
from mpishard.ops.loops.loop import Loop


class Operand(NamedTuple):
    array: int
    dims: tuple[int | None, ...]
    """For each of the array's dimensions, the loop's that runs along it."""
    first: tuple[int, ...]
    """The element that goes with the loop's first."""
    rows: int | None = None
    """The dimension along which the strips move. It starts again at its end, so it may be a ring."""


class Call(NamedTuple):
    loop: Loop
    shape: Shape
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    along: int | None = None
    """The loop's dimension that is cut into strips."""
    start: int = 0
    """Its first row, as the strips count them. A call that starts later lags behind."""
    is_edge: bool = False
    """Whether it is a narrow part of a wide loop, and so not worth machine code of its own."""

    @property
    def rows(self) -> range:
        return range(self.start, self.start + (1 if self.along is None else self.shape[self.along]))


class Part(NamedTuple):
    """An operand's elements for one piece of a call."""

    array: int
    order: tuple[int, ...] | None
    """A transposition that comes first."""
    key: Any
    """An index, or None for all of it."""

    def of(self, arrays: Sequence[Any]) -> Any:
        array = (
            arrays[self.array] if self.order is None else arrays[self.array].transpose(self.order)
        )
        return array if self.key is None else array[self.key]


Piece = tuple[Shape, list[Part], list[Part]]
"""A kernel's arguments."""


def rows_of(calls: Sequence[Call]) -> range:
    return range(min(x.start for x in calls), max(x.rows.stop for x in calls))


def pieces(call: Call, strip: range, shapes: Sequence[Shape]) -> Iterator[Piece]:
    """The call's share of the strip, cut where a ring ends. `shapes` are those of the arrays."""
    operands, shape = (*call.inputs, *call.outputs), list(call.shape)
    row, stop = max(strip.start, call.start), min(strip.stop, call.rows.stop)
    while row < stop:
        count, firsts = stop - row, [list(each.first) for each in operands]
        for (array, _, _, dim), first in zip(operands, firsts):
            if dim is not None:
                first[dim] = (first[dim] + row - call.start) % shapes[array][dim]
                count = min(count, shapes[array][dim] - first[dim])
        if call.along is not None:
            shape[call.along] = count
        parts = [
            _part(each._replace(first=tuple(first)), shape, shapes[each.array])
            if each.dims or number >= len(call.inputs)
            else Part(each.array, None, None)
            for number, (each, first) in enumerate(zip(operands, firsts))
        ]
        yield tuple(shape), parts[: len(call.inputs)], parts[len(call.inputs) :]
        row += count


def _part(operand: Operand, shape: list[int], own: Shape) -> Part:
    """With the loop's dimensions, of length 1 where it is broadcast."""
    array, dims, first, _ = operand
    if dims == tuple(range(len(shape))) and own == tuple(shape) and not any(first):
        return Part(array, None, None)
    picked = [n for n, dim in enumerate(dims) if dim is None]
    order = (*picked, *(dims.index(dim) for dim in range(len(shape)) if dim in dims))
    key = (
        [first[n] for n in picked],
        [
            slice(at := first[dims.index(dim)], at + length) if dim in dims else None
            for dim, length in enumerate(shape)
        ],
    )
    return Part(array, None if list(order) == sorted(order) else order, (*key[0], *key[1], ...))

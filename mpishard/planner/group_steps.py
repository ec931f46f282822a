"""Plans the collectives on blocks, from the shapes of the members' blocks.

Each function gives the step, and the shape of every member's result (None for no result).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mpishard.errors import MismatchError, ShardingError, who_has_what
from mpishard.layout.box import Box, Shape, size_of, whole
from mpishard.layout.mesh import line, single
from mpishard.layout.sharding import Sharding
from mpishard.planner.parts import Message, Part, Piece
from mpishard.planner.planning import plan
from mpishard.planner.steps import CHUNKS_IN_FLIGHT, Collective, Step, bounded


class Blocks(NamedTuple):
    """What the members of a group have brought."""

    shapes: tuple[Shape, ...]
    dtype: np.dtype[Any]


Planned: TypeAlias = tuple[Step | None, Sequence[Shape | None]]


@dataclass(frozen=True)
class Direct:
    """A step among the members of a group, given by what each has for each other one.

    Their blocks need not be parts of any one array.
    """

    op: str
    members: int
    dtype: np.dtype[Any]
    piece: Callable[[int, int], Piece | None]
    """`piece(sender, receiver)`; a rank asks only for those that concern it."""
    largest: int
    """The elements in the longest piece between any two members."""
    native: str | None = None
    """The MPI collective that has this pattern, if any."""
    even: bool = False
    root: int = 0

    @property
    def collective(self) -> Collective | None:
        if self.native is None:
            return None
        return Collective(self.native, line(self.members), (0,), self.largest, self.even, self.root)

    @property
    def scratch_bytes(self) -> int:
        least = max(CHUNKS_IN_FLIGHT, 2 * self.members) * self.dtype.itemsize
        return bounded(2 * least * self.largest, least if self.largest else 0, None)

    @property
    def signature(self) -> str:
        return f"{self.op} {self.dtype.str} {self.largest}"

    def part(self, rank: int) -> Part:
        def pieces(sender: int, receiver: int) -> tuple[Piece, ...]:
            piece = self.piece(sender, receiver)
            return (piece,) if piece and size_of(piece.source) else ()

        count, turns = self.members, range(1, self.members)
        sends = (Message(to := (rank + turn) % count, turn, pieces(rank, to)) for turn in turns)
        receives = (Message(by := (rank - turn) % count, turn, pieces(by, rank)) for turn in turns)
        return Part(
            pieces(rank, rank),
            tuple(message for message in sends if message.pieces),
            tuple(message for message in receives if message.pieces),
        )


def all_gather(blocks: Blocks, axis: int) -> Planned:
    return gather(blocks, axis, None)


def gather(blocks: Blocks, axis: int, root: int | None) -> Planned:
    shapes, count = blocks.shapes, len(blocks.shapes)
    result, starts = _joined(shapes, axis, blocks)

    def piece(sender: int, receiver: int) -> Piece | None:
        shape, wanted = shapes[sender], root in (None, receiver)
        return Piece(whole(shape), _at(shape, axis, starts[sender])) if wanted else None

    op, native = ("all_gather", "allgather") if root is None else ("gather", None)
    largest, even = max(map(prod, shapes)), len(set(shapes)) == 1
    step = Direct(op, count, blocks.dtype, piece, largest, native, even)
    return step, [result if root in (None, member) else None for member in range(count)]


def all_slice(blocks: Blocks, slice_axis: int) -> Planned:
    shapes, count = blocks.shapes, len(blocks.shapes)
    results = [_divided(shape, slice_axis, count) for shape in shapes]

    def piece(sender: int, receiver: int) -> Piece | None:
        own = results[sender]
        return Piece(_nth(own, slice_axis, sender), whole(own)) if sender == receiver else None

    return Direct("all_slice", count, blocks.dtype, piece, largest=0), results


def all_to_all(blocks: Blocks, split_axis: int, concat_axis: int) -> Planned:
    count = len(blocks.shapes)
    pieces = [_divided(shape, split_axis, count) for shape in blocks.shapes]
    result, starts = _joined(pieces, concat_axis, blocks)

    def piece(sender: int, receiver: int) -> Piece:
        shape = pieces[sender]
        return Piece(_nth(shape, split_axis, receiver), _at(shape, concat_axis, starts[sender]))

    largest, even = max(map(prod, pieces)), len(set(pieces)) == 1
    step = Direct("all_to_all", count, blocks.dtype, piece, largest, "alltoall", even)
    return step, [result] * count


def broadcast(blocks: Blocks, root: int) -> Planned:
    shape, count = blocks.shapes[root], len(blocks.shapes)

    def piece(sender: int, receiver: int) -> Piece | None:
        return Piece(whole(shape), whole(shape)) if sender == root else None

    step = Direct("broadcast", count, blocks.dtype, piece, prod(shape), "bcast", True, root)
    return step, [shape] * count


def scatter(blocks: Blocks, scatter_axis: int, root: int) -> Planned:
    count = len(blocks.shapes)
    shape = _divided(blocks.shapes[root], scatter_axis, count)

    def piece(sender: int, receiver: int) -> Piece | None:
        return Piece(_nth(shape, scatter_axis, receiver), whole(shape)) if sender == root else None

    return Direct("scatter", count, blocks.dtype, piece, prod(shape)), [shape] * count


def shift(blocks: Blocks, offset: int, rotate: bool) -> Planned:
    shapes, count = blocks.shapes, len(blocks.shapes)
    senders = [(member - offset) % count if rotate else member - offset for member in range(count)]

    def piece(sender: int, receiver: int) -> Piece | None:
        return Piece(*[whole(shapes[sender])] * 2) if sender == senders[receiver] else None

    results = [shapes[sender] if 0 <= sender < count else None for sender in senders]
    return Direct("shift", count, blocks.dtype, piece, max(map(prod, shapes))), results


def all_reduce(blocks: Blocks, reduction: str) -> Planned:
    return _reduced(blocks, reduction, Sharding(line(len(blocks.shapes))))


def reduce_scatter(blocks: Blocks, scatter_axis: int, reduction: str) -> Planned:
    count, shape = len(blocks.shapes), blocks.shapes[0]
    _check_equal_shapes(blocks)
    _divided(shape, scatter_axis, count)
    return _reduced(
        blocks, reduction, Sharding(line(count), *[None] * _dim(shape, scatter_axis), "x")
    )


def reduce(blocks: Blocks, root: int, reduction: str) -> Planned:
    return _reduced(blocks, reduction, Sharding(single(root)))


def exchange(
    member: int,
    sent: Sequence[int],
    received: Sequence[int],
    most: int,
    row: Shape,
    dtype: np.dtype[Any],
) -> Direct:
    """One member's view: so many rows, sorted by destination, to and from each of the others."""
    going, coming = (list(accumulate(counts, initial=0)) for counts in (sent, received))

    def piece(sender: int, receiver: int) -> Piece:
        shape = (sent[receiver] if sender == member else received[sender], *row)
        # Of a peer's box, only the shape is known here, and only that is needed.
        return Piece(_at(shape, 0, going[receiver]), _at(shape, 0, coming[sender]))

    return Direct("exchange", len(sent), dtype, piece, most * prod(row), "alltoall")


def _reduced(blocks: Blocks, reduction: str, target: Sharding) -> Planned:
    _check_equal_shapes(blocks)
    shape, count = blocks.shapes[0], len(blocks.shapes)
    steps = plan(
        shape, blocks.dtype, Sharding(line(count), partial="x", reduction=reduction), target
    ).steps
    layout = target._layout(shape)
    results = [layout.padded_shape(m) if m in layout.blocks else None for m in range(count)]
    return steps[0] if steps else None, results


def _check_equal_shapes(blocks: Blocks) -> None:
    if len(set(blocks.shapes)) > 1:
        raise _unfit(blocks, "cannot be reduced", "They must all have the same shape.")


def _joined(shapes: Sequence[Shape], axis: int, blocks: Blocks) -> tuple[Shape, list[int]]:
    """The shape of pieces laid end to end along an axis, and where each starts."""
    dim = _dim(min(shapes, key=len), axis)
    if len({(shape[:dim], shape[dim + 1 :]) for shape in shapes}) > 1:
        raise _unfit(
            blocks, f"cannot be joined along axis {axis}", "They must match in all other axes."
        )
    starts = list(accumulate((shape[dim] for shape in shapes), initial=0))
    return (*shapes[0][:dim], starts[-1], *shapes[0][dim + 1 :]), starts


def _divided(shape: Shape, axis: int, count: int) -> Shape:
    dim = _dim(shape, axis)
    if shape[dim] % count:
        raise ShardingError(
            f"axis {axis} of a block of shape {shape} cannot be cut into {count} equal pieces.\n"
            "Pad the block, or use from_local and reshard, which take uneven blocks."
        )
    return (*shape[:dim], shape[dim] // count, *shape[dim + 1 :])


def _nth(shape: Shape, axis: int, n: int) -> Box:
    return _at(shape, axis, n * shape[axis])


def _at(shape: Shape, axis: int, start: int) -> Box:
    box = list(whole(shape))
    box[axis] = range(start, start + shape[axis])
    return tuple(box)


def _dim(shape: Shape, axis: int) -> int:
    if not -len(shape) <= axis < len(shape):
        raise ShardingError(f"a block of shape {shape} has no axis {axis}.\nName one of its axes.")
    return axis % len(shape)


def _unfit(blocks: Blocks, fault: str, rule: str) -> MismatchError:
    shapes = who_has_what(enumerate(blocks.shapes), noun="member")
    return MismatchError(f"the blocks of this group {fault}. Their shapes are:\n{shapes}\n{rule}")

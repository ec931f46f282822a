"""Which replica of a block serves which rank. That follows from two grids, whatever the shape."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from mpishard.layout.blocks import Layout
from mpishard.layout.grid import Grid
from mpishard.layout.lazy import lazy

Block = tuple[int, ...]


class Seating:
    def __init__(self, source: Grid, target: Grid) -> None:
        self._source, self._target, self._idle = source, target, idle_axes(source, target)
        self._on_one_mesh = source.mesh == target.mesh
        self.rank_count = 1 + max(*source.blocks, *target.blocks)

    def sender(self, block: Block, receiver: int) -> int:
        """Which of a block's replicas serves a rank: itself if it can, else each in its turn."""
        number = self._numbers[block]
        if receiver in self._seats:
            own_number, group, replica = self._seats[receiver]
            replica += own_number - number
        else:
            group, replica = 0, self._target.mesh._positions[receiver]
        replicas = self._senders[number][group]
        return replicas[replica % len(replicas)]

    def receivers(self, sender: int, wanted: Block) -> list[int]:
        """The other ranks with this target block that the sender serves, if they need its block."""
        held, (_, group, _) = self._source.blocks[sender], self._seats[sender]
        ranks = self._receivers[wanted][group].tolist()
        return [rank for rank in ranks if rank != sender and self.sender(held, rank) == sender]

    def turn(self, sender: int, receiver: int) -> int:
        # By position where possible, so that all replicas of a group work in the same order.
        if self._on_one_mesh:
            positions = self._source.mesh._positions
            return (positions[receiver] - positions[sender]) % len(positions)
        return (receiver - sender) % self.rank_count

    def served_by(self, senders: NDArray[np.intp]) -> tuple[NDArray[np.intp], ...]:
        """For each target rank and its one of `senders`: 1 if that serves it, and both blocks."""
        holders, seats, held = self._holder_table
        row = np.searchsorted(holders, senders).clip(max=len(holders) - 1)
        number, group, replica = seats[row].T
        own_number, own_group, own_replica, wanted = self._receiver_table
        turn = own_replica + np.where(own_number < 0, 0, own_number - number)  # As in `sender`.
        its_turn = replica == turn % len(self._senders[0][0])
        serves = (holders[row] == senders) & (group == own_group) & its_turn
        return serves.astype(np.intp), held[row].T, wanted

    @lazy
    def _holder_table(self) -> tuple[NDArray[np.intp], ...]:
        """The source's ranks in rising order, and their seats and blocks."""
        ranks = sorted(self._seats)
        tables = ([table[rank] for rank in ranks] for table in (self._seats, self._source.blocks))
        return np.array(ranks), *(np.array(each, np.intp) for each in tables)

    @lazy
    def _receiver_table(self) -> tuple[NDArray[np.intp], ...]:
        """The three parts of each target rank's seat, and its block."""
        positions, blocks = self._target.mesh._positions, self._target.blocks
        seats = [self._seats.get(rank) or (-1, 0, positions[rank]) for rank in blocks]
        return *np.array(seats).T, np.array(list(blocks.values()), np.intp).T

    @lazy
    def _numbers(self) -> dict[Block, int]:
        return {block: n for n, block in enumerate(dict.fromkeys(self._source.blocks.values()))}

    @lazy
    def _senders(self) -> list[list[list[int]]]:
        """Ranks by source block's number, position along the idle axes, and replica."""
        split = [axis for axes in self._source.axes for axis in axes]
        senders: list[list[list[int]]] = self._source.grouped(split, self._idle).tolist()
        return senders

    @lazy
    def _seats(self) -> dict[int, tuple[int, int, int]]:
        """Where each rank stands in `_senders`."""
        return {
            rank: (number, group, replica)
            for number, groups in enumerate(self._senders)
            for group, replicas in enumerate(groups)
            for replica, rank in enumerate(replicas)
        }

    @lazy
    def _receivers(self) -> NDArray[np.intp]:
        """Ranks by target block, position along the idle axes, and replica."""
        return self._target.grouped(*self._target.axes, self._idle)


seating_of = lru_cache(maxsize=128)(Seating)


def idle_axes(source: Layout | Grid, target: Layout | Grid) -> list[int]:
    """The mesh axes that neither layout uses. Nothing travels along them."""
    if source.mesh != target.mesh:
        return []
    return [axis for axis in source.spare_axes if axis in target.spare_axes]

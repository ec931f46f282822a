"""Brings a rank the window of a stencil: its own elements where they are, and the rest in strips."""

from mpishard.executor.algorithms.choice import algorithm_for
from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import Array, Patchwork
from mpishard.executor.runner import Task
from mpishard.layout.box import Box, index_of, overlap, relative, shape_of, size_of, whole
from mpishard.ops.core import Block
from mpishard.ops.loops.plan import Stencil
from mpishard.ops.sharding.fetch import LEAST_SPARED_BYTES

_MOST_KEPT_BYTES = 192 << 10


class Halo:
    """Worked out once. All ranks call it, whatever they need."""

    def __init__(self, stencil: Stencil, place: Place) -> None:
        step, held = stencil.step(), stencil.spec.layout.box(place.rank)
        self._buffers, self._dtype = place.buffers, stencil.spec.dtype
        self._algorithm = algorithm_for(step, place.communicator, place.device) if step else None
        self.window = window = stencil.window(place.rank)
        own = tuple(map(overlap, window, held))
        self._strips: list[Box] = []
        if step is None:
            self.in_place = True
        elif stencil.space.layout.largest_block * self._dtype.itemsize < LEAST_SPARED_BYTES:
            self.in_place, self._strips = False, [whole(shape_of(window))]
        else:
            keeps, _, receives, echoes = step.part(place.rank)
            wrapped = [piece for piece in keeps if piece.target != relative(own, window)]
            pieces = (*wrapped, *(piece for each in receives for piece in each.pieces), *echoes)
            self.in_place, self._strips = len(wrapped) < len(keeps), [p.target for p in pieces]
            assert self._algorithm is not None
            self._algorithm.drop_keeps(but=wrapped)
        self.boxes = [relative(own, window)] * self.in_place + self._strips
        """Where the patches lie in the window. If `in_place`, the first is a view of the operand."""
        self._own = index_of(relative(own, held)) if self.in_place and own != held else None
        small = sum(map(size_of, self._strips)) * self._dtype.itemsize <= _MOST_KEPT_BYTES
        self._kept = self._allocate() if small else None

    def __call__(self, operand: Block) -> list[Array]:
        """The patches, which are good until the next call."""
        own = operand.local if self._own is None else operand.local[self._own]
        if self._algorithm is None:
            return [own]
        strips = self._kept or self._allocate()
        if (task := operand.recall(operand, self)) is None:
            task = Task(
                self._algorithm, self._buffers, operand.local, Patchwork(zip(self._strips, strips))
            )
            if self._kept is not None:
                operand.remember(operand, self, task)
        task.run()
        return [own, *strips] if self.in_place else strips

    def _allocate(self) -> list[Array]:
        return [self._buffers.empty(shape_of(box), self._dtype) for box in self._strips]

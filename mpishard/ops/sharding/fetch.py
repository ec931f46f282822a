"""Brings a rank the elements of an operand that its kernel reads."""

from typing import Any

from mpishard.executor.algorithms.choice import algorithm_for
from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import Array, Patchwork
from mpishard.executor.runner import Task
from mpishard.layout.box import Box, index_of, relative, shape_of, size_of, whole
from mpishard.layout.spec import ArraySpec
from mpishard.ops.sharding.partition import Partition
from mpishard.planner.steps import Move

# Below this, one copy of a block costs less than several calls of the kernel.
LEAST_SPARED_BYTES = 128 << 10


class Fetch:
    """Worked out once for an operand of a partition. All ranks call it, whatever they need."""

    def __init__(
        self, plan: Partition, number: int, place: Place, takes_numbers: bool = False
    ) -> None:
        """Unless the kernel `takes_numbers`, NumPy's become arrays on a GPU."""
        spec, rank, step = plan.operands[number], place.rank, plan.step(number)
        self.box = plan.box(number, rank)
        self._takes_part = rank in plan.mesh._positions
        self._shape = shape_of(self.box) if self.box or self._takes_part else (0,)
        self._buffers, self._dtype = place.buffers, spec.dtype
        self._sharded = isinstance(spec, ArraySpec)
        takes_numbers |= place.device == "cpu"
        self._is_number = not self._sharded and not spec.shape and takes_numbers
        self._algorithm = algorithm_for(step, place.communicator, place.device) if step else None
        self.moves, self.in_place = step is not None, self._is_number
        """`in_place` is whether the operand's own block is just what is needed."""
        if not (self.moves or self._is_number):
            if isinstance(spec, ArraySpec):
                held = (layout := spec.layout).box(rank)
                same = (held, rank in layout.blocks) == (self.box, self._takes_part)
                self.in_place = same and spec.sharding._mesh._place is place
            else:
                held = whole(spec.shape)
            self._index = (...,) if held == self.box else index_of(relative(self.box, held))
        self.boxes: list[Box] = [whole(self._shape)]
        """Where the `patches` lie in the box."""
        self._kept = None
        large = step and size_of(self.box) * spec.dtype.itemsize >= LEAST_SPARED_BYTES
        if large and isinstance(step, Move) and step.collective is None:
            keeps, _, receives, _ = step.part(rank)
            kept = sum(size_of(piece.source) for piece in keeps)
            if 2 * kept >= size_of(self.box) and kept * spec.dtype.itemsize >= LEAST_SPARED_BYTES:
                self._kept = index_of(keeps[0].source)
                self.boxes = [keeps[0].target, *(p.target for m in receives for p in m.pieces)]
                self._strips_only = algorithm_for(step, place.communicator, place.device)
                self._strips_only.drop_keeps()

    @property
    def shows_operand(self) -> bool:
        """Whether the first patch is the operand's own memory, even if other ranks get copies."""
        return self._kept is not None or not self.moves

    def __call__(self, operand: Any) -> Any:
        """The box as one array: a view of the operand if nothing has to move."""
        if self._algorithm is not None:
            target = self._buffers.empty(self._shape, self._dtype)
            Task(self._algorithm, self._buffers, self._buffers.adopt(operand.local), target).run()
            return target
        if not (self._sharded or hasattr(operand, "shape")) or self._is_number:
            return operand
        if 0 in self._shape:
            return self._buffers.empty(self._shape, self._dtype)
        return self._buffers.adopt((operand.local if self._sharded else operand)[self._index])

    def into(self, operand: Any, target: Array) -> None:
        """For an operand that `moves`."""
        assert self._algorithm is not None
        source = self._buffers.adopt(operand.local)
        if self._buffers.overlap(source, target):
            source = source.copy()
        Task(self._algorithm, self._buffers, source, target).run()

    def patches(self, operand: Any) -> list[Array]:
        """The box in pieces, so that a shifted operand costs only the strips that it lacks."""
        if self.in_place:
            return [operand.local if self._sharded else operand]
        if self._kept is None:
            return [self(operand)]
        source = self._buffers.adopt(operand.local)
        strips = [self._buffers.empty(shape_of(box), self._dtype) for box in self.boxes[1:]]
        target = Patchwork(zip(self.boxes[1:], strips))
        Task(self._strips_only, self._buffers, source, target).run()
        return [source[self._kept], *strips]

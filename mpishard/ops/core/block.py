"""The eager interpreter's value: this rank's block of an array."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any
from weakref import ref

from mpishard.errors import ShardingError
from mpishard.executor.context import Place, place_of
from mpishard.executor.deferral import run_deferred
from mpishard.executor.memory.buffers import Array, to_host
from mpishard.executor.memory.loans import lend
from mpishard.executor.runner import Exchange, Task
from mpishard.layout.blocks import Layout
from mpishard.layout.box import shape_of
from mpishard.layout.reductions import identity
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core.value import ArrayValue
from mpishard.planner.units import size_text

_MOST_TASKS = 4


class Frame:
    """What a rank's blocks of one spec share. As a key it is compared by identity, which is fast."""

    __slots__ = ("box", "interior", "layout", "place", "prepared", "shape", "spec")

    def __init__(self, spec: ArraySpec, place: Place) -> None:
        place.buffers.check(spec.dtype)
        layout, rank = spec.layout, place.rank
        self.spec, self.layout, self.place, self.box = spec, layout, place, layout.box(rank)
        bare = self.box and not layout.has_halo
        self.shape = shape_of(self.box) if bare else layout.padded_shape(rank)
        self.interior = layout.interior(rank) if layout.has_halo else (...,)
        self.prepared = place.communicator.prepared

    @staticmethod
    def of(spec: ArraySpec) -> Frame:
        place = place_of(spec.sharding._mesh)
        frame: Frame | None = place.communicator.prepared.get((spec, place))
        if frame is None:
            place.communicator.prepare((spec, place), frame := Frame(spec, place))
        return frame

    def wrap(self, elements: Any, viewed: Block | None = None) -> Block:
        """The block of an array without a halo, in the least time."""
        block: Block = _new(Block)
        block.frame, block.spec, block.layout = self, self.spec, self.layout
        block.place, block.local, block.padded = self.place, elements, elements
        block.owner = viewed and (viewed.owner or viewed)
        block.writable, block.fingerprint = True, 0
        block.borrowed = block.memory = block.exchange = block._tasks = block.loans = None
        block.derived = None
        return block

    def new(self) -> Block:
        return Block(self.spec) if self.layout.has_halo else self.wrap(self.allocate())

    def own(self, found: Any, operands: Sequence[Any]) -> Array:
        """A kernel's result as a block's memory must be: in C order, and shared with no operand."""
        buffers = self.place.buffers
        elements: Array = buffers.xp.asarray(found, self.spec.dtype, order="C").reshape(self.shape)
        arrays = (each for each in operands if isinstance(each, buffers.xp.ndarray))
        return (
            elements.copy()
            if any(buffers.xp.may_share_memory(elements, a) for a in arrays)
            else elements
        )

    def allocate(self) -> Array:
        """The owned elements are left unset, and the ghost cells are zero."""
        padded = self.place.buffers.empty(self.shape, self.spec.dtype)
        if self.place.communicator.checks:  # Unset elements would differ between replicas.
            padded[...] = self.place.buffers.xp.zeros((), self.spec.dtype)
        if self.layout.has_halo and padded.size:
            zero = self.place.buffers.xp.zeros((), self.spec.dtype)
            for dim, inner in enumerate(self.interior):
                assert isinstance(inner, slice)
                for ghosts in (slice(inner.start), slice(inner.stop, None)):
                    padded[(*[slice(None)] * dim, ghosts)] = zero
        return padded


_new = object.__new__


class Block(ArrayValue):
    """The elements that a rank owns, stored with their ghost cells."""

    __slots__ = (
        *("__weakref__", "_tasks", "borrowed", "exchange", "frame", "layout", "local", "memory"),
        *("fingerprint", "loans", "origin", "owner", "padded", "place", "spec", "writable"),
        "derived",
    )
    contents = ("local", "padded", "fingerprint")
    layout: Layout
    place: Place
    local: Array
    padded: Array

    def __init__(self, spec: ArraySpec, padded: Array | None = None, writable: bool = True) -> None:
        frame = self.frame = Frame.of(spec)
        self.spec, self.layout, self.place = spec, frame.layout, frame.place
        self.padded = frame.allocate() if padded is None else padded
        self.local = self.padded[frame.interior]
        self.owner = self.borrowed = self.memory = self.loans = None
        self.fingerprint = 0
        self.derived: dict[Hashable, Any] | None = None
        self.writable = writable
        """Whether every rank's block is, so that all ranks refuse a write alike."""
        self.exchange: Exchange | None = None
        self._tasks: dict[Hashable, tuple[Task, object]] | None = None

    def __repr__(self) -> str:
        box = ", ".join(f"{each.start}:{each.stop}" for each in self.frame.box)
        holds = f"[{box}], {size_text(self.local.nbytes)}" if self.local.size else "nothing"
        return f"rank {self.place.rank} holds {holds} on {self.place.device}"

    @classmethod
    def unfilled(cls, spec: ArraySpec) -> Callable[[Any], Any]:
        return partial(Frame.of(spec).wrap, None)

    def take_over(self, other: Block) -> None:
        self.local, self.padded, self.fingerprint = other.local, other.padded, other.fingerprint

    def replica(self) -> Array:
        run_deferred()
        return to_host(self.local)

    def lent(self, view: Array) -> Array:
        run_deferred()
        root = self.owner or self
        root.compute()
        root.derived = None
        view, loan = lend(view)
        root.loans = [loan, *(each for each in root.loans or () if each() is not None)]
        return view

    def fill_identity(self, axes: tuple[int, ...]) -> None:
        """Leave the value to coordinate 0 along these partial axes, by making other terms neutral."""
        mesh, reduction = self.spec.sharding.mesh, self.layout.reduction
        if (
            axes
            and reduction != "average"
            and (coords := mesh.coords)
            and any(coords[a] for a in axes)
        ):
            self.padded[...] = self.place.buffers.adopt(identity(reduction, self.spec.dtype))

    def recall(self, source: Block, how: Hashable) -> Task | None:
        """The task that last wrote this block from `source` in this way, ready to run again."""
        entry = self._tasks and self._tasks.get((id(source), how))
        return entry[0] if entry else None

    def remember(self, source: Block, how: Hashable, task: Task) -> Task:
        """Keep the task while both blocks live, without keeping either alive."""
        self._tasks = self._tasks or {}
        if task.repeatable and len(self._tasks) < _MOST_TASKS:
            key, me = (id(source), how), ref(self)
            self._tasks[key] = task, ref(source, lambda _: _forget(me(), key))
            self.place.buffers.scratch_users.add(self)
        return task

    def forget_tasks(self) -> None:
        self._tasks = None

    def unchanged(self) -> dict[Hashable, Any]:
        """A place for what follows from an owner's elements. It is emptied when they may change."""
        if self.borrowed or any(loan() is not None for loan in self.loans or ()):
            return {}
        if self.derived is None:
            self.derived = {}
        return self.derived

    def before_write(self) -> None:
        self.derived = None
        if self.owner is not None:
            self.owner.before_write()
        if not self.writable:
            raise ShardingError(
                "this array was made by from_local from read-only blocks, so it cannot be written."
                "\nMake a writable copy with x.reshard(x.sharding)."
            )
        if self.exchange is not None:  # It must not land on top of what is written now.
            self.exchange.wait()
            self.exchange = None


def check_complete(spec: ArraySpec) -> None:
    if spec.sharding.partial:
        raise ShardingError(
            f"this array is partial over {spec.sharding.partial}, so it cannot be written.\n"
            "Reshard it to a sharding without partial= first."
        )


def _forget(block: Block | None, key: Hashable) -> None:
    if block is not None and block._tasks:
        block._tasks.pop(key, None)

"""The eager interpreter's value: this rank's block of an array."""

from __future__ import annotations

from collections.abc import Hashable
from weakref import ref

from mpishard.errors import ShardingError
from mpishard.executor.buffers import Array
from mpishard.executor.context import place_of
from mpishard.executor.runner import Exchange, Task
from mpishard.layout.reductions import identity
from mpishard.layout.spec import ArraySpec

_MOST_TASKS = 4


class Block:
    """The cells that a rank owns, stored with their ghost cells."""

    __slots__ = (
        "__weakref__",
        "_tasks",
        "exchange",
        "layout",
        "local",
        "padded",
        "place",
        "spec",
        "writable",
    )

    def __init__(self, spec: ArraySpec, padded: Array | None = None, writable: bool = True) -> None:
        """Without `padded`, the owned cells are left unset and the ghost cells are zero."""
        self.spec, self.layout, self.place = spec, spec.layout, place_of(spec.sharding.mesh)
        (shape, interior), xp = self.layout.storage(self.place.rank), self.place.buffers.xp
        if padded is None:
            allocate = xp.zeros if self.layout.has_halo else xp.empty
            padded = allocate(shape, spec.dtype)
        self.padded: Array = padded
        self.local: Array = padded[interior]
        self.writable = writable
        """Whether every rank's block is, so that all ranks refuse a write alike."""
        self.exchange: Exchange | None = None
        self._tasks: dict[Hashable, tuple[Task, object]] = {}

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
        entry = self._tasks.get((id(source), how))
        return entry and entry[0]

    def remember(self, source: Block, how: Hashable, task: Task) -> Task:
        """Keep the task while both blocks live, without keeping either alive."""
        if task.repeatable and len(self._tasks) < _MOST_TASKS:
            key, me = (id(source), how), ref(self)
            self._tasks[key] = task, ref(source, lambda _: _forget(me(), key))
            self.place.buffers.scratch_users.add(self)
        return task

    def forget_tasks(self) -> None:
        self._tasks.clear()

    def before_write(self) -> None:
        if not self.writable:
            raise ShardingError(
                "this array was made by from_local from read-only blocks, so it cannot be written."
                "\nMake a writable copy with x.reshard(x.sharding)."
            )
        if self.exchange is not None:  # It must not land on top of what is written now.
            self.exchange.wait()
            self.exchange = None


def _forget(block: Block | None, key: Hashable) -> None:
    if block is not None:
        block._tasks.pop(key, None)

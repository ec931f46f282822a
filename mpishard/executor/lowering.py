"""What the lowerings of a step have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Generic, TypeVar
from zlib import crc32

from mpishard.executor.communicator import Communicator
from mpishard.executor.parcels import Stage, add_into
from mpishard.layout.box import Index, index_of
from mpishard.planner.parts import Part, Piece
from mpishard.planner.steps import Step

T = TypeVar("T")

STEP_TAGS = 32_000  # MPI promises tags up to 32,767.


class Lowering:
    """One rank's part in a step, worked out once and then run on many blocks."""

    def __init__(self, step: Step, part: Part, communicator: Communicator, adds: bool) -> None:
        self.op, self.dtype, self.communicator, self.adds = step.op, step.dtype, communicator, adds
        self.scratch_bytes = step.scratch_bytes
        # Ranks that have gone different ways must not take each other's bytes for their own.
        self.tag = crc32(f"{step.signature} {adds}".encode()) % STEP_TAGS
        self.bytes_received = sum(m.cells for m in part.receives) * step.dtype.itemsize
        self._keeps, self._echoes = _indices(part.keeps), _indices(part.echoes)

    def move(self, stage: Stage) -> None:
        """Send, receive, and copy the rank's own part."""
        raise NotImplementedError

    def keep(self, stage: Stage) -> None:
        for source, target in self._keeps:
            if self.adds:
                add_into(stage.target[target], stage.source[source])
            else:
                stage.target[target][...] = stage.source[source]

    def echo(self, stage: Stage) -> None:
        """Repeat received ghost cells where they show again; the adjoint folds them together."""
        for source, target in self._echoes:
            if self.adds:
                add_into(stage.source[target], stage.source[source])
            else:
                stage.target[target][...] = stage.target[source]


class Repeatable(Generic[T]):
    """Rounds to go through again and again: kept if they are few, and else made as they are run."""

    def __init__(self, make: Callable[[], Iterator[T]], most: int = 4) -> None:
        self._make = make
        first = list(islice(make(), most + 1))
        self.kept = first if len(first) <= most else None

    def __iter__(self) -> Iterator[T]:
        return self._make() if self.kept is None else iter(self.kept)


def _indices(pieces: Iterable[Piece]) -> list[tuple[Index, Index]]:
    return [(index_of(piece.source), index_of(piece.target)) for piece in pieces]

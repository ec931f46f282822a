"""What the algorithms of a step have in common."""

from collections.abc import Iterable, Iterator

from mpishard.executor.algorithms.rounds import Round
from mpishard.executor.algorithms.stage import Stage, StagedRound
from mpishard.executor.communicator import Communicator
from mpishard.executor.memory.buffers import Array, Buffers, Elements, Pairs
from mpishard.executor.memory.temporaries import in_small_pieces, small_ufunc_buffers
from mpishard.executor.transport.interface import Bytes, tag_for
from mpishard.layout.box import Index, index_of
from mpishard.layout.lazy import lazy
from mpishard.planner.parts import Part, Piece
from mpishard.planner.steps import Step

_MOST_KEPT_CHUNKS = 64


class Algorithm:
    """One rank's part in a step, worked out once and then run on many blocks.

    With `adds`, it is the step's adjoint: what the step would overwrite, it adds to.
    """

    in_place = True
    """Whether the transport may use a block's own memory."""
    through_host = False
    """Whether the scratch must be host memory, even under a CUDA-aware MPI."""

    def __init__(
        self, step: Step, part: Part, communicator: Communicator, adds: bool = False
    ) -> None:
        self.op, self.dtype, self.communicator, self.adds = step.op, step.dtype, communicator, adds
        communicator.make_room_for(len(part.sends) + len(part.receives))
        self.scratch_bytes = step.scratch_bytes
        self.is_copy = communicator.size == 1 or not step.scratch_bytes
        self.bytes_received = sum(m.elements for m in part.receives) * step.dtype.itemsize
        # Ranks that have gone different ways must not take each other's bytes for their own.
        self.tag = tag_for(f"{step.signature} {adds}")
        self._keeps, self._echoes = _indices(part.keeps), _indices(part.echoes)
        self._within_a_block = step.op == "update_halo"

    def drop_keeps(self, but: Iterable[Piece] = ()) -> None:
        self._keeps = _indices(but)

    def rounds(self) -> Iterator[Round]:
        raise NotImplementedError

    def move(self, stage: Stage) -> None:
        """Send, receive, and copy the rank's own part."""
        raise NotImplementedError

    def run(self, stage: Stage) -> None:
        if stage.echoes and self.adds:
            self.copy(stage.echoes)
        self.move(stage)
        if stage.echoes and not self.adds:
            self.copy(stage.echoes)

    @lazy
    def kept_rounds(self) -> list[Round] | None:
        """The rounds if they are few. Many are made as they are run, in constant memory."""
        kept: list[Round] = []
        chunks = 0
        for each in self.rounds():
            chunks += len(each.sends) + len(each.receives)
            if kept and chunks > _MOST_KEPT_CHUNKS:
                return None
            kept.append(each)
        return kept

    def stage(self, source: Elements, target: Elements, buffers: Buffers, scratch: Bytes) -> Stage:
        """If the rounds are kept, the result can be run any number of times."""
        stage = Stage(source, target, self.dtype, buffers, scratch)
        ghosts = source if self.adds else target
        stage.keeps = [(source[a], target[b]) for a, b in self._keeps]
        stage.echoes = [(ghosts[a], ghosts[b]) for a, b in self._echoes]
        if self._within_a_block and buffers.device == "cpu":
            stage.keeps, stage.echoes = in_small_pieces(stage.keeps), in_small_pieces(stage.echoes)
        kept = self.kept_rounds
        if kept is None:  # A stage of its own, so that no cycle keeps the blocks alive.
            stage.rounds = self.staged(
                self.rounds(), Stage(source, target, self.dtype, buffers, scratch)
            )
        else:
            stage.rounds = list(self.staged(kept, stage))
        return stage

    def staged(self, rounds: Iterable[Round], stage: Stage) -> Iterator[StagedRound]:
        for each in rounds:
            yield stage.staged(each, self.in_place, self.in_place and not self.adds)

    def copy(self, pairs: Pairs) -> None:
        if not self.adds:
            for source, target in pairs:
                target[...] = source
        elif pairs:
            with small_ufunc_buffers():
                for source, target in pairs:
                    _add(source, target)

    def unpack(self, pairs: Pairs, buffers: Buffers) -> None:
        if self.adds:
            self.copy([(buffers.fetch(wire), view) for wire, view in pairs])
        else:
            buffers.unpack(pairs)


def _add(terms: Array, view: Array) -> None:
    """The adjoint of `terms[...] = view`: what a copy would broadcast, this sums."""
    if terms.shape != view.shape:
        axes = tuple(axis for axis, length in enumerate(view.shape) if length == 1)
        terms = terms.sum(axes, keepdims=True).astype(view.dtype)
    view += terms


def _indices(pieces: Iterable[Piece]) -> list[tuple[Index, Index]]:
    return [(index_of(piece.source), index_of(piece.target)) for piece in pieces]

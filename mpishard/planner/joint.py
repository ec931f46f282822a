"""Several arrays' moves as one step."""

from dataclasses import dataclass

from mpishard.layout.lazy import lazy
from mpishard.planner.route import Route
from mpishard.planner.steps import Move


@dataclass(frozen=True, repr=False)
class Joint:
    """All that one rank has for another travels in one message."""

    moves: tuple[Move, ...]
    op = "update_halo"

    @property
    def routes(self) -> tuple[Route, ...]:
        return tuple(each.route for each in self.moves)

    @property
    def scratch_bytes(self) -> int:
        return sum(each.scratch_bytes for each in self.moves)

    @lazy
    def messages(self) -> dict[int, int]:
        """How many each rank receives."""
        ranks = {rank for route in self.routes for rank in route.traffic.ranks}
        return {
            rank: len({x.peer for each in self.moves for x in each.part(rank).receives})
            for rank in ranks
        }

    def __repr__(self) -> str:
        return f"<step {self.op}>"

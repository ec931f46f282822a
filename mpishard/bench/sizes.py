"""How large each case of a sweep is, and how well it scaled. Needs no MPI."""

from math import sqrt
from typing import NamedTuple


def even_side(side: float, ranks: int) -> int:
    """The nearest side that the ranks split evenly, as the baselines need."""
    return max(1, round(side / ranks)) * ranks


class Workload(NamedTuple):
    """A square case, as a sweep runs it."""

    case: str
    whole_on_each_rank: bool

    def side(self, size: int, ranks: int, scaling: str) -> int:
        grows = scaling == "weak" and not self.whole_on_each_rank
        return even_side(size * sqrt(ranks) if grows else size, ranks)

    def share(self, elements: int, ranks: int, scaling: str) -> float:
        """The elements that a rank's time would be in proportion to, if scaling were perfect."""
        return elements if scaling == "weak" and self.whole_on_each_rank else elements / ranks


WORKLOADS = {
    "transpose": Workload("transpose", whole_on_each_rank=False),
    "all-gather": Workload("gather-0", whole_on_each_rank=True),
    "all-reduce": Workload("all-reduce", whole_on_each_rank=True),
    "halo stencil": Workload("stencil", whole_on_each_rank=False),
}

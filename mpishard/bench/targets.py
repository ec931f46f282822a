"""How fast each case must be on 2 ranks. Apart from the cases, since importing those starts MPI."""

from typing import NamedTuple


class Target(NamedTuple):
    ratio: float

    def limit(self, plain_seconds: float) -> float:
        return self.ratio * plain_seconds


TARGETS = {
    "transpose": Target(0.8),
    "small-transpose": Target(2.0),
    "gather-1": Target(0.75),
    "gather-0": Target(1.05),
    "halo": Target(0.4),
}

"""How fast each case must be on 2 ranks. Apart from the cases, since importing those starts MPI."""

from typing import NamedTuple


class Target(NamedTuple):
    ratio: float
    extra_seconds: float = 0

    def limit(self, plain_seconds: float) -> float:
        return self.ratio * plain_seconds + self.extra_seconds


TARGETS = {
    "transpose": Target(0.8),
    "small-transpose": Target(2.0),
    "gather-1": Target(0.75),
    "gather-0": Target(1.05),
    "halo": Target(0.4),
    "all-reduce": Target(0.6),
    "reduce-scatter": Target(0.75),
    "few-reshard": Target(1, 5e-6),
    "few-collective": Target(1, 5e-6),
}

"""How fast each case must be. Apart from the cases, since importing those starts MPI."""

from typing import NamedTuple


class Target(NamedTuple):
    ratio: float
    extra_seconds: float = 0

    def limit(self, plain_seconds: float) -> float:
        return self.ratio * plain_seconds + self.extra_seconds


TARGETS = {  # On 2 ranks of one host.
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
MOVES = tuple(TARGETS)
"""The cases that only move data, which are also run at ten times the bytes."""
TARGETS |= {
    "add": Target(4.0),
    "rfftn": Target(0.8),
    "matmul": Target(1.05),
    "jacobi": Target(1.5),
    "sort": Target(1.1),
    "jit-jacobi": Target(0.25),
    "jit-chain": Target(0.3),
    "jit-standardise": Target(0.4),
    "jit-cavity": Target(0.35),
    "load-rows": Target(1.2),
    "load-tiles": Target(2.0),
    "save-rows": Target(1.2),
    "save-tiles": Target(2.0),
}
TARGETS |= {name.replace("jit", "method"): TARGETS[name] for name in TARGETS if "jit" in name}


class GpuTarget(NamedTuple):
    case: str
    side: int
    ranks: int
    ratios: dict[str, float]
    """At most, by the contestant that it is held against."""


GPU_TARGETS = (
    GpuTarget("jit-jacobi", 16384, 1, {"floor": 1.3, "plain": 0.3}),
    GpuTarget("transpose", 11586, 1, {"floor": 1.2}),  # Of 1 GiB.
    GpuTarget("transpose", 11586, 2, {"plain": 0.6}),
)

NATIVE_TARGET = 1.1
"""The default algorithm's time over the `native` one's, between hosts."""

FILE_MEMORY_TARGET = 64 << 20
"""The bytes that a rank may need beyond its block, to load or save 2 GiB."""


DATASET_TARGETS = {"load": 0.65, "save": 1.0}
"""For a packed and compressed dataset of 1 GiB, over xarray in one process."""

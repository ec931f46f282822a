"""Times calls that walk a large array, so that every step has a new position or a new shape.

Start it with `mpishard run -n 2 benchmarks/walks.py`.
"""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

import mpishard as ms

LENGTH, BATCH = 2048, 16


def element(a: Any, j: int) -> None:
    a[j, j] = a[j, j] + 1


def row(a: Any, j: int) -> None:
    a[j] = a[j] - 0.5 * a[j - 1]


def column(a: Any, j: int) -> None:
    a[:, j] = a[:, j] - 0.5 * a[:, j - 1]


def product(a: Any, j: int) -> None:
    a[j, :j] @ a[:j, j]


def window(a: Any, j: int) -> None:
    """A step of LU on a strip of 8 columns, so that the arithmetic does not hide the calls."""
    a[j + 1 :, 0] /= 1.001
    a[j + 1 :, 1:9] -= np.outer(a[j + 1 :, 0], a[j, 1:9])


CASES = {
    "a[j, j] = a[j, j] + 1": (element, 60),
    "a[j] = a[j] - 0.5 * a[j - 1]": (row, 80),
    "a[:, j] = a[:, j] - 0.5 * a[:, j - 1]": (column, None),
    "a[j, :j] @ a[:j, j]": (product, 600),
    "a step of LU on a shrinking window": (window, None),
}


def microseconds(step: Callable[[Any, int], None], a: Any) -> list[float]:
    """Per step, for each batch of one walk from end to end."""
    times = []
    for first in range(1, LENGTH - BATCH, BATCH):
        start = perf_counter()
        for j in range(first, first + BATCH):
            step(a, j)
        times.append((perf_counter() - start) / BATCH * 1e6)
    return times


def main() -> None:
    for title, (step, target) in CASES.items():
        plain = np.random.default_rng(0).random((LENGTH, LENGTH)) / LENGTH
        ours, numpy = microseconds(step, a := ms.asarray(plain)), microseconds(step, plain)
        # A rank that holds none of a row is soon done with it, so take the slowest for each batch.
        slowest = ms.from_local(np.array([ours]), ms.Sharding(a.mesh, a.mesh.names)).max(axis=0)
        times = slowest.gather()
        if a.mesh.rank == 0:
            limit = f" (at most {target})" if target else ""
            print(
                f"{title}: {np.median(times):.0f} µs{limit}, fastest batch {times.min():.0f}; "
                f"NumPy {np.median(numpy):.1f}"
            )


if __name__ == "__main__":
    main()

"""Times dense factorisations on all ranks, over NumPy in one process with a thread for each rank.

Start it with `mpishard run -n 2 benchmarks/dense.py`. `--help` lists the options.
"""

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from subprocess import check_output
from tempfile import TemporaryDirectory
from time import perf_counter, sleep
from typing import Any, NamedTuple

import click
import numpy as np

import mpishard as ms

THREADS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"


class Case(NamedTuple):
    length: int
    target: float | None
    run: Callable[[Any, Any], Any]
    product: Callable[[Any, Any, Any], Any]
    """`a @ b`, worked out with the result."""


CASES = {
    "cholesky": Case(6144, 0.9, lambda a, b: np.linalg.cholesky(a), lambda a, b, c: c @ (b @ c)),
    "solve": Case(6144, 1.15, np.linalg.solve, lambda a, b, x: a @ (a @ x)),
    "eigh": Case(
        4096, 2.0, lambda a, b: np.linalg.eigh(a), lambda a, b, e: e[1] @ (e[0] * (b @ e[1]))
    ),
    "qr": Case(4096, None, lambda a, b: np.linalg.qr(a), lambda a, b, f: f[0] @ (f[1] @ b)),
    "svd": Case(
        2048, None, lambda a, b: np.linalg.svd(a), lambda a, b, f: f[0] @ (f[1] * (f[2] @ b))
    ),
}


def operands(name: str, n: int) -> tuple[Any, Any]:
    """Only Cholesky's matrix has a heavy diagonal, so `solve` has to swap rows."""
    rng = np.random.default_rng(0)
    a = rng.random((n, n)) - 0.5
    a = a + a.T
    if name == "cholesky":
        a[np.diag_indices(n)] += n
    return a, rng.random(n)


def numpys_seconds(name: str, n: int) -> float:
    a, b = operands(name, n)
    start = perf_counter()
    CASES[name].run(a, b)
    return perf_counter() - start


def in_one_process(name: str, n: int) -> float:
    """The ranks sleep meanwhile: one that waited for a message would keep its core busy."""
    seconds = 0.0
    with TemporaryDirectory() if ms.rank() == 0 else nullcontext("") as folder:
        folder = ms.bcast(folder)
        if ms.rank() == 0:
            threads = dict.fromkeys(THREADS, str(ms.rank_count()))
            command = sys.executable, __file__, "--numpy", "--length", str(n), name
            seconds = float(check_output(command, env=os.environ | threads, preexec_fn=unbind))
        while ms.rank() and os.path.exists(folder):
            sleep(0.05)
    return ms.bcast(seconds)


def unbind() -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, range(os.cpu_count() or 1))


def our_seconds(name: str, a: Any, b: Any) -> float:
    case = CASES[name]
    ms.barrier()
    start = perf_counter()
    found = case.run(a, b)
    ms.barrier()
    seconds = perf_counter() - start
    error = np.linalg.norm(case.product(a, b, found) - a @ b) / np.linalg.norm(a @ b)
    assert error < 1e-8, f"{name} is off by {error}"
    return seconds


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--length", type=int, help="The side of every matrix, in place of each case's own.")
@click.option("--rounds", default=3, help="How often the two take turns.")
@click.option("--numpy", is_flag=True, hidden=True)
def main(names: tuple[str, ...], length: int | None, rounds: int, numpy: bool) -> None:
    for name in names or CASES:
        n, target = length or CASES[name].length, CASES[name].target
        if numpy:
            print(numpys_seconds(name, n))
            continue
        a, b = map(ms.shard, operands(name, n))
        turns = [(our_seconds(name, a, b), in_one_process(name, n)) for _ in range(rounds)]
        ours, numpys = np.min(turns, axis=0)
        if ms.rank() == 0:
            limit = f" (at most {target})" if target else ""
            print(f"{name}, {n}²: {ours / numpys:.2f}{limit}; {ours:.2f} s, NumPy {numpys:.2f} s")


if __name__ == "__main__":
    main()

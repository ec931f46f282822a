"""Times mpishard beside JAX, Dask and mpi4py-fft on two cores. Run it on an otherwise idle machine."""

import argparse
import os
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from resident import resident
from work import ROWS

from mpishard.bench.turns import in_turns
from mpishard.errors import LaunchError
from mpishard.launch.launcher import THREAD_VARIABLES, usable_cores

ONE_THREAD = dict.fromkeys(THREAD_VARIABLES, "1")
# mpishard keeps freed blocks for reuse, and NumPy asks for huge pages. With these settings glibc does
# both for the peers. Without them, XLA spends more time on page faults than on some of the work.
KEPT_MEMORY = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1:glibc.malloc.mmap_max=0:"
    f"glibc.malloc.trim_threshold={1 << 34}"
}
CONTESTANTS = {  # The module, its processes and their settings.
    "mpishard": ("with_mpishard", 2, ONE_THREAD),
    "JAX": ("with_jax", 1, KEPT_MEMORY),
    "Dask": ("with_dask", 1, KEPT_MEMORY | ONE_THREAD),  # Its manual asks for one BLAS thread.
    "mpi4py-fft": ("with_mpi4py_fft", 2, KEPT_MEMORY | ONE_THREAD),
}
PACKAGES = "mpishard", "jax", "dask", "numba", "mpi4py-fft", "numpy", "scipy", "mpi4py"
ROW_SECONDS = 6


def measure(name, shape, workers, folder, duration):
    """Median seconds for each contestant that can do the row. Its trials go to stderr."""
    expected, timers = folder / "expected.npy", {}
    np.save(expected, ROWS[name].second_result(shape))
    for who, ask in workers.items():
        if trials := ask("prepare", name, shape, expected):
            timers[who] = partial(ask, "sample")
            ranked = sorted(trials, key=trials.get)
            forms = (f"{form}: {figure(1000 * trials[form])}" for form in ranked)
            print(f"{name}, {who}, in ms | {' | '.join(forms)}", file=sys.stderr)
    expected.unlink()  # Else the system writes it to disk while the row is timed.
    return in_turns(timers, duration)


def figure(number):
    return f"{number:,.{0 if number >= 10 else 1 if number >= 1 else 2}f}"


def shape_text(shape):
    if len(shape) > 1 and len(set(shape)) == 1:
        return f"{shape[0]}{'²³'[len(shape) - 2]}"
    return " x ".join(f"{side:,}" for side in shape)


def table_line(title, shape, seconds):
    ours, *peers = (seconds.get(who) for who in CONTESTANTS)
    fastest = min(filter(None, peers))
    times = [figure(1000 * each) if each else "" for each in (ours, *peers)]
    ratio = round(ours / fastest, 2)
    verdict = f"**{figure(ratio) if ratio >= 10 else f'{ratio:.2f}'}**{', lost' * (ratio > 1)}"
    return f"| {title}, {shape_text(shape)} | {' | '.join(times)} | {verdict} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}; by default, all")
    parser.add_argument("--quick", action="store_true", help="small arrays, to see that all runs")
    options = parser.parse_args()
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    if len(cores := usable_cores()[:2]) < 2:
        parser.error("this needs two cores")
    if sys.platform == "linux":
        os.sched_setaffinity(0, cores)  # The workers inherit it, so that JAX takes no more.
    lines = [
        f"| work | {' | '.join(f'{who}, ms' for who in CONTESTANTS)} | ours over the fastest peer |",
        "|---" * (len(CONTESTANTS) + 2) + "|",
    ]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workers = {
            who: stack.enter_context(resident(*how, folder)) for who, how in CONTESTANTS.items()
        }
        for name in options.rows or ROWS:
            row = ROWS[name]
            shape, duration = (row.quick_shape, 0) if options.quick else (row.shape, ROW_SECONDS)
            lines.append(
                table_line(row.title, shape, measure(name, shape, workers, folder, duration))
            )
    print("", *lines, "", sep="\n")
    print(f"The versions are {', '.join(f'{each} {version(each)}' for each in PACKAGES)}.")


if __name__ == "__main__":
    try:
        main()
    except LaunchError as error:
        sys.exit(f"Error: {error}")

"""Times the default algorithm beside `native`. Start it with mpiexec, on the hosts to be compared."""

import argparse
import os

from mpi4py import MPI
from rich import box
from rich.console import Console
from rich.table import Table

from mpishard.bench.cases import CASES
from mpishard.bench.machine import nodes_of
from mpishard.bench.rig import Rig
from mpishard.bench.targets import NATIVE_TARGET
from mpishard.bench.timing import CASE_SECONDS, check, round_robin
from mpishard.planner.units import counted, time_text

WORLD = MPI.COMM_WORLD


def rig_with(algorithm):
    """The variable is read when a communicator gets its first mesh, so each needs its own."""
    os.environ["MPISHARD_ALGORITHM"] = algorithm
    return Rig(comm=WORLD.Dup())


def row_of(case, rigs, scale, duration):
    side, calls = case.side_for(scale), {}
    for name, rig in rigs.items():
        contest = case.build(rig, side)
        contest.mpishard()
        check(contest)
        calls[name] = contest.mpishard
    seconds = round_robin(rigs["native"], calls, "native", duration)
    ratio = seconds["default"] / seconds["native"]
    return (
        f"{case.title}, {'x'.join([str(side)] * case.ndim)}",
        time_text(seconds["native"]),
        time_text(seconds["default"]),
        f"{ratio:.2f}",
        f"{NATIVE_TARGET:.2f}{' MISSED' * (ratio > NATIVE_TARGET)}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; by default, all")
    parser.add_argument(
        "--scale", type=float, default=1, help="a multiple of the bytes, such as 0.1"
    )
    parser.add_argument("--seconds", type=float, default=CASE_SECONDS, help="to time each case for")
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    if not options.scale > 0:
        parser.error("--scale must be more than 0")
    rigs = {"default": rig_with(""), "native": rig_with("native")}
    title = f"{counted(WORLD.size, 'rank')} on {counted(len(nodes_of(WORLD)), 'node')}"
    table = Table("work", box=box.MARKDOWN, title=title)
    for heading in ("native", "default", "ratio", "at most"):
        table.add_column(heading, justify="right")
    for name in options.cases or CASES:
        table.add_row(*row_of(CASES[name], rigs, options.scale, options.seconds))
    if WORLD.rank == 0:
        Console(width=150).print(table)


if __name__ == "__main__":
    main()

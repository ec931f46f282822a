"""Times mpishard beside hand-written mpi4py on 2 ranks. Run it on an otherwise idle machine."""

import argparse
import os
import subprocess
import sys
from statistics import median

from rich import box
from rich.console import Console
from rich.table import Table

from mpishard.bench.jobs import run_job
from mpishard.bench.targets import MOVES, TARGETS
from mpishard.errors import LaunchError
from mpishard.planner.units import size_text, time_text


def table_of(cases, scale):
    table = Table(box=box.MARKDOWN, title=f"{scale} times the bytes" if scale > 1 else None)
    for heading in (
        "work",
        "plain",
        "mpishard",
        "ratio",
        "at most",
        "Numba by hand",
        "floor",
        "ns/element",
        "extra memory",
    ):
        table.add_column(heading, justify="left" if heading == "work" else "right")
    for case in cases:
        result = run_job(2, "time_case", case=case, scale=scale)
        ours, plain, floor = (result["seconds"][name] for name in ("mpishard", "plain", "floor"))
        limit = TARGETS[case].limit(plain)
        table.add_row(
            f"{result['title']}, {'x'.join(map(str, result['shape']))}",
            time_text(plain),
            time_text(ours),
            f"{ours / plain:.2f}",
            f"{limit / plain:.2f}{' MISSED' * (ours > limit)}" if scale == 1 else "",
            f"{result['seconds']['numba'] / plain:.2f}" if "numba" in result["seconds"] else "",
            f"{floor / plain:.2f}",
            f"{ours / result['cells'] * 1e9:.2f}",
            size_text(result["extra_bytes"]) if result["extra_bytes"] >= 0 else "",
        )
    return table


def import_time(statement):
    """With bytecode, as pip installs it: the first run writes any that is missing."""
    code = (
        f"import numpy, time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    )
    command, environment = (
        [sys.executable, "-c", code],
        os.environ | {"PYTHONDONTWRITEBYTECODE": ""},
    )
    return time_text(
        median(float(subprocess.check_output(command, env=environment)) for _ in range(9))
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(TARGETS)}; by default, all")
    parser.add_argument(
        "--scales", type=int, nargs="+", default=[1, 10], help="multiples of the bytes"
    )
    options = parser.parse_args()
    console = Console(width=150)
    if unknown := set(options.cases) - TARGETS.keys():
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    for scale in options.scales:
        console.print(table_of(options.cases or (TARGETS if scale == 1 else MOVES), scale))
    for statement in ("import mpishard", "from mpishard import *"):
        console.print(f"{statement}, after numpy: {import_time(statement)}")


if __name__ == "__main__":
    try:
        main()
    except LaunchError as error:
        sys.exit(f"Error: {error}")

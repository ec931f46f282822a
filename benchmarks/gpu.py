"""Checks the targets on a GPU, and fails if one is missed. Run it on an otherwise idle machine."""

import argparse
import sys
import time

from rich import box
from rich.console import Console
from rich.table import Table

from mpishard.bench.jobs import JobFailed, run_job
from mpishard.bench.targets import GPU_TARGETS
from mpishard.errors import LaunchError
from mpishard.planner.units import time_text

RIVALS = {"plain": "plain", "floor": "device copy"}
GRACE_SECONDS = 15  # For a job that is stopped.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, help="of a quick run, in which no target counts")
    parser.add_argument("--seconds", type=float, default=460, help="when to stop")
    options = parser.parse_args()
    deadline, faults = time.monotonic() + options.seconds, []
    table = Table("work", box=box.MARKDOWN)
    for heading in ("ranks", *RIVALS.values(), "mpishard", "ratio", "to", "at most"):
        table.add_column(heading, justify="right")
    for done, (case, side, ranks, limits) in enumerate(GPU_TARGETS):
        name = f"{case} on {ranks} rank{'s' * (ranks > 1)}"
        share = (deadline - time.monotonic()) / (len(GPU_TARGETS) - done) - GRACE_SECONDS
        if share <= 0:
            faults.append(f"{name} was not reached.")
            continue
        size = {"side": options.side, "duration": 0} if options.side else {"side": side}
        try:
            result = run_job(ranks, "time_case", share, case=case, device="cuda", **size)
        except JobFailed as error:
            faults.append(f"{name}: {error}")
            continue
        seconds = result["seconds"]
        for rival, limit in limits.items():
            ratio = seconds["mpishard"] / seconds[rival]
            if ratio > limit and not options.side:
                faults.append(f"{name} has missed its target beside {RIVALS[rival]}.")
            table.add_row(
                f"{result['title']}, {'x'.join(map(str, result['shape']))}",
                str(ranks),
                *(time_text(seconds[each]) for each in (*RIVALS, "mpishard")),
                f"{ratio:.2f}",
                RIVALS[rival],
                "" if options.side else f"{limit:.2f}",
            )
    Console(width=150).print(table)
    return "\n".join(faults) or 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except LaunchError as error:
        sys.exit(f"Error: {error}")

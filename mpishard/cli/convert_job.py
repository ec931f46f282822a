"""What the ranks of `mpishard convert` run. Rank 0 sends news to the command, a line each.

The job stops, and removes its drafts, when the supervisor writes to its standard input.
"""

import json
import select
import sys
from typing import Any

NEWS_MARK = "mpishard-convert-news "
"""Launchers, MPI libraries and site scripts write to the same stdout."""


def main(source: str, target: str, names: list[str]) -> None:
    from mpishard.executor.context import current
    from mpishard.planner.printing import array_text
    from mpishard.storage.convert.converting import convert

    place = current().place()

    def tell(**news: Any) -> None:
        if place.rank == 0:
            sys.stdout.write(f"{NEWS_MARK}{json.dumps(news)}\n")
            sys.stdout.flush()

    def report(share: float) -> None:
        if select.select([sys.stdin], [], [], 0)[0]:
            raise InterruptedError(f"interrupted. {target!r} is as it was.")
        tell(done=share)

    try:
        request, copies, left_out = convert(source, target, names, place, report)
    except (OSError, ValueError, ImportError, MemoryError) as error:
        text = getattr(error, "strerror", None) if "cannot " in str(error) else None
        tell(error=(text or str(error)).replace("as name=", "as --name"))
    else:
        arrays = zip(request.offers, copies)
        wrote = [(name, array_text(*copy.entry[:2]), copy.left_out) for name, copy in arrays]
        tell(wrote=wrote, left_out=left_out)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))

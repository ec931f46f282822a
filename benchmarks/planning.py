"""Times the planning and costing of a transpose of 65536 x 65536 on 4,096 ranks. Needs no MPI."""

from statistics import median
from time import perf_counter

import mpishard as ms
from mpishard.planner.units import time_text

GRID, LINE = ms.Mesh((64, 64), ("x", "y")), ms.Mesh((4096,), ("x",))
CASES = {
    "64 x 64 mesh, (x, y) -> (y, x)": (ms.Sharding(GRID, "x", "y"), ms.Sharding(GRID, "y", "x")),
    "line, rows -> columns": (ms.Sharding(LINE, "x"), ms.Sharding(LINE, None, "x")),
}

for title, shardings in CASES.items():
    plans, nodes, parts = [], [], []
    for fresh in range(9):  # A new shape each time, so that no cache helps.
        start = perf_counter()
        schedule = ms.plan((65536 + 4096 * fresh,) * 2, float, *shardings)
        schedule.cost  # noqa: B018
        planned = perf_counter()
        schedule.cost_on(ms.Network(ranks_per_node=128))
        costed = perf_counter()
        schedule.steps[0].part(1)
        nodes.append(costed - planned)
        plans.append(planned - start)
        parts.append(perf_counter() - costed)
    print(
        f"planning, {title}: {time_text(median(plans))} (at most 100 ms); "
        f"its cost on nodes of 128: {time_text(median(nodes))}; "
        f"one rank's part: {time_text(median(parts))}"
    )

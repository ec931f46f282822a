"""A sweep's results as a picture. Needs matplotlib."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from mpishard.bench.sizes import WORKLOADS
from mpishard.bench.sweep import CONTESTANTS, Sweep

_STYLES: dict[str, dict[str, Any]] = {
    "mpishard": {"label": "mpishard", "color": "C0", "marker": "o"},
    "plain": {"label": "hand-written mpi4py", "color": "C1", "marker": "s"},
    "estimate": {"label": "cost model (messages only)", "color": "0.4", "marker": ".", "ls": ":"},
    "crowded": {"label": "more ranks than cores", "color": "k", "marker": "x", "ms": 11, "ls": ""},
}


def draw(sweep: Sweep, path: Path) -> None:
    figure = Figure(figsize=(13, 6.5), layout="constrained")
    columns = figure.subplots(2, len(WORKLOADS), sharex=True, squeeze=False).T
    for work, (times, efficiencies) in zip(WORKLOADS, columns):
        times.set_title(work)
        _draw_times(times, sweep.runs_of(work))
        _draw_efficiencies(efficiencies, sweep.runs_of(work))
        efficiencies.set_xscale("log", base=2)
        efficiencies.set_xticks(sweep.ranks, list(map(str, sweep.ranks)))
        efficiencies.set_xticks([], minor=True)
        efficiencies.set_xlabel("ranks")
    columns[0][0].set_ylabel("time, s")
    columns[0][1].set_ylabel("parallel efficiency")
    node = sweep.hardware[0]
    figure.suptitle(
        f"{sweep.scaling.capitalize()} scaling, size {sweep.size}, "
        f"on {(node['gpus'] or [node['cpu']])[0]} with {sweep.versions['mpi']}"
    )
    keys = [Line2D([], [], **style) for style in _STYLES.values()]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    figure.savefig(path, dpi=110)


def _draw_times(axes: Axes, runs: list[dict[str, Any]]) -> None:
    if not runs:
        axes.text(0.5, 0.5, "not measured", ha="center", transform=axes.transAxes)
        axes.set_yticks([])
        return
    for who in CONTESTANTS:
        _line(axes, runs, [run["seconds"][who] for run in runs], who)
    estimated = [run for run in runs if run["estimated_seconds"]]
    axes.plot(
        [run["ranks"] for run in estimated],
        [run["estimated_seconds"] for run in estimated],
        **_STYLES["estimate"],
    )
    axes.set_yscale("log")


def _draw_efficiencies(axes: Axes, runs: list[dict[str, Any]]) -> None:
    axes.axhline(1, color="0.8", linewidth=1)
    for who in CONTESTANTS:
        _line(axes, runs, [run["efficiency"][who] for run in runs], who)
    axes.set_ylim(0, max(1.1, axes.get_ylim()[1]))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _line(axes: Axes, runs: list[dict[str, Any]], values: list[float], who: str) -> None:
    axes.plot([run["ranks"] for run in runs], values, **_STYLES[who])
    for run, value in zip(runs, values):
        if run["oversubscribed"]:
            axes.plot(run["ranks"], value, **_STYLES["crowded"])

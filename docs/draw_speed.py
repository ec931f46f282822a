"""Draws speed.png from the table of ratios in the README, and peers.png from that in benchmarks.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent
PEER_STYLES = {
    "JAX": {"color": "#1b6ca8", "marker": "o"},
    "Dask": {"color": "#d95f02", "marker": "s"},
    "mpi4py-fft": {"color": "#1b9e77", "marker": "^"},
}


def draw_speed():
    table = re.findall(r"(?m)^\| (.+) \| (\d\.\d\d) \|$", (DOCS.parent / "README.md").read_text())
    names, ratios = (
        [name.replace("`", "") for name, _ in table],
        [float(ratio) for _, ratio in table],
    )
    figure = Figure(figsize=(8, 0.8 + 0.3 * len(table)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        names, ratios, color=["#d95f02" if "jit" in name else "#1b6ca8" for name in names]
    )
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linestyle="--")
    axes.invert_yaxis()
    axes.set_xlabel("time over that of hand-written mpi4py + NumPy (less is better)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.png", dpi=90)


def peers_table():
    """For each row's title, the milliseconds of those who ran it."""
    section = (DOCS / "benchmarks.md").read_text().split("## Beside JAX, Dask and mpi4py-fft")[1]
    lines = re.search(r"(?m)^\| work \| mpishard, ms .*\n(\|.*\n)+", section)[0].splitlines()
    headings, _, *rows = ([cell.strip() for cell in line.split("|")[1:-2]] for line in lines)
    names = [heading.removesuffix(", ms") for heading in headings[1:]]
    return {
        title: {name: float(cell.replace(",", "")) for name, cell in zip(names, cells) if cell}
        for title, *cells in rows
    }


def draw_peers():
    ratios = {
        title: {peer: times["mpishard"] / times[peer] for peer in PEER_STYLES if peer in times}
        for title, times in peers_table().items()
    }
    titles = sorted(ratios, key=lambda title: max(ratios[title].values()))
    figure = Figure(figsize=(8, 1.2 + 0.3 * len(titles)), layout="constrained")
    axes = figure.subplots()
    for shift, (peer, style) in enumerate(PEER_STYLES.items(), -1):
        # Each peer lies a little off the line, so that equal times do not hide each other.
        points = [
            (ratios[t][peer], y + shift / 7) for y, t in enumerate(titles) if peer in ratios[t]
        ]
        axes.plot(*zip(*points), linestyle="", label=peer, **style)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlim(axes.get_xlim())  # Else the shading would widen it.
    axes.axvspan(1, axes.get_xlim()[1], color="0.93", zorder=0)
    axes.axvline(1, color="black", linestyle="--", linewidth=1)
    for text, side, offset in ("mpishard is faster", "right", -6), ("slower", "left", 6):
        place = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points"}
        axes.annotate(text, (1, 1), (offset, 4), ha=side, **place)
    axes.set_yticks(range(len(titles)), titles)
    axes.grid(axis="y", color="0.85")
    axes.invert_yaxis()
    axes.set_xlabel("mpishard's time over the peer's, on two cores (less is better)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower left")
    figure.savefig(DOCS / "peers.png", dpi=90)


if __name__ == "__main__":
    draw_speed()
    draw_peers()

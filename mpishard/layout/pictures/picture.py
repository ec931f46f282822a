"""Who owns what, as a picture's description. A terminal and a notebook each draw it."""

from collections.abc import Iterator, Sequence
from colorsys import hls_to_rgb
from itertools import islice, pairwise, product
from math import prod
from typing import NamedTuple

import numpy as np

from mpishard.layout.blocks import Layout

MOST_BANDS = 8
_MOST_PANELS = 4
_GAP = "..."
_SIGNS = {"sum": "+", "product": "*", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}


class Band(NamedTuple):
    """A row or column of tiles."""

    block: int | None
    """Its number along the dimension; None where it stands for blocks that are left out."""
    start: int
    stop: int


class Tile(NamedTuple):
    label: str
    """The ranks that hold the block."""
    colour: str | None
    """As `#rrggbb`, light enough for black text; None for blocks that are left out."""


class Panel(NamedTuple):
    """The grid of one block along each dimension that is not drawn."""

    title: str
    tiles: list[list[Tile]]


class Picture(NamedTuple):
    """Of bounded size, whatever the mesh. Below two dimensions there is one row."""

    ndim: int
    rows: list[Band]
    columns: list[Band]
    panels: list[Panel]
    notes: list[str]


def drawn_dims(*layouts: Layout) -> tuple[int, ...]:
    """The two dimensions that show most of how all these layouts are split."""
    dims = range(len(layouts[0].shape))
    by_blocks = sorted(dims, key=lambda d: -prod(len(each.offsets[d]) - 1 for each in layouts))
    return tuple(sorted(by_blocks[:2]))


def picture_of(layout: Layout, dims: Sequence[int], most_columns: int = MOST_BANDS) -> Picture:
    """The blocks that have elements, with `dims` as rows and columns."""
    ndim = len(layout.shape)
    if 0 in layout.shape:
        return Picture(ndim, [], [], [], ["the array has no elements"])
    filled = [
        [Band(n, start, stop) for n, (start, stop) in enumerate(pairwise(offsets)) if start < stop]
        for offsets in layout.offsets
    ]
    rows, columns = ([[Band(0, 0, 1)]] * 2 + [filled[dim] for dim in dims])[-2:]
    rows, columns = _abridged(rows, MOST_BANDS), _abridged(columns, most_columns)
    others = [dim for dim in range(ndim) if dim not in dims]
    holders = layout.grouped(*layout.axes, layout.partial)

    def tile(fixed: dict[int, Band], *place: Band) -> Tile:
        bands = fixed | dict(zip(reversed(dims), reversed(place)))
        block = [bands[dim].block for dim in range(ndim)]
        if None in block:
            return Tile(_GAP, None)
        terms = holders[tuple(block)].tolist()
        return Tile(_terms_text(terms, layout.reduction), _colour(min(terms[0])))

    panels = []
    for bands in islice(product(*(filled[dim] for dim in others)), _MOST_PANELS):
        fixed = dict(zip(others, bands))
        index = (f"{fixed[d].start}:{fixed[d].stop}" if d in fixed else ":" for d in range(ndim))
        tiles = [[tile(fixed, row, column) for column in columns] for row in rows]
        panels.append(Panel(f"[{', '.join(index)}]" if others else "", tiles))
    notes = list(_notes(layout, dims, prod(len(filled[dim]) for dim in others)))
    return Picture(ndim, rows, columns, panels, notes)


def edges(bands: Sequence[Band]) -> list[int]:
    """The array's index at each line of the grid."""
    return [band.start for band in bands] + [bands[-1].stop]


def extents(bands: Sequence[Band], total: int, least: int) -> list[int]:
    """Shares of about `total`, in proportion to the blocks, but none too small for its label."""
    lengths = [0 if band.block is None else band.stop - band.start for band in bands]
    elements = sum(lengths)
    for length in sorted(lengths):
        if length * total >= least * elements:
            break
        total, elements = total - least, elements - length
    return [max(least, length * total // max(elements, 1)) for length in lengths]


def label_lines(label: str, width: int, height: int) -> list[str]:
    """A tile's label, broken or cut between ranks and never within a number."""
    lines = [""]
    for word in label.replace(",", ",\0").replace(" ", " \0").split("\0"):
        if lines[-1] and len((lines[-1] + word).rstrip()) > width:
            lines.append("")
        lines[-1] += word
    lines = [line.rstrip() for line in lines]
    if len(lines) <= height and max(map(len, lines)) <= width:
        return lines
    first = label.replace("-", ",").replace(" ", ",").split(",")[0]
    return [f"{first},.."[:width]]


def _abridged(bands: list[Band], most: int) -> list[Band]:
    if len(bands) <= most:
        return bands
    first = bands[: most - 2]
    return [*first, Band(None, first[-1].stop, bands[-1].start), bands[-1]]


def _notes(layout: Layout, dims: Sequence[int], panel_count: int) -> Iterator[str]:
    if len(layout.shape) > 2:
        yield f"dimension {dims[0]} runs down, and dimension {dims[1]} across"
    if panel_count > _MOST_PANELS:
        yield f"the first {_MOST_PANELS} of {panel_count} slices are drawn"
    names = layout.mesh.names
    if layout.partial:
        over = ",".join(names[axis] for axis in layout.partial)
        yield f"partial over {over}: each block is the {layout.reduction} of its ranks' terms"
    if copies := [names[axis] for axis in layout.spare_axes if axis not in layout.partial]:
        yield f"replicated over {','.join(copies)}"
    empty = [
        rank
        for dim, offsets in enumerate(layout.offsets)
        for rank in layout.holders.compress(np.diff(offsets) == 0, axis=dim).ravel().tolist()
    ]
    if empty:
        yield f"ranks with empty blocks: {_ranks_text(empty)}"
    if layout.has_halo:
        yield "ghost cells are not drawn"


def _terms_text(terms: Sequence[Sequence[int]], reduction: str) -> str:
    shown = [terms[0], (), terms[-1]] if len(terms) > 4 else terms
    sign = _SIGNS.get(reduction, reduction)
    return f" {sign} ".join(_ranks_text(ranks) or _GAP for ranks in shown)


def _ranks_text(ranks: Sequence[int]) -> str:
    """As `0-3,8,9`; of many such runs, the first two and the last."""
    ordered = np.unique(ranks)
    runs: list[str] = []
    for run in np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1):
        runs += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else map(str, run)
    return ",".join([*runs[:2], _GAP, runs[-1]] if len(runs) > 4 else runs)


def _colour(rank: int) -> str:
    # Steps of the golden ratio keep the hues of nearby ranks apart, however many there are.
    channels = hls_to_rgb((0.58 + rank * 0.618034) % 1, 0.78, 0.7)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()

"""Who owns what, as a picture: its description, which the terminal draws too, and its HTML."""

from collections.abc import Iterator, Sequence
from colorsys import hls_to_rgb
from html import escape
from itertools import accumulate, islice, pairwise, product
from math import prod
from textwrap import shorten
from typing import NamedTuple

import numpy as np

from mpishard.layout.blocks import Layout
from mpishard.layout.box import Shape
from mpishard.layout.sharding import ShapeLike, Sharding, checked_shape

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
    """The blocks that have cells, with `dims` as rows and columns."""
    ndim = len(layout.shape)
    if 0 in layout.shape:
        return Picture(ndim, [], [], [], ["the array has no cells"])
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
    cells = sum(lengths)
    for length in sorted(lengths):
        if length * total >= least * cells:
            break
        total, cells = total - least, cells - length
    return [max(least, length * total // max(cells, 1)) for length in lengths]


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


def html(sharding: Sharding, shape: ShapeLike | None = None) -> str:
    """The picture for a notebook. Without a shape, it shows an array that fits the sharding."""
    layout = sharding._layout(_fitting_shape(sharding) if shape is None else checked_shape(shape))
    picture = picture_of(layout, drawn_dims(layout))
    size = f"{'for example, ' if shape is None else ''}shape {layout.shape}"
    parts = [f"<div><code>{escape(shorten(repr(sharding), 300))}</code></div><div>{size}</div>"]
    parts += (_svg(picture, panel) for panel in picture.panels)
    parts += (f"<div>{escape(note)}</div>" for note in picture.notes)
    return f"<div>{''.join(parts)}</div>"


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


def _fitting_shape(sharding: Sharding) -> Shape:
    sizes = dict(zip(sharding.mesh.names, sharding.mesh.shape))
    counts = [prod(sizes[name] for name in names) for names in sharding.axes]
    counts += [1] * (sharding._least_ndim - len(counts))
    shape = [count * max(1, max(counts) // count) * 2 for count in counts]
    for dim, rule in sharding.cuts.items():
        if not isinstance(rule, str):
            shape[dim] = rule * counts[dim] if isinstance(rule, int) else rule[-1]
    return tuple(shape)


def _svg(picture: Picture, panel: Panel) -> str:
    letter, line = 7, 14  # The pixels of a character in the font below.
    rows, columns = picture.rows, picture.columns
    digits = max(len(str(columns[-1].stop)), 7)
    widths = extents(columns, 440 if picture.ndim else 160, letter * (digits + 1))
    heights = extents(rows, 240 if picture.ndim > 1 else 48, line + 8)
    xs = list(accumulate(widths, initial=letter * (len(str(rows[-1].stop)) + 2)))
    ys = list(accumulate(heights, initial=line * (3 if panel.title else 2)))

    def text(x: float, y: float, words: object, anchor: str, fill: str = "currentColor") -> str:
        place = f'x="{x:g}" y="{y + 4:g}" text-anchor="{anchor}"'
        return f'<text {place} fill="{fill}">{escape(str(words))}</text>'

    parts = [text(xs[0], line, panel.title, "start")] if panel.title else []
    if picture.ndim > 0:
        parts += (text(x, ys[0] - 10, at, "middle") for x, at in zip(xs, edges(columns)))
    if picture.ndim > 1:
        parts += (text(xs[0] - 6, y, at, "end") for y, at in zip(ys, edges(rows)))
    for y, height, tiles in zip(ys, heights, panel.tiles):
        for x, width, tile in zip(xs, widths, tiles):
            parts.append(
                f'<g><title>{escape(tile.label)}</title><rect x="{x}" y="{y}" width="{width}" '
                f'height="{height}" fill="{tile.colour or "#eeeeee"}" stroke="#555555"/>'
            )
            lines = label_lines(tile.label, width // letter - 1, height // line)
            top = y + (height - line * (len(lines) - 1)) / 2
            for n, words in enumerate(lines):
                parts.append(text(x + width / 2, top + n * line, words, "middle", "black"))
            parts.append("</g>")
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{xs[-1] + letter * digits}" '
        f'height="{ys[-1] + line}" font-family="monospace" font-size="11.5">{"".join(parts)}</svg>'
    )

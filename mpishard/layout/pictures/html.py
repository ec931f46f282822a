"""A sharding's picture for a notebook."""

from html import escape
from itertools import accumulate
from textwrap import shorten

from mpishard.layout.blocks import Layout
from mpishard.layout.pictures.picture import (
    Panel,
    Picture,
    drawn_dims,
    edges,
    extents,
    label_lines,
    picture_of,
)


def html(layout: Layout, title: str, is_example: bool = False) -> str:
    picture = picture_of(layout, drawn_dims(layout))
    size = f"{'for example, ' * is_example}shape {layout.shape}"
    parts = [f"<div><code>{escape(shorten(title, 300))}</code></div><div>{size}</div>"]
    parts += (_svg(picture, panel) for panel in picture.panels)
    parts += (f"<div>{escape(note)}</div>" for note in picture.notes)
    return f"<div>{''.join(parts)}</div>"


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

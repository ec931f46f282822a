"""Draws who owns what in a terminal."""

from collections.abc import Iterator

from rich import box
from rich.console import Console
from rich.text import Text

from mpishard.layout.blocks import Layout
from mpishard.layout.pictures.picture import (
    MOST_BANDS,
    Panel,
    Picture,
    drawn_dims,
    edges,
    extents,
    label_lines,
    picture_of,
)

_WIDTH, _HEIGHT = 64, 8


def draw(layouts: dict[str, Layout]) -> None:
    """Print layouts of one array, each under its heading, with the same dimensions drawn."""
    console = Console(soft_wrap=True)
    frame = box.SQUARE.substitute(console.options)
    dims = drawn_dims(*layouts.values())
    for heading, layout in layouts.items():
        digits = len(str(max(layout.shape, default=0)))
        least = max(digits, len(str(max(layout.mesh.ranks))) + 3) + 1
        room = min(console.width - 2 * digits - 3, _WIDTH)
        picture = picture_of(layout, dims, min(max(room // least, 3), MOST_BANDS))
        # Text objects, unlike strings, are never read as markup: axis names are the user's.
        lines = [Text(), Text(heading, "bold")]
        for panel in picture.panels:
            lines += _grid(picture, panel, frame, room, least)
        lines += (Text(f"  {note}") for note in picture.notes)
        console.print(Text("\n").join(lines))


def _grid(picture: Picture, panel: Panel, frame: box.Box, room: int, least: int) -> Iterator[Text]:
    # Each extent includes one line of the frame.
    widths = [extent - 1 for extent in extents(picture.columns, room, least)]
    heights = [n - 1 for n in extents(picture.rows, _HEIGHT if picture.ndim > 1 else 2, 2)]
    marks = [str(edge) if picture.ndim > 1 else "" for edge in edges(picture.rows)]
    margin = " " * (len(marks[-1]) + 2)

    def rule(mark: str, line: str) -> Text:
        return Text(f"{mark} ".rjust(len(margin)) + line)

    if panel.title:
        yield Text(f"  {panel.title}")
    if picture.ndim:
        ends = (str(edge).ljust(n + 1) for edge, n in zip(edges(picture.columns), [*widths, 0]))
        yield Text(margin + "".join(ends))
    for row, (tiles, height) in enumerate(zip(panel.tiles, heights)):
        yield rule(marks[row], frame.get_row(widths) if row else frame.get_top(widths))
        labels = [label_lines(tile.label, width, height) for tile, width in zip(tiles, widths)]
        for y in range(height):
            line = Text(margin + frame.mid_left)
            for tile, width, label in zip(tiles, widths, labels):
                words = dict(enumerate(label, (height - len(label)) // 2)).get(y, "")
                line.append(words.center(width), tile.colour and f"#000000 on {tile.colour}")
                line.append(frame.mid_vertical)
            yield line
    yield rule(marks[-1], frame.get_bottom(widths))

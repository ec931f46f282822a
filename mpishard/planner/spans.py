"""One dimension of a move: which cells of which source block each target block needs."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from mpishard.layout.box import cut, overlap, shifted


class Span(NamedTuple):
    """Cells of a source block, and where they go in a target block's window.

    At the array's boundary a window can show a cell more than once. The cell travels once, to its
    `home`; a span whose `target` differs from its home is an echo, copied from there. An echo of a
    single cell may be longer than its home.
    """

    cells: range
    home: range
    target: range


class Spans:
    """All spans of one dimension, to look up from either end."""

    def __init__(
        self,
        source: Sequence[int],
        target: Sequence[int],
        halo: tuple[int, int] = (0, 0),
        mode: str | None = None,
    ) -> None:
        self.into: list[dict[int, list[Span]]] = [{} for _ in target[1:]]
        """`into[target block][source block]`"""
        self.out_of: list[list[int]] = [[] for _ in source[1:]]
        """The target blocks that need something of each source block."""
        for block, (start, stop) in enumerate(pairwise(target)):
            needs = self.into[block]
            for origin, span in _spans(source, range(start - halo[0], stop + halo[1]), mode):
                if origin not in needs:
                    needs[origin] = []
                    self.out_of[origin].append(block)
                needs[origin].append(span)


def outside(window: range, inside: range) -> list[range]:
    """The parts of a window below and above `inside`."""
    below = range(window.start, min(window.stop, inside.start))
    above = range(max(window.start, inside.stop), window.stop)
    return [part for part in (below, above) if part]


def _spans(offsets: Sequence[int], window: range, mode: str | None) -> Iterator[tuple[int, Span]]:
    array = range(offsets[-1])
    inside = overlap(window, array)
    for block, cells in cut(inside, offsets):
        home = shifted(cells, -window.start)
        yield block, Span(shifted(cells, -offsets[block]), home, home)
    if mode is None or mode == "constant":
        return

    homes = {inside: shifted(inside, -window.start)} if inside else {}
    for part in outside(window, array):
        for run, positions in _images(part, len(array), mode):
            # Cut the run so that each fragment either has a home already or has none at all.
            ends = {0, len(array), *(end for known in homes for end in (known.start, known.stop))}
            for _, fragment in cut(run, sorted(ends)):
                for block, cells in cut(fragment, offsets):
                    local = shifted(cells, -offsets[block])
                    target = shifted(_share(positions, run, cells), -window.start)
                    known = next((known for known in homes if cells.start in known), None)
                    if known is None:
                        home = homes[cells] = target[: len(cells)]
                        yield block, Span(local, home, home)
                        target = target[len(cells) :]
                    else:
                        home = _share(homes[known], known, cells)
                    if target:
                        yield block, Span(local, home, target)


def _share(positions: range, run: range, cells: range) -> range:
    """Where `cells` lie, given the `positions` of the whole `run` that they are part of."""
    return (
        positions if cells == run else positions[cells.start - run.start : cells.stop - run.start]
    )


def _images(part: range, length: int, mode: str) -> Iterator[tuple[range, range]]:
    """The runs of cells that `numpy.pad` shows in a part outside the array, and their positions."""
    if mode == "edge" or length == 1:
        yield range(length)[:1] if part.start < 0 else range(length)[-1:], part
        return
    period = {"wrap": length, "reflect": 2 * length - 2, "symmetric": 2 * length}[mode]
    while part:
        phase = part.start % period
        if phase < length:
            positions = part[: length - phase]
            yield range(phase, phase + len(positions)), positions
        else:
            positions = part[: period - phase]
            stop = period - phase + (mode == "reflect")
            yield range(stop - len(positions), stop), positions[::-1]
        part = part[len(positions) :]

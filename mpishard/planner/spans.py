"""One dimension of a move: which elements of which source block each target block needs."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpishard.layout.box import cut, overlap, shifted
from mpishard.layout.lazy import lazy


class Span(NamedTuple):
    """Elements of a source block, and where they go in a target block's window.

    At the array's boundary a window can show an element more than once. The element travels once, to its
    `home`; a span whose `target` differs from its home is an echo, copied from there. An echo of a
    single element may be longer than its home.
    """

    elements: range
    home: range
    target: range


class Spans:
    """All spans of one dimension, to look up from either end. Blocks are given by their offsets.

    `windows` are the elements that each target block wants, if not its own and their halo.
    """

    def __init__(
        self,
        source: Sequence[int],
        target: Sequence[int],
        halo: tuple[int, int] = (0, 0),
        mode: str | None = None,
        windows: Sequence[range] | None = None,
    ) -> None:
        self.source, self.target, self._mode = source, target, mode
        self._halo, self._windows = halo, windows
        self._into: dict[int, dict[int, list[Span]]] = {}
        self.amounts = (
            list(map(self._amounts, range(len(target) - 1)))
            if windows or any(halo)
            else _overlaps(source, target)
        )
        """`amounts[target block][source block]` is the number of elements that travel."""

    def into(self, block: int) -> dict[int, list[Span]]:
        """What a target block needs, by source block."""
        if block not in self._into:
            self._into[block] = self._needs(block)
        return self._into[block]

    @lazy
    def out_of(self) -> list[list[int]]:
        """The target blocks that need something of each source block."""
        table: list[list[int]] = [[] for _ in self.source[1:]]
        for block, needs in enumerate(self.amounts):
            for origin in needs:
                table[origin].append(block)
        return table

    def _needs(self, block: int) -> dict[int, list[Span]]:
        if self._windows:
            window = self._windows[block]
        else:
            low, high = self._halo
            window = range(self.target[block] - low, self.target[block + 1] + high)
        needs: dict[int, list[Span]] = {}
        for origin, span in _spans(self.source, window, self._mode):
            needs.setdefault(origin, []).append(span)
        return needs

    def _amounts(self, block: int) -> dict[int, int]:
        return {
            origin: sum(len(span.elements) for span in spans if span.home == span.target)
            for origin, spans in self._needs(block).items()
        }

    def elements(self, origins: NDArray[np.intp], blocks: NDArray[np.intp]) -> NDArray[np.intp]:
        """What each of these source blocks has for the corresponding target block."""
        keys, elements = self._lookup
        wanted = origins * len(self.target) + blocks
        found = np.searchsorted(keys, wanted)
        return np.where(keys[found] == wanted, elements[found], 0)

    @lazy
    def _lookup(self) -> NDArray[np.intp]:
        """`amounts` under sorted keys, and then a key beyond all."""
        pairs = [
            (origin * len(self.target) + block, elements)
            for block, needs in enumerate(self.amounts)
            for origin, elements in needs.items()
        ]
        return np.array([*sorted(pairs), (np.iinfo(np.intp).max, 0)], np.intp).T.copy()


def _overlaps(source: Sequence[int], target: Sequence[int]) -> list[dict[int, int]]:
    """`Spans.amounts` where the cuts alone tell, so that a cost needs no spans."""
    table, start = [], 0
    for end in target[1:]:
        needs: dict[int, int] = {}
        table.append(needs)
        while start < end:
            origin = bisect_right(source, start)
            stop = min(source[origin], end)
            needs[origin - 1], start = stop - start, stop
    return table


def outside(window: range, inside: range) -> list[range]:
    """The parts of a window below and above `inside`."""
    below = range(window.start, min(window.stop, inside.start))
    above = range(max(window.start, inside.stop), window.stop)
    return [part for part in (below, above) if part]


def _spans(offsets: Sequence[int], window: range, mode: str | None) -> Iterator[tuple[int, Span]]:
    array = range(offsets[-1])
    inside = overlap(window, array)
    for block, elements in cut(inside, offsets):
        home = shifted(elements, -window.start)
        yield block, Span(shifted(elements, -offsets[block]), home, home)
    if mode is None or mode == "constant":
        return

    homes = {inside: shifted(inside, -window.start)} if inside else {}
    for part in outside(window, array):
        for run, positions in _images(part, len(array), mode):
            # Cut the run so that each fragment either has a home already or has none at all.
            ends = {0, len(array), *(end for known in homes for end in (known.start, known.stop))}
            for _, fragment in cut(run, sorted(ends)):
                for block, elements in cut(fragment, offsets):
                    local = shifted(elements, -offsets[block])
                    target = shifted(_share(positions, run, elements), -window.start)
                    known = next((known for known in homes if elements.start in known), None)
                    if known is None:
                        home = homes[elements] = target[: len(elements)]
                        yield block, Span(local, home, home)
                        target = target[len(elements) :]
                    else:
                        home = _share(homes[known], known, elements)
                    if target:
                        yield block, Span(local, home, target)


def _share(positions: range, run: range, elements: range) -> range:
    """Where `elements` lie, given the `positions` of the whole `run` that they are part of."""
    return (
        positions
        if elements == run
        else positions[elements.start - run.start : elements.stop - run.start]
    )


def _images(part: range, length: int, mode: str) -> Iterator[tuple[range, range]]:
    """The runs of elements that `numpy.pad` shows in a part outside the array, and their positions."""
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

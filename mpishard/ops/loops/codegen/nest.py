"""Turns a box and its operands' strides into as few nested loops as will walk it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from mpishard.layout.box import Shape

NARROW = 10
"""A row up to this length is too short for a vector loop, so that runs across the rows."""

Walk = Literal["constant", "fixed", "contiguous", "strided"]


class Nest(NamedTuple):
    """All that compiled code is specialised on. Operands are the slots read, then the outputs."""

    depth: int
    walks: tuple[Walk, ...]
    """How each operand moves in the innermost loop. A constant one moves in no loop."""
    stored: tuple[str, ...]
    """The outputs' types in memory."""
    is_long: bool
    """Whether a row may be so long that its sum must be compensated."""
    repeats: bool
    """Whether a row may end with a vector that overlaps the one before it."""
    streamed: tuple[int, ...] = ()
    """The outputs that are written past the caches."""


class Walked(NamedTuple):
    lengths: list[int]
    strides: list[tuple[int, ...]]
    """For each operand, in bytes."""
    free: int
    """The loop whose length is in proportion to that of the free dimension."""


def walk(shape: Shape, strides: Sequence[Sequence[int]], free: int | None, is_edge: bool) -> Walked:
    """The dimension `free` may change its length at each call. An edge is walked as if it were wide."""
    dims = [(n, steps, dim == free) for dim, (n, steps) in enumerate(zip(shape, zip(*strides)))]
    dims = [each for each in dims if each[0] > 1 or each[2] or (is_edge and any(each[1]))]
    # The order in memory of the operands that fill the box, if any does.
    full = [k for k in range(len(strides)) if all(steps[k] for _, steps, _ in dims)]
    dims.sort(key=lambda dim: -sum(abs(dim[1][k]) for k in full))
    loops: list[tuple[int, tuple[int, ...], bool]] = []
    for length, steps, is_free in dims:
        if loops and not is_free and loops[-1][1] == tuple(length * step for step in steps):
            outer, _, is_free = loops.pop()
            length *= outer
        loops.append((length, steps, is_free))
    wide = [n for n, (length, _, _) in enumerate(loops) if length > NARROW]
    if wide and not is_edge:
        loops.append(loops.pop(wide[-1]))
    while len(loops) < 2 or not any(is_free for _, _, is_free in loops):
        loops.insert(0, (1, (0,) * len(strides), not any(is_free for _, _, is_free in loops)))
    lengths, columns, marks = zip(*loops)
    return Walked(list(lengths), list(zip(*columns)), marks.index(True))


def walk_of(steps: tuple[int, ...], itemsize: int) -> Walk:
    if steps[-1]:
        return "contiguous" if steps[-1] == itemsize else "strided"
    return "fixed" if any(steps) else "constant"

"""What ghost cells hold beyond the ends of the array."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from mpishard.errors import ShardingError, listing
from mpishard.layout.blocks import Layout
from mpishard.layout.box import Box, overlap, relative
from mpishard.planner.spans import outside

Boundary: TypeAlias = str | Sequence[str | None] | None
Modes: TypeAlias = tuple[str | None, ...]

MODES = ("wrap", "edge", "reflect", "symmetric", "constant", None)
_MOST_IMAGES = 1000  # Each is a copy of its own, to plan and to run.


def modes_for(boundary: Any, layout: Layout) -> Modes:
    """One mode for each dimension; None where there are no ghost cells."""
    ndim = len(layout.shape)
    several = isinstance(boundary, tuple | list)
    given = tuple(boundary) if several else (boundary,)
    if any(mode not in MODES for mode in given) or (several and len(given) != ndim):
        raise ShardingError(
            f"boundary={boundary!r} does not fit an array of shape {layout.shape}.\n"
            f"Give one of {listing(map(repr, MODES))}, or a sequence of {ndim} of them."
        )
    modes = tuple(
        mode if any(halo) else None
        for mode, halo in zip(given if several else given * ndim, layout.halo)
    )
    for dim, (mode, length) in enumerate(zip(modes, layout.shape)):
        if (
            mode in ("wrap", "reflect", "symmetric")
            and max(layout.halo[dim]) > _MOST_IMAGES * length > 0
        ):
            raise ShardingError(
                f"a halo of {max(layout.halo[dim])} would repeat dimension {dim}, of length {length}, "
                f"more than {_MOST_IMAGES} times.\nUse a narrower halo."
            )
        if length == 0 and mode not in ("constant", None):
            raise ShardingError(
                f"boundary={mode!r} cannot extend dimension {dim} of shape {layout.shape}, which "
                "is empty.\nUse 'constant' or None there."
            )
    return modes


def constant_boxes(layout: Layout, modes: Modes, rank: int) -> Iterator[Box]:
    """The ghost cells that take the constant, within a rank's window."""
    constant = {dim: range(layout.shape[dim]) for dim, m in enumerate(modes) if m == "constant"}
    return _around(constant, layout, modes, rank)


def ghost_boxes(layout: Layout, modes: Modes, rank: int) -> Iterator[Box]:
    """All ghost cells that an update writes, within a rank's window."""
    return _around(dict(enumerate(layout.box(rank))), layout, modes, rank)


def _around(inner: dict[int, range], layout: Layout, modes: Modes, rank: int) -> Iterator[Box]:
    window = layout.window(rank)
    written = [
        elements if mode else overlap(elements, range(length))
        for elements, mode, length in zip(window, modes, layout.shape)
    ]
    for dim, elements in inner.items():
        for part in outside(written[dim], elements):
            box = (*written[:dim], part, *written[dim + 1 :])
            if all(box):
                yield relative(box, window)

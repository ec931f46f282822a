"""Proves without data that a schedule does its job.

It works from what the ranks would do, their parts, and reasons about elements afresh rather than
trusting how the planner came by them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np

from mpishard.errors import ShardingError
from mpishard.layout.blocks import Layout
from mpishard.layout.box import Box, Shape, overlap, shifted, size_of
from mpishard.layout.reductions import check_reducible
from mpishard.layout.sharding import Sharding
from mpishard.planner.boundary import Modes
from mpishard.planner.goal import goal_of
from mpishard.planner.parts import Part
from mpishard.planner.patterns import Pattern, pattern_of
from mpishard.planner.reduce import Reduce
from mpishard.planner.route import Route, idle_axes
from mpishard.planner.steps import Move

MOST_MESSAGES = 70_000
"""Beyond this, as in an all-to-all of thousands of ranks, only some ranks' parts are spelt out."""


class _Fault(Exception):
    pass


def verify(
    shape: Shape,
    dtype: np.dtype[Any],
    ends: tuple[Sharding, Sharding],
    steps: Sequence[Move | Reduce],
    boundary: Modes | None,
) -> None:
    source, target = (sharding._layout(shape) for sharding in ends)
    held, wanted = goal_of(source, target)
    pending = set(source.partial) - set(held.partial)
    for sharding in ends:
        if sharding.partial:
            check_reducible(sharding.reduction, dtype)
    ghosts = None
    for number, step in enumerate(steps, 1):
        with _blaming(f"step {number}, {step.op}"):
            _require(step.dtype == dtype, f"it moves {step.dtype}")
            if step.max_scratch is not None:
                _require(
                    step.scratch_bytes <= step.max_scratch, "it needs more than its max_scratch"
                )
            _check_name(step)
            if step.route.modes is not None:
                _require(
                    held == wanted or not _lacks(held, wanted), "the blocks are not in place yet"
                )
                _require(
                    step.route.source == step.route.target == target.complete(),
                    "it is for another layout",
                )
                _require(ghosts is None, "the ghost cells have been written already")
                ghosts = step.route.modes
            else:
                start, end = _ends(step)
                _require(start == held, "it does not start from what the ranks hold")
                _require(end != start, "it writes elements that have been written already")
                held = end
                for route in step.routes if pending else ():
                    apart = route.source.mesh == source.mesh and pending <= set(
                        idle_axes(route.source, route.target)
                    )
                    _require(apart, "it mixes terms that are to stay partial")
            for route in step.routes:
                _check_dimensions(route)
                _check_parts(
                    route, step if route is step.route and isinstance(step, Move) else route
                )
    with _blaming("its end"):
        _require(
            held == wanted or not _lacks(held, wanted),
            "some elements of the target are never written",
        )
        asked = boundary if target.has_halo else None
        _require(ghosts == asked, f"the ghost cells are filled by {ghosts} in place of {asked}")


@contextmanager
def _blaming(where: str) -> Iterator[None]:
    try:
        yield
    except _Fault as fault:
        raise ShardingError(
            f"this schedule is broken at {where}: {fault}.\nMake it again with ms.plan."
        ) from None


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise _Fault(fault)


def _ends(step: Move | Reduce) -> tuple[Layout, Layout]:
    return (
        (step.source, step.target)
        if isinstance(step, Reduce)
        else (step.route.source, step.route.target)
    )


def _lacks(held: Layout, wanted: Layout) -> bool:
    """Whether some rank is left without its block."""

    def elements(layout: Layout, rank: int) -> Box | None:
        return layout.box(rank) if rank in layout.blocks and size_of(layout.box(rank)) else None

    ranks = held.blocks.keys() | wanted.blocks.keys()
    return bool(held.partial) or any(
        elements(held, rank) != elements(wanted, rank) for rank in ranks
    )


def _check_name(step: Move | Reduce) -> None:
    """The native algorithm goes by the name, so a wrong one would run the wrong collective."""
    if isinstance(step, Reduce):
        _require(not step.undivided or step.keeps_blocks, "replicas would round differently")
        _require(
            not step.spread or step.shares.mesh == step.target.mesh, "its shares are elsewhere"
        )
        for rank in step.shares.blocks:
            share, block = step.shares.box(rank), step.target.box(rank)
            inside = rank in step.target.blocks and tuple(map(overlap, share, block)) == share
            _require(inside, f"the share of rank {rank} lies outside its block")
        _require(
            step.spread or not _lacks(step.shares, step.target), "its shares do not fill the target"
        )
        return
    found = pattern_of(step.route) if step.route.modes is None else Pattern("update_halo")
    _require(found == step.pattern, f"its layouts make it {found}, not {step.pattern}")


def _check_dimensions(route: Route) -> None:
    """A part is a product of one span per dimension, so this covers every block of any mesh."""
    modes = route.modes or (None,) * len(route.spans)
    for dim, (spans, mode) in enumerate(zip(route.spans, modes)):
        starts, length = route.source.offsets[dim], route.source.shape[dim]
        served = list(map(set, spans.out_of))
        low, high = route.target.halo[dim] if route.modes else (0, 0)
        for block, (start, stop) in enumerate(pairwise(route.target.offsets[dim])):
            window = range(start - low, stop + high)
            written = []
            for origin, span in ((o, s) for o, row in spans.into[block].items() for s in row):
                _require(block in served[origin], f"block {origin} does not know of block {block}")
                held = range(starts[origin], starts[origin + 1])
                _check_copy(
                    (held,), (span.elements,), (window,), (span.target,), (length,), (mode,)
                )
                written.append((shifted(span.target, window.start),))
            _check_cover(
                _filled((window,), (length,), (mode,)), written, f"block {block} of dimension {dim}"
            )


def _check_parts(route: Route, planner: Move | Route) -> None:
    source, target = route.source, route.target
    ranks = sorted(source.blocks.keys() | target.blocks.keys())
    stride = -(-int(route.traffic.messages.sum()) // MOST_MESSAGES) or 1
    parts = {rank: planner.part(rank) for rank in ranks[::stride]}
    sent: dict[tuple[int, int], object] = {}
    received: dict[tuple[int, int], object] = {}
    for rank, part in parts.items():
        for messages in (part.sends, part.receives):
            _require(
                len({m.turn for m in messages}) == len(messages), f"rank {rank} uses a turn twice"
            )
        sent |= {(rank, m.peer): (m.turn, m.pieces) for m in part.sends}
        received |= {(m.peer, rank): (m.turn, m.pieces) for m in part.receives}
    for pair in sent.keys() | received.keys():
        unchecked = (
            any(rank not in parts and rank in ranks for rank in pair) if stride > 1 else False
        )
        _require(
            unchecked or sent.get(pair) == received.get(pair),
            "what rank {} sends is not what rank {} receives".format(*pair),
        )
    # Ranks that differ along an idle axis may hold different terms, and must not be mixed.
    planes = source.mesh._grouped(idle_axes(source, target)).tolist()
    plane_of = {rank: number for number, plane in enumerate(planes) for rank in plane}
    for sender, receiver in received if len(planes) > 1 else ():
        _require(
            plane_of[sender] == plane_of[receiver],
            f"rank {receiver} takes another group's elements",
        )
    for rank, part in parts.items():
        if rank in target.blocks:
            _check_writes(route, rank, part)


def _check_writes(route: Route, rank: int, part: Part) -> None:
    source, target = route.source, route.target
    modes = route.modes or (None,) * len(target.shape)
    window = target.box(rank) if route.modes is None else target.window(rank)
    pieces = [(rank, piece) for piece in part.keeps]
    pieces += [(message.peer, piece) for message in part.receives for piece in message.pieces]
    for sender, (elements, into) in pieces:
        _require(sender in source.blocks, f"rank {sender} has nothing to send to rank {rank}")
        _check_copy(source.box(sender), elements, window, into, target.shape, modes)
    for home, into in part.echoes:
        shown = tuple(
            map(_shown, map(shifted, home, (w.start for w in window)), target.shape, modes)
        )
        _check_shown(shown, window, into, target.shape, modes)
    written = [
        tuple(shifted(elements, base.start) for elements, base in zip(piece.target, window))
        for piece in (*(piece for _, piece in pieces), *part.echoes)
    ]
    owned = [] if route.modes is None or not size_of(target.box(rank)) else [target.box(rank)]
    _check_cover(_filled(window, target.shape, modes), written + owned, f"rank {rank}")


def _check_copy(
    held: Box, elements: Box, window: Box, into: Box, shape: Sequence[int], modes: Modes
) -> None:
    taken = tuple(shifted(each, base.start) for each, base in zip(elements, held))
    _require(
        tuple(map(overlap, taken, held)) == taken,
        f"the elements {taken} are read outside their block",
    )
    _check_shown(taken, window, into, shape, modes)


def _check_shown(
    values: Sequence[Sequence[int]], window: Box, into: Box, shape: Sequence[int], modes: Modes
) -> None:
    """The elements with these global indices are the ones that belong in the box `into` of a window."""
    for found, base, elements, length, mode in zip(values, window, into, shape, modes):
        wanted = _shown(shifted(elements, base.start), length, mode)
        if found != wanted:
            spread = list(found) * len(wanted) if len(found) == 1 else list(found)
            _require(
                spread == list(wanted), f"the elements {elements} get the values of other elements"
            )


def _shown(positions: range, length: int, mode: str | None) -> Sequence[int]:
    """The elements that `numpy.pad` shows at these positions."""
    if not positions or (
        min(positions[0], positions[-1]) >= 0 and max(positions[0], positions[-1]) < length
    ):
        return positions
    if mode == "edge" or length == 1:
        return [min(max(p, 0), length - 1) for p in positions]
    if mode == "wrap":
        return [p % length for p in positions]
    _require(
        mode in ("reflect", "symmetric"), f"the elements {positions} outside the array are written"
    )
    period, mirror = (2 * length - 2, 0) if mode == "reflect" else (2 * length, 1)
    return [min(p % period, period - mirror - p % period) for p in positions]


def _filled(window: Box, shape: Sequence[int], modes: Modes) -> Box:
    """The part of a window that shows elements of the array."""
    return tuple(
        overlap(elements, range(length)) if mode in (None, "constant") else elements
        for elements, length, mode in zip(window, shape, modes)
    )


def _check_cover(box: Box, written: Sequence[Box], who: str) -> None:
    """The boxes tile `box`. They are counted on the grid that their edges make."""
    ascending = [
        tuple(elements if elements.step > 0 else elements[::-1] for elements in each)
        for each in written
    ]
    _require(
        all(tuple(map(overlap, each, box)) == each for each in ascending),
        f"{who} writes out of bounds",
    )
    if not size_of(box):
        return
    edges = [
        {
            edge: i
            for i, edge in enumerate(
                sorted({e for each in (box, *ascending) for e in (each[dim].start, each[dim].stop)})
            )
        }
        for dim in range(len(box))
    ]
    counts = np.zeros([len(each) - 1 for each in edges], np.intp)
    for each in ascending:
        counts[
            tuple(slice(at[elements.start], at[elements.stop]) for at, elements in zip(edges, each))
        ] += 1
    _require(counts.min() > 0, f"some elements of {who} are never written")
    _require(counts.max() < 2, f"some elements of {who} are written twice")

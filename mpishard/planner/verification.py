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
from mpishard.planner.route import Route
from mpishard.planner.seating import idle_axes
from mpishard.planner.steps import Move, Step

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

    def in_place() -> bool:
        return held == wanted or not _lacks(held, wanted)

    for number, step in enumerate(steps, 1):
        with _blaming(f"step {number}, {step.op}"):
            _require(step.dtype == dtype, f"it moves {step.dtype}")
            fits = step.max_scratch is None or step.scratch_bytes <= step.max_scratch
            _require(fits, "it needs more than its max_scratch")
            _check_name(step)
            way = step if isinstance(step, Reduce) else step.route
            start, end = way.source, way.target
            if step.route.modes is not None:
                _require(in_place(), "the blocks are not in place yet")
                _require(start == end == target.complete(), "it is for another layout")
                _require(ghosts is None, "the ghost cells have been written already")
                ghosts = step.route.modes
            else:
                _require(start == held, "it does not start from what the ranks hold")
                _require(end != start, "it writes elements that have been written already")
                held = end
                for route in step.routes if pending else ():
                    idle = idle_axes(route.source, route.target)
                    apart = route.source.mesh == source.mesh and pending.issubset(idle)
                    _require(apart, "it mixes terms that are to stay partial")
            for route in step.routes:
                _check_dimensions(route)
                is_own = route is step.route and isinstance(step, Move)
                _check_parts(route, step if is_own else route)
    with _blaming("its end"):
        _require(in_place(), "some elements of the target are never written")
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


def _lacks(held: Layout, wanted: Layout) -> bool:
    """Whether some rank is left without its block."""

    def elements(layout: Layout, rank: int) -> Box | None:
        return layout.box(rank) if rank in layout.blocks and size_of(layout.box(rank)) else None

    ranks = held.blocks.keys() | wanted.blocks.keys()
    differs = (elements(held, rank) != elements(wanted, rank) for rank in ranks)
    return bool(held.partial) or any(differs)


def _check_name(step: Move | Reduce) -> None:
    """The native algorithm goes by the name, so a wrong one would run the wrong collective."""
    if isinstance(step, Reduce):
        shares, target = step.shares, step.target
        _require(not step.undivided or step.keeps_blocks, "replicas would round differently")
        _require(not step.spread or shares.mesh == target.mesh, "its shares are elsewhere")
        for rank in shares.blocks:
            inside = rank in target.blocks and _within(shares.box(rank), target.box(rank))
            _require(inside, f"the share of rank {rank} lies outside its block")
        _require(step.spread or not _lacks(shares, target), "its shares do not fill the target")
        return
    found = pattern_of(step.route) if step.route.modes is None else Pattern("update_halo")
    _require(found == step.pattern, f"its layouts make it {found}, not {step.pattern}")


def _check_dimensions(route: Route) -> None:
    """A part is a product of one span per dimension, so this covers every block of any mesh."""
    modes = route.modes or (None,) * len(route.spans)
    for dim, (spans, mode) in enumerate(zip(route.spans, modes)):
        starts, shape = route.source.offsets[dim], (route.source.shape[dim],)
        served = list(map(set, spans.out_of))
        low, high = route.target.halo[dim] if route.modes else (0, 0)
        for block, (start, stop) in enumerate(pairwise(route.target.offsets[dim])):
            window = range(start - low, stop + high)
            written = []
            for origin, span in ((o, s) for o, row in spans.into(block).items() for s in row):
                _require(block in served[origin], f"block {origin} does not know of block {block}")
                held = range(starts[origin], starts[origin + 1])
                _check_copy((held,), (span.elements,), (window,), (span.target,), shape, (mode,))
                written.append((shifted(span.target, window.start),))
            filled = _filled((window,), shape, (mode,))
            _check_cover(filled, written, f"block {block} of dimension {dim}")


def _check_parts(route: Route, planner: Step | Route) -> None:
    source, target = route.source, route.target
    ranks = sorted(source.blocks.keys() | target.blocks.keys())
    stride = -(-sum(route.traffic.messages) // MOST_MESSAGES) or 1
    parts = {rank: planner.part(rank) for rank in ranks[::stride]}
    sent: dict[tuple[int, int], object] = {}
    received: dict[tuple[int, int], object] = {}
    for rank, part in parts.items():
        for messages in (part.sends, part.receives):
            turns = {message.turn for message in messages}
            _require(len(turns) == len(messages), f"rank {rank} uses a turn twice")
        sent |= {(rank, m.peer): (m.turn, m.pieces) for m in part.sends}
        received |= {(m.peer, rank): (m.turn, m.pieces) for m in part.receives}
    for pair in sent.keys() | received.keys():
        unchecked = stride > 1 and any(rank not in parts and rank in ranks for rank in pair)
        _require(
            unchecked or sent.get(pair) == received.get(pair),
            "what rank {} sends is not what rank {} receives".format(*pair),
        )
    # Ranks that differ along an idle axis may hold different terms, and must not be mixed.
    planes = source.mesh._grouped(idle_axes(source, target)).tolist()
    plane_of = {rank: number for number, plane in enumerate(planes) for rank in plane}
    for sender, receiver in received if len(planes) > 1 else ():
        together = plane_of[sender] == plane_of[receiver]
        _require(together, f"rank {receiver} takes another group's elements")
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
        shown = tuple(map(_shown, _absolute(home, window), target.shape, modes))
        _check_shown(shown, window, into, target.shape, modes)
    written = [_absolute(piece.target, window) for _, piece in pieces]
    written += [_absolute(echo.target, window) for echo in part.echoes]
    owned = [] if route.modes is None or not size_of(target.box(rank)) else [target.box(rank)]
    _check_cover(_filled(window, target.shape, modes), written + owned, f"rank {rank}")


def _check_copy(
    held: Box, elements: Box, window: Box, into: Box, shape: Sequence[int], modes: Modes
) -> None:
    taken = _absolute(elements, held)
    _require(_within(taken, held), f"the elements {taken} are read outside their block")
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
    if not positions or (0 <= positions[0] < length and 0 <= positions[-1] < length):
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


def _absolute(box: Box, origin: Box) -> Box:
    """In the array's coordinates, a box that is given from the first corner of `origin`."""
    return tuple(shifted(elements, base.start) for elements, base in zip(box, origin))


def _within(box: Box, outer: Box) -> bool:
    return tuple(map(overlap, box, outer)) == box


def _filled(window: Box, shape: Sequence[int], modes: Modes) -> Box:
    """The part of a window that shows elements of the array."""
    return tuple(
        overlap(elements, range(length)) if mode in (None, "constant") else elements
        for elements, length, mode in zip(window, shape, modes)
    )


def _check_cover(box: Box, written: Sequence[Box], who: str) -> None:
    """The boxes tile `box`. They are counted on the grid that their edges make."""
    ascending = [tuple(r if r.step > 0 else r[::-1] for r in each) for each in written]
    _require(all(_within(each, box) for each in ascending), f"{who} writes out of bounds")
    if not size_of(box):
        return
    edges = []
    for ranges in zip(box, *ascending):
        ends = sorted({end for each in ranges for end in (each.start, each.stop)})
        edges.append({end: number for number, end in enumerate(ends)})
    counts = np.zeros([len(each) - 1 for each in edges], np.intp)
    for each in ascending:
        counts[tuple(slice(at[r.start], at[r.stop]) for at, r in zip(edges, each))] += 1
    _require(counts.min() > 0, f"some elements of {who} are never written")
    _require(counts.max() < 2, f"some elements of {who} are written twice")

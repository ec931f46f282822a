"""Finds exact positions in the sorted order of a split lane, without moving its keys."""

from math import isqrt
from typing import NamedTuple

import numpy as np

from mpishard.executor.memory.buffers import Array, to_host
from mpishard.ops.comm.team import Team

_PIVOTS_PER_ROUND = 2048
_SAMPLE_STRIDE = 61  # A prime, so that it seldom meets a period of the data.
_LEAST_SAMPLED_KEYS = 1 << 17


class Splitters(NamedTuple):
    """For each target, on the host."""

    cuts: Array
    """How many of this member's keys come before it."""
    keys: Array
    """The key at that position."""


def splitters(
    team: Team, keys: Array, targets: Array, windows: tuple[Array, Array] | None = None
) -> Splitters:
    """Locates `targets` in the merger of the members' sorted `keys`, in which ties go by member.

    Each target has a window of undecided keys on each member. A round draws pivots from those, adds
    up the keys before each pivot, and keeps what lies between the two pivots around the target.
    So n pivots narrow it about n / 2 times, however the keys are distributed.
    """
    low, high = windows or (np.zeros_like(targets), np.full_like(targets, len(keys)))
    low, high, wanted = low[:, None], high[:, None], targets[:, None]
    found = np.zeros(len(targets), keys.dtype)
    count = min(max(_PIVOTS_PER_ROUND // len(targets), 8), 256)
    rng, adopt = np.random.default_rng(0), team.buffers.adopt
    while (widths := team.table(high - low)).any():
        assert widths.min() >= 0, f"keys of dtype {keys.dtype} have no consistent order"
        # With the members' windows laid end to end, all draw the same slots in them.
        width = widths.sum(axis=0)
        jitter = rng.integers(np.maximum(width, 1), size=(len(targets), count))
        slots = (np.arange(count) * width + jitter) // count
        own = low + slots - widths[: team.member].sum(axis=0)
        mine = (low <= own) & (own < high)
        pivots = np.zeros(slots.shape, keys.dtype)
        pivots[mine] = to_host(keys[adopt(own[mine])])
        pivots = team.merged(pivots)

        below, up_to = (to_host(keys.searchsorted(adopt(pivots), s)) for s in ("left", "right"))
        # Keys equal to a pivot come before it if it is a later member's, and else after it.
        before = np.where(mine, own, np.where(own < low, below, up_to)).clip(low, high)
        positions = team.total(before)

        hits = (positions == wanted) & (width > 0)
        found[hits.nonzero()[0]] = pivots[hits]
        low = np.where(positions < wanted, before + mine, low).max(axis=1, keepdims=True)
        high = np.where(positions >= wanted, before, high).min(axis=1, keepdims=True)
    return Splitters(low[:, 0], found)


def divide(team: Team, keys: Array, targets: Array, length: int) -> Splitters:
    """`splitters` for unsorted keys, `length` in all, which it reorders in place to fit the cuts.

    A sample tells roughly where the cuts are. Partitioning there and sorting only their
    surroundings is several times faster than sorting all keys, which is the way out of a bad guess.
    """
    if team.buffers.xp is np and length >= _LEAST_SAMPLED_KEYS * team.size:
        sample = np.sort(keys[::_SAMPLE_STRIDE])
        guesses = splitters(team, sample, targets // _SAMPLE_STRIDE).cuts * _SAMPLE_STRIDE
        margin = (3 * isqrt(len(sample)) + 2 * team.size) * _SAMPLE_STRIDE
        low, high = (np.clip(guesses + side, 0, len(keys)) for side in (-margin, margin))
        _sort_windows(keys, low, high)
        found = splitters(team, keys, targets, (low, high))
        # A cut at the edge of its window may belong beyond it.
        doubtful = ((found.cuts == low) & (low > 0)) | ((found.cuts == high) & (high < len(keys)))
        if not team.total(doubtful.astype(np.int64)).any():
            return found
    keys.sort()
    return splitters(team, keys, targets)


def _sort_windows(keys: Array, low: Array, high: Array) -> None:
    """Puts into these rising windows the keys that a sort would, and the others on the right sides."""
    apart = high[:-1] < low[1:]
    starts, stops = low[np.r_[True, apart]], high[np.r_[apart, True]]
    _partition(keys, np.union1d(starts, stops))
    for start, stop in zip(starts, stops):
        keys[start:stop].sort()


def _partition(keys: Array, edges: Array) -> None:
    """By halves, since NumPy vectorises a partition only at a single position."""
    edges = edges[(edges > 0) & (edges < len(keys))]
    if len(edges):
        middle = edges[len(edges) // 2]
        keys.partition(middle)
        _partition(keys[:middle], edges)
        _partition(keys[middle:], edges - middle)

"""Draws all runs at once, though nobody knows where in the stream each begins.

A sampler that rejects takes a varying number of words for a value. But from any starting point it soon
ends a value on the same word as the true sequence does, and from there on the two are one. So each run
starts a little before its estimated place, and then looks among its first values for the very state
in which the run before it ended. That proves what follows, and says how far the values must move up.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpishard.executor.communicator import Communicator
from mpishard.ops.random.runs import Run
from mpishard.ops.random.sampler import Mark, NumpyDraw, Sampler
from mpishard.ops.random.states import halves_in_word, skip

SHORTEST_RUN = 1 << 14
"""Shorter ones are drawn sooner in turn."""
_BATCHES = 16
_DEVIATIONS = 6
_SETTLING = 1024
"""So many values are allowed for falling into step."""
_GROUP = 8
"""In halves. A sampler that always takes two or four doubles is in step only at such distances."""


class Pace(NamedTuple):
    """How many halves a value takes, as found in a trial of so many values."""

    mean: float
    deviation: float
    trial: int

    def margin(self, count: int) -> int:
        """In values: what an estimate for `count` of them will hardly be off by."""
        error = self.deviation * sqrt(count + count**2 / self.trial)
        return int(_DEVIATIONS * error / self.mean) + _SETTLING


def drawn_at_once(
    group: Communicator,
    sampler: Sampler,
    first: Mark,
    runs: Sequence[Run],
    block: NDArray[Any],
    values: Sequence[Any],
) -> Mark | None:
    """Fills the block, and gives the end of the draw. None, on all ranks, if that did not work out."""
    longest = max(run.size for run in runs)
    if longest < SHORTEST_RUN:
        return None
    trial = 1 << min(max(longest.bit_length() - 6, 11), 18)
    pace = _pace(sampler.draw, sampler.dtype, trial, *map(_Argument, values))
    if not pace.mean or (margin := pace.margin(longest)) > min(run.size for run in runs) // 2:
        return None
    mine = {n: run.of(block).reshape(-1) for n, run in enumerate(runs) if run.rank == group.rank}
    starts: dict[int, Mark] = {}

    def guess(n: int) -> Mark:
        sampler.seek(first)
        skip(sampler.bits, int((runs[n].start - n * margin) * pace.mean) // _GROUP * _GROUP)
        starts[n] = sampler.tell()
        sampler.fill(mine[n], values)
        return sampler.tell()

    def overlap(n: int) -> int | None:
        return n and _values_between(sampler, starts[n], ends[n - 1], values, pace, 2 * margin)

    def move_up(n: int) -> Mark:
        out, kept = mine[n], max(len(mine[n]) - early[n], 0)
        if early[n]:
            out[:kept] = out[early[n] :]
        sampler.seek(ends[n])
        sampler.discard(early[n] + kept - len(out), values)
        sampler.fill(out[kept:], values)
        return sampler.tell()

    def for_each_run(action: Any) -> list[Any]:
        found = group.agree(lambda: {n: action(n) for n in mine}, "a random draw")
        return [found[run.rank][n] for n, run in enumerate(runs)]

    ends = for_each_run(guess)
    if None in (overlaps := for_each_run(overlap)):
        return None
    early = list(accumulate(overlaps))
    last: Mark = for_each_run(move_up)[-1]
    return last


def _values_between(
    sampler: Sampler, start: Mark, goal: Mark, values: Sequence[Any], pace: Pace, most: int
) -> int | None:
    """How many values lead from one mark to exactly the other, if about `most` or fewer do."""
    bits, halves = sampler.bits, halves_in_word(sampler.bits)
    sampler.seek(start)
    stream = bits.random_raw(int(most * pace.mean / halves) + 4).tobytes()

    def position() -> int:
        """In halves, or negative if it is out of sight. It spoils the state."""
        return int(stream.find(bits.random_raw(2).tobytes()) // 8 * halves)

    sampler.seek(goal)
    if (target := position()) < 0:
        return None
    count, at, boldness = 0, 0, 0.9
    while start != goal:
        step = max(int((target - at) / pace.mean * boldness), 1)
        sampler.seek(start)
        sampler.discard(step, values)
        mark, reached = sampler.tell(), position()
        if mark == goal or 0 <= reached < target + (step == 1):
            start, count, at = mark, count + step, reached
        elif step == 1:
            return None
        else:
            boldness /= 2
    return count


class _Argument:
    """A number or a small array, as a key."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._key = value.tobytes() if isinstance(value, np.ndarray) else value

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Argument) and repr(self._key) == repr(other._key)


@lru_cache(32)
def _pace(draw: NumpyDraw, dtype: np.dtype[Any], trial: int, *arguments: _Argument) -> Pace:
    """Equal on all ranks. Philox stands in for any generator, since its state shows its position."""
    sampler, positions = Sampler(draw._replace(bits="Philox"), dtype), [0]
    for _ in range(_BATCHES):
        sampler.discard(trial // _BATCHES, [each.value for each in arguments])
        state = sampler.bits.state
        words = 4 * (int(state["state"]["counter"][0]) - 1) + state["buffer_pos"]
        positions.append(2 * words - state["has_uint32"])
    deviation = float(np.diff(positions).std(ddof=1)) / sqrt(trial // _BATCHES)
    return Pace(positions[-1] / trial, deviation, trial)

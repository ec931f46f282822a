"""Samples several timers in turns, so that a drift of the machine meets all of them alike."""

from collections.abc import Callable, Mapping
from statistics import median

_LEAST_SAMPLES = 9


def in_turns(timers: Mapping[str, Callable[[], float]], duration: float) -> dict[str, float]:
    """The median of each timer's seconds, once all samples add up to `duration`."""
    samples: dict[str, list[float]] = {name: [] for name in timers}
    order = list(timers)
    while len(samples[order[0]]) < _LEAST_SAMPLES or sum(map(sum, samples.values())) < duration:
        for name in order:
            samples[name].append(timers[name]())
        order = [order[0], *order[:0:-1]]  # So that each follows each of the others as often.
    return {name: median(times) for name, times in samples.items()}

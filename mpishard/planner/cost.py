"""What a schedule costs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from mpishard.planner.steps import Move

LATENCY = 2e-6
BANDWIDTH = 10e9


@dataclass(frozen=True)
class Cost:
    """The cost of a schedule. All but `total_bytes` are those of the rank that has the most."""

    total_bytes: int
    """Moved between ranks, in all."""
    max_bytes: int
    """Received."""
    messages: int
    """Received; the chunks from one peer in one step count as one."""
    scratch_bytes: int
    """Needed beyond the source and the result, under either lowering."""
    seconds: float
    """An estimate from latency and bandwidth, for comparing plans."""


def cost_of(steps: Sequence[Move]) -> Cost:
    received: Counter[int] = Counter()
    messages: Counter[int] = Counter()
    seconds = 0.0
    for step in steps:
        traffic, itemsize = step.route.traffic, step.dtype.itemsize
        ranks = traffic.ranks.tolist()
        received.update({r: n * itemsize for r, n in zip(ranks, traffic.received.tolist())})
        messages.update(dict(zip(ranks, traffic.messages.tolist())))
        busiest = max(int(traffic.received.max()), traffic.sent) * itemsize
        seconds += LATENCY * int(traffic.messages.max()) + busiest / BANDWIDTH
    return Cost(
        total_bytes=received.total(),
        max_bytes=max(received.values(), default=0),
        messages=max(messages.values(), default=0),
        scratch_bytes=max((step.scratch_bytes for step in steps), default=0),
        seconds=seconds,
    )

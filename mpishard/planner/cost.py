"""What a schedule costs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from numbers import Real

import numpy as np

from mpishard.errors import ShardingError, whole_number
from mpishard.planner.reduce import Reduce
from mpishard.planner.route import Route
from mpishard.planner.steps import Move


@dataclass(frozen=True)
class Network:
    """The machine that times are estimated for, in seconds and in bytes per second for one rank."""

    latency: float = 2e-6
    """Of a message between nodes."""
    bandwidth: float = 10e9
    """Between nodes."""
    ranks_per_node: int = 1
    """Ranks fill the nodes in order, this many at a time."""
    node_latency: float = 0.5e-6
    """Of a message within a node."""
    node_bandwidth: float = 20e9
    """Within a node."""

    def __post_init__(self) -> None:
        whole_number(self.ranks_per_node, "ranks_per_node", least=1)
        latencies = self.latency, self.node_latency
        bandwidths = self.bandwidth, self.node_bandwidth
        figures = all(isinstance(each, Real) for each in latencies + bandwidths)
        if not (
            figures
            and all(0 <= each < inf for each in latencies)
            and all(each > 0 for each in bandwidths)
        ):
            raise ShardingError(
                f"{self!r} is no network.\nGive latencies of 0 or more, in seconds, and bandwidths "
                "above 0, in bytes per second."
            )


@dataclass(frozen=True)
class Cost:
    """Of a schedule or a program. All but `total_bytes` are those of the rank that has the most."""

    total_bytes: int
    """Moved between ranks, in all."""
    max_bytes: int
    """Received."""
    messages: int
    """Received; the chunks of one message count as one."""
    scratch_bytes: int
    """Needed beyond the source and the result, under either algorithm."""
    seconds: float
    """An estimate from latency and bandwidth, for comparing plans."""


def cost_of(steps: Sequence[Move | Reduce], network: Network) -> Cost:
    received: Counter[int] = Counter()
    messages: Counter[int] = Counter()
    seconds = 0.0
    for step in steps:
        for route in step.routes:
            traffic, itemsize = route.traffic, step.dtype.itemsize
            ranks = traffic.ranks.tolist()
            received.update({r: n * itemsize for r, n in zip(ranks, traffic.received.tolist())})
            messages.update(dict(zip(ranks, traffic.messages.tolist())))
            seconds += _seconds(route, itemsize, network)
    return Cost(
        total_bytes=received.total(),
        max_bytes=max(received.values(), default=0),
        messages=max(messages.values(), default=0),
        scratch_bytes=max((step.scratch_bytes for step in steps), default=0),
        seconds=seconds,
    )


def _seconds(route: Route, itemsize: int, network: Network) -> float:
    """The time of the slowest receiver, or of the busiest sender if that is longer."""
    ranks, received, messages, sent, _ = route.traffic
    if not received.any():
        return 0.0
    near_elements, near_messages = np.zeros((2, len(ranks)))
    size = min(network.ranks_per_node, route.rank_count)
    for step in range(1, size):
        elements = route.elements_from(ranks - ranks % size + (ranks + step) % size)
        near_elements += elements
        near_messages += elements > 0
    waiting = near_messages * network.node_latency + (messages - near_messages) * network.latency
    moving = near_elements / network.node_bandwidth + (received - near_elements) / network.bandwidth
    sending = sent * moving.sum() / received.sum(dtype=float)  # At the average speed of an element.
    return float((waiting + np.maximum(moving, sending) * itemsize).max())

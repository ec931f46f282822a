"""What a schedule costs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from numbers import Real

import numpy as np

from mpishard.errors import ShardingError, whole_number
from mpishard.planner.joint import Joint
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


def cost_of(steps: Sequence[Move | Reduce | Joint], network: Network) -> Cost:
    received: Counter[int] = Counter()
    messages: Counter[int] = Counter()
    parts = [part for step in steps for part in getattr(step, "moves", [step])]
    for step in parts:
        for route in step.routes:
            traffic, itemsize = route.traffic, step.dtype.itemsize
            received.update({r: n * itemsize for r, n in zip(traffic.ranks, traffic.received)})
            messages.update(dict(zip(traffic.ranks, traffic.messages)))
    apart = max(messages.values(), default=0)
    for joint in (step for step in steps if isinstance(step, Joint)):
        messages.update(joint.messages)
        for route in joint.routes:
            messages.subtract(dict(zip(route.traffic.ranks, route.traffic.messages)))
    spared = (apart - max(messages.values(), default=0)) * min(
        network.latency, network.node_latency
    )
    return Cost(
        total_bytes=received.total(),
        max_bytes=max(received.values(), default=0),
        messages=max(messages.values(), default=0),
        scratch_bytes=max((step.scratch_bytes for step in steps), default=0),
        seconds=seconds_of(parts, network) - spared,
    )


def seconds_of(steps: Sequence[Move | Reduce], network: Network) -> float:
    seconds = 0.0
    for step in steps:
        for route in step.routes:
            seconds += _seconds(route, step.dtype.itemsize, network) if route.moves else 0.0
    return seconds


def _seconds(route: Route, itemsize: int, network: Network) -> float:
    """The time of the slowest receiver, or of the busiest sender if that is longer."""
    _, received, messages, sent, _ = route.traffic
    near_elements, near_messages = _within_nodes(route, network.ranks_per_node)
    waiting = [
        near * network.node_latency + (count - near) * network.latency
        for near, count in zip(near_messages, messages)
    ]
    moving = [
        near / network.node_bandwidth + (count - near) / network.bandwidth
        for near, count in zip(near_elements, received)
    ]
    sending = (
        sent * float(np.add.reduce(moving)) / sum(received)
    )  # At the average speed of an element.
    return float(max([wait + max(move, sending) * itemsize for wait, move in zip(waiting, moving)]))


def _within_nodes(route: Route, ranks_per_node: int) -> list[list[int]]:
    """The elements and the messages that each receiver gets from its own node."""
    if ranks_per_node == 1:
        return [[0] * len(route.traffic.ranks)] * 2
    ranks, size = np.array(route.traffic.ranks), min(ranks_per_node, route.rank_count)
    near = np.zeros((2, len(ranks)), np.intp)
    for step in range(1, size):
        elements = route.elements_from(ranks - ranks % size + (ranks + step) % size)
        near[0] += elements
        near[1] += elements > 0
    return [near[0].tolist(), near[1].tolist()]

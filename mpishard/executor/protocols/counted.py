"""The exchange whose counts are known only at run time."""

from collections.abc import Sequence

import numpy as np

from mpishard.executor.algorithms.choice import algorithm_for
from mpishard.executor.communicator import Communicator
from mpishard.executor.memory.buffers import Array, Buffers
from mpishard.executor.runner import Task
from mpishard.planner import group_steps


class CountedExchange:
    """Sends `counts[i]` rows to member i of a group. Made and used by all members together."""

    def __init__(self, group: Communicator, buffers: Buffers, counts: Sequence[int]) -> None:
        self._group, self._buffers = group, buffers
        # Each member also learns the most that anybody sends, so that all lower the step alike.
        told = np.empty((2, group.size, 2), np.int64)
        told[0, :, 0] = counts
        told[0, :, 1] = told[0, :, 0].max()
        data, into = told.reshape(2, -1).view(np.uint8)
        group.transport.alltoall(data, into, None)
        self.sent: list[int] = told[0, :, 0].tolist()
        self.received: list[int] = told[1, :, 0].tolist()
        self.most = int(told[1, :, 1].max())

    def forth(self, rows: Array) -> Array:
        """From rows in the order of their destinations, those received, in the senders' order."""
        return self._run(rows, self.sent, self.received)

    def back(self, answers: Array) -> Array:
        """Returns an answer for each row received to where that row came from."""
        return self._run(answers, self.received, self.sent)

    def _run(self, rows: Array, sent: list[int], received: list[int]) -> Array:
        group, buffers, row = self._group, self._buffers, rows.shape[1:]
        step = group_steps.exchange(group.rank, sent, received, self.most, row, rows.dtype)
        result = buffers.empty((sum(received), *row), rows.dtype)
        Task(algorithm_for(step, group, buffers.device), buffers, rows, result).run()
        return result

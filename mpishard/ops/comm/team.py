"""Collectives for the ranks that work through one kernel together."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mpishard.executor.algorithms.algorithm import Algorithm
from mpishard.executor.algorithms.choice import algorithm_for
from mpishard.executor.communicator import Communicator
from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import Array
from mpishard.executor.protocols.counted import CountedExchange
from mpishard.executor.runner import Task
from mpishard.layout.box import Shape
from mpishard.planner.group_steps import Blocks, all_reduce, broadcast


class Team:
    """Its members are in the order of the parts that they hold."""

    def __init__(self, group: Communicator, place: Place) -> None:
        self.member, self.size, self.buffers = group.rank, group.size, place.buffers
        self._group, self._host = group, place.on("cpu").buffers

    def total(self, term: Array) -> Array:
        """The sum of the members' small host arrays."""
        if self.size == 1:
            return term
        key = "total", term.shape, term.dtype
        algorithm = self._group.routine(key, self._summing, term.shape, term.dtype)
        total = np.empty(term.shape, term.dtype)
        Task(algorithm, self._host, term, total).run()
        return total

    def broadcast(self, root: int, shape: Shape, dtype: Any, make: Callable[[], Array]) -> Array:
        """The host array that `make` gives on the root, which alone calls it."""
        dtype = np.dtype(dtype)
        given = make() if self.member == root else self._host.empty(shape, dtype)
        assert (given.shape, given.dtype) == (shape, dtype)
        if self.size == 1 or not given.size:
            return given
        key = "broadcast", root, shape, dtype
        algorithm = self._group.routine(key, self._broadcasting, root, shape, dtype)
        found = self._host.empty(shape, dtype)
        Task(algorithm, self._host, given, found).run()
        return found

    def merged(self, part: Array) -> Array:
        """From host arrays of any dtype, of which each element is zero on all members but one."""
        return self.total(part.view(np.uint8)).view(part.dtype)

    def table(self, row: Array) -> Array:
        """Every member's row of integers."""
        table = np.zeros((self.size, *row.shape), np.int64)
        table[self.member] = row
        return self.total(table)

    def exchange(self, cuts: Array, length: int) -> CountedExchange:
        """Of `length` elements, sends those before the first cut to the first member, and so on."""
        return CountedExchange(self._group, self.buffers, np.diff([0, *cuts, length]).tolist())

    def _summing(self, shape: Shape, dtype: np.dtype[Any]) -> Algorithm:
        step, _ = all_reduce(Blocks((shape,) * self.size, dtype), "sum")
        assert step is not None
        return algorithm_for(step, self._group, "cpu")

    def _broadcasting(self, root: int, shape: Shape, dtype: np.dtype[Any]) -> Algorithm:
        step, _ = broadcast(Blocks((shape,) * self.size, dtype), root)
        assert step is not None
        return algorithm_for(step, self._group, "cpu")

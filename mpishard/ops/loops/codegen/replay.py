"""Makes many short calls of compiled loops without returning to Python between them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mpishard.executor.memory.buffers import Array

# Its table holds where a list of calls begins and ends. A call is its code, its size, and its table.
SOURCE = """def kernel(table):
 faults, at = 0, load_i8_0(table, 0)
 while at < load_i8_0(table, 1):
  faults |= call(load_i8_0(at, 0), at + 16)
  at += load_i8_0(at, 1)
 return faults"""


class Recording(NamedTuple):
    """A call of machine code that has not been made yet."""

    code: Any
    table: bytes
    slots: dict[int, int]
    """Where in the table the address of each array is, by its place among the inputs and outputs."""
    alive: Sequence[Array]

    def moved(self, offsets: Sequence[Array]) -> Array:
        """A row for each of several calls, which move each argument on by its offset in bytes."""
        table = memoryview(self.table).cast("q")
        calls = np.tile([self.code.address, 16 + table.nbytes, *table], (len(offsets[0]), 1))
        for position, slot in self.slots.items():
            calls[:, 2 + slot] += offsets[position]
        return calls

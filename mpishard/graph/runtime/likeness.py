"""Whether the ranks give a function the same things, so that all can trace it alike.

A traced program and a recording exchange different messages. So where only one rank keeps a log, or
a branch asks for the rank, all have to record.
"""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from mpishard.arrays.core.array import ShardedArray
from mpishard.executor.communicator import Communicator
from mpishard.graph.runtime.purity import is_data
from mpishard.graph.trace.signature import is_plain_array
from mpishard.graph.trace.trees import Structure
from mpishard.layout.splits import is_replicated
from mpishard.ops.core import Block
from mpishard.ops.core.fingerprints import fingerprint


class Likeness:
    """Only the first call compares, since no rank knows when another has to trace again."""

    def __init__(self) -> None:
        self._found = WeakKeyDictionary[Communicator, bool]()

    def holds(self, values: Sequence[Any], structure: Structure) -> bool:
        """A call without a split array may be one rank's own, so nobody is asked about it."""
        blocks = (x._value for x in values if type(x) is ShardedArray)
        split = next((x for x in blocks if type(x) is Block and not is_replicated(x.spec)), None)
        if split is None:
            return True
        if (communicator := split.place.communicator) not in self._found:
            mark = fingerprint([*map(_outline, values), _shape_of(structure)])
            marks = communicator.agree(lambda: mark, "the first call of a jit function")
            self._found[communicator] = len(set(marks)) == 1
        return self._found[communicator]


def _outline(value: Any) -> Any:
    """What a trace may depend on. It sees no array's elements."""
    if is_plain_array(value):
        return value.shape, value.dtype
    if type(value) is slice:
        return tuple(map(_outline, (value.start, value.stop, value.step)))
    return type(value).__name__, value if is_data(value) else None


def _shape_of(structure: Structure) -> Any:
    return structure and (structure[0].__name__, *map(_shape_of, structure[2]))

"""Hands traced values to a Python function that a program calls when it runs."""

from collections.abc import Callable, Sequence
from typing import Any

from mpishard.arrays.core.array import ShardedArray
from mpishard.ops.comm.movement import item_p
from mpishard.ops.core import RunTimeNumber, bind


class Deferred:
    """A list of values, of which the sharded arrays and traced numbers travel as operands."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._kept = [None if _travels(each) else each for each in values]
        self._makers = {n: _maker(each) for n, each in enumerate(values) if _travels(each)}

    @staticmethod
    def operands(values: Sequence[Any]) -> list[Any]:
        travelling = filter(_travels, values)
        return [x._base if type(x) is ShardedArray else x.as_operand() for x in travelling]

    def __call__(self, operands: Sequence[Any]) -> list[Any]:
        """The values as they would be without jit."""
        values = list(self._kept)
        for (number, make), operand in zip(self._makers.items(), operands):
            values[number] = make(operand)
        return values


def is_sharded(value: Any) -> bool:
    """False for a traced array that stands for a NumPy scalar or array."""
    return isinstance(value, ShardedArray) and _maker(value) is ShardedArray


def _travels(value: Any) -> bool:
    return isinstance(value, ShardedArray | RunTimeNumber)


def _maker(value: Any) -> Callable[[Any], Any]:
    if not isinstance(value, ShardedArray):
        return lambda number: number
    if value._value.is_scalar:
        return lambda block: bind(item_p, block)
    return (lambda block: block.replica().copy()) if value._value.is_plain else ShardedArray

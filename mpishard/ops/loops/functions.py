"""Adapts NumPy's functions to `elementwise`, which passes arrays by position and one by one."""

from typing import Any

import numpy as np

from mpishard.ops.loops.scalar import composite


@composite("select")
def select(*operands: Any) -> Any:
    """The conditions, as many choices, and the default."""
    count = len(operands) // 2
    return np.select(operands[:count], operands[count:-1], operands[-1])


@composite("clip")
def clip(elements: Any, *bounds: Any, sides: tuple[str, ...], **options: Any) -> Any:
    given = dict(zip(sides, bounds))
    return np.clip(elements, given.get("low"), given.get("high"), **options)


@composite("zeros")
def zeros(*operands: Any, dtype: np.dtype[Any]) -> Any:
    """Of the operands' common shape. The last is an array."""
    return np.zeros_like(operands[-1], dtype, shape=np.broadcast_shapes(*map(np.shape, operands)))

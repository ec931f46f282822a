"""Spells a loop's nodes, in the notation of the table of scalar operations."""

from typing import Any

import numpy as np

from mpishard.ops.loops.loop import Input, Node
from mpishard.ops.loops.scalar import cast, scalar_op

TYPES = ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")
_NAMES = {np.dtype(name): name for name in TYPES}


class Unsupported(Exception):
    """The loop is one for NumPy."""


def name_of(dtype: np.dtype[Any]) -> str:
    if dtype not in _NAMES:
        raise Unsupported(dtype)
    return _NAMES[dtype]


def converted(text: str, source: str, target: str) -> str:
    if source == target:
        return text
    if source[0] == "f" and target[0] in "iu":  # LLVM leaves its overflow undefined.
        raise Unsupported(cast)
    return f"({text} != 0)" if target == "b1" else f"{target}({text})"


def expression(function: Any, name: str, *operands: str) -> str:
    if (code := scalar_op(function).code.get(name[0])) is None:
        raise Unsupported(function)
    return code.format(*operands, T=name)


def operand_types(node: Node, operands: list[Input]) -> list[str]:
    """What NumPy casts the operands to. The last of them chooses the expression."""
    result = name_of(node.dtype)
    if node.function is cast:
        return [result]
    if node.function is np.where and len(operands) == 3:
        return ["b1", result, result]
    if node.options or not isinstance(node.function, np.ufunc) or node.function.nout > 1:
        raise Unsupported(node.function)
    given = [each.weak if each.weak not in (None, bool) else each.dtype for each in operands]
    try:
        *names, found = map(name_of, node.function.resolve_dtypes((*given, None)))
    except TypeError:
        raise Unsupported(node.function) from None
    if found != result or len(set(names)) > 1:
        raise Unsupported(node.function)
    return names

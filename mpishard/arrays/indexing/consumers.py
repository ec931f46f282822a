"""Tells from the user's source whether an `x[mask]` is used up within its own statement.

That is only a guess at what pays. A selection that is taken for one, and is not, still works.
"""

import ast
import linecache
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType

import numpy as np

_TOTALS = {"sum", "mean", "var", "std", "min", "max", "any", "all", "count_nonzero"}
_CALLS = {name for name, each in vars(np).items() if isinstance(each, np.ufunc)} | {"where", "clip"}
_Span = tuple[int | None, ...]


def is_used_up(frame: FrameType) -> bool:
    """Whether the subscript that is running is only computed with, and then reduced or assigned."""
    return _is_used_up(frame.f_code, frame.f_lasti)


@lru_cache(maxsize=1024)
def _is_used_up(code: CodeType, offset: int) -> bool:
    return next(islice(code.co_positions(), offset // 2, None)) in _spans(
        "".join(linecache.getlines(code.co_filename))
    )


@lru_cache(maxsize=16)
def _spans(source: str) -> set[_Span]:
    found = []
    with suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Assign(targets=[ast.Subscript() as target], value=value):
                    found += _under_mask_of(target, value)
                case ast.AugAssign(target=ast.Subscript() as target, value=value):
                    found += [target, *_under_mask_of(target, value)]
                case ast.Call(func=ast.Attribute(value=value, attr=name), args=args, keywords=[]):
                    is_function = len(args) == 1 and _is_numpy(value)
                    if name in _TOTALS and (is_function or not args):
                        found += _subscripts(args[0] if args else value)
    return {(x.lineno, x.end_lineno, x.col_offset, x.end_col_offset) for x in found}


def _under_mask_of(target: ast.Subscript, value: ast.expr) -> list[ast.Subscript]:
    return [each for each in _subscripts(value) if _names(each) & _names(target)]


def _names(node: ast.Subscript) -> set[str]:
    entries = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    return {ast.dump(each) for each in entries if isinstance(each, ast.Name | ast.Attribute)}


def _subscripts(node: ast.expr) -> list[ast.Subscript]:
    """Those from which only functions of single elements lead to the node's value."""
    operands: list[ast.expr] = []
    match node:
        case ast.Subscript():
            return [node]
        case ast.BinOp(left=left, right=right) | ast.Compare(left=left, comparators=[right]):
            operands = [left, right]
        case ast.UnaryOp(operand=x) | ast.Call(func=ast.Name(id="abs"), args=[x]):
            operands = [x]
        case ast.Call(func=ast.Attribute(value=module, attr=name), args=args, keywords=[]):
            operands = args if _is_numpy(module) and name in _CALLS else []
    return [each for operand in operands for each in _subscripts(operand)]


def _is_numpy(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id in ("np", "numpy", "ms", "xp")

"""Writes a loop as a function for Numba. Only numbers and text from fixed tables reach it.

The function takes the address of a table of 8-byte slots, which hold the loops' lengths, each
operand's strides, each operand's address, and the Python numbers. It returns the faults that it met.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mpishard.ops.loops.codegen.expressions import (
    Unsupported,
    converted,
    expression,
    name_of,
    operand_types,
)
from mpishard.ops.loops.codegen.faults import DIVIDE, OVERFLOW
from mpishard.ops.loops.codegen.nest import Nest
from mpishard.ops.loops.loop import Input, Loop, Output

_CHUNK = 512
"""So many elements are summed in vector lanes. The sum of the chunks is compensated."""
_STREAM_CHUNK = 64
"""So many elements are computed into the stack, and then written past the caches."""
_EXTREMES: dict[Any, tuple[str, str]] = {
    np.maximum: ("maxnum", "-inf"),
    np.minimum: ("minnum", "inf"),
}


class Body(NamedTuple):
    """What a loop does for one element, whatever the layout."""

    lines: list[str]
    results: list[str]
    numbers: list[tuple[int, str]]
    """The inputs that are Python numbers, once for each type that they are used as."""
    squares: list[int]
    """The inputs that are exponents. The code is right only if they are 2."""


def body_of(loop: Loop) -> Body:
    """Raises `Unsupported` if the tables lack something."""
    lines, squares = [], []
    numbers: dict[tuple[int, str], int] = {}
    values = [*loop.inputs, *(Input(node.dtype) for node in loop.nodes)]

    def read(n: int, name: str) -> str:
        if values[n].weak is None:
            return converted(f"v{n:d}", name_of(values[n].dtype), name)
        return f"w{numbers.setdefault((n, name), len(numbers))}"

    for each in loop.inputs:
        name_of(each.dtype)
    for at, node in enumerate(loop.nodes, len(loop.inputs)):
        function, operands = node.function, node.operands
        names = operand_types(node, [values[n] for n in operands])
        if function is np.power and operands[1] < len(loop.inputs):
            squares.append(operands[1])
            function, operands = np.square, operands[:1]
        texts, name = list(map(read, operands, names)), names[-1]
        lines.append(f"v{at} = {expression(function, name, *texts)}")
        if function in (np.floor_divide, np.remainder):
            lines.append(f"faults |= i8({texts[1]} == 0) * {DIVIDE}")
        if function is np.floor_divide and name[0] == "i":
            wrapped = f"({texts[1]} == -1) & ({texts[0]} < 0) & (v{at} < 0)"
            lines.append(f"faults |= i8({wrapped}) * {OVERFLOW}")
    for _, dtype, reduction, _ in loop.outputs:
        if reduction is not None:
            expression(reduction, name_of(dtype), "", "")
            if dtype.kind == "f" and reduction not in (np.add, *_EXTREMES):
                raise Unsupported(reduction)
    results = [read(each.source, name_of(each.dtype)) for each in loop.outputs]
    return Body(lines, results, list(numbers), squares)


class _Parts(NamedTuple):
    """The statements for one output, from the outside in and out again."""

    element: list[str]
    start: tuple[str, ...] = ()
    start_chunk: tuple[str, ...] = ()
    end_chunk: tuple[str, ...] = ()
    result: str = ""


def source_of(loop: Loop, body: Body, nest: Nest, stored: tuple[str, ...]) -> str:
    """`stored` are the types that the outputs have in memory."""
    read = [n for n, each in enumerate(loop.inputs) if each.weak is None]
    names = [*(name_of(loop.inputs[n].dtype) for n in read), *stored]
    depth, inner, first = nest.depth, nest.depth - 1, len(read)
    addresses = depth * (1 + len(names))
    # What each loop does before and after the loop within it. Level 0 is outside them all.
    before: list[list[str]] = [[] for _ in range(depth + 2)]
    after: list[list[str]] = [[] for _ in range(depth + 2)]
    chunk, element = depth, depth + 1

    def access(verb: str, k: int, *value: str) -> str:
        home = nest.homes[k]
        where = {
            "fixed": f"p{home}, 0",
            "contiguous": f"p{home}, i",
            "strided": f"p{home} + i * s{home}, 0",
        }[nest.walks[k]]
        return f"{verb}_{names[k]}_{max(0, home - first + 1)}({', '.join((where, *value))})"

    def point(k: int, level: int) -> None:
        at = "".join(f"at{d}, " for d in range(level))
        strides = depth * (1 + k)
        before[level].append(f"p{k} = row(table, {addresses + k}, {strides}, ({at}))")
        if nest.walks[k] == "strided":
            before[0].append(f"s{k} = load_i8_0(table, {strides + inner})")

    before[0] += ["faults = 0", f"width = {nest.width or f'load_i8_0(table, {inner})'}"]
    for slot, (_, name) in enumerate(body.numbers):
        offset = 8 * (addresses + len(names) + slot)
        before[0].append(f"w{slot} = load_{name}_0(table + {offset}, 0)")
    for k, n in enumerate(read):
        if nest.homes[k] == k:
            point(k, inner)
        before[element].append(f"v{n} = {access('load', k)}")
    before[element] += body.lines
    for k, (output, value, resting) in enumerate(
        zip(loop.outputs, body.results, nest.resting), first
    ):
        resting = resting if output.reduction else 0
        level = min(depth - resting, inner)
        point(k, level)
        value, old = converted(value, name_of(output.dtype), names[k]), access("load", k)
        if k in nest.streamed:
            size = np.dtype(names[k]).itemsize
            before[0].append(f"room{k} = stack({_STREAM_CHUNK * size})")
            before[element].append(f"store_{names[k]}_{k - first + 1}(room{k}, i - start, {value})")
            after[chunk].append(f"stream(p{k} + start * {size}, room{k}, (stop - start) * {size})")
            after[0] = ["finish_streams()"]
            continue
        if not resting:
            new = expression(output.reduction, names[k], old, value) if output.reduction else value
            before[element].append(access("store", k, new))
            continue
        parts = _in_registers(output, k, names[k], value, old, resting == 1 and bool(nest.width))
        before[level] += parts.start
        before[chunk] += parts.start_chunk
        before[element] += parts.element
        after[chunk] += parts.end_chunk
        after[level].append(access("store", k, parts.result))

    # Not i1, i2 and so on, which are the names of types.
    heads = [f"for at{d} in range(load_i8_0(table, {d})):" for d in range(inner)]
    if any(after[chunk]) and not nest.width:
        step = _STREAM_CHUNK if nest.streamed else _CHUNK
        heads += [f"for start in range(0, width, {step}):", "for i in range(start, stop):"]
        before[chunk].append(f"stop = pick(start + {step} < width, start + {step}, width)")
    else:
        heads += ["", "for i in range(width):"]
    lines = before[element]
    for level in reversed(range(element)):
        within = [heads[level], *(" " + line for line in lines)] if heads[level] else lines
        lines = [*before[level], *within, *after[level]]
    return "\n ".join(["def kernel(table):", *lines, "return faults"])


def _in_registers(output: Output, k: int, name: str, value: str, old: str, short: bool) -> _Parts:
    """A reduction along the innermost loop, in a form that LLVM may reorder into vector lanes."""
    total, part, ufunc = f"total{k}", f"part{k}", output.reduction
    if name[0] != "f":
        step = f"{total} = {expression(ufunc, name, total, value)}"
        return _Parts([step], (f"{total} = {old}",), result=total)
    if ufunc in _EXTREMES:
        extreme, neutral = _EXTREMES[ufunc]
        steps = [
            f"{part} = {value}",
            f"nan{k} |= i8({part} != {part})",
            f"{total} = {extreme}({total}, {part})",  # Meaningless after a NaN.
        ]
        found = f"pick(nan{k} != 0, {name}(nan), {total})"
        start = (f"{total} = {name}({neutral})", f"nan{k} = 0")
        return _Parts(steps, start, result=expression(ufunc, name, old, found))
    step = f"{part} = add_in_any_order({part}, f8({value}))"
    if short:
        return _Parts([step], (f"{part} = f8({old})",), result=f"{name}({part})")
    return _Parts(
        [step],
        (f"{total} = f8({old})", f"lost{k} = 0.0"),
        (f"{part} = 0.0",),
        (f"lost{k} += rounding_error({total}, {part})", f"{total} += {part}"),
        f"{name}({total} + lost{k})",
    )

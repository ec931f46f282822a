"""Writes a loop as CUDA C. Its words come from fixed tables alone.

Each thread has one element of the dimensions that are kept, and a share of those that are reduced.
It leaves its own partial result, so no atomics are needed, and every run rounds alike.
"""

from typing import Any, NamedTuple

import numpy as np

from mpishard.ops.loops.codegen.expressions import (
    Unsupported,
    converted,
    expression,
    name_of,
    operand_types,
)
from mpishard.ops.loops.loop import Input, Loop
from mpishard.ops.loops.scalar import scalar_op

NAME = "fused"
OPTIONS = ("--fmad=false",)  # NumPy rounds after a product.

_PRELUDE = """
typedef bool b1; typedef float f4; typedef double f8;
typedef signed char i1; typedef short i2; typedef int i4; typedef long long i8;
typedef unsigned char u1; typedef unsigned short u2; typedef unsigned u4; typedef unsigned long long u8;
#define pick(test, a, b) ((test) ? (a) : (b))
#define negate(a) (-(a))
#define inf __longlong_as_double(0x7ff0000000000000LL)
template <class T> __device__ T quotient(T a, T b) {
  if (b == 0) return 0;
  if (T(-1) < T(1) && b == T(-1)) return T(u8(0) - u8(a));
  return T(a / b - (a % b != 0 && (a < T(1)) != (b < T(1))));
}
template <class T> __device__ T modulus(T a, T b) {
  return b == 0 ? T(0) : T(u8(a) - u8(quotient(a, b)) * u8(b));
}
"""


class CudaSource(NamedTuple):
    """The kernel takes `parts`, the shape, each array and its strides, and then the numbers."""

    text: str
    axes: tuple[int, ...]
    """Those of all of the loop's reductions."""
    numbers: tuple[tuple[int, str], ...]
    """Which input each is, and its type."""
    partials: dict[int, str]
    """By the number of each reduced output, the type of its partial results."""


def cuda_source(loop: Loop) -> CudaSource:
    """Raises `Unsupported`."""
    reduced = {output.axes for output in loop.outputs if output.reduction}
    if len(reduced) > 1:
        raise Unsupported(reduced)
    writer = _Writer(loop)
    return writer.source(next(iter(reduced), ()))


class _Writer:
    def __init__(self, loop: Loop) -> None:
        self._loop, self._known = loop, list(loop.inputs)
        self._arrays: list[str] = []
        self._numbers: dict[tuple[int, str], str] = {}
        self._partials: dict[int, str] = {}
        self._before: list[str] = []
        self._each: list[str] = []
        self._after: list[str] = []

    def source(self, axes: tuple[int, ...]) -> CudaSource:
        self._compute()
        self._deliver()
        dims = range(self._loop.ndim)
        kept = [dim for dim in dims if dim not in axes]
        parameters = [
            "i8 parts",
            *(f"i8 n{dim}" for dim in dims),
            *self._arrays,
            *(f"{name} {word}" for (_, name), word in self._numbers.items()),
        ]
        # Neighbouring threads take neighbouring elements.
        share = (
            "t % parts, j = t / parts" if dims and dims[-1] in axes else "t / kept, j = t % kept"
        )
        lines = [
            f'extern "C" __global__ void {NAME}({", ".join(parameters)}) {{',
            f"const i8 kept = {_elements(kept)}, reduced = {_elements(axes)};",
            "const i8 threads = i8(gridDim.x) * blockDim.x;",
            "for (i8 t = i8(blockIdx.x) * blockDim.x + threadIdx.x; t < kept * parts; t += threads) {",
            f"const i8 part = {share};",
            *_unravelled("j", kept),
            *self._before,
            "for (i8 r = part; r < reduced; r += parts) {",
            *_unravelled("r", axes),
            *self._each,
            "}",
            *self._after,
            "}}",
        ]
        return CudaSource(_PRELUDE + "\n".join(lines), axes, tuple(self._numbers), self._partials)

    def _compute(self) -> None:
        for n, (dtype, weak) in enumerate(self._loop.inputs):
            if weak is None:
                name = name_of(dtype)
                self._each.append(f"const {name} v{n} = {self._element(f'in{n}', name)};")
        for node in self._loop.nodes:
            names = operand_types(node, [self._known[n] for n in node.operands])
            operands = list(map(self._value, node.operands, names))
            text = _expression(node.function, names[-1], *operands)
            self._each.append(f"const {name_of(node.dtype)} v{len(self._known)} = {text};")
            self._known.append(Input(node.dtype))

    def _deliver(self) -> None:
        for n, (source, dtype, reduction, _) in enumerate(self._loop.outputs):
            name = name_of(dtype)
            value = self._value(source, name)
            if reduction is None:
                self._each.append(f"{self._element(f'out{n}', name)} = {value};")
                continue
            name = self._partials[n] = "f8" if (reduction, name) == (np.add, "f4") else name
            self._arrays.append(f"{name}* out{n}")
            self._before.append(f"{name} total{n} = 0;")
            combined = _expression(reduction, name, f"total{n}", f"{name}({value})")
            self._each.append(f"total{n} = r == part ? {name}({value}) : {name}({combined});")
            self._after.append(f"out{n}[part * kept + j] = total{n};")

    def _element(self, array: str, name: str) -> str:
        dims = range(self._loop.ndim)
        self._arrays += [f"char* {array}", *(f"i8 {array}_{dim}" for dim in dims)]
        offsets = "".join(f" + at{dim} * {array}_{dim}" for dim in dims)
        return f"*({name}*)({array}{offsets})"

    def _value(self, n: int, name: str) -> str:
        if self._known[n].weak:
            return self._numbers.setdefault((n, name), f"number{n}_{name}")
        return converted(f"v{n}", name_of(self._known[n].dtype), name)


def _expression(function: Any, name: str, *operands: str) -> str:
    text = expression(function, name, *operands)
    if template := scalar_op(function).cuda:
        return f"{template}<{name}>({', '.join(operands)})"
    return text


def _elements(dims: Any) -> str:
    return " * ".join(f"n{dim}" for dim in dims) or "1"


def _unravelled(flat: str, dims: Any) -> list[str]:
    return [
        f"const i8 at{dim} = {flat} / ({_elements(dims[k + 1 :])}){f' % n{dim}' if k else ''};"
        for k, dim in enumerate(dims)
    ]

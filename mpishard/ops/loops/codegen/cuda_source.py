"""Writes a loop as CUDA C. Its words come from fixed tables alone.

Each thread has one element of the dimensions that are kept, and a share of those that are reduced.
It leaves its own partial result, so no atomics are needed, and every run rounds alike.
A loop without reductions can go in tiles of its last two dimensions instead. There a thread walks down
a column, which spares it the divisions that find an element.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from mpishard.ops.loops.codegen.body import Body, Unsupported, body_of, combiner, kind_of, parts_of
from mpishard.ops.loops.loop import Loop

NAME = "fused"
OPTIONS = ("--fmad=false",)  # NumPy rounds after a product.
TILE = 24, 256
"""Rows and columns. In doubles, that is all the shared memory that a block may declare."""

_PRELUDE = """
typedef bool b1; typedef float f4; typedef double f8;
typedef signed char i1; typedef short i2; typedef int i4; typedef long long i8;
typedef unsigned char u1; typedef unsigned short u2; typedef unsigned u4; typedef unsigned long long u8;
#define inf __longlong_as_double(0x7ff0000000000000LL)
"""
_WRAPPING = {"add": "+", "subtract": "-", "multiply": "*", "left_shift": "<<"}
"""C leaves their overflow undefined for signed integers."""
_INFIX = {"divide": "/", "remainder": "%", "and": "&", "or": "|", "xor": "^", "right_shift": ">>"}
_INFIX |= {name: name for name in ("<", "<=", "==", "!=")} | _WRAPPING
_FORMS = {"pick": "{} ? {} : {}", "negate": "-{}", "cast": "{}", "rarely": "{} ? {} : {}"}
_WIDER = {"f4": "f8", "c8": "c16"}


class Variant(NamedTuple):
    """What a kernel takes for granted, beyond its loop."""

    exponents: tuple[tuple[int, float], ...] = ()
    numbers: tuple[int, ...] = ()
    """The inputs that are passed by value."""
    in_tiles: bool = False
    reach: tuple[int, ...] | None = None
    """How far it reads beside its one output. So far from a tile's edges, it writes to a second."""


class CudaSource(NamedTuple):
    """The kernel takes `parts`, the shape, each array and its strides, and then the numbers."""

    text: str
    axes: tuple[int, ...]
    """Those of all of the loop's reductions."""
    slots: tuple[tuple[int, str], ...]
    """The inputs that it reads, and their types. A complex number is passed as its two parts."""
    partials: dict[int, str]
    """By the number of each reduced output, the type of its partial results."""


def cuda_source(loop: Loop, variant: Variant) -> CudaSource:
    """Raises `Unsupported`."""
    reduced = {output.axes for output in loop.outputs if output.reduction}
    if len(reduced) > 1:
        raise Unsupported(reduced)
    return _Writer(loop, variant).source(next(iter(reduced), ()))


class _Writer:
    def __init__(self, loop: Loop, variant: Variant) -> None:
        self._loop, self._variant, self._body = loop, variant, body_of(loop, variant.exponents)
        self._arrays: list[str] = []
        self._numbers: list[str] = []
        self._partials: dict[int, str] = {}
        self._before: list[str] = []
        self._after: list[str] = []

    def source(self, axes: tuple[int, ...]) -> CudaSource:
        inputs = [self._input(slot, *each) for slot, each in enumerate(self._body.slots)]
        each = [*_lines(self._body, "v", lambda slot, part: inputs[slot][part]), *self._delivery()]
        lines = self._tiles(each) if self._variant.in_tiles else self._flat(each, axes)
        sizes = ["i8 parts", *(f"i8 n{dim}" for dim in range(self._loop.ndim))]
        parameters = ", ".join([*sizes, *self._arrays, *self._numbers])
        text = "\n".join([f'extern "C" __global__ void {NAME}({parameters}) {{', *lines, "}"])
        return CudaSource(_PRELUDE + text, axes, self._body.slots, self._partials)

    def _flat(self, each: list[str], axes: tuple[int, ...]) -> list[str]:
        kept = [dim for dim in range(self._loop.ndim) if dim not in axes]
        # Neighbouring threads take neighbouring elements.
        is_inner = self._loop.ndim - 1 in axes
        share = "t % parts, j = t / parts" if is_inner else "t / kept, j = t % kept"
        return [
            f"const i8 kept = {_elements(kept)}, reduced = {_elements(axes)};",
            "const i8 threads = i8(gridDim.x) * blockDim.x;",
            "for (i8 t = i8(blockIdx.x) * blockDim.x + threadIdx.x; t < kept * parts; t += threads) {",
            f"const i8 part = {share if axes else '0, j = t'};",
            *_unravelled("j", kept),
            *self._before,
            "for (i8 r = part; r < reduced; r += parts) {",
            *_unravelled("r", axes),
            *each,
            "}",
            *self._after,
            "}",
        ]

    def _tiles(self, each: list[str]) -> list[str]:
        (*outer, down, across), (height, width) = range(self._loop.ndim), TILE
        declared, reach = [], self._variant.reach

        def walk(lines: list[str]) -> list[str]:
            return [
                "for (int column = threadIdx.x; column < columns; column += blockDim.x) {",
                f"#pragma unroll {1 if reach is None else 4}",
                "for (int row = 0; row < rows; row++) {",
                f"const i8 at{down} = top + row, at{across} = left + column;",
                *lines,
                "}}",
            ]

        work = walk(each)
        if reach is not None:
            kind = kind_of(self._loop.outputs[0].dtype)
            (target,), (spare,) = self._element("out0", kind), self._element("spare", kind)
            inside = " && ".join(
                f"{at} >= {far} && {at} < {length - far}"
                for at, far, length in zip(("row", "column"), reach[-2:], TILE)
            )
            declared = [f"__shared__ {kind} held[{height}][{width}];"]
            store = f"if ({inside}) {target} = held[row][column]; else {spare} = held[row][column];"
            work += ["__syncthreads();", *walk([store])]
        return [
            *declared,
            f"const i8 high = (n{down} + {height - 1}) / {height};",
            f"const i8 wide = (n{across} + {width - 1}) / {width};",
            f"for (i8 t = blockIdx.x; t < {_elements(outer)} * high * wide; t += gridDim.x) {{",
            *_unravelled("t / (high * wide)", outer),
            f"const i8 top = t / wide % high * {height}, left = t % wide * {width};",
            f"const int rows = n{down} - top < {height} ? n{down} - top : {height};",
            f"const int columns = n{across} - left < {width} ? n{across} - left : {width};",
            *work,
            "}",
        ]

    def _input(self, slot: int, number: int, kind: str) -> list[str]:
        if number not in self._variant.numbers:
            return self._element(f"in{slot}", kind)
        names = [f"number{slot}_{part}" for part in range(len(parts_of(kind)))]
        self._numbers += map("{} {}".format, parts_of(kind), names)
        return names

    def _delivery(self) -> Iterator[str]:
        for n, (_, dtype, reduction, _) in enumerate(self._loop.outputs):
            kind, values = kind_of(dtype), [f"v{each}" for each in self._body.results[n]]
            if self._variant.reach is not None:
                yield f"held[row][column] = {values[0]};"
                continue
            if reduction is None:
                yield from map("{} = {};".format, self._element(f"out{n}", kind), values)
                continue
            kind = self._partials[n] = _WIDER.get(kind, kind) if reduction is np.add else kind
            step, real = combiner(reduction, kind), parts_of(kind)[0]
            self._arrays.append(f"{real}* out{n}")
            for part, value in enumerate(values):
                total = f"total{n}_{part}"
                self._before.append(f"{real} {total} = 0;")
                yield from _lines(step, f"{total}_", lambda slot, _: (total, value)[slot])  # noqa: B023
                yield f"{total} = r == part ? {real}({value}) : {total}_{step.results[0][0]};"
                self._after.append(f"out{n}[(part * kept + j) * {len(values)} + {part}] = {total};")

    def _element(self, array: str, kind: str) -> list[str]:
        dims = range(self._loop.ndim)
        self._arrays += [f"char* {array}", *(f"i8 {array}_{dim}" for dim in dims)]
        offsets = "".join(f" + at{dim} * {array}_{dim}" for dim in dims)
        return [f"(({x}*)({array}{offsets}))[{part}]" for part, x in enumerate(parts_of(kind))]


def _lines(body: Body, prefix: str, load: Callable[[int, int], str]) -> Iterator[str]:
    for number, (name, kind, numbers, literal) in enumerate(body.operations):
        operands = [f"{prefix}{n}" for n in numbers]
        if name == "load":
            text = load(*literal)
        elif name == "constant":
            text = literal if kind[0] == "f" else f"{int(literal) % (1 << 64)}ULL"
        elif name in _WRAPPING and kind[0] != "f":
            text = f"u8({operands[0]}) {_INFIX[name]} u8({operands[1]})"
        elif name in _INFIX and (name, kind[0]) != ("remainder", "f"):
            text = f" {_INFIX[name]} ".join(operands)
        elif name in _FORMS:
            text = _FORMS[name].format(*operands)
        else:
            text = f"{name.replace('remainder', 'fmod')}({', '.join(operands)})"
        yield f"const {kind} {prefix}{number} = {kind}({text});"


def _elements(dims: Any) -> str:
    return " * ".join(f"n{dim}" for dim in dims) or "1"


def _unravelled(flat: str, dims: Any) -> list[str]:
    return [
        f"const i8 at{dim} = {flat} / ({_elements(dims[k + 1 :])}){f' % n{dim}' if k else ''};"
        for k, dim in enumerate(dims)
    ]

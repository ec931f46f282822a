"""The back end that can run every loop: NumPy's own functions, on strips that stay in cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from mpishard.executor.memory.buffers import Array, Buffers
from mpishard.executor.memory.temporaries import row_by_row
from mpishard.layout.box import Shape
from mpishard.ops.loops.device import copy_into, on_device
from mpishard.ops.loops.folding import fold, fold_on_device
from mpishard.ops.loops.loop import Kernel, Loop

_STRIP_BYTES = 1 << 18
"""Of the widest value."""


class _Step(NamedTuple):
    function: Any
    operands: tuple[int, ...]
    options: dict[str, Any]
    temporary: int | None
    """Which one a ufunc may write into."""
    spent: tuple[int, ...]
    """The values that nothing reads afterwards."""


def blocked_kernel(loop: Loop, buffers: Buffers) -> Kernel:
    return _Blocked(loop, buffers)


def _schedule(loop: Loop) -> tuple[list[_Step], list[np.dtype[Any]]]:
    """The steps, and the dtypes of the temporaries that they share."""
    first = len(loop.inputs)
    last_reader = {n: at for at, node in enumerate(loop.nodes, first) for n in node.operands}
    last_reader |= {output.source: -1 for output in loop.outputs}
    steps, held = [], dict[int, int]()
    dtypes: list[np.dtype[Any]] = []
    free: dict[np.dtype[Any], list[int]] = {}
    for at, (function, operands, dtype, options) in enumerate(loop.nodes, first):
        spent = tuple({n for n in operands if last_reader[n] == at})
        for temporary in (held.pop(n) for n in spent if n in held):
            free.setdefault(dtypes[temporary], []).append(temporary)
        if isinstance(function, np.ufunc):
            if not free.get(dtype):
                free[dtype] = [len(dtypes)]
                dtypes.append(dtype)
            held[at] = free[dtype].pop()
        steps.append(_Step(function, operands, dict(options), held.get(at), spent))
    return steps, dtypes


class _Blocked:
    def __init__(self, loop: Loop, buffers: Buffers) -> None:
        self._loop, self._xp, self._buffers = loop, buffers.xp, buffers
        self._steps, self._dtypes = _schedule(loop)
        if self._xp is not np:
            self._steps = [x._replace(function=on_device(x.function, buffers)) for x in self._steps]
        values: list[Any] = [*loop.inputs, *loop.nodes, *loop.outputs]
        widest = max(each.dtype.itemsize for each in values)
        self._strip = max(1, _STRIP_BYTES // max(widest, 4))
        # An output may be an input's elements, so nothing is stored until every input has been read.
        first = len(loop.inputs)
        self._passed_on = {each.source for each in loop.outputs if each.source < first}
        last = (first + len(loop.nodes) - 1, loop.nodes[-1].dtype) if loop.nodes else None
        direct = (n for n, each in enumerate(loop.outputs) if each[:3] == (*(last or ()), None))
        self._direct = None if self._passed_on else next(direct, None)

    def __call__(self, shape: Shape, inputs: Sequence[Any], outputs: Sequence[Array]) -> None:
        if self._xp is not np or prod(shape) <= self._strip:
            self._run(shape, inputs, outputs, [None] * len(self._steps))
        else:
            self._in_strips(shape, inputs, outputs)

    def _in_strips(self, shape: Shape, inputs: Sequence[Any], outputs: Sequence[Array]) -> None:
        room = [np.empty(self._strip, dtype) for dtype in self._dtypes]
        arrays = [each for each in (*outputs, *inputs) if np.shape(each) == shape]
        order = list(range(len(shape)))
        if arrays:
            order.sort(key=lambda dim: -abs(arrays[0].strides[dim]))
        # What is computed from broadcast operands alone stays as small as they are.
        full = [np.shape(each) == shape for each in inputs]
        for step in self._steps:
            full.append(any(full[n] for n in step.operands))

        @cache
        def targets_for(strip: Shape) -> list[Any]:
            laid_out, back = [strip[dim] for dim in order], np.argsort(order)
            views = [each[: prod(strip)].reshape(laid_out).transpose(back) for each in room]
            return [
                views[step.temporary] if is_full and step.temporary is not None else None
                for step, is_full in zip(self._steps, full[len(inputs) :])
            ]

        halve = row_by_row(self._halve, tuple(shape[dim] for dim in order))
        halve(shape, inputs, outputs, order, targets_for)

    def _halve(
        self,
        box: Shape,
        inputs: Sequence[Any],
        outputs: Sequence[Array],
        order: list[int],
        targets_for: Callable[[Shape], list[Any]],
    ) -> None:
        if prod(box) <= self._strip:
            self._run(box, inputs, outputs, targets_for(box))
            return
        dim = next(dim for dim in order if box[dim] > 1)
        back, half = len(box) - dim, box[dim] // 2
        # The second half of a sum starts afresh, which makes the summation pairwise.
        fresh = [
            np.zeros_like(out) if self._rounds(n, dim) and out.size <= self._strip else out
            for n, out in enumerate(outputs)
        ]
        for start, stop, outs in ((0, half, outputs), (half, box[dim], fresh)):
            index: Any = (..., slice(start, stop), *[slice(None)] * (back - 1))
            self._halve(
                (*box[:dim], stop - start, *box[dim + 1 :]),
                [x[index] if varies(x, back) else x for x in inputs],
                [x[index] if varies(x, back) else x for x in outs],
                order,
                targets_for,
            )
        for out, rest in zip(outputs, fresh):
            if rest is not out:
                out += rest

    def _rounds(self, number: int, dim: int) -> bool:
        _, dtype, reduction, axes = self._loop.outputs[number]
        return reduction is np.add and dtype.kind in "fc" and dim in axes

    def _run(
        self, shape: Shape, inputs: Sequence[Any], outputs: Sequence[Array], targets: list[Any]
    ) -> None:
        xp, values = self._xp, list(inputs)
        if self._direct is not None and self._steps[-1].temporary is not None:
            targets[-1] = outputs[self._direct]
        for (function, operands, options, temporary, spent), out in zip(self._steps, targets):
            elements = [values[n] for n in operands]
            if out is not None:
                found = function(*elements, out=out, **options)
            else:
                found = function(*elements, **options)
                if temporary is None and _borrows(found, elements):
                    found = found.copy()
            values.append(found)
            for n in spent:
                values[n] = None
        if len(outputs) > 1:
            for n in self._passed_on:
                values[n] = values[n].copy() if hasattr(values[n], "copy") else values[n]
        for (source, dtype, ufunc, axes), out in zip(self._loop.outputs, outputs):
            found = values[source]
            if ufunc is None:
                if xp is not np:
                    copy_into(self._buffers, out, found)
                elif found is not out:
                    out[...] = found
                continue
            if getattr(found, "shape", None) != shape or not shape:
                found = xp.broadcast_to(xp.asarray(found), shape)
            if xp is np:
                # A ufunc takes no dtype that has a unit.
                kind = None if dtype.kind in "mM" else dtype.type
                ufunc(out, fold(ufunc, found, axes, kind), out=out)
            else:
                ufunc(out, fold_on_device(xp, ufunc, found, axes, dtype), out=out)


def varies(x: Any, back: int) -> bool:
    """Whether it has several elements along the dimension that is `back` from the end."""
    shape = getattr(x, "shape", ())
    return len(shape) >= back and shape[-back] > 1


def _borrows(found: Any, elements: list[Any]) -> bool:
    """As `real` does. Its operand's memory may be written before the result is read."""
    if not hasattr(found, "base"):
        return False
    return found.base is not None or any(found is each for each in elements)

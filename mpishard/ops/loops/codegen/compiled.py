"""The back end that runs loops as machine code, specialised on their operands' layout."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Shape
from mpishard.ops.core import ERRSTATE
from mpishard.ops.core.numpy_internals import addresses_of
from mpishard.ops.loops.calls import Call, Operand, rows_of
from mpishard.ops.loops.codegen import driver, faults, host
from mpishard.ops.loops.codegen.body import LIBRARY, Body, Unsupported, body_of, kind_of
from mpishard.ops.loops.codegen.compiler import Code, code_for
from mpishard.ops.loops.codegen.emitter import library_symbol
from mpishard.ops.loops.codegen.function import CHUNK, STREAM_UNIT, lanes_for, module_of
from mpishard.ops.loops.codegen.nest import Nest, Walked, walk, walk_of
from mpishard.ops.loops.loop import Kernel, Loop, Output
from mpishard.ops.loops.scalar import SHORT_POWERS

_REMEMBERED = 64
_LEAST_STREAMED_BYTES = 32 << 20
"""So large an output would have left the caches before anything read it."""
_ENDLESS = 1 << 62


def check(loop: Loop) -> None:
    """Raises `Unsupported` unless this host can compile all of it."""
    for each in body_of(loop).operations:
        if each.name in LIBRARY and not host.address_of(library_symbol(each)[0]):
            raise Unsupported(each.name)


class CompiledKernel:
    """Raises `Unsupported`. What only a call can tell to be unsuitable goes to `fallback`."""

    def __init__(self, loop: Loop, fallback: Kernel) -> None:
        check(loop)
        self._loop, self._fallback = loop, fallback
        self._runs: dict[Any, CompiledCalls] = {}

    def __call__(self, shape: Shape, inputs: Sequence[Any], outputs: Sequence[Array]) -> None:
        arrays = [*inputs, *outputs]
        key = shape, *[getattr(each, "shape", ()) for each in arrays]
        if (calls := self._runs.get(key)) is None:
            if len(self._runs) == _REMEMBERED:
                self._runs.clear()
            operands = [_broadcast(n, own, shape) for n, own in enumerate(key[1:])]
            call = Call(self._loop, shape, (*operands[: len(inputs)],), (*operands[len(inputs) :],))
            calls = self._runs[key] = CompiledCalls([call], 1)
        if table := calls.bound(arrays):
            faults.report(table.run())
        else:
            self._fallback(shape, inputs, outputs)


class Table:
    """The driver's, for one run. It keeps alive what it points to."""

    def __init__(self, words: Array, *kept: Any) -> None:
        self._words, self._driver, self._kept = words, _driver(), kept

    def run(self) -> int:
        """Gives the faults. Any thread may call it."""
        return int(self._driver.run(*addresses_of([self._words])))


class CompiledCalls:
    def __init__(self, calls: Sequence[Call], height: int) -> None:
        """The calls take turns, in strips of this height."""
        self._calls, self._height = calls, height
        self._exponents = sorted({x.array for call in calls for x in _exponents(call).values()})
        self._numbers: dict[tuple[int, str], int] = {}
        """The inputs without dimensions, once for each type that they are read as."""
        for call in calls:
            for n, kind in body_of(call.loop).slots:
                if not call.inputs[n].dims:
                    self._numbers.setdefault((call.inputs[n].array, kind), len(self._numbers))
        arrays = [x.array for call in calls for x in call.inputs if x.dims]
        self._arrays = sorted({*arrays, *(x.array for call in calls for x in call.outputs)})
        self._templates: dict[Any, _Template] = {}

    def bound(self, given: Sequence[Any]) -> Table | None:
        """None if NumPy must do it."""
        if ERRSTATE.get(None) is not None and faults.need_numpy():
            return None
        try:
            arrays = [np.asarray(given[n], kind) for n, kind in self._numbers]
        except (OverflowError, ValueError):  # NumPy knows whether to raise, warn or compare.
            return None
        first = len(arrays)
        arrays += [given[n] for n in self._arrays]
        addresses = addresses_of(arrays)
        exponents = {n: x for n in self._exponents if (x := float(given[n])) in SHORT_POWERS}
        key = (
            *exponents.items(),
            *[(x.shape, x.strides, x.dtype) for x in arrays[first:]],
            *[(at % STREAM_UNIT, addresses.index(at)) for at in addresses[first:]],
        )
        if (template := self._templates.get(key)) is None:
            if len(self._templates) == _REMEMBERED:
                self._templates.clear()
            places: dict[Any, int] = {n: k for k, n in enumerate(self._arrays, first)}
            places.update(self._numbers)
            template = _Template(self._calls, self._height, arrays, places, exponents)
            self._templates[key] = template
        words = template.words.copy()
        words[template.slots] += np.array(addresses)[template.owners]
        return Table(words, arrays, template)


class _Template:
    """A table that lacks only the arrays' addresses."""

    def __init__(
        self,
        calls: Sequence[Call],
        height: int,
        arrays: list[Array],
        places: dict[Any, int],
        exponents: dict[int, float],
    ) -> None:
        self._arrays, self._height, self._codes = arrays, height, list[Code]()
        self._addresses = addresses_of(arrays)
        self._read = {self._addresses[places[x.array]] for c in calls for x in c.inputs if x.dims}
        rows, self._edged = rows_of(calls), {each.loop for each in calls if each.is_edge}
        self._is_one_strip = len(rows) <= height
        self._words: list[int] = [rows.start, rows.stop, height, 0]
        self._slots: dict[int, int] = {}
        for call in calls:
            short = _exponents(call).items()
            known = tuple((n, exponents[x.array]) for n, x in short if x.array in exponents)
            body = body_of(call.loop, known)
            inputs = [(call.inputs[n], kind) for n, kind in body.slots]
            operands = [
                x._replace(array=places[x.array if x.dims else (x.array, kind)])
                for x, kind in inputs
            ]
            self._add(
                call, body, operands, [x._replace(array=places[x.array]) for x in call.outputs]
            )
        self._words[driver.PREAMBLE - 1] = len(self._words)
        self.words = np.array(self._words)
        self.slots, self.owners = np.array([*self._slots]), np.array([*self._slots.values()])
        del self._arrays, self._words, self._slots, self._edged

    def _add(self, call: Call, body: Body, inputs: list[Operand], outputs: list[Operand]) -> None:
        operands, rows = [*inputs, *outputs], min(len(call.rows), self._height)
        shape = tuple(rows if dim == call.along else n for dim, n in enumerate(call.shape))
        strides = [self._strides(each, call.shape) for each in operands]
        walked = walk(shape, strides, call.along, call.is_edge)
        nest = self._nest(call, body, inputs, outputs, walked)
        self._codes.append(code := _code(body, call.loop.outputs, nest))
        geometry = [*walked.lengths, *(step for steps in walked.strides for step in steps)]
        own = [*geometry, *[0] * (len(operands) + 2 * len(outputs))]
        size = len(driver.Header._fields) + len(driver.Ring._fields) * len(operands) + len(own)
        self._words += driver.Header(
            code.address,
            size,
            call.start,
            call.rows.stop,
            len(operands),
            len(geometry),
            walked.free,
            walked.lengths[walked.free] // rows,
        )
        for each in operands:
            self._slots[len(self._words)] = each.array
            self._words += self._ring(each, call.start)
        self._words += own

    def _strides(self, operand: Operand, shape: Shape) -> list[int]:
        """Along the loop's dimensions. Machine code would not notice a box that is too large."""
        array, found = self._arrays[operand.array], [0] * len(shape)
        for own, (dim, at) in enumerate(zip(operand.dims, operand.first)):
            end = at + (1 if dim is None else shape[dim])
            if at < 0 or (end > array.shape[own] and own != operand.rows):
                raise ValueError(
                    f"a loop over {shape} would leave an array of shape {array.shape}."
                )
            if dim is not None:
                found[dim] = array.strides[own]
        return found

    def _ring(self, operand: Operand, start: int) -> driver.Ring:
        array, dim = self._arrays[operand.array], operand.rows
        offset = sum(at * array.strides[own] for own, at in enumerate(operand.first) if own != dim)
        if dim is None:
            return driver.Ring(offset, -start, 0, _ENDLESS)
        return driver.Ring(offset, operand.first[dim] - start, array.strides[dim], array.shape[dim])

    def _nest(
        self, call: Call, body: Body, inputs: list[Operand], outputs: list[Operand], walked: Walked
    ) -> Nest:
        arrays = [self._arrays[each.array] for each in (*inputs, *outputs)]
        walks = tuple(walk_of(steps, x.itemsize) for steps, x in zip(walked.strides, arrays))
        width, lanes = walked.lengths[-1], lanes_for(body)
        varies = walked.free == len(walked.lengths) - 1 and not self._is_one_strip
        reduces = any(each.reduction for each in call.loop.outputs)
        read = {self._addresses[each.array] for each in inputs}
        updates = any(self._addresses[each.array] in read for each in outputs)
        streamed = tuple(
            n
            for n, (each, out) in enumerate(zip(outputs, arrays[len(inputs) :]))
            if walks[len(inputs) + n] == "contiguous"
            and not (reduces or lanes * out.itemsize % STREAM_UNIT)
            and self._may_stream(each, walked.strides[len(inputs) + n][:-1])
        )
        return Nest(
            len(walked.lengths),
            walks,
            tuple(kind_of(each.dtype) for each in arrays[len(inputs) :]),
            reduces and width > CHUNK,
            width >= lanes
            and not (varies or reduces or updates or streamed or call.loop in self._edged),
            streamed,
        )

    def _may_stream(self, operand: Operand, strides: Sequence[int]) -> bool:
        """Whether its old elements need not be fetched from memory only to be replaced."""
        out, address = self._arrays[operand.array], self._addresses[operand.array]
        offset, shift, stride, _ = self._ring(operand, 0)
        starts = address + offset + shift * stride, *strides, stride * (not self._is_one_strip)
        return (
            out.nbytes >= _LEAST_STREAMED_BYTES
            and address not in self._read
            and not any(each % STREAM_UNIT for each in starts)
        )


def _exponents(call: Call) -> dict[int, Operand]:
    """The inputs that are the single exponent of a power."""
    numbers = (node.operands[1] for node in call.loop.nodes if node.function is np.power)
    return {n: call.inputs[n] for n in numbers if n < len(call.inputs) and not call.inputs[n].dims}


def _broadcast(array: int, own: Shape, shape: Shape) -> Operand:
    dims = enumerate(own, len(shape) - len(own))
    return Operand(array, tuple(None if n == 1 else dim for dim, n in dims), (0,) * len(own))


@lru_cache(maxsize=1024)
def _code(body: Body, outputs: tuple[Output, ...], nest: Nest) -> Code:
    return code_for(module_of(body, outputs, nest))


@cache
def _driver() -> Code:
    return code_for(driver.module())

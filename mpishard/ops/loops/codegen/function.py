"""Writes a loop as a function of LLVM IR, with vectors along the innermost dimension.

Its table holds the loops' lengths, each operand's strides, each operand's address, and two words for
each output, in which a sum keeps what it has lost by rounding from one call to the next.
"""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import numpy as np
from llvmlite import ir

from mpishard.layout.reductions import identity
from mpishard.ops.loops.codegen import host
from mpishard.ops.loops.codegen.body import LIBRARY, Body, combiner, kind_of, parts_of
from mpishard.ops.loops.codegen.emitter import INT, POINTER, WORD, Emitter, type_of
from mpishard.ops.loops.codegen.nest import Nest
from mpishard.ops.loops.loop import Output
from mpishard.ops.loops.scalar import KINDS
from mpishard.ops.loops.terms import Fault

CHUNK = 512
"""So many elements are summed in vector lanes. The sum of the chunks is compensated."""
STREAM_UNIT = 16
"""The size and the alignment of a store that passes the caches by."""
_SHORT_BODY = 40
"""Up to so many operations, or with a call, two registers at a time keep the processor busier."""


def lanes_for(body: Body) -> int:
    widest = max(4, *(int(each.kind[1]) for each in body.operations))
    waits = len(body.operations) <= _SHORT_BODY or any(x.name in LIBRARY for x in body.operations)
    return host.processor().vector_bytes // widest * (1 + waits)


def module_of(body: Body, outputs: tuple[Output, ...], nest: Nest) -> Any:
    return _Function(body, outputs, nest).module


class _Operand:
    """An array as the innermost loop sees it."""

    def __init__(self, emit: Emitter, number: int, kind: str, nest: Nest) -> None:
        self._emit, self.walk, self.kinds = emit, nest.walks[number], parts_of(kind)
        self._size, self._element = int(self.kinds[0][1]), type_of(self.kinds[0].replace("b", "u"))
        first = nest.depth * (1 + number)
        self._strides = [emit.word(emit.table, first + dim) for dim in range(nest.depth)]
        slot = nest.depth * (1 + len(nest.walks)) + number
        self._start = self._row = emit.word(emit.table, slot, POINTER)

    def go_to_row(self, indices: list[Any]) -> None:
        self._row = self._start
        for index, stride in zip(indices, self._strides):
            self._row = self._emit.at(self._row, self._emit.mul(index, stride))

    def load(self, index: Any, lanes: int, part: int) -> Any:
        emit, count = self._emit, len(self.kinds)
        if self.walk == "contiguous" and lanes > 1:
            both = ir.VectorType(self._element, lanes * count)
            found = emit.load(self._address(index, 0, 0), typ=both, align=1)
            found = emit.shuffled(found, range(part, lanes * count, count))
        else:
            addresses = (self._address(index, lane, part) for lane in range(lanes))
            found = emit.vector([emit.load(x, typ=self._element, align=1) for x in addresses])
        return emit.icmp_unsigned("!=", found, found.type(0)) if self.kinds[0] == "b1" else found

    def store(self, index: Any, lanes: int, parts: list[Any], streams: bool = False) -> None:
        emit = self._emit
        if self.kinds[0] == "b1":
            parts = [emit.zext(parts[0], type_of("u1", lanes))]
        if self.walk == "contiguous" and lanes > 1:
            order = [lane + lanes * n for lane in range(lanes) for n in range(len(parts))]
            both = emit.shuffled(parts[0], order, parts[-1])
            stored = emit.store(both, self._address(index, 0, 0), STREAM_UNIT if streams else 1)
            if streams:
                stored.set_metadata("nontemporal", emit.module.add_metadata([INT(1)]))
            return
        for lane in range(lanes):
            for part, values in enumerate(parts):
                value = emit.shuffled(values, [lane]) if lanes > 1 else values
                emit.store(value, self._address(index, lane, part), align=1)

    def _address(self, index: Any, lane: int, part: int) -> Any:
        emit = self._emit
        step = self._strides[-1] if self.walk == "strided" else WORD(self._size * len(self.kinds))
        offset = emit.add(emit.mul(index, step), emit.mul(WORD(lane), step))
        return emit.at(emit.at(self._row, offset), part * self._size)


class _Total:
    """One part of an output that is reduced along the innermost loop. Sums of floats are in double."""

    def __init__(self, emit: Emitter, ufunc: np.ufunc, kind: str, lost: Any) -> None:
        """`lost` is the address of a compensated sum's error."""
        self._emit, self._ufunc, self.lost = emit, ufunc, lost
        self.kind = "f8" if ufunc is np.add and kind[0] == "f" else kind
        self._neutral = identity(KINDS[ufunc], np.dtype(self.kind)).item()
        self._total, self._chunk = emit.variable(type_of(self.kind)(0)), None

    def start_row(self, old: Any, kind: str) -> None:
        self._emit.store(self._emit.converted(old, kind, self.kind, 1), self._total)

    def start_chunk(self, lanes: int) -> None:
        self._chunk = self._emit.variable(type_of(self.kind, lanes)(self._neutral))

    def take(self, value: Any, kind: str, lanes: int) -> None:
        emit = self._emit
        value = emit.converted(value, kind, self.kind, lanes)
        emit.store(self._combined(emit.load(self._chunk), value, lanes), self._chunk)

    def merge_lanes(self, lanes: int) -> None:
        emit = self._emit
        found = emit.load(self._chunk)
        while lanes := lanes // 2:
            low, high = (emit.shuffled(found, range(at, at + lanes)) for at in (0, lanes))
            found = self._combined(low, high, lanes)
        self._chunk = emit.variable(found)

    def end_chunk(self) -> None:
        emit = self._emit
        total, chunk = emit.load(self._total), emit.load(self._chunk)
        emit.store(new := self._combined(total, chunk, 1), self._total)
        if self.lost:
            emit.store(emit.fadd(self._lost(), self._error(total, chunk, new)), self.lost)

    def end_row(self, kind: str, goes_on: bool) -> Any:
        """With `goes_on`, the next row or call adds to the same element."""
        emit = self._emit
        total = emit.load(self._total)
        if not self.lost:
            return emit.converted(total, self.kind, kind, 1)
        lost = self._lost()
        found = emit.converted(emit.fadd(total, lost), "f8", kind, 1)
        rest = self._error(total, lost, emit.converted(found, kind, "f8", 1))
        emit.store(rest if goes_on else rest.type(0), self.lost)
        return found

    def _lost(self) -> Any:
        return self._emit.load(self.lost, typ=type_of("f8"))

    def _combined(self, a: Any, b: Any, lanes: int) -> Any:
        return _combined(self._emit, self._ufunc, self.kind, a, b, lanes)

    def _error(self, x: Any, y: Any, total: Any) -> Any:
        """What `total` lacks of `x + y`, by Knuth's two-sum; nothing if it is not finite."""
        emit, exponent = self._emit, WORD(0x7FF << 52)
        bits = emit.and_(
            emit.bitcast(total, WORD), exponent
        )  # To compare a NaN would raise a flag.
        finite = emit.icmp_unsigned("!=", bits, exponent)
        x, y, total = (emit.select(finite, each, x.type(0)) for each in (x, y, total))
        kept = emit.fsub(total, x)
        return emit.fadd(emit.fsub(x, emit.fsub(total, kept)), emit.fsub(y, kept))


def _combined(emit: Emitter, ufunc: np.ufunc, kind: str, a: Any, b: Any, lanes: int) -> Any:
    step = combiner(ufunc, kind)
    values: dict[int, Any] = {}
    emit.evaluate(step.operations, step.results[0], values, lanes, lambda slot, _: (a, b)[slot])
    return values[step.results[0][0]]


class _Function:
    def __init__(self, body: Body, outputs: tuple[Output, ...], nest: Nest) -> None:
        self._body, self._outputs, self._nest, self._lanes = body, outputs, nest, lanes_for(body)
        self._emit = emit = Emitter()
        self.module = emit.module
        kinds = (*(kind for _, kind in body.slots), *nest.stored)
        operands = [_Operand(emit, number, kind, nest) for number, kind in enumerate(kinds)]
        self._sources, self._targets = operands[: len(body.slots)], operands[len(body.slots) :]
        self._faults = {fault: emit.variable(WORD(0)) for fault, _ in body.faults}
        self._totals = {
            (n, part): self._total(n, part)
            for n, target in enumerate(self._targets)
            for part in range(len(target.kinds))
            if outputs[n].reduction and target.walk in ("fixed", "constant")
        }
        self._held: dict[tuple[int, int], Any] = {}
        self._hold("constant")
        *counts, width = (emit.word(emit.table, dim) for dim in range(nest.depth))
        with ExitStack() as loops:
            indices = [loops.enter_context(emit.for_range(WORD(0), count)) for count in counts]
            for each in operands:
                each.go_to_row(indices * (each.walk != "constant"))
            self._hold("fixed")
            self._row(width)
        emit.ret(self._met())

    def _total(self, number: int, part: int) -> _Total:
        emit, nest, target = self._emit, self._nest, self._targets[number]
        ufunc, kind = self._outputs[number].reduction, target.kinds[part]
        assert ufunc
        rounds = ufunc is np.add and kind[0] == "f" and (nest.is_long or target.walk == "constant")
        slot = nest.depth * (1 + len(nest.walks)) + len(nest.walks) + 2 * number + part
        return _Total(emit, ufunc, kind, emit.at(emit.table, slot, WORD) if rounds else None)

    def _hold(self, walk: str) -> None:
        """Loads the inputs that do not move along a row."""
        for slot, source in enumerate(self._sources):
            for part in range(len(source.kinds) * (source.walk == walk)):
                self._held[slot, part] = source.load(WORD(0), 1, part)

    def _row(self, width: Any) -> None:
        emit, totals, lanes = self._emit, self._totals, self._lanes
        if self._nest.repeats:
            last = emit.sub(width, WORD(lanes))
            with emit.for_range(WORD(0), width, lanes) as index:
                self._elements(emit.least(index, last), lanes)
            return
        for (n, part), total in totals.items():
            target = self._targets[n]
            total.start_row(target.load(WORD(0), 1, part), target.kinds[part])
        if any(total.lost for total in totals.values()):
            with emit.for_range(WORD(0), width, CHUNK) as start:
                self._chunk(start, emit.least(emit.add(start, WORD(CHUNK)), width))
        else:
            self._chunk(WORD(0), width)
        for n, target in enumerate(self._targets):
            if (n, 0) in totals:
                kinds, goes_on = enumerate(target.kinds), target.walk == "constant"
                target.store(WORD(0), 1, [totals[n, p].end_row(x, goes_on) for p, x in kinds])

    def _chunk(self, start: Any, stop: Any) -> None:
        emit, totals, lanes = self._emit, self._totals.values(), self._lanes
        rest = emit.sub(stop, emit.and_(emit.sub(stop, start), WORD(lanes - 1)))
        for total in totals:
            total.start_chunk(lanes)
        with emit.for_range(start, rest, lanes) as index:
            self._elements(index, lanes)
        for total in totals:
            total.merge_lanes(lanes)
        with emit.for_range(rest, stop) as index:
            self._elements(index, 1)
        for total in totals:
            total.end_chunk()

    def _elements(self, index: Any, lanes: int) -> None:
        emit, body = self._emit, self._body

        def load(slot: int, part: int) -> Any:
            if (slot, part) in self._held:
                return emit.vector([self._held[slot, part]] * lanes)
            return self._sources[slot].load(index, lanes, part)

        values: dict[int, Any] = {}
        wanted = [*(n for each in body.results for n in each), *(n for _, n in body.faults)]
        with ExitStack() as branch:
            if body.predicate is not None:
                emit.evaluate(body.operations, [body.predicate], values, lanes, load)
                branch.enter_context(emit.if_any(values[body.predicate]))
            emit.evaluate(body.operations, wanted, values, lanes, load)
            self._deliver(values, index, lanes)

    def _deliver(self, values: dict[int, Any], index: Any, lanes: int) -> None:
        emit, body = self._emit, self._body
        for fault, number in body.faults:
            met = self._faults[fault]
            emit.store(emit.or_(emit.load(met), emit.as_bits(values[number])), met)
        for n, (output, target) in enumerate(zip(self._outputs, self._targets)):
            given, kind = parts_of(kind_of(output.dtype))[0], target.kinds[0]
            parts = [values[number] for number in body.results[n]]
            if (n, 0) in self._totals:
                for part, value in enumerate(parts):
                    self._totals[n, part].take(value, given, lanes)
                continue
            parts = [emit.converted(value, given, kind, lanes) for value in parts]
            if ufunc := output.reduction:
                olds = [target.load(index, lanes, part) for part in range(len(parts))]
                parts = [_combined(emit, ufunc, kind, *pair, lanes) for pair in zip(olds, parts)]
            target.store(index, lanes, parts, n in self._nest.streamed)

    def _met(self) -> Any:
        """The faults. It leaves the processor's flags clear for the next function."""
        emit = self._emit

        def is_set(bits: Any) -> Any:
            return emit.icmp_unsigned("!=", bits, bits.type(0))

        met = {fault: is_set(emit.load(bits)) for fault, bits in self._faults.items()}
        believed = met.pop(Fault.INFINITE, None)
        if host.FLAGS:
            raised = emit.external("fetestexcept", INT, INT(sum(host.FLAGS.values())))
            with emit.if_then(is_set(raised), likely=False):
                emit.external("feclearexcept", INT, raised)
        for fault, flag in host.FLAGS.items():
            seen = is_set(emit.and_(raised, INT(flag)))
            if fault not in self._body.trusted:
                if fault != Fault.OVERFLOW or not believed:
                    continue
                seen = emit.and_(seen, believed)
            met[fault] = emit.or_(met[fault], seen) if fault in met else seen
        found = WORD(0)
        for fault, seen in met.items():
            found = emit.or_(found, emit.select(seen, WORD(int(fault)), WORD(0)))
        return found

"""The machine code that takes compiled loops through a sweep, strip by strip, without Python.

Its table holds the first row, the row after the last, the height of a strip, and its own length. Then
comes each call: a `Header`, a `Ring` for each operand, and the table of the loop's own function.
"""

from typing import Any, NamedTuple

from llvmlite import ir

from mpishard.ops.loops.codegen import host
from mpishard.ops.loops.codegen.emitter import INT, SIGNATURE, WORD, Emitter

PREAMBLE = 4


class Header(NamedTuple):
    code: Any
    size: Any
    """Of the whole call, in words."""
    start: Any
    stop: Any
    """Its rows, as the strips count them."""
    operands: Any
    addresses: Any
    """The slot of the first address in the function's table."""
    free: Any
    """The slot of the length that follows from a strip's rows."""
    per_row: Any


class Ring(NamedTuple):
    address: Any
    shift: Any
    """From a strip's row to the array's."""
    stride: Any
    height: Any
    """After so many rows the array starts again."""


def module() -> Any:
    emit = Emitter()
    if host.FLAGS:
        emit.external("feclearexcept", INT, INT(sum(host.FLAGS.values())))
    first, last, height, size = (emit.word(emit.table, slot) for slot in range(PREAMBLE))
    faults = emit.variable(WORD(0))
    with (
        emit.for_range(first, last, height) as top,
        emit.while_below(position := emit.variable(WORD(PREAMBLE)), size) as slot,
    ):
        entry = emit.at(emit.table, slot, WORD)
        call = Header(*(emit.word(entry, n) for n in range(len(Header._fields))))
        start = emit.select(emit.icmp_signed("<", top, call.start), call.start, top)
        stop = emit.least(emit.add(top, height), call.stop)
        with emit.while_below(next_row := emit.variable(start), stop) as row:
            rows, met = _run(emit, entry, call, row, emit.sub(stop, row))
            emit.store(emit.or_(emit.load(faults), met), faults)
            emit.store(emit.add(row, rows), next_row)
        emit.store(emit.add(slot, call.size), position)
    emit.fence("seq_cst")  # For the stores that pass the caches by.
    emit.ret(emit.load(faults))
    return emit.module


def _run(emit: Emitter, entry: Any, call: Header, row: Any, most: Any) -> tuple[Any, Any]:
    """Calls the function for as many rows as lie in one piece in every ring."""
    rings, words = emit.at(entry, len(Header._fields), WORD), WORD(len(Ring._fields))
    table, rows = emit.at(rings, emit.mul(call.operands, words), WORD), emit.variable(most)
    with emit.for_range(WORD(0), call.operands) as number:
        own = emit.at(rings, emit.mul(number, words), WORD)
        ring = Ring(*(emit.word(own, n) for n in range(len(Ring._fields))))
        place = emit.variable(emit.add(row, ring.shift))
        with emit.if_then(emit.icmp_signed(">=", emit.load(place), ring.height)):
            emit.store(emit.urem(emit.load(place), ring.height), place)
        emit.store(emit.least(emit.load(rows), emit.sub(ring.height, emit.load(place))), rows)
        address = emit.add(ring.address, emit.mul(emit.load(place), ring.stride))
        emit.store(address, emit.at(table, emit.add(call.addresses, number), WORD))
    emit.store(emit.mul(emit.load(rows), call.per_row), emit.at(table, call.free, WORD))
    function = emit.inttoptr(call.code, ir.PointerType(SIGNATURE))
    return emit.load(rows), emit.call(function, [table])

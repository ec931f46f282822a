"""The names that generated source may use. Each is a few LLVM instructions, and so compiles fast."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from math import inf, nan
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype
from numba.core import cgutils, types
from numba.extending import intrinsic

from mpishard.ops.loops.codegen.expressions import TYPES
from mpishard.ops.loops.codegen.nest import STREAM_UNIT

_TYPES: dict[str, Any] = {name: from_dtype(np.dtype(name)) for name in TYPES}
_WORD: Any = types.int64
_declare: Any = intrinsic
_cgutils: Any = cgutils


def namespace(names: Iterable[str]) -> dict[str, Any]:
    accesses = (name for name in names if name.startswith(("load_", "store_")))
    return _NAMES | {name: _access(*name.split("_")) for name in accesses}


def _element(builder: Any, kind: Any, address: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(address, kind.as_pointer()), [index], inbounds=True)


def _in_group(instruction: Any, group: str) -> Any:
    """Tells LLVM that groups do not overlap. What is only read is one, and each output another."""
    module, zero = instruction.module, ir.IntType(64)(0)
    kind = module.add_metadata([group, module.add_metadata(["operands"]), zero])
    instruction.set_metadata("tbaa", module.add_metadata([kind, kind, zero]))
    return instruction


@lru_cache(1024)
def _access(verb: str, name: str, group: str) -> Any:
    kind = _TYPES[name]

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        element = _element(builder, context.get_data_type(kind), *operands[:2])
        if verb == "store":
            value = context.get_value_as_data(builder, kind, operands[2])
            _in_group(builder.store(value, element, align=1), group)
            return context.get_dummy_value()
        found = _in_group(builder.load(element, align=1), group)
        return builder.icmp_unsigned("!=", found, found.type(0)) if name == "b1" else found

    if verb == "store":
        return _declare(lambda _, address, index, value: (types.void(_WORD, _WORD, kind), emit))
    return _declare(lambda _, address, index: (kind(_WORD, _WORD), emit))


def _row(_: Any, table: Any, address: Any, strides: Any, position: Any) -> Any:
    """The address of an operand's row. `address` and `strides` are slots of the table."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        table, address, strides, position = operands

        def slot(number: Any) -> Any:
            return _in_group(
                builder.load(_element(builder, table.type, table, number), align=1), "0"
            )

        found = slot(address)
        for dim, index in enumerate(_cgutils.unpack_tuple(builder, position)):
            stride = slot(builder.add(strides, strides.type(dim)))
            found = builder.add(found, builder.mul(index, stride))
        return found

    return _WORD(_WORD, _WORD, _WORD, position), emit


def _emitter(build: Callable[..., Any]) -> Any:
    return lambda context, builder, signature, operands: build(builder, *operands)


def _unary(build: Callable[..., Any]) -> Any:
    return _declare(lambda _, x: (x(x), _emitter(build)))


def _binary(build: Callable[..., Any]) -> Any:
    return _declare(lambda _, x, y: (x(x, x), _emitter(build)))


def _pick(_: Any, condition: Any, x: Any, y: Any) -> Any:
    return x(types.boolean, x, x), _emitter(ir.IRBuilder.select)


def _call(builder: Any, code: Any, table: Any) -> Any:
    kernel = ir.FunctionType(table.type, [table.type])
    return builder.call(builder.inttoptr(code, kernel.as_pointer()), [table])


def _stack(_: Any, size: Any) -> Any:
    """The address of a constant number of bytes."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        room = _cgutils.alloca_once(builder, ir.ArrayType(ir.IntType(8), size.literal_value))
        room.align = 64
        return builder.ptrtoint(room, ir.IntType(64))

    return _WORD(size), emit


def _stream(builder: Any, target: Any, source: Any, size: Any) -> Any:
    """Copies with non-temporal stores. Both the target and the size are multiples of the unit."""
    unit = ir.VectorType(ir.IntType(64), STREAM_UNIT // 8)
    with _cgutils.for_range(builder, builder.udiv(size, size.type(STREAM_UNIT))) as loop:
        elements = builder.load(_element(builder, unit, source, loop.index), align=STREAM_UNIT)
        store = builder.store(
            elements, _element(builder, unit, target, loop.index), align=STREAM_UNIT
        )
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
    return size


def _fence(builder: Any) -> Any:
    builder.fence("seq_cst")
    return ir.IntType(64)(0)


def _llvm(name: str, *flags: str) -> Callable[..., Any]:
    def build(builder: Any, *operands: Any) -> Any:
        kind = operands[0].type
        signature = ir.FunctionType(kind, [kind] * len(operands))
        function = builder.module.declare_intrinsic(f"llvm.{name}", [kind], signature)
        return builder.call(function, operands, fastmath=flags)

    return build


def _rounding_error(builder: Any, x: Any, y: Any) -> Any:
    """What `x + y` loses, by Knuth's two-sum; nothing if it is not finite."""
    total, zero = builder.fadd(x, y), x.type(0)
    bits = builder.bitcast(total, ir.IntType(64))  # To compare a NaN would raise a flag.
    exponent = bits.type(0x7FF << 52)
    finite = builder.icmp_unsigned("!=", builder.and_(bits, exponent), exponent)
    x, y, total = (builder.select(finite, each, zero) for each in (x, y, total))
    kept = builder.fsub(total, x)
    return builder.fadd(builder.fsub(x, builder.fsub(total, kept)), builder.fsub(y, kept))


_NAMES: dict[str, Any] = {
    **_TYPES,
    **{name: _unary(_llvm(name)) for name in ("fabs", "sqrt", "floor", "ceil", "trunc", "rint")},
    **{name: _binary(_llvm(name, "nnan", "nsz")) for name in ("maxnum", "minnum")},
    "inf": inf,
    "nan": nan,
    "row": _declare(_row),
    "call": _binary(_call),
    "stack": _declare(prefer_literal=True)(_stack),
    "stream": _declare(lambda _, to, source, size: (_WORD(_WORD, _WORD, _WORD), _emitter(_stream))),
    "finish_streams": _declare(lambda _: (_WORD(), _emitter(_fence))),
    "pick": _declare(_pick),
    "negate": _unary(ir.IRBuilder.fneg),
    "copysign": _binary(_llvm("copysign")),
    "add_in_any_order": _binary(lambda builder, x, y: builder.fadd(x, y, flags=["reassoc"])),
    "rounding_error": _binary(_rounding_error),
}

"""Builds a function of LLVM IR: its loops, and a body's operations on any number of lanes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from mpishard.ops.loops.codegen import host
from mpishard.ops.loops.codegen.body import LIBRARY, Body
from mpishard.ops.loops.terms import Operation

BIT, BYTE, INT, WORD = map(ir.IntType, (1, 8, 32, 64))
POINTER = ir.PointerType()
SIGNATURE = ir.FunctionType(WORD, [POINTER])
"""Every function takes a table of words, and gives the faults that it met."""
ENTRY = "entry"

_INSTRUCTIONS = {  # For floats, signed integers and the rest.
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "sdiv", "udiv"),
    "remainder": ("frem", "srem", "urem"),
    "negate": ("fneg",),
    "and": ("", "and_", "and_"),
    "or": ("", "or_", "or_"),
    "xor": ("", "xor", "xor"),
    "left_shift": ("", "shl", "shl"),
    "right_shift": ("", "ashr", "lshr"),
    "pick": ("select",) * 3,
}


def type_of(kind: str, lanes: int = 1) -> Any:
    floats = {"f4": ir.FloatType(), "f8": ir.DoubleType(), "b1": BIT}
    element = floats.get(kind) or ir.IntType(8 * int(kind[1]))
    return ir.VectorType(element, lanes) if lanes > 1 else element


def library_symbol(operation: Operation) -> tuple[str, int]:
    name = operation.name.removesuffix("_of_mostly_zeros")
    return host.vector_function(name, operation.kind, len(operation.operands))


class Emitter(ir.IRBuilder):  # type: ignore[misc]
    """It sets no fast-math flag, so LLVM neither reorders nor contracts arithmetic."""

    def __init__(self) -> None:
        function = ir.Function(ir.Module(), SIGNATURE, ENTRY)
        super().__init__(function.append_basic_block())
        (self.table,) = function.args

    def variable(self, value: Any) -> Any:
        with self.goto_entry_block():
            self.position_at_start(self.block)
            room = self.alloca(value.type)
        self.store(value, room)
        return room

    def at(self, address: Any, offset: Any, unit: Any = BYTE) -> Any:
        offset = WORD(offset) if isinstance(offset, int) else offset
        return self.gep(address, [offset], source_etype=unit)

    def word(self, table: Any, slot: Any, kind: Any = WORD) -> Any:
        return self.load(self.at(table, slot, WORD), typ=kind)

    def least(self, a: Any, b: Any) -> Any:
        return self.select(self.icmp_signed("<", a, b), a, b)

    def external(self, name: str, result: Any, *arguments: Any) -> Any:
        signature = ir.FunctionType(result, [each.type for each in arguments])
        declared = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.call(declared, arguments)

    @contextmanager
    def while_below(self, counter: Any, stop: Any) -> Iterator[Any]:
        """Gives the variable's value. The body must move it on."""
        head, body, end = (self.append_basic_block() for _ in range(3))
        self.branch(head)
        self.position_at_end(head)
        self.cbranch(self.icmp_signed("<", index := self.load(counter), stop), body, end)
        self.position_at_end(body)
        yield index
        self.branch(head)
        self.position_at_end(end)

    @contextmanager
    def for_range(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Any]:
        with self.while_below(counter := self.variable(start), stop) as index:
            yield index
            self.store(self.add(index, WORD(step) if isinstance(step, int) else step), counter)

    def shuffled(self, a: Any, lanes: Sequence[int], b: Any = None) -> Any:
        if len(lanes) == 1:
            return self.extract_element(a, INT(lanes[0]))
        return self.shuffle_vector(a, b or a, ir.VectorType(INT, len(lanes))([*map(INT, lanes)]))

    def vector(self, elements: Sequence[Any]) -> Any:
        if len(elements) == 1:
            return elements[0]
        found = ir.VectorType(elements[0].type, len(elements))(ir.Undefined)
        if all(each is elements[0] for each in elements):
            return self.shuffled(
                self.insert_element(found, elements[0], INT(0)), [0] * len(elements)
            )
        for lane, each in enumerate(elements):
            found = self.insert_element(found, each, INT(lane))
        return found

    def as_bits(self, truths: Any) -> Any:
        count = getattr(truths.type, "count", 1)
        return self.zext(self.bitcast(truths, ir.IntType(count)), WORD)

    def converted(self, x: Any, source: str, target: str, lanes: int) -> Any:
        signed, widens = "i" in (source[0], target[0]), source == "b1" or source[1] < target[1]
        if source[0] == "f" == target[0]:
            name = "fpext" if widens else "fptrunc"
        elif "f" in (source[0], target[0]):
            name = ("fpto{}i" if source[0] == "f" else "{}itofp").format("s" if signed else "u")
        else:
            name = "trunc" if not widens else "sext" if source[0] == "i" else "zext"
        return getattr(self, name)(x, type_of(target, lanes))

    def evaluate(self, body: Body, lanes: int, load: Callable[[int, int], Any]) -> list[Any]:
        """The value of each operation. `load` takes a slot and a part."""
        values: list[Any] = []
        for each in body.operations:
            name, kind, numbers, literal = each
            operands = [values[n] for n in numbers]
            given = body.operations[numbers[-1]].kind if numbers else kind
            if name == "load":
                found = load(*literal)
            elif name == "constant":
                found = type_of(kind, lanes)((float if kind[0] == "f" else int)(literal))
            elif name == "cast":
                found = self.converted(operands[0], given, kind, lanes)
            elif name in _INSTRUCTIONS:
                found = getattr(self, _INSTRUCTIONS[name]["fi".find(given[0])])(*operands)
            elif name in ("<", "<=", "==", "!="):
                floats = self.fcmp_unordered if name == "!=" else self.fcmp_ordered
                compare = {"f": floats, "i": self.icmp_signed}.get(given[0], self.icmp_unsigned)
                found = compare(name, *operands)
            elif name in LIBRARY:
                found = self._approximated(each, lanes, operands)
            else:
                overload = f"{f'v{lanes}' * (lanes > 1)}f{8 * int(kind[1])}"
                name = f"llvm.{'fmuladd' if name == 'fma' else name}.{overload}"
                found = self.external(name, operands[0].type, *operands)
            values.append(found)
        return values

    def _approximated(self, operation: Operation, lanes: int, operands: list[Any]) -> Any:
        if not operation.name.endswith("_of_mostly_zeros"):
            return self._from_library(operation, lanes, operands)
        (x,) = operands  # The real part of a phase, whose exp is 1.
        found, others = self.variable(x.type(1.0)), self.fcmp_unordered("!=", x, x.type(0.0))
        with self.if_then(self.icmp_unsigned("!=", self.as_bits(others), WORD(0))):
            self.store(self._from_library(operation, lanes, operands), found)
        return self.load(found)

    def _from_library(self, operation: Operation, lanes: int, operands: list[Any]) -> Any:
        """A lone element goes through the vector function too, so its place makes no difference."""
        symbol, width = library_symbol(operation)
        if lanes == 1:
            operands = [self.vector([each] * width) for each in operands]
        pieces = []
        for first in range(0, lanes, width):
            chosen = [(first + lane) % lanes for lane in range(width)]
            given = [self.shuffled(each, chosen) for each in operands]
            pieces.append(self.external(symbol, given[0].type, *given))
        while len(pieces) > 1:
            both = range(2 * pieces[0].type.count)
            pieces = [self.shuffled(a, both, b) for a, b in zip(pieces[::2], pieces[1::2])]
        return self.shuffled(pieces[0], range(lanes))

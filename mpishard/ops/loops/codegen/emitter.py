"""Builds a function of LLVM IR: its loops, and a body's operations on any number of lanes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from mpishard.ops.loops.codegen import host
from mpishard.ops.loops.codegen.body import LIBRARY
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
    return host.vector_function(operation.name, operation.kind, len(operation.operands))


def _is_twin(operation: Operation, first: Operation, values: dict[int, Any]) -> bool:
    alike = (operation.name, operation.operands[:1]) == (first.name, first.operands[:1])
    return alike and operation.operands[2] in values


class Emitter(ir.IRBuilder):  # type: ignore[misc]
    """It sets no fast-math flag, so LLVM neither reorders nor contracts arithmetic."""

    def __init__(self) -> None:
        function = ir.Function(ir.Module(), SIGNATURE, ENTRY)
        # Else a spilled vector may lie across two pages, which makes the loop three times slower.
        function.attributes.alignstack = 64
        function.attributes.add("nounwind")  # llvmlite prints no alignment on its own.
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

    def if_any(self, truths: Any, likely: bool | None = None) -> Any:
        return self.if_then(self.icmp_unsigned("!=", self.as_bits(truths), WORD(0)), likely)

    def converted(self, x: Any, source: str, target: str, lanes: int) -> Any:
        signed, widens = "i" in (source[0], target[0]), source == "b1" or source[1] < target[1]
        if source[0] == "f" == target[0]:
            name = "fpext" if widens else "fptrunc"
        elif "f" in (source[0], target[0]):
            name = ("fpto{}i" if source[0] == "f" else "{}itofp").format("s" if signed else "u")
        else:
            name = "trunc" if not widens else "sext" if source[0] == "i" else "zext"
        return getattr(self, name)(x, type_of(target, lanes))

    def evaluate(
        self,
        operations: Sequence[Operation],
        wanted: Sequence[int],
        values: dict[int, Any],
        lanes: int,
        load: Callable[[int, int], Any],
    ) -> None:
        """Adds the wanted operations to `values`. `load` takes a slot and a part."""
        needed = set(wanted)
        for number in range(max(wanted), -1, -1):
            if number in needed and number not in values:
                name, _, numbers, _ = operations[number]
                needed.update(numbers[::2] if name == "rarely" else numbers)
        for number in sorted(needed - values.keys()):
            name, _, numbers, literal = each = operations[number]
            if name == "load":
                values[number] = load(*literal)
            elif name == "rarely" and number not in values:
                # The two parts of a complex number share one branch.
                pair = (x for x in (number, number + 1) if x in needed)
                self._rarely(
                    operations,
                    [x for x in pair if _is_twin(operations[x], each, values)],
                    values,
                    lanes,
                    load,
                )
            elif name != "rarely":
                given = operations[numbers[-1]].kind if numbers else each.kind
                values[number] = self._operation(each, given, [values[n] for n in numbers], lanes)

    def _rarely(
        self,
        operations: Sequence[Operation],
        numbers: Sequence[int],
        values: dict[int, Any],
        lanes: int,
        load: Callable[[int, int], Any],
    ) -> None:
        choices = [operations[n].operands for n in numbers]
        found = [self.variable(values[each[2]]) for each in choices]
        with self.if_any(values[choices[0][0]], likely=False):
            self.evaluate(operations, [x[1] for x in choices], inner := dict(values), lanes, load)
            for operands, each in zip(choices, found):
                self.store(self.select(*(inner[n] for n in operands)), each)
        values.update(zip(numbers, map(self.load, found)))

    def _operation(self, operation: Operation, given: str, operands: list[Any], lanes: int) -> Any:
        """`given` is the last operand's kind."""
        name, kind, _, literal = operation
        if name == "constant":
            return type_of(kind, lanes)((float if kind[0] == "f" else int)(literal))
        if name == "cast":
            return self.converted(operands[0], given, kind, lanes)
        if name in _INSTRUCTIONS:
            return getattr(self, _INSTRUCTIONS[name]["fi".find(given[0])])(*operands)
        if name in ("<", "<=", "==", "!="):
            floats = self.fcmp_unordered if name == "!=" else self.fcmp_ordered
            return (floats, self.icmp_signed, self.icmp_unsigned)["fi".find(given[0])](
                name, *operands
            )
        if name in LIBRARY:
            return self._from_library(operation, lanes, operands)
        overload = f"{f'v{lanes}' * (lanes > 1)}f{8 * int(kind[1])}"
        intrinsic = f"llvm.{'fmuladd' if name == 'fma' else name}.{overload}"
        return self.external(intrinsic, operands[0].type, *operands)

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

"""Merges equal constants, and spares the arrays that only repeat one."""

from collections.abc import Hashable

import numpy as np

from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.graph.passes.rewriting import Usage, called, is_bare, redirect, same_spec
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import WEAK_TYPES, spec_of
from mpishard.ops.creation.basic import full_p, zeros_p
from mpishard.ops.loops.elementwise import elementwise_p, update_p
from mpishard.ops.loops.scalar import cast
from mpishard.ops.shape.views import slice_p, transpose_p


def merge_constants(graph: Graph) -> Graph:
    usage = Usage(graph)
    firsts: dict[tuple[object, ...], Value] = {}
    replacements = {}
    for value, held in graph.constants.items():
        if type(held) in WEAK_TYPES:
            replacements[value] = firsts.setdefault((type(held), _bits(held)), value)
        elif isinstance(held, np.generic | np.ndarray) and usage.is_only_read(value):
            key = type(held), value.spec, held.tobytes()
            replacements[value] = firsts.setdefault(key, value)
    for each in graph.instructions:
        redirect(each, replacements)
    return graph


def broadcast_fillings(graph: Graph) -> Graph:
    """An elementwise reader of `full(shape, value)` reads the value, if its result lies as before."""
    usage = Usage(graph)
    fillings: dict[Value, Value] = {}
    for each in graph.instructions:
        if _takes_any_operand(each):
            _read_fillings(each, fillings)
        elif len(each.results) == 1 and usage.is_settled(each.results[0]):
            filling = _filling(each, fillings, graph)
            if filling is not None and usage.is_settled(filling):
                fillings[each.results[0]] = filling
    return graph


def _bits(number: complex) -> Hashable:
    return number if isinstance(number, int) else np.array(number).tobytes()


def _filling(instruction: Instruction, fillings: dict[Value, Value], graph: Graph) -> Value | None:
    """The plain value that the instruction's result is a broadcast of."""
    primitive, spec = instruction.primitive, instruction.results[0].spec
    if not is_bare(spec) or spec.dtype.kind not in "biufc":
        return None
    if primitive is zeros_p:
        zero = spec.dtype.type(0)
        graph.constants[value := Value(spec_of(zero))] = zero
        return value if value.spec.dtype == spec.dtype else None
    if primitive is full_p:
        (value,) = instruction.operands
        strong = value.spec == (value.spec.shape, spec.dtype, None)
        return value if strong else None
    if primitive in (slice_p, transpose_p):
        filling = fillings.get(instruction.operands[0])
        return None if filling is None or filling.spec.shape else filling
    return None


def _takes_any_operand(instruction: Instruction) -> bool:
    """Not so `power`, which rounds a scalar exponent's results in other ways."""
    if instruction.primitive not in (elementwise_p, update_p):
        return False
    function = instruction.parameters["function"]
    known = isinstance(function, np.ufunc) or function in (np.where, np.copyto, cast)
    return known and function is not np.power


def _read_fillings(instruction: Instruction, fillings: dict[Value, Value]) -> None:
    for number, value in enumerate(instruction.operands):
        if value not in fillings:
            continue
        operands = list(instruction.operands)
        operands[number] = fillings[value]
        if not any(isinstance(each.spec, ArraySpec) for each in operands):
            continue
        trial = called(instruction.primitive, operands, "", **instruction.parameters)
        if all(same_spec(a.spec, b.spec) for a, b in zip(trial.results, instruction.results)):
            instruction.operands = trial.operands

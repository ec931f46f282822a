"""Updates and reductions as expressions. A mask becomes a predicate: a choice for each element."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mpishard.graph.ir.graph import Instruction
from mpishard.graph.passes.fusion.expressions import Expression, walk
from mpishard.layout.reductions import identity
from mpishard.ops.core.operands import no_elements
from mpishard.ops.loops.scalar import CHEAP, KINDS, cast, scalar_op

Constant = Callable[[Any], Expression]
"""Gives an expression for a number."""
_DIVISIONS = np.divide, np.floor_divide, np.remainder, np.fmod


def updated(
    each: Instruction, operands: list[Expression], old: Expression | None, constant: Constant
) -> Expression:
    """What an update leaves in its target. `old` is what was there, if there is a mask."""
    function, options = each.parameters["function"], each.parameters.get("options", ())
    dtype, mask = each.operands[0].spec.dtype, operands.pop() if old else None
    found, specs = operands[0], [value.spec for value in each.operands[1 : 1 + len(operands)]]
    if function not in (np.copyto, cast):
        if not {"dtype", "signature"} & dict(options).keys():  # It only concerned the target.
            options = tuple(option for option in options if option[0] != "casting")
        computed = np.asarray(function(*map(no_elements, specs), **dict(options))).dtype
        # A loop computes the elements that the mask leaves out too, and 1 / 0 would warn there.
        for n, spec in enumerate(specs):
            if mask and (spec.shape or function in _DIVISIONS):
                own = computed if getattr(spec, "weak", None) else spec.dtype
                is_half = own.kind in "fc" and function not in (np.arccosh, np.power)
                harmless = constant(own.type(0.5 if is_half else 1))
                operands[n] = replace(_chosen(mask, operands[n], harmless), is_guard=True)
        found = Expression(computed, function, tuple(operands), options)
    found = found.cast(dtype)
    return _chosen(mask, found, old) if mask and old else found


def reduced(each: Instruction, operands: list[Expression], constant: Constant) -> Expression:
    """The terms of a reduction that may have an initial value and a mask."""
    (found, *extras), ufunc, dtype = operands, each.parameters["ufunc"], each.results[0].spec.dtype
    initial = extras.pop(0).cast(dtype) if each.parameters.get("seeded") else None
    if extras:
        neutral = initial or constant(identity(KINDS[ufunc], dtype)[()])
        found = replace(_chosen(extras[0], found.cast(dtype), neutral), is_term=not initial)
    return Expression(dtype, ufunc, (initial, found.cast(dtype))) if initial else found


def simplified(roots: Sequence[Expression]) -> list[Expression]:
    """Copies in which a chain of masked calls chooses only at its two ends."""
    new: dict[Expression, Expression] = {}
    leaves: dict[Any, Expression] = {}
    for each in walk(roots):
        operands = [new[x] for x in each.operands]
        if each.value:
            new[each] = leaves.setdefault((each.value, each.roll), each)
        elif not each.function:
            new[each] = operands[0]
        else:
            if each.function is np.where:
                operands[1] = _where_true(operands[1], operands[0])
            elif scalar_op(each.function).cost == CHEAP:
                operands = [x.operands[1] if _guards_twice(x) else x for x in operands]
            new[each] = replace(each, operands=tuple(operands))
    return [new[each] for each in roots]


def _chosen(mask: Expression, x: Expression, y: Expression) -> Expression:
    return Expression(y.dtype, np.where, (mask, x, y))


def _where_true(x: Expression, mask: Expression) -> Expression:
    while x.function is np.where and x.operands[0] is mask and x.operands[1].dtype == x.dtype:
        if (value := x.operands[1].value) and not value.spec.shape:  # It may be a Python number.
            break
        x = x.operands[1]
    return x


def _guards_twice(x: Expression) -> bool:
    """Whether what it guards is made of guarded elements, which cheap arithmetic cannot spoil."""
    if not x.is_guard or not x.operands[1].function:
        return False
    mask, inner, _ = x.operands
    guards = {each for each in walk([inner]) if each.is_guard and each.operands[0] is mask}
    return bool(guards) and not any(x.value and x.value.spec.shape for x in walk([inner], guards))

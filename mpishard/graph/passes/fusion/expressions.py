"""What an element is computed from, and which instructions can be put that way."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpishard.graph.ir.graph import Instruction, Value
from mpishard.layout.spec import ArraySpec
from mpishard.ops.comm.extension import extend_p
from mpishard.ops.core.operands import no_elements
from mpishard.ops.loops.elementwise import elementwise_p, update_p
from mpishard.ops.loops.plan import Shift
from mpishard.ops.loops.scalar import CHEAP, KINDS, Options, cast, scalar_op
from mpishard.ops.reduce.reductions import reduce_p

_PARAMETERS = {"function", "options", "masked"}


@dataclass(eq=False)
class Expression:
    """A function of other expressions; or with `value`, elements in memory."""

    dtype: np.dtype[Any]
    function: Callable[..., Any] | None = None
    """None passes the only operand on."""
    operands: tuple[Expression, ...] = ()
    options: Options = ()
    value: Value | None = None
    roll: Shift | None = None

    def stored_in(self, value: Value) -> None:
        """From now on, all that are made from this one read it there."""
        self.function, self.operands, self.value, self.roll = None, (), value, None

    def cast(self, dtype: np.dtype[Any]) -> Expression:
        """Always a new expression, which can be stored on its own."""
        if dtype == self.dtype:
            return Expression(dtype, None, (self,))
        return Expression(dtype, cast, (self,), (("dtype", dtype),))

    @property
    def cost(self) -> int:
        if self.value:
            return int(bool(self.value.spec.shape))
        return 0 if self.function is None else scalar_op(self.function).cost


def walk(roots: Iterable[Expression], skip: Container[Expression] = ()) -> dict[Expression, None]:
    """Each expression once, after its operands."""
    found: dict[Expression, None] = {}

    def visit(expression: Expression) -> None:
        if expression not in found and expression not in skip:
            for each in expression.operands:
                visit(each)
            found[expression] = None

    for root in roots:
        visit(root)
    return found


def is_elementwise(each: Instruction) -> bool:
    """Whether it is an elementwise instruction or an update that a loop can take."""
    if each.primitive not in (elementwise_p, update_p) or each.parameters.keys() - _PARAMETERS:
        return False
    specs, function = [v.spec for v in each.operands], each.parameters["function"]
    if len(each.results) > 1 or not _is_ordinary(each):
        return False
    if each.primitive is update_p:
        if function in (np.copyto, cast) and getattr(specs[1], "weak", None):
            return False
        # A loop computes the elements that the mask leaves out too, and 1 / 0 would warn there.
        if each.parameters.get("masked") and (
            scalar_op(function).cost > CHEAP or specs[-1].dtype != bool
        ):
            return False
    return not each.plan.may_raise


def is_local_reduction(each: Instruction) -> bool:
    """Whether each rank just reduces its own block, to its block of the result."""
    how = each.parameters
    if each.primitive is not reduce_p or len(each.operands) > 1 or how.get("by_block"):
        return False
    x, result = each.operands[0].spec, each.results[0].spec
    if not (how["ufunc"] in KINDS and how["axes"] and _is_ordinary(each)):
        return False
    assert isinstance(x, ArraySpec)
    assert isinstance(result, ArraySpec)
    dims = list(zip(x.layout.axes, x.layout.offsets))
    reduced = {axis for dim in how["axes"] for axis in dims[dim][0]}
    kept = [
        ((), (0, 1)) if dim in how["axes"] else split
        for dim, split in enumerate(dims)
        if how["keepdims"] or dim not in how["axes"]
    ]
    have = result.layout
    found = have.mesh, set(have.partial), list(zip(have.axes, have.offsets)), have.has_halo
    return found == (x.layout.mesh, reduced, kept, False)


def roll_of(each: Instruction) -> Shift | None:
    """For `numpy.roll`, the operand's element that comes first, by the shorter way round."""
    how = each.parameters
    if each.primitive is not extend_p or how.get("splits") or set(how["modes"]) != {"wrap"}:
        return None
    if not _is_ordinary(each):
        return None
    lengths = each.operands[0].spec.shape
    return tuple((n // 2 - by) % n - n // 2 for by, n in zip(how["shifts"], lengths))


def updated(each: Instruction, operands: list[Expression], old: Expression | None) -> Expression:
    """What an update leaves in its target. `old` is what was there, if there is a mask."""
    function, options = each.parameters["function"], each.parameters.get("options", ())
    dtype, mask = each.operands[0].spec.dtype, operands.pop() if old else None
    found = operands[0]
    if function not in (np.copyto, cast):
        if not {"dtype", "signature"} & dict(options).keys():  # It only concerned the target.
            options = tuple(option for option in options if option[0] != "casting")
        samples = [no_elements(value.spec) for value in each.operands[1 : 1 + len(operands)]]
        computed = np.asarray(function(*samples, **dict(options))).dtype
        found = Expression(computed, function, tuple(operands), options)
    found = found.cast(dtype)
    return Expression(dtype, np.where, (mask, found, old)) if mask and old else found


def _is_ordinary(each: Instruction) -> bool:
    """Numbers on one device, in a loop that has dimensions and elements."""
    specs = [value.spec for value in (*each.operands, *each.results)]
    space = specs[-1] if each.primitive is elementwise_p else specs[0]
    given = [spec for spec in specs[: len(each.operands)] if isinstance(spec, ArraySpec)]
    return (
        isinstance(space, ArraySpec)
        and min(space.shape, default=0) > 0
        and all(spec.dtype.kind in "biufc" and spec.dtype.isnative for spec in specs)
        and not any(spec.sharding.partial for spec in given)
        and len({spec.sharding.mesh._place for spec in given}) == 1
    )

"""What an element is computed from, and which instructions can be put that way."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpishard.graph.ir.graph import Instruction, Value
from mpishard.layout.box import longest
from mpishard.layout.spec import ArraySpec
from mpishard.ops.comm.extension import extend_p
from mpishard.ops.loops.elementwise import elementwise_p, update_p
from mpishard.ops.loops.scalar import KINDS, Options, cast, scalar_op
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
    roll: tuple[int, ...] = ()
    """For `numpy.roll` of the value, its element that comes first."""
    is_guard: bool = False
    """Whether it is a `where` that only keeps harmful elements from a function."""
    is_term: bool = False
    """Whether it is a `where` that leaves terms out of a reduction."""

    def stored_in(self, value: Value) -> None:
        """From now on, all that are made from this one read it there."""
        self.function, self.operands, self.value, self.roll = None, (), value, ()
        self.is_guard = self.is_term = False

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
        is_known = bool(scalar_op(function).code) or function is np.copyto
        # A Python integer has no dtype in which a loop could keep a zero from dividing.
        divides = function in (np.floor_divide, np.remainder) and specs[0].dtype.kind in "iu"
        is_known = is_known and not (divides and any(getattr(x, "weak", None) for x in specs))
        if each.parameters.get("masked") and not (is_known and specs[-1].dtype == bool):
            return False
    return not each.plan.may_raise


def is_local_reduction(each: Instruction) -> bool:
    """Whether each rank just reduces its own block, to its block of the result."""
    how = each.parameters
    if each.primitive is not reduce_p or how.get("by_block"):
        return False
    if how.get("seeded") and how["ufunc"] not in (np.maximum, np.minimum):  # It must enter once.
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


def reach(offsets: tuple[int, ...]) -> int:
    """How far beyond its block a rank may read, for that to be a halo and not a move."""
    return max(16, longest(offsets) // 4)


def roll_of(each: Instruction) -> tuple[int, ...] | None:
    """For `numpy.roll` to a near place, the operand's element that comes first."""
    how = each.parameters
    if each.primitive is not extend_p or how.get("splits") or set(how["modes"]) != {"wrap"}:
        return None
    if not _is_ordinary(each):
        return None
    spec: Any = each.operands[0].spec
    found = shorter_way([-by for by in how["shifts"]], spec.shape)
    splits = zip(found, spec.layout.axes, spec.layout.offsets)
    return None if any(axes and abs(by) > reach(cuts) for by, axes, cuts in splits) else found


def shorter_way(shifts: Iterable[int], shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple((by + n // 2) % n - n // 2 for by, n in zip(shifts, shape))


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

"""Products of floats, slice after slice if they leave the range of their dtype."""

from __future__ import annotations

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from mpishard.executor.context import Place
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled, splits_of
from mpishard.ops.core import Block, Plan, Primitive, Routine, Spec
from mpishard.ops.loops.elementwise import update_p
from mpishard.ops.reduce.reductions import Axes, reduce_p
from mpishard.ops.reduce.scans import scan_p
from mpishard.ops.shape.views import slice_p


def _plan_product(x: ArraySpec, *initial: Spec, axes: Axes, dtype: Any, keepdims: bool) -> Plan:
    how = {"axes": axes, "dtype": dtype, "keepdims": keepdims, "seeded": bool(initial)}
    return _checked(reduce_p.planner(x, *initial, ufunc=np.multiply, **how), x, axes, False)


def _plan_running(x: ArraySpec, *, axis: int, dtype: Any) -> Plan:
    return _checked(scan_p.planner(x, ufunc=np.multiply, axis=axis, dtype=dtype), x, (axis,), True)


product_p = Primitive("product", _plan_product, writes=(), aliases=())
running_product_p = Primitive("running_product", _plan_running, writes=(), aliases=())


def _checked(at_once: Plan, x: ArraySpec, axes: Axes, running: bool) -> Plan:
    """All blocks multiply at once. Only if that gives 0, infinity or NaN do they take turns."""

    def run(place: Place, routine: Routine, operands: tuple[Any, ...]) -> Any:
        with np.errstate(all="ignore"):
            found = routine(operands)
            sizes, info = abs(found.local), np.finfo(found.spec.dtype)
        in_range = bool(((sizes >= info.tiny) & (sizes <= info.max)).all())
        if not all(place.communicator.agree(lambda: in_range)):
            _in_turn(found, axes, running, *operands)
        return found

    split = any(splits_of(x)[axis].axes for axis in axes)
    prepare = (lambda place: partial(run, place, at_once.prepare(place))) if split else None
    return Plan(at_once.result, prepare or at_once.prepare, at_once.find_steps)


def _in_turn(found: Block, axes: Axes, running: bool, x: Block, carry: Any = None) -> None:
    """Writes `found` anew. Each block starts from the product of those before it."""
    mesh, splits, dtype = x.spec.sharding.mesh, splits_of(x.spec), found.spec.dtype
    names, first = tuple(name for axis in axes for name in splits[axis].axes), axes[0]
    for axis in axes:  # So that the order of the blocks is that of their elements.
        splits[axis] = Split.balanced(mesh, names if axis == first else (), x.spec.shape[axis])
    work, whole = Block(assembled(mesh, splits, dtype)), dict(enumerate(map(range, x.spec.shape)))
    _copy(work, x)
    for start, stop in pairwise(sorted(set(splits[first].offsets))):
        piece = _part(work, whole | {first: range(start, stop)})
        if carry is not None:
            head = _part(
                work, whole | dict.fromkeys(axes, range(1)) | {first: range(start, start + 1)}
            )
            update_p.run((head, carry, head), {"function": np.multiply})
        how = {"ufunc": np.multiply, "dtype": dtype}
        if running:
            _copy(piece, scan_p.run((piece,), {**how, "axis": first}))
            carry = _part(work, whole | {first: range(stop - 1, stop)})
        else:
            carry = reduce_p.run((piece,), {**how, "axes": axes, "keepdims": True})
    if not running and len(found.spec.shape) < len(whole):
        carry = _part(carry, whole | dict.fromkeys(axes, 0))
    _copy(found, work if running else carry)


def _part(x: Block, index: dict[int, Any]) -> Any:
    return slice_p.run((x,), {"index": tuple(index.values())})


def _copy(out: Block, value: Block) -> None:
    update_p.run((out, value), {"function": np.copyto, "options": (("casting", "unsafe"),)})

"""Slices, transposes and other views, on the ranks that own the elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import Array
from mpishard.layout.slicing import BasicIndex, local_index, sliced
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Frame, Plan, Primitive, Routine
from mpishard.ops.sharding.blockwise import KernelContext, blockwise
from mpishard.ops.sharding.rule import Derived, Offsets, Rule


def _plan_slice(x: ArraySpec, *, index: BasicIndex) -> Plan:
    def prepare(place: Place) -> Routine:
        frame = Frame.of(result)
        if place.rank not in frame.layout.blocks:
            return lambda operands: frame.wrap(frame.allocate(), operands[0])
        own = local_index(index, x.layout.box(place.rank), frame.box)
        return lambda operands: frame.wrap(operands[0].local[own], operands[0])

    result = sliced(x, index)
    return Plan(result, prepare)


slice_p = Primitive(
    "slice", _plan_slice, writes=(), aliases=(0,), view=True, any_strides=True, alone=True
)


def _transpose_rule(x: ArraySpec, *, axes: tuple[int, ...]) -> Rule:
    return Rule([range(len(axes))], [axes], [x.dtype])


@blockwise("transpose", _transpose_rule, writes=(), aliases=(0,), view=True, any_strides=True)
def transpose_p(context: KernelContext, x: Array, *, axes: tuple[int, ...]) -> Array:
    return x.transpose(axes)


def _complex_part_rule(x: ArraySpec, *, part: str) -> Rule:
    dims = range(len(x.shape))
    return Rule([dims], [dims], [np.empty(0, x.dtype).real.dtype])


@blockwise("complex_part", _complex_part_rule, writes=(), aliases=(0,), view=True)
def complex_part_p(context: KernelContext, x: Array, *, part: str) -> Array:
    return x.real if part == "real" else x.imag


def _reinterpret_rule(x: ArraySpec, *, dtype: np.dtype[Any]) -> Rule:
    """The cuts of the last dimension must lie between elements of the new dtype."""

    def scaled(offsets: Offsets) -> Offsets:
        return tuple(at * x.dtype.itemsize // dtype.itemsize for at in offsets)

    dims = range(len(x.shape))
    return Rule([dims], [[*dims[:-1], *(Derived(last, scaled) for last in dims[-1:])]], [dtype])


@blockwise("reinterpret", _reinterpret_rule, writes=(), aliases=(0,), view=True)
def reinterpret_p(context: KernelContext, x: Array, *, dtype: np.dtype[Any]) -> Array:
    return x.view(dtype)

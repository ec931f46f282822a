"""Slices, transposes and other views, on the ranks that own the elements."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box
from mpishard.layout.slicing import BasicIndex, family_of, local_index, sliced
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Block, Frame, Plan, Primitive, Routine, Spec
from mpishard.ops.core.fingerprints import Stamped, fingerprint
from mpishard.ops.core.primitive import Parameters
from mpishard.ops.sharding.blockwise import KernelContext, blockwise
from mpishard.ops.sharding.rule import Derived, Offsets, Rule


def _plan_slice(x: ArraySpec, *, index: BasicIndex) -> Plan:
    result = sliced(x, index)
    return Plan(result, lambda place: _view(x.layout.box(place.rank), Frame.of(result), index))


def _view(box: Box, frame: Frame, index: BasicIndex) -> Routine:
    if frame.place.rank not in frame.layout.blocks:
        return partial(_nothing, frame)
    return partial(_part, frame, local_index(index, box, frame.box))


def _nothing(frame: Frame, operands: tuple[Block]) -> Block:
    return frame.wrap(frame.place.buffers.empty(frame.shape, frame.spec.dtype), operands[0])


def _part(frame: Frame, own: Any, operands: tuple[Block]) -> Block:
    return frame.wrap(operands[0].local[own], operands[0])


class _Slice(Primitive):
    """Plans once for a family of slices, since a walk over an array never repeats an index."""

    def identity(self, specs: Sequence[Spec], parameters: Parameters) -> int:
        return hash((super().identity(specs, {}), fingerprint(parameters["index"])))

    def _stamped(self, operands: tuple[Any, ...], parameters: Parameters) -> Stamped:
        x, index = operands[0], parameters["index"]
        if type(x) is not Block:
            return super()._stamped(operands, parameters)
        key = x.frame, family_of(x.layout, index)
        if (family := x.frame.prepared.get(key)) is None:
            family = Frame.of(sliced(x.spec, index)), super().identity((x.spec,), {})
            x.place.communicator.prepare(key, family)
        frame, shared = family
        routine, identity = _view(x.frame.box, frame, index), hash((shared, fingerprint(index)))
        call = Stamped(routine, identity, x.place, (), False)
        call.is_simple = True
        return call


slice_p = _Slice(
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

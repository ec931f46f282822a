"""Functions of single elements, with broadcasting: into a new array, or into a given one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mpishard.executor.context import Place, place_of
from mpishard.executor.memory import pool
from mpishard.executor.memory.buffers import Array, Buffers
from mpishard.executor.memory.temporaries import row_by_row
from mpishard.layout.box import Shape, shape_of
from mpishard.layout.lazy import lazy
from mpishard.layout.spec import ArraySpec, checked_dtype
from mpishard.ops.core import (
    ERRSTATE,
    Block,
    Frame,
    Plan,
    Primitive,
    Routine,
    Spec,
    check_complete,
    guarded,
)
from mpishard.ops.core.operands import no_elements
from mpishard.ops.core.plan import Step
from mpishard.ops.loops.device import copy_into, on_device
from mpishard.ops.loops.patchwise import patchwise
from mpishard.ops.loops.scalar import NUMPY_OPTIONS, Options, cast, scalar_op, unknown_option
from mpishard.ops.sharding.fetch import Fetch
from mpishard.ops.sharding.partition import Partition, partition
from mpishard.ops.sharding.rule import Rule, broadcast_dims

_TEXT = frozenset("SUO")


def _plan_new(*specs: Spec, function: Callable[..., Any], options: Options = ()) -> Plan:
    """The result lies as the first split operand of full shape does, halo included."""
    found = function(*map(no_elements, specs), **dict(options))
    shape = _broadcast(specs)
    dtypes = [each.dtype for each in (found if isinstance(found, tuple) else [found])]
    work = _Work(specs, _lead(specs, shape), shape, dtypes, function, options)
    if work.lead is None:
        return work.plan(tuple(map(work.divided.result, range(len(dtypes)))))
    sharding: Any = specs[work.lead].sharding  # type: ignore[union-attr]
    sharding = sharding._replace(partial=()) if sharding.partial else sharding
    plan = work.plan(tuple([ArraySpec(shape, checked_dtype(each), sharding) for each in dtypes]))
    plan.is_template = function is cast and any(sharding._axes)  # As `x.copy()` is.
    return plan


def _plan_update(
    out: ArraySpec,
    *specs: Spec,
    function: Callable[..., Any],
    options: Options = (),
    masked: bool = False,
) -> Plan:
    check_complete(out)
    _caller(function, options, masked)(list(map(no_elements, specs)), [no_elements(out)])
    if _broadcast(operands := (out, *specs)) != out.shape:
        shapes = " and ".join(str(spec.shape) for spec in specs)
        raise ValueError(f"could not broadcast input of shape {shapes} into shape {out.shape}")
    return _Work(operands, 0, out.shape, [out.dtype], function, options, masked).plan(())


def _broadcast(specs: tuple[Spec, ...]) -> Shape:
    shapes = {spec.shape for spec in specs if spec.shape}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*(x.shape for x in specs))


def _lead(specs: tuple[Spec, ...], shape: Shape) -> int | None:
    sharded = {n: spec for n, spec in enumerate(specs) if isinstance(spec, ArraySpec)}
    if split := [n for n, spec in sharded.items() if any(spec.sharding._axes)]:
        return next((n for n in split if sharded[n].shape == shape), None)
    full = [n for n in sharded if sharded[n].shape == shape]
    # Among views of single rows, any; else a replicated one.
    return max(full, key=lambda n: sharded[n].sharding.mesh.size, default=None)


@dataclass
class _Work:
    """The operands of a call, and what is done with their elements."""

    specs: tuple[Spec, ...]
    lead: int | None
    shape: Shape
    dtypes: list[Any]
    function: Any
    options: Options
    masked: bool = False

    def __post_init__(self) -> None:
        self.may_raise = _may_raise(self.function, self.specs, self.dtypes[0].kind)
        self.is_aligned = self.lead is not None and _lie_alike(self.specs, self.specs[self.lead])
        """Whether nothing has to move or be cut, whatever the shape. Then it needs no partition."""

    def plan(self, results: tuple[ArraySpec, ...]) -> Plan:
        divided = None if self.is_aligned else self.divided  # Its checks belong to the plan.
        return Plan(
            results[0] if len(results) == 1 else results or None,
            partial(self._routine, results),
            self._steps,
            self.may_raise,
            divided or partial(getattr, self, "divided"),
        )

    def _steps(self) -> Sequence[Step]:
        return () if self.is_aligned else self.divided.steps

    def _routine(self, results: tuple[ArraySpec, ...], place: Place) -> Routine:
        return _Routine(self, results).fastest()

    @lazy
    def divided(self) -> Partition:
        ndim = len(self.shape)
        operands = [broadcast_dims(len(spec.shape), ndim) for spec in self.specs]
        results = [range(ndim)] * len(self.dtypes)
        rule = Rule(operands, results, self.dtypes, may_raise=self.may_raise)
        return partition("elementwise", rule, self.specs, self.lead)


def _lie_alike(specs: tuple[Spec, ...], lead: Any) -> bool:
    """Whether each is a complete array that lies as `lead` does, or a plain number."""
    shape, _, sharding = lead
    place = sharding._mesh._place
    for spec in specs:
        if not isinstance(spec, ArraySpec):
            if spec.shape:
                return False
        elif (spec.shape, spec.sharding, spec.sharding._mesh._place) != (shape, sharding, place):
            return False
    return not sharding._partial


def _unknown(
    *specs: Spec, function: Any, options: Options = (), masked: bool = False
) -> str | None:
    return unknown_option(options, NUMPY_OPTIONS.union(scalar_op(function).options))


elementwise_p = Primitive(
    "elementwise", _plan_new, writes=(), aliases=(), any_layout=True, refusal=_unknown
)
update_p = Primitive(
    "update", _plan_update, writes=(0,), aliases=(), any_layout=True, refusal=_unknown
)
"""Writes `function(*operands)` into the first operand. `numpy.copyto` is the plain assignment.

With `masked`, it writes only where the last operand is true.
"""


def _may_raise(function: Any, specs: tuple[Spec, ...], kind: str) -> bool:
    kinds = [spec.dtype.kind for spec in specs]
    # out= may have floats.
    negative_power = function is np.power and (kind == "i" or set(kinds[-2:]) <= set("biu"))
    parses_text = not _TEXT.isdisjoint(kinds)
    needs_dates = function in (np.busday_count, np.busday_offset) or ("M" in kinds and kind in "SU")
    return negative_power or parses_text or needs_dates


def _caller(function: Any, options: Options, masked: bool) -> Callable[..., None]:
    """A function of a list of operands and a list of outputs."""
    keywords = dict(options)
    takes_out = isinstance(function, np.ufunc) and function.__name__ != "_slice"  # Of strings.

    def call(elements: list[Any], outs: list[Array]) -> None:
        mask = {"where": elements.pop()} if masked else {}
        if function is np.copyto:
            np.copyto(*outs, *elements, **keywords, **mask)
        elif function is cast:
            np.copyto(outs[0], elements[0], casting="unsafe")
        elif takes_out:
            function(*elements, out=tuple(outs), **keywords, **mask)
        else:
            found = function(*elements, **keywords)
            for out, each in zip(outs, found if len(outs) > 1 else [found]):
                np.copyto(out, each, **mask)

    return call


def _device_caller(
    buffers: Buffers, function: Any, options: Options, masked: bool
) -> Callable[..., None]:
    """The same on a GPU, where a ufunc takes no `where`."""
    keywords, compute = dict(options), on_device(function, buffers)

    def call(elements: list[Any], outs: list[Array]) -> None:
        mask = elements.pop() if masked else None
        if function is np.copyto or function is cast:
            copy_into(buffers, outs[0], elements[0], mask, keywords.get("casting", "unsafe"))
        elif not masked and len(outs) == 1:
            compute(*elements, out=outs[0], **keywords)
        else:
            if masked and function is np.power:  # What is left out must not raise.
                elements[1] = on_device(np.where, buffers)(mask, elements[1], True)
            found = compute(*elements, **keywords)
            for out, each in zip(outs, found if len(outs) > 1 else [found]):
                copy_into(buffers, out, each, mask)

    return call


class _Routine:
    def __init__(self, work: _Work, results: tuple[ArraySpec, ...]) -> None:
        """Without results, the first operand is written."""
        self._work, self._function, self._options = work, work.function, work.options
        self._frames = list(map(Frame.of, results))
        space: Any = self._frames[0].spec if results else work.specs[0]
        self._place = place = place_of(space.sharding._mesh)
        read = () if work.is_aligned else range(not results, len(work.specs))
        self._fetches = [Fetch(work.divided, n, place, takes_numbers=True) for n in read]
        if place.device != "cpu":
            self._function = on_device(work.function, place.buffers)
            self._call = _device_caller(place.buffers, work.function, work.options, work.masked)
            return
        self._call = _caller(work.function, work.options, work.masked)
        # Elements that must be cast go through NumPy's buffer anyway, and faster through a large one.
        casts = work.options or len({spec.dtype for spec in work.specs if spec.shape}) > 1
        if isinstance(work.function, np.ufunc) and not casts:
            self._call = row_by_row(self._call, shape_of(space.layout.box(place.rank)))

    def fastest(self) -> Routine:
        function, fetches = self._work.function, self._fetches
        if function is np.copyto and not self._work.masked and fetches and fetches[0].moves:
            out, value = self._work.specs
            # Records arrive as bytes, which would also cover the fields that a view leaves out.
            if out[:2] == value[:2] and out.dtype.names is None:
                return self._move
        if fetches and any(len(fetch.boxes) > 1 for fetch in fetches):
            shape = shape_of(self._work.divided.result(0).layout.box(self._place.rank))
            return patchwise(
                self._call, fetches, self._frames, shape, self._place, self._work.may_raise
            )
        if self._work.may_raise or not all(fetch.in_place for fetch in fetches):
            return self._one_call
        if not self._frames:
            return self._in_place
        frame, *others = self._frames
        if others or frame.layout.has_halo or not frame.box:
            return self._one_call
        # A large result comes from the pool, unless that would take a copy.
        large = frame.spec._block_bytes >= pool.LEAST_BYTES or self._place.device != "cpu"
        if isinstance(function, np.ufunc):
            return self._into_new if large or self._options else self._small_ufunc()
        return self._into_new if large and function is cast else self._whole

    def _one_call(self, operands: tuple[Any, ...]) -> Any:
        """For operands that each come in one piece."""
        results = [frame.new() for frame in self._frames]
        if not results:
            operands[0].before_write()
        outs = [block.local for block in results or operands[:1]]
        read = operands[not results :]
        if self._fetches:
            elements = [fetch.patches(x)[0] for fetch, x in zip(self._fetches, read)]
        else:
            elements = [x.local if type(x) is Block else x for x in read]
        guarded(self._place, self._work.may_raise, partial(self._call, elements, outs))
        return results[0] if len(results) == 1 else tuple(results) or None

    def _small_ufunc(self) -> Routine:
        function, wrap, otherwise = self._function, self._frames[0].wrap, self._one_call

        def run(operands: tuple[Any, ...]) -> Any:
            if ERRSTATE.get(None) is not None:
                return otherwise(operands)
            elements = []
            for each in operands:  # Faster than a comprehension before Python 3.12.
                elements.append(each.local if type(each) is Block else each)
            found = function(*elements)
            return wrap(found if found.flags.c_contiguous else found.copy())

        return run

    def _whole(self, operands: tuple[Any, ...]) -> Block:
        elements = [each.local if type(each) is Block else each for each in operands]
        work = partial(self._function, *elements, **dict(self._options))
        frame = self._frames[0]
        return frame.wrap(frame.own(guarded(self._place, False, work), elements))

    def _into_new(self, operands: tuple[Any, ...]) -> Any:
        if ERRSTATE.get(None) is not None:
            return self._one_call(operands)
        frame = self._frames[0]
        out = frame.allocate()
        self._call([each.local if type(each) is Block else each for each in operands], [out])
        return frame.wrap(out)

    def _in_place(self, operands: tuple[Any, ...]) -> Any:
        if ERRSTATE.get(None) is not None:
            return self._one_call(operands)
        out = operands[0]
        out.before_write()
        elements = []
        for each in operands[1:]:
            elements.append(each.local if type(each) is Block else each)
        return self._call(elements, [out.local])

    def _move(self, operands: tuple[Any, ...]) -> None:
        out, value = operands
        out.before_write()
        self._fetches[0].into(value, out.local)

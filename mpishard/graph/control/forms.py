"""What must be the same about a value however often a loop has run, or whichever branch."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mpishard.arrays.core.aliases import Alias, Memory, is_c_order
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.elementwise import assign
from mpishard.graph.trace.numbers import Number, is_number, number_p
from mpishard.graph.trace.signature import is_plain_array
from mpishard.graph.trace.tracer import Traced, Tracer
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core.bind import bind
from mpishard.ops.core.operands import Plain, Spec, sample, spec_of
from mpishard.ops.creation.basic import empty_p
from mpishard.planner.printing import array_text


class Form(NamedTuple):
    spec: Spec
    is_scalar: bool = True
    is_plain: bool = True
    strides: tuple[int, ...] = ()
    regular: bool = True
    """Whether the strides can be relied on, so that a reshape may be a view."""

    @staticmethod
    def of(leaf: Any) -> Form:
        if type(leaf) is not ShardedArray:
            return Form(spec_of(leaf))
        value, (memory, strides, _) = leaf._value, leaf._aliased()
        kind = (value.is_scalar, value.is_plain) if isinstance(value, Traced) else (False, False)
        return Form(value.spec, *kind, strides, memory.regular)

    def joined(self, other: Form) -> Form | None:
        """The form that holds both, if any. Only a Python number changes its dtype for that."""
        specs = self.spec, other.spec
        strong = [spec for spec in specs if not (isinstance(spec, Plain) and spec.weak)]
        if self.spec.shape != other.spec.shape or len({spec.dtype for spec in strong}) > 1:
            return None
        if not strong:
            return Form(max(specs, key=lambda spec: "bifc".index(spec.dtype.kind)))
        if len(strong) == 1 and np.result_type(*map(sample, specs)) != strong[0].dtype:
            return None
        arrays = [form for form in (self, other) if isinstance(form.spec, ArraySpec)]
        if not arrays:
            return Form(strong[0])
        # A copy in another layout is in C order, whatever its source was.
        in_order = self.strides == other.strides and (
            self.spec == other.spec or is_c_order(self.strides)
        )
        return min(arrays, key=lambda form: form.is_plain)._replace(
            is_scalar=self.is_scalar or other.is_scalar,
            is_plain=self.is_plain and other.is_plain,
            regular=self.regular and other.regular and in_order,
        )

    def fitted(self, leaf: Any) -> Any:
        """The leaf itself, or a copy that has this spec."""
        spec = self.spec
        if Form.of(leaf).spec == spec:
            return leaf
        if isinstance(spec, Plain):
            return Number(bind(number_p, leaf, function=spec.weak or spec.dtype.type, spec=spec))
        if type(leaf) is ShardedArray:
            return leaf.reshard(spec.sharding)
        element = ShardedArray(bind(empty_p, spec=spec))
        assign(element, leaf)
        return element

    def shown(self, traced: Traced, like: Any) -> Any:
        """What the user's function gets for a value. It keeps count of writes with `like`."""
        if isinstance(self.spec, Plain):
            return Number(traced)
        traced.is_scalar, traced.is_plain = self.is_scalar, self.is_plain
        value: Any = traced
        if type(like) is not ShardedArray:
            return ShardedArray(value)
        memory, _, writeable = like._aliased()
        if like._value.spec != self.spec:
            memory = memory.twin()
        if memory.regular != self.regular:
            memory = Memory(self.regular)
        return ShardedArray(value, Alias(memory, self.strides, writeable))

    def __str__(self) -> str:
        weak = getattr(self.spec, "weak", None)
        return f"a Python {weak.__name__}" if weak else array_text(*self.spec[:2])


def varies(leaf: Any) -> bool:
    """Whether it can be a run-time value, unlike None or a string."""
    return type(leaf) in (ShardedArray, Number) or is_number(leaf) or is_plain_array(leaf)


def lifted(tracer: Tracer, leaf: Any) -> Any:
    return tracer.replicated(leaf) if is_plain_array(leaf) else leaf


def operand_for(leaf: Any) -> Any:
    """Unlike an operation, control flow hands a partial array on as it is."""
    return leaf._base if type(leaf) is ShardedArray else leaf

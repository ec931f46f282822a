"""What a program takes for granted about a value. All of it is equal on all ranks.

The cache of compiled functions, lowered and saved programs, and control flow all go by this.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from mpishard.arrays.core.aliases import c_strides, is_c_order
from mpishard.arrays.core.array import ShardedArray
from mpishard.graph.trace.guards import is_number
from mpishard.layout.mesh import Mesh
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import ArrayValue, Plain, Spec, sample, spec_of
from mpishard.ops.core.primitive import exact
from mpishard.planner.printing import array_text

_usual_strides = lru_cache(maxsize=1024)(c_strides)


_new = tuple.__new__  # Each call of a compiled function makes signatures.


class Signature(NamedTuple):
    spec: Spec
    home: Any = None
    """A sharded array's place, or a plain one's type."""
    strides: tuple[int, ...] = ()
    """They decide which reshapes are views."""
    regular: bool = True
    """Whether the strides can be relied on."""
    writeable: bool = True
    current: bool = True
    is_scalar: bool = True
    is_plain: bool = True

    @property
    def used_strides(self) -> tuple[int, ...]:
        """Those of dimensions with one element mean nothing."""
        shape = self.spec.shape
        return tuple(n for n, length in zip(self.strides, shape) if length > 1 and all(shape))

    def joined(self, other: Signature) -> Signature | None:
        """The signature that holds both, if any. Only a Python number changes its dtype for that."""
        specs = self.spec, other.spec
        strong = [spec for spec in specs if not (isinstance(spec, Plain) and spec.weak)]
        if self.spec.shape != other.spec.shape or len({spec.dtype for spec in strong}) > 1:
            return None
        if not strong:
            return Signature(max(specs, key=lambda spec: "bifc".index(spec.dtype.kind)))
        if len(strong) == 1 and np.result_type(*map(sample, specs)) != strong[0].dtype:
            return None
        arrays = [signature for signature in (self, other) if isinstance(signature.spec, ArraySpec)]
        if not arrays:
            return Signature(strong[0])
        # A copy in another layout is in C order, whatever its source was.
        in_order = self.strides == other.strides and (
            self.spec == other.spec or is_c_order(self.strides)
        )
        return min(arrays, key=lambda signature: signature.is_plain)._replace(
            is_scalar=self.is_scalar or other.is_scalar,
            is_plain=self.is_plain and other.is_plain,
            regular=self.regular and other.regular and in_order,
        )

    def __str__(self) -> str:
        weak = getattr(self.spec, "weak", None)
        return f"a Python {weak.__name__}" if weak else array_text(*self.spec[:2])


def signature_of(leaf: Any) -> Signature:
    """Of an array, a number, or the `ArraySpec` that stands for a new array."""
    if type(leaf) is not ShardedArray:
        if is_plain_array(leaf):
            writeable = getattr(leaf.flags, "writeable", True)
            return Signature(spec_of(leaf), type(leaf), leaf.strides, writeable=writeable)
        if isinstance(leaf, ArraySpec):
            return Signature(leaf, strides=c_strides(leaf.shape, leaf.dtype.itemsize))
        return Signature(spec_of(leaf))
    value, alias = leaf._value, leaf._alias
    spec, scalar, plain = value.spec, value.is_scalar, value.is_plain
    if alias is None:
        strides, regular = (
            _usual_strides(spec.shape, spec.dtype.itemsize),
            not value.layout.has_halo,
        )
        return _new(Signature, (spec, value.place, strides, regular, True, True, scalar, plain))
    memory, strides, writeable = alias
    facts = memory.regular, writeable, memory.seen == memory.counter.writes
    return _new(Signature, (spec, value.place, strides, *facts, scalar, plain))


def is_plain_array(value: Any) -> bool:
    kind = type(value)
    if kind is np.ndarray:
        return not value.dtype.hasobject
    return hasattr(kind, "__cuda_array_interface__")


def key_of(leaf: Any) -> Any:
    """A number's type says all that its signature would."""
    kind: Any = type(leaf)
    if kind is ShardedArray or is_plain_array(leaf):
        return signature_of(leaf)
    return kind if kind is not bool and is_number(leaf) else _fixed_key(leaf)


def _fixed_key(leaf: Any) -> Any:
    """A call with any other object is never traced, so its type will do."""
    kind: Any = type(leaf)
    if kind is Sharding or kind is Mesh:
        return exact(leaf) if kind is Sharding else (leaf, leaf._place)
    if kind is slice or kind is range:
        return kind, _fixed_key(leaf.start), _fixed_key(leaf.stop), _fixed_key(leaf.step)
    return (
        exact(leaf) if kind is bool or is_number(leaf) or isinstance(leaf, str | np.dtype) else kind
    )


def sharing(arrays: Sequence[Any]) -> tuple[int, ...]:
    """For each block or plain array, the first that may have elements in common with it.

    Addresses would not do, since they overlap on some ranks only.
    """
    first: dict[Any, int] = {}
    found = []
    for number, each in enumerate(arrays):
        root = (each.owner or each) if isinstance(each, ArrayValue) else None
        borrowed = root and root.borrowed
        if borrowed == "shared":
            return (0,) * len(arrays)
        if borrowed and any(not isinstance(other, ArrayValue) for other in arrays):
            root = None  # One of the plain arrays may be the one that it wraps.
        found.append(first.setdefault(root, number))
    return tuple(found)


def twinning(memories: Sequence[Any]) -> list[tuple[int, int]]:
    """Among the arrays' `Memory`s or Nones, the pairs that count their writes together."""
    first: dict[Any, int] = {}
    pairs = []
    for number, memory in enumerate(memories):
        if memory and (other := first.setdefault(memory.counter, number)) != number:
            pairs.append((other, number))
    return pairs

"""What a program takes for granted about a call. All of it is equal on all ranks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from weakref import ref

import numpy as np

from mpishard.arrays.core.aliases import c_strides
from mpishard.arrays.core.array import ShardedArray
from mpishard.graph.trace.numbers import is_number
from mpishard.layout.mesh import Mesh
from mpishard.layout.sharding import Sharding
from mpishard.ops.core.block import Block

_usual_strides = lru_cache(maxsize=1024)(c_strides)


def is_plain_array(value: Any) -> bool:
    kind = type(value)
    if kind is np.ndarray:
        return not value.dtype.hasobject
    return hasattr(kind, "__cuda_array_interface__")


def key_of(leaf: Any) -> Any:
    kind: Any = type(leaf)
    if kind is ShardedArray:
        block, facts = leaf._value, None
        if leaf._alias is not None:  # Having had a view makes no difference by itself.
            memory, strides, writeable = leaf._alias
            facts = strides, writeable, memory.regular, memory.seen == memory.counter.writes
            usual = _usual_strides(block.spec.shape, block.spec.dtype.itemsize)
            if facts == (usual, True, not block.layout.has_halo, True):
                facts = None
        return block.spec, block.place, facts
    if kind is not bool and is_number(leaf):
        return kind
    if is_plain_array(leaf):
        return kind, leaf.shape, leaf.dtype, leaf.strides, getattr(leaf.flags, "writeable", True)
    return _fixed_key(leaf)


def _fixed_key(leaf: Any) -> Any:
    kind: Any = type(leaf)
    if kind is Sharding or kind is Mesh:
        return leaf, getattr(leaf, "mesh", leaf)._place
    if kind is slice:
        return kind, _fixed_key(leaf.start), _fixed_key(leaf.stop), _fixed_key(leaf.step)
    if kind is set:
        return kind, frozenset(leaf)
    if kind.__hash__ is object.__hash__ and kind.__weakrefoffset__:
        return ref(leaf)
    try:
        hash(leaf)
    except TypeError:
        return object()  # Nothing tells whether it has changed, so the call is traced again.
    return kind, leaf


def sharing(arrays: Sequence[Any]) -> tuple[int, ...]:
    """For each block or plain array, the first that may have elements in common with it.

    Addresses would not do, since they overlap on some ranks only.
    """
    first: dict[Any, int] = {}
    found = []
    for number, each in enumerate(arrays):
        root = (each.owner or each) if isinstance(each, Block) else None
        borrowed = getattr(root, "borrowed", None)
        if borrowed == "shared":
            return (0,) * len(arrays)
        if borrowed and any(not isinstance(other, Block) for other in arrays):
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

"""How one of NumPy's functions calls a primitive, and hands its result back as NumPy would."""

from collections.abc import Container
from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.executor.context import current
from mpishard.executor.memory.buffers import as_array
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec, checked_dtype
from mpishard.layout.splits import Split, everybody, is_replicated, splits_of
from mpishard.ops.comm.movement import item_p, python_number_p
from mpishard.ops.core import WEAK_TYPES, Primitive, RunTimeNumber, bind
from mpishard.ops.core.primitive import applied
from mpishard.ops.creation.basic import from_local_p

_AS_THEY_ARE = WEAK_TYPES | {np.ndarray, np.float64}


class Wrapper:
    """Holds a sharded array, and stands for it wherever an array is taken."""

    __slots__ = ("_array",)

    def __init__(self, array: ShardedArray) -> None:
        self._array = array

    def _unwrapped(self) -> ShardedArray:
        return self._array._as_sharded()


def apply(primitive: Primitive, /, *operands: Any, **parameters: Any) -> Any:
    """`bind` for whatever users pass as arrays. Gives a sharded array, a tuple of them, or None."""
    assert primitive.view is not True, "a view needs its strides: call it through `views.view`"
    written = applied(primitive.writes, parameters)
    values = [x._writable() if n in written else operand(x) for n, x in enumerate(operands)]
    found = bind(primitive, *values, **parameters)
    for number in written:
        operands[number]._record_write()
    return (
        tuple(map(ShardedArray, found)) if type(found) is tuple else found and ShardedArray(found)
    )


def operand(value: Any) -> Any:
    """What a primitive takes: the value of a complete sharded array, a plain array, or a number."""
    if type(value) is ShardedArray and not value._value.spec.sharding._partial:
        return value._base
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, RunTimeNumber):
        return value.as_operand()
    if isinstance(value, np.generic):
        return value
    array = arraylike(value)
    return complete(array)._base if isinstance(array, ShardedArray) else array


def arraylike(value: Any) -> Any:
    """A sharded or a plain array, so something with a shape and a dtype."""
    if isinstance(value, ShardedArray):
        return value
    if isinstance(value, Wrapper):
        return value._array
    if isinstance(value, (list, tuple)) and holds_sharded(value):
        return np.stack([arraylike(each) for each in value])
    return as_array(value)


def holds_sharded(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(holds_sharded, value))
    return isinstance(value, (ShardedArray, Wrapper))


def complete(x: ShardedArray) -> ShardedArray:
    """The array; or if it is partial, its value in a temporary that cannot be written."""
    if not x._value.spec.sharding._partial:
        return x
    value = x.reshard(x.sharding._replace(partial=(), halo=0))
    value._alias = value._aliased()._replace(writeable=False)
    return value


def lifted(*values: Any) -> list[ShardedArray]:
    """All as complete sharded arrays. A plain one counts as replicated, and is not copied."""
    arrays = list(map(arraylike, values))
    if all(isinstance(each, ShardedArray) for each in arrays):
        return list(map(complete, arrays))
    meshes = (each.mesh for each in arrays if isinstance(each, ShardedArray))
    everywhere = Sharding(everybody(next(meshes, None) or current().default_mesh))
    return [
        complete(each) if isinstance(each, ShardedArray) else _wrapped(each, everywhere)
        for each in arrays
    ]


def sharded(x: Any, *others: Any) -> ShardedArray:
    """`x` as a sharded array. If it is plain, it is put where the others are.

    Unlike `lifted`, this completes no partial `x`, and lets the others be anything.
    """
    if isinstance(x, ShardedArray):
        return x
    return lifted(x, *(each for each in others if holds_sharded(each)))[0]


def splits_in(x: ShardedArray) -> list[Split]:
    return splits_of(x._value.spec)


def is_split(x: ShardedArray, dims: Container[int] | None = None) -> bool:
    """Whether any of these dimensions is split; by default, any at all."""
    return any(names for dim, names in enumerate(x.sharding.axes) if dims is None or dim in dims)


def replicated(x: ShardedArray) -> ShardedArray:
    """A small array, whole on every rank."""
    return x if is_replicated(x._value.spec) else x.reshard(Sharding(everybody(x.mesh)))


def scalar_if_0d(x: Any) -> Any:
    """For the results that NumPy gives as scalars, if they have no dimensions."""
    if not isinstance(x, ShardedArray) or x.shape:
        return x
    found = bind(item_p, x._base)
    return found if isinstance(found, np.generic) else ShardedArray(found)


def python_scalar(x: Any) -> Any:
    """`x.item()` without dimensions. Under jit, a number stays one that only the run knows."""
    if isinstance(x, ShardedArray) and x.dtype.kind in "biufc" and x.dtype.char not in "gG":
        return bind(python_number_p, x._base)
    return np.asarray(scalar_if_0d(x)).item()


def _wrapped(plain: Any, sharding: Sharding) -> ShardedArray:
    spec = ArraySpec(plain.shape, checked_dtype(plain.dtype), sharding)
    writable = getattr(plain.flags, "writeable", True)
    x = ShardedArray(bind(from_local_p, plain, spec=spec, padded=False, writable=writable))
    x._aliased().memory.regular = plain.flags.c_contiguous
    if x._value.is_constant:
        x._alias = x._aliased()._replace(writeable=False)
    return x

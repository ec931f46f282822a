"""MLIR's `vector.multi_reduction`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from mpishard.arrays.core.arguments import NOT_GIVEN
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import arraylike, scalar_if_0d, sharded
from mpishard.arrays.core.elementwise import cast, converted, elementwise
from mpishard.arrays.reducing import reduced
from mpishard.errors import listing
from mpishard.layout.reductions import identity
from mpishard.ops.loops.scalar import composite

_KINDS: dict[str, tuple[np.ufunc, str]] = {
    "add": (np.add, "biuf"),
    "mul": (np.multiply, "biuf"),
    "minsi": (np.minimum, "biu"),
    "maxsi": (np.maximum, "biu"),
    "minui": (np.minimum, "biu"),
    "maxui": (np.maximum, "biu"),
    "and": (np.bitwise_and, "biu"),
    "or": (np.bitwise_or, "biu"),
    "xor": (np.bitwise_xor, "biu"),
    "minimumf": (np.minimum, "f"),
    "maximumf": (np.maximum, "f"),
    "minnumf": (np.fmin, "f"),
    "maxnumf": (np.fmax, "f"),
}
_ON_ONE_BIT: dict[str, np.ufunc] = {"add": np.bitwise_xor, "minsi": np.maximum, "maxsi": np.minimum}
"""A sum of bits wraps, and as a signed number a set bit is -1."""


def multi_reduction(kind: str, x: Any, acc: Any, dims: Sequence[int], mask: Any = None) -> Any:
    """Reduce `x` over `dims` and combine that with `acc`, as MLIR's `vector.multi_reduction` does.

    `kind` is "add" or "mul"; for integers also "minsi", "maxsi", "minui", "maxui", "and", "or" or
    "xor"; for floats also "minimumf", "maximumf", "minnumf" or "maxnumf". The "si" kinds read the
    bits as signed and the "ui" kinds as unsigned, whatever the dtype. "minimumf" and "maximumf"
    keep NaN and put -0.0 below 0.0; "minnumf" and "maxnumf" skip NaN.

    `acc` has the result's shape and the dtype of `x`, and enters each element of the result once.
    `mask` has the shape of `x`, and leaves out the elements where it is false. The result keeps the
    splits of the other dimensions; if there are none, it is a scalar.
    """
    x = sharded(x, acc, mask)
    dims = normalize_axis_tuple(dims, x.ndim)
    acc = arraylike(acc) if hasattr(acc, "dtype") else converted(acc, x.dtype)
    _check(kind, x, acc, dims, mask)
    ufunc, dtype = _KINDS[kind][0], np.dtype(x.dtype.char)
    if dtype.kind == "b":
        ufunc = _ON_ONE_BIT.get(kind, ufunc)
    elif kind.endswith(("si", "ui")):
        dtype = np.dtype(f"{'i' if kind.endswith('si') else 'u'}{dtype.itemsize}")
    where = True if mask is None else mask
    found = reduced(ufunc, x, dims, dtype, initial=_neutral(ufunc, dtype), where=where)
    found = elementwise(ufunc, found, acc, dtype=dtype, casting="unsafe")
    if kind in ("minimumf", "maximumf"):
        # The minimum is negative if any term is, and the maximum if all are. That settles zeros.
        vote = np.logical_or if kind == "minimumf" else np.logical_and
        negative = reduced(vote, elementwise(np.signbit, x), dims, where=where)
        found = elementwise(_signed, found, elementwise(vote, negative, np.signbit(acc)))
    return scalar_if_0d(cast(found, x.dtype.char))


def _check(kind: str, x: ShardedArray, acc: Any, dims: tuple[int, ...], mask: Any) -> None:
    if kind not in _KINDS or x.dtype.kind not in _KINDS[kind][1]:
        fitting = [repr(name) for name, (_, kinds) in _KINDS.items() if x.dtype.kind in kinds]
        advice = f"Use one of {listing(fitting)}." if fitting else "Use integers or floats."
        error = TypeError if kind in _KINDS else ValueError
        raise error(f"multi_reduction has no kind {kind!r} for {x.dtype}.\n{advice}")
    if not np.can_cast(acc.dtype, x.dtype, "equiv"):
        raise TypeError(f"acc must have the dtype of x, {x.dtype}, but has {acc.dtype}.")
    shape = tuple(length for dim, length in enumerate(x.shape) if dim not in dims)
    if acc.shape != shape:
        raise ValueError(f"acc must have the result's shape {shape}, but has {acc.shape}.")
    if mask is not None and (found := arraylike(mask).shape) != x.shape:
        raise ValueError(f"mask must have the shape of x, {x.shape}, but has {found}.")


def _neutral(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Any:
    if ufunc in (np.fmin, np.fmax):
        return np.nan
    names: dict[np.ufunc, str] = {np.minimum: "min", np.maximum: "max"}
    return identity(names[ufunc], dtype) if ufunc in names else NOT_GIVEN


@composite("multi_reduction.signed")
def _signed(x: Any, negative: Any) -> Any:
    return np.where(negative, -abs(x), abs(x))

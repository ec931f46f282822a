"""matmul, and the other ufuncs that sum products along core dimensions."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from mpishard.arrays.core.arguments import stretched_for, unless_none
from mpishard.arrays.core.calling import lifted
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import delivered, in_memory_order
from mpishard.arrays.core.views import sliced
from mpishard.arrays.linalg.contraction import Term, conjugated, contract
from mpishard.ops.linalg.contraction import Labels

_Kind = tuple[int, np.dtype[Any]]
_CORES = {
    "matmul": ("ik", "kj"),
    "vecdot": ("k", "k"),
    "matvec": ("ik", "k"),
    "vecmat": ("k", "kj"),
}
"""Each sums over k."""


def core_product(
    ufunc: np.ufunc,
    x1: Any,
    x2: Any,
    /,
    out: tuple[Any, ...] = (None,),
    *,
    casting: str = "same_kind",
    order: str = "K",
    subok: bool = True,
    **options: Any,
) -> Any:
    """`options` are dtype, signature, axes, axis and keepdims, which NumPy itself checks."""
    a, b, *_ = lifted(x1, x2, *unless_none(*out))
    kinds = (a.ndim, a.dtype), (b.ndim, b.dtype)
    plain = not options and type(casting) is str
    sample, cores, axes, left, right = (_plain_form if plain else _form)(
        ufunc, *kinds, casting, **options
    )
    if (found := b.shape[right.index("k")]) != (wanted := a.shape[left.index("k")]):
        raise ValueError(
            f"{ufunc.__name__}: the shapes {a.shape} and {b.shape} do not fit: the dimension that "
            f"is summed over has length {wanted} in the first, but {found} in the second."
        )
    keepdims = bool(options.get("keepdims"))
    labels = _labels(sample.ndim - keepdims, cores[2], axes[2] if cores[2] else None)
    a = conjugated(a) if ufunc.__name__ in ("vecdot", "vecmat") else a
    result = contract([Term(a, left), Term(b, right)], labels, sample.dtype)
    if keepdims:
        index: list[range | None] = list(map(range, result.shape))
        index.insert(_labels(sample.ndim, "k", options.get("axis", axes[2])).index("k"), None)
        result = sliced(result, tuple(index))
    elif out[0] is not None:
        core = [dim for dim, label in enumerate(labels) if isinstance(label, str)]
        result = stretched_for(out[0], result, core)
    return delivered(in_memory_order(result, order), out[0], casting)


def _form(ufunc: np.ufunc, a: _Kind, b: _Kind, casting: str, **options: Any) -> tuple[Any, ...]:
    """A tiny result, the core's letters and axes in all three arrays, and the operands' labels."""
    sample = ufunc(*(np.ones((1,) * n, dtype) for n, dtype in (a, b)), casting=casting, **options)
    cores = [core if n > 1 else "k" for (n, _), core in zip((a, b), _CORES[ufunc.__name__])]
    cores.append("".join(cores).replace("k", ""))
    axes = options.get("axes") or [options.get("axis")] * 2
    axes = [*axes, None][:3]
    return sample, cores, axes, *map(_labels, (a[0], b[0]), cores, axes)


_plain_form = lru_cache(maxsize=256)(_form)


def _labels(ndim: int, core: str, axes: int | Sequence[int] | None) -> Labels:
    """The core's letters at `axes`, or last. The others count from the end, as they broadcast."""
    places = range(ndim - len(core), ndim) if axes is None else normalize_axis_tuple(axes, ndim)
    letters, batch = dict(zip(places, core)), iter(range(len(core) - ndim, 0))
    return tuple(letters.get(axis) or next(batch) for axis in range(ndim))


for _name in _CORES:
    if _ufunc := getattr(np, _name, None):
        implements(_ufunc)(partial(core_product, _ufunc))

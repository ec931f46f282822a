"""`numpy.emath`: functions that turn complex if any element lies outside their real domain."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mpishard.arrays.core.calling import lifted
from mpishard.arrays.core.dispatch import implements


def _complex_if(outside: Any, x: Any) -> Any:
    if not np.any(outside & np.isreal(x)):
        return x
    single = x.dtype.char in "bBhHfF"
    return x.astype(np.complex64 if single else np.complex128)


def _negatives_complex(x: Any) -> Any:
    return _complex_if(np.real(x) < 0, x)


def _from_zero(ufunc: np.ufunc) -> Callable[[Any], Any]:
    return lambda x: ufunc(_negatives_complex(x))


def _within_one(ufunc: np.ufunc) -> Callable[[Any], Any]:
    return lambda x: ufunc(_complex_if(abs(x) > 1, x))


for _name in ("sqrt", "log", "log2", "log10"):
    implements(getattr(np.emath, _name))(_from_zero(getattr(np, _name)))
for _name in ("arccos", "arcsin", "arctanh"):
    implements(getattr(np.emath, _name))(_within_one(getattr(np, _name)))


@implements(np.emath.logn)
def logn(n: Any, x: Any) -> Any:
    n, x = map(_negatives_complex, lifted(n, x))
    return np.log(x) / np.log(n)


@implements(np.emath.power)
def power(x: Any, p: Any) -> Any:
    x, p = lifted(x, p)
    if p.dtype.kind == "i" and np.any(p < 0):
        p = p.astype(float)
    return np.power(_negatives_complex(x), p)

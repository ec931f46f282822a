"""`numpy.emath`: functions that turn complex if any element lies outside their real domain."""

from functools import partial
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


def _widened(ufunc: np.ufunc, x: Any) -> Any:
    within_one = ufunc in (np.arccos, np.arcsin, np.arctanh)
    return ufunc(_complex_if(abs(x) > 1, x) if within_one else _negatives_complex(x))


for _name in ("sqrt", "log", "log2", "log10", "arccos", "arcsin", "arctanh"):
    implements(getattr(np.emath, _name))(partial(_widened, getattr(np, _name)))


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

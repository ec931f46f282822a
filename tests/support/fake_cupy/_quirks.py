"""Where CuPy 14 gives other values than NumPy, or refuses what NumPy takes. On plain arrays."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view as numpys_windows

_NO_COMPLEX = "logical_and", "logical_or", "logical_xor", "logical_not"


def take(a, indices, axis=None, out=None):
    """Indices wrap around. NumPy's mode="wrap" would count a poisoned one down for years."""
    length = a.size if axis is None else a.shape[axis]
    return a.take(np.asarray(indices).astype(np.intp) % max(length, 1), axis, out)


def ravel(a, order="C"):
    """A strided vector stays strided."""
    return a.reshape(-1) if order == "C" else a.ravel(order)


def argsort(a, axis=-1, kind=None):
    """A vector of floats is sorted by its bits, so a NaN with the sign bit comes first."""
    if kind not in (None, "stable"):
        raise ValueError("the only kind of sort is 'stable'")
    if a.ndim == 1 and a.dtype.char in "fd":
        return np.lexsort((a, ~(np.isnan(a) & np.signbit(a))))
    return a.argsort(axis, "stable")


def sort(a, axis=-1, kind=None):
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    return np.take_along_axis(a, argsort(a, axis, kind), axis)


def sort_in_place(a, axis=-1, kind=None):
    if not a.flags.c_contiguous:
        raise NotImplementedError("only a contiguous array is sorted in place")
    a[...] = sort(a, axis, kind)


def argpartition(a, kth, axis=-1):
    """Its kernel compares with `<` alone, so a NaN may end up anywhere."""
    return np.where(a != a, -np.inf, a).argpartition(kth, axis)


def partition_in_place(a, kth, axis=-1):
    a[...] = np.take_along_axis(a, argpartition(a, kth, axis), axis)


def isin(element, test_elements, assume_unique=False, invert=False):
    if not test_elements.size:
        return np.full(element.shape, invert)
    table = sort(test_elements, None)
    return (table.take(table.searchsorted(element), mode="clip") == element) != invert


def convolve(a, v, mode="full"):
    """Floats go by FFT, which spreads a NaN, and the rounding of the largest element."""
    found = np.convolve(a, v, mode)
    if found.dtype.kind not in "fc":
        return found
    size = len(a) + len(v) - 1
    full = np.fft.ifft(np.fft.fft(a, size) * np.fft.fft(v, size))
    full = full if found.dtype.kind == "c" else full.real
    return full[(size - len(found)) // 2 :][: len(found)].astype(found.dtype)


def reduceat(array, indices, axis=0, dtype=None, out=None):
    """By differences of running sums."""
    rows, stops = array.swapaxes(0, axis), np.append(indices[1:], array.shape[axis])
    sums = np.insert(rows.cumsum(0, dtype), 0, 0, axis=0)
    found = sums[stops] - sums[indices]
    found[indices >= stops] = rows[indices[indices >= stops]]
    return found.swapaxes(0, axis)


def histogram(x, bins=10, range=None, density=False, weights=None):
    """A weighted NaN counts in the first bin. For integers, the last bin is wider by one."""
    if isinstance(bins, str):
        raise NotImplementedError("bins by name")
    edges = np.histogram_bin_edges(x, bins, range)
    used = edges.astype(float)
    if weights is not None:
        x = np.where(x != x, edges[0], x)
    elif x.dtype.kind in "iu":
        used[-1] = np.nextafter(used[-1] + 1, -np.inf)
    return np.histogram(x, used, density=density, weights=weights)[0], edges


def select(condlist, choicelist, default=0):
    if not (np.isscalar(default) and all(isinstance(x, np.ndarray) for x in choicelist)):
        raise TypeError("the choices must be arrays, and the default a scalar")
    return np.select(condlist, choicelist, default).astype(np.result_type(*choicelist))


def interp(x, xp, fp, left=None, right=None, period=None):
    """The values beyond the ends are cast to the dtype of the table."""
    if not x.flags.c_contiguous:
        raise NotImplementedError("x must be contiguous")
    ends = (end if end is None else np.array(end).astype(fp.dtype)[()] for end in (left, right))
    return np.interp(x, xp, fp, *ends, period)


def clip(a, a_min=None, a_max=None, out=None, *, min=None, max=None):
    """A bound that is NaN is ignored."""
    low, high = a_min if min is None else min, a_max if max is None else max
    given = [each for each in (low, high) if each is not None]
    if np.result_type(a, *given).kind == "c" or (a.dtype == bool and len(given) < 2):
        raise TypeError("clip has no such loop")
    if np.result_type(a, *given).kind != "f":
        return np.clip(a, low, high, out)
    low, high = -np.inf if low is None else low, np.inf if high is None else high
    found = np.where(low > high, high, np.where(a < low, low, np.where(a > high, high, a)))
    return np.positive(found, out, dtype=np.result_type(a, *given))


def repeat(a, repeats, axis=None):
    if isinstance(repeats, np.ndarray):
        raise ValueError("before 14.1, the counts cannot be an array")
    return np.repeat(a, repeats, axis)


def sliding_window_view(x, window_shape, axis=None, subok=False, writeable=False):
    """The axes are sorted, without their lengths, and none may come twice."""
    if writeable:
        raise NotImplementedError("writeable windows")
    axes = axis if axis is None else sorted(normalize_axis_tuple(axis, x.ndim))
    return numpys_windows(x, window_shape, axes)


FUNCTIONS = {
    each.__name__: each
    for each in (
        *(take, ravel, argsort, sort, argpartition, isin, convolve, reduceat, histogram, select),
        *(interp, clip, repeat, sliding_window_view),
    )
}
METHODS = FUNCTIONS | {"sort": sort_in_place, "partition": partition_in_place}


def call_ufunc(ufunc, inputs, out, dtype, casting):
    name = ufunc.__name__
    if name in _NO_COMPLEX and any(map(np.iscomplexobj, inputs)):
        raise TypeError(f"{name} has no loop for complex numbers")
    if dtype is not None:  # The first loop with this result is taken, whatever the operands are.
        char = np.dtype(dtype).char
        loop = next((each for each in ufunc.types if each.endswith(char)), "")
        inputs = [np.asarray(x).astype(kind) for x, kind in zip(inputs, loop)] or inputs
    if name not in ("floor_divide", "remainder", "divmod", "power", "fmod"):
        return ufunc(*inputs, out=out, dtype=dtype, casting=casting)
    kind = np.result_type(*inputs)
    a, b = (np.asarray(x, kind) for x in inputs)
    if name == "power" and kind.kind == "i":  # A negative exponent is no error.
        found = [np.where((b < 0) & (abs(a) != 1), 0, a ** np.where(b < 0, b & 1, b))]
    elif name == "fmod" and kind.kind in "iu":
        found = [np.where(b == 0, 0, np.fmod(a, b, dtype=float)).astype(kind)]
    elif name not in ("power", "fmod") and kind.kind == "f":  # So 1 // 0.1 is 10, and not 9.
        both = np.floor(a / b), a - np.floor(a / b) * b
        found = both if name == "divmod" else [both[name == "remainder"]]
    else:
        return ufunc(*inputs, out=out, dtype=dtype, casting=casting)
    found = tuple(np.positive(x, out=into, casting=casting) for x, into in zip(found, out))
    return found if ufunc.nout > 1 else found[0]

"""Calls for which CuPy's function of the same name gives other values than NumPy's, or none."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.differential import assert_matches

import mpishard as ms

A = np.array([3, -np.nan, 1, 1e18, -2, 0.5, np.nan, 7, 1, -np.nan, 4, 2.5])
N = np.arange(12)


def shifted(x):
    x[1:] = x[:-1]
    np.copyto(x[:-2], x[2:])
    return x


CASES = {
    "overlap": (shifted, N),
    "convolve": (lambda x: [np.convolve(x, [1, 2, np.inf][:n], "full") for n in (2, 3)], A),
    "reduceat": (lambda x: [f.reduceat(x, [0, 2, 4, 10, 2, 7, 7]) for f in (np.add, np.fmax)], A),
    "weighted histogram": (lambda x: np.histogram(x, 3, (0, 4), weights=N * 1j)[0], A),
    "histogram of integers": (lambda x: np.histogram(x, [0, 2.5, 4.5])[0], N),
    "sort": (lambda x: [np.sort(x), np.argsort(x, kind="stable"), np.unique(x)], A),
    "median": (lambda x: [np.median(x), np.nanmedian(x)], A),
    "partition": (lambda x: [np.partition(x, 3)[3], x[np.argpartition(x, 3)[3]]], A),
    "isin": (lambda x: np.isin(x, [-np.nan, -np.nan, -np.nan, 1, 4]), A),
    "select": (lambda x: np.select([x < 2, x < 5], [0.5, x], -x), N),
    "interp": (lambda x: np.interp(x.reshape(6, 2)[:, 0], [1, 9], [2, 4], 0.5, 9.5), N),
    "remainder": (lambda x: [x % 0.1, x // 0.1, *divmod(-x, 0.3), x % np.inf, 2 // x], N * 1.0),
    "spacing": (lambda x: [np.spacing(x - 3.0), np.spacing((x - 3).astype("f2"))], N),
    "fmod": (lambda x: np.fmod(x - 2**62, 7), N),
    "dtype": (lambda x: [np.less(x, 5, dtype=bool), np.add(x, 0.1, dtype="f4")], N),
    "logic": (lambda x: [np.logical_not(x), np.logical_and(x, 1j)], N * 1j),
    "clip": (lambda x: [np.clip(x, A, 9), np.clip(x * 1j, 2j, 5j), np.clip(x > 2, True, None)], N),
    "negative zero": (lambda x: np.signbit(np.full_like(x, -0.0)), A),
    "repeat": (lambda x: np.repeat(x, x % 3), N),
    "windows": (lambda x: sliding_window_view(x.reshape(3, 4), (2, 1, 2), (1, 0, 1)), N),
}


def on_device(a):
    return ms.shard(a, ms.Sharding(ms.make_mesh((-1,), ("x",), device="cuda"), "x"))


def gathered(found):
    if isinstance(found, list):
        return list(map(gathered, found))
    return found.gather() if isinstance(found, ms.ShardedArray) else found


@pytest.mark.spmd(1, 2, algorithms=[""], real=False)
@pytest.mark.parametrize("cupy", ["staged"], indirect=True)
@pytest.mark.parametrize("name", CASES)
def test_the_values_are_numpys(cupy, name):
    function, a = CASES[name]
    with np.errstate(all="ignore"):
        assert_matches(gathered(function(on_device(a))), function(a.copy()))


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_the_errors_are_numpys(cupy):
    x = on_device(N)
    with pytest.raises(ValueError, match="negative integer powers"):
        2 ** (x - 1)
    np.power(2, x - 1, out=x, where=x > 0)
    assert x[:3].gather().tolist() == [0, 1, 2]


def test_an_old_cupy_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(__version__="13.6.0"))
    with pytest.raises(ms.LaunchError, match=r"needs CuPy 14 or later, but this is 13\.6\.0"):
        ms.simulate(lambda: on_device(N), ranks=1)

"""BLAS and LAPACK on parts of a matrix, in place and in double precision.

SciPy's Python wrappers copy whatever is not contiguous, and lack some routines. Its tables for Cython
have them all, with leading dimensions. SciPy is imported on first use, since that takes long.
"""

import ctypes
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array, to_host
from mpishard.executor.memory.gpus import load_cupy

_ROWS_IN_CACHE = 64

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def lapack(name: str, like: Array) -> Any:
    """SciPy's wrapper of a routine, for this array's dtype."""
    return getattr(import_module("scipy.linalg.lapack"), _prefix(like) + name)


def in_fortran_order(panel: Array) -> Array:
    """A copy on the host, for LAPACK to overwrite."""
    copy = np.empty(panel.shape, panel.dtype, "F")
    _transpose_into(copy, to_host(panel))
    return copy


def store(panel: Array, host: Array) -> None:
    """The way back, to whichever device the panel is on."""
    if isinstance(panel, np.ndarray):
        _transpose_into(panel, host)
    else:
        panel[...] = load_cupy().asarray(np.ascontiguousarray(host), blocking=True)


def _transpose_into(target: Array, source: Array) -> None:
    for start in range(0, len(source), _ROWS_IN_CACHE):
        target[start : start + _ROWS_IN_CACHE] = source[start : start + _ROWS_IN_CACHE]


def subtract_product(c: Array, a: Array, b: Array) -> None:
    """`c -= a @ b`, where `c` is a slice of an array in C order."""
    if not (c.size and a.size):
        return
    if not isinstance(c, np.ndarray):
        c -= a @ b
        return
    (a_op, *of_a), (b_op, *of_b), (c_op, *of_c) = map(_transposed, (a, b, c))
    assert c_op == b"N"
    assert of_c[0] is c
    one = np.ones(1, c.dtype)
    call(_prefix(c) + "gemm", b_op, a_op, *c.shape[::-1], len(b), -one, *of_b, *of_a, one, *of_c)


def solve_triangular(t: Array, b: Array, lower: bool, unit: bool = False) -> None:
    """Overwrites `b`, which is a slice of an array in C or Fortran order."""
    if not b.size:
        return
    if not isinstance(b, np.ndarray):
        solve = import_module("cupyx.scipy.linalg").solve_triangular
        b[...] = solve(t, b, lower=lower, unit_diagonal=unit)
        return
    t, (op, *of_b) = np.ascontiguousarray(t), _transposed(b)
    assert of_b[0] is b
    side, shape = (b"R", b.shape[::-1]) if op == b"N" else (b"L", b.shape)
    flags = side, b"U" if lower else b"L", op, b"U" if unit else b"N"
    call(_prefix(b) + "trsm", *flags, *shape, np.ones(1, b.dtype), t, len(t), *of_b)


def call(name: str, *arguments: bytes | int | Array) -> None:
    """Fortran takes everything by reference. Any number but an integer must be in an array."""
    _routine(name)(*map(_reference, arguments))


def _reference(value: bytes | int | Array) -> Any:
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return value if isinstance(value, bytes) else ctypes.byref(ctypes.c_int(value))


@cache
def _routine(name: str) -> Any:
    blas, rest = (import_module(f"scipy.linalg.cython_{each}") for each in ("blas", "lapack"))
    capsule = (blas.__pyx_capi__ | rest.__pyx_capi__)[name]
    return ctypes.CFUNCTYPE(None)(_capsule_pointer(capsule, _capsule_name(capsule)))


def _prefix(x: Array) -> str:
    return {"d": "d", "D": "z"}[x.dtype.char]


def _transposed(x: Array) -> tuple[Any, ...]:
    """The flag, memory and leading dimension by which Fortran sees `x.T`."""
    for op, seen in ((b"N", x), (b"T", x.T)):
        rows, columns = seen.shape
        leading = seen.strides[0] // x.itemsize if rows > 1 else columns
        if leading >= columns and (columns == 1 or seen.strides[1] == x.itemsize):
            return op, x, leading
    return b"N", np.ascontiguousarray(x), x.shape[1]

"""Reads the processor's floating-point flags, and reports them through NumPy."""

import ctypes
import platform
from collections.abc import Callable

import numpy as np

# C's FE_INVALID, FE_DIVBYZERO and FE_OVERFLOW.
_FLAGS = {"x86_64": (1, 4, 8), "aarch64": (1, 2, 4), "arm64": (1, 2, 4)}
INVALID, DIVIDE, OVERFLOW = _FLAGS.get(platform.machine(), (1, 2, 4))
ALL = INVALID | DIVIDE | OVERFLOW


def _from_libm(name: str) -> Callable[[int], int]:
    found = getattr(ctypes.PyDLL(None), name, None) if platform.machine() in _FLAGS else None
    return found or (lambda flags: 0)


clear, raised = _from_libm("feclearexcept"), _from_libm("fetestexcept")


def report(faults: int) -> None:
    """Commits each fault again in NumPy, which then does what `errstate` says."""
    if faults & DIVIDE:
        np.divide(1.0, 0.0)
    if faults & OVERFLOW:
        np.multiply(1e308, 10.0)
    if faults & INVALID:
        np.divide(0.0, 0.0)

"""What this processor and its C library offer to compiled loops."""

import ctypes
import platform
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from llvmlite import binding

from mpishard.ops.loops.terms import Fault

_X86, _ARM = (1, 4, 8), (1, 2, 4)
_FLAGS = {"x86_64": _X86, "aarch64": _ARM, "arm64": _ARM}.get(platform.machine(), ())
FLAGS = dict(zip((Fault.INVALID, Fault.DIVIDE, Fault.OVERFLOW), _FLAGS))
"""C's FE_INVALID, FE_DIVBYZERO and FE_OVERFLOW, where they are known."""

_VECTOR_UNITS = {"avx512f": ("e", 64), "avx2": ("d", 32), "sse2": ("b", 16), "neon": ("n", 16)}


class Processor(NamedTuple):
    name: str
    features: str
    letter: str
    """For its vector unit, in the names of the vector function ABI."""
    vector_bytes: int


@cache
def processor() -> Processor:
    features = binding.get_host_cpu_features()
    unit = next((unit for name, unit in _VECTOR_UNITS.items() if features.get(name)), ("", 16))
    return Processor(binding.get_host_cpu_name(), features.flatten(), *unit)


def vector_function(name: str, kind: str, arity: int) -> tuple[str, int]:
    """Its symbol in glibc's libmvec, and its lanes."""
    lanes = processor().vector_bytes // int(kind[1])
    return f"_ZGV{processor().letter}N{lanes}{'v' * arity}_{name}{'f' * (kind == 'f4')}", lanes


@cache
def address_of(symbol: str) -> int | None:
    """None if the platform lacks that vector function."""
    with suppress(OSError, AttributeError):
        return ctypes.cast(ctypes.CDLL("libmvec.so.1")[symbol], ctypes.c_void_p).value
    return None

"""Builds a CUDA kernel for the host, where one thread walks the whole grid."""

import ctypes
import functools
import hashlib
import subprocess
import tempfile
from pathlib import Path

_SHIM = """
#include <math.h>
#include <string.h>
#define __global__
#define __device__
#define __shared__
#define __syncthreads()
static const struct { unsigned x; } gridDim{1}, blockDim{1}, blockIdx{0}, threadIdx{0};
static double __longlong_as_double(long long bits) { double x; memcpy(&x, &bits, 8); return x; }
"""
_KEPT = Path(__file__).parents[3] / "build" / "stand-in"


@functools.cache
def built(source):
    text = _SHIM + source
    library = _KEPT / f"{hashlib.sha256(text.encode()).hexdigest()}.so"
    if not library.exists():
        _KEPT.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_KEPT) as folder:
            draft = Path(folder) / "kernel.so"
            command = (
                "c++",
                "-xc++",
                "-",
                "-shared",
                "-fPIC",
                "-ffp-contract=off",
                "-w",
                "-o",
                draft,
            )
            subprocess.run(command, input=text, text=True, check=True, timeout=60)
            draft.replace(library)
    return ctypes.CDLL(str(library))

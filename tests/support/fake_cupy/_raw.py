"""Builds a CUDA kernel for the host, where one thread walks the whole grid."""

import ctypes
import functools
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


@functools.cache
def built(source):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "kernel.so"
        command = "c++", "-xc++", "-", "-shared", "-fPIC", "-ffp-contract=off", "-w", "-o", library
        subprocess.run(command, input=_SHIM + source, text=True, check=True, timeout=60)
        return ctypes.CDLL(str(library))

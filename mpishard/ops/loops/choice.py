"""Chooses a loop's back end."""

import numpy as np

from mpishard.executor.memory.buffers import Buffers
from mpishard.ops.core.complaints import warn
from mpishard.ops.loops.blocked import blocked_kernel
from mpishard.ops.loops.codegen.compiled import CompiledKernel
from mpishard.ops.loops.codegen.cuda import CudaKernel
from mpishard.ops.loops.codegen.expressions import Unsupported
from mpishard.ops.loops.loop import Kernel, Loop

WORTH_COMPILING = 1 << 16
"""On a smaller block, a compilation would take thousands of calls to pay for itself."""
MOST_COMPILED = 512
"""Neither Numba nor CuPy ever frees machine code, and Numba's takes half a MiB for each loop."""


def kernel_for(loop: Loop, buffers: Buffers, elements: int) -> Kernel:
    """`elements` is the size of the largest block, so all ranks choose alike and replicas stay equal."""
    blocked = blocked_kernel(loop, buffers)
    copies = not loop.nodes and not any(output.reduction for output in loop.outputs)
    known = buffers.compiled_loops
    if elements < WORTH_COMPILING or copies:
        return blocked
    if len(known) >= MOST_COMPILED and loop not in known:
        if not buffers.is_done_compiling:
            buffers.is_done_compiling = True
            warn(
                f"{MOST_COMPILED} different loops have been compiled, and their code is never freed, "
                "so further ones run as NumPy, which is slower.\nBuild fewer different functions: "
                "pass what varies as an argument of one."
            )
        return blocked
    try:
        kernel = (
            CompiledKernel(loop, blocked)
            if buffers.xp is np
            else CudaKernel(loop, buffers.xp, blocked)
        )
    except Unsupported:
        return blocked
    known.add(loop)
    return kernel

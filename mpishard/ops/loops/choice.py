"""Chooses a loop's back end."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Buffers
from mpishard.ops.core import Routine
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


_ONE_COMPILATION, _LOADING_THE_COMPILER = 10**8, 5 * 10**8
"""In operations on one element, each of which takes about half a nanosecond in strips."""
_MOST_ACCOUNTS = 4096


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


def until_it_pays(
    loop: Loop, buffers: Buffers, elements: int, routine_for: Callable[[Kernel], Routine]
) -> Routine:
    """Runs the loop in strips until that has cost about as much as compiling it would.

    It counts work and reads no clock, so that all ranks, and all runs, change over at the same call.
    """
    accounts = buffers.work_in_strips
    if accounts is None or loop in buffers.compiled_loops:
        return routine_for(kernel_for(loop, buffers, elements))
    if len(accounts) > _MOST_ACCOUNTS:
        accounts.clear()
    own, total = accounts.setdefault(loop, [0]), accounts.setdefault(None, [0])
    work = elements * (len(loop.nodes) + len(loop.outputs)) * (elements >= WORTH_COMPILING)
    routine = routine_for(blocked_kernel(loop, buffers))

    def run(operands: tuple[Any, ...]) -> Any:
        nonlocal routine, work
        own[0] += work
        total[0] += work
        if work and own[0] > _ONE_COMPILATION and total[0] > _LOADING_THE_COMPILER:
            routine, work = routine_for(kernel_for(loop, buffers, elements)), 0
        return routine(operands)

    return run

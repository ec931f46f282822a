"""Chooses the back end of a sweep's loops. The compiler is imported only when it is needed."""

from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import Buffers
from mpishard.executor.threads import thread_count
from mpishard.ops.core import Routine
from mpishard.ops.core.complaints import warn
from mpishard.ops.loops.blocked import blocked_kernel
from mpishard.ops.loops.calls import Call
from mpishard.ops.loops.codegen import cuda
from mpishard.ops.loops.codegen.body import Unsupported
from mpishard.ops.loops.codegen.nest import NARROW
from mpishard.ops.loops.loop import Kernel, Loop
from mpishard.ops.loops.mixed import MixedKernel
from mpishard.ops.loops.scalar import COSTLY, scalar_op

WORTH_COMPILING = 1 << 16
"""On a smaller block, a compilation would take thousands of calls to pay for itself."""
_EVER_COMPILED = 1 << 10
MOST_CUDA_KERNELS = 512
"""CuPy never frees their code."""
WORTH_A_THREAD = 1 << 20
_ONE_COMPILATION, _LOADING_THE_COMPILER = 3 * 10**7, 15 * 10**7
"""These three are in cheap operations on one element, which take half a nanosecond each in NumPy."""
_MOST_REMEMBERED = 4096


class Kernels(dict[Loop, Kernel]):
    """Makes each when it is first asked for."""

    def __init__(self, buffers: Buffers, is_compiled: bool, threads: int = 1) -> None:
        self.buffers, self.is_compiled, self.threads = buffers, is_compiled, threads

    def __missing__(self, loop: Loop) -> Kernel:
        is_mixed = self.is_compiled and len(loop.nodes) > 1 and not self._compiles(loop)
        kernel = self[loop] = (
            MixedKernel(loop, self.buffers, self._compiles, self._whole)
            if is_mixed
            else self._whole(loop)
        )
        return kernel

    def are_native(self, loops: Iterable[Loop]) -> bool:
        """Whether machine code can call them all."""
        on_host = self.is_compiled and self.buffers.xp is np
        return on_host and all(isinstance(self[x], _host().CompiledKernel) for x in loops)

    def joined(self, calls: Sequence[Call], height: int) -> Any:
        return _host().CompiledCalls(calls, height)

    def is_one_pass(self, call: Call) -> bool:
        """NumPy's kernel makes strips of its own."""
        is_turned = self.are_native([call.loop]) and any(1 < n <= NARROW for n in call.shape)
        return not (is_turned or isinstance(self[call.loop], MixedKernel))

    def _compiles(self, loop: Loop) -> bool:
        try:
            (_host() if self.buffers.xp is np else cuda).check(loop)
        except Unsupported:
            return False
        return True

    def _whole(self, loop: Loop) -> Kernel:
        buffers, blocked = self.buffers, blocked_kernel(loop, self.buffers)
        if not (self.is_compiled and self._compiles(loop) and _has_room_for(loop, buffers)):
            return blocked
        if buffers.xp is np:
            kernel: Kernel = _host().CompiledKernel(loop, blocked)
            return kernel
        buffers.cuda_kernels.add(loop)
        return cuda.CudaKernel(loop, buffers.xp, blocked)


def until_it_pays(
    loops: Sequence[Loop],
    place: Place,
    elements: int,
    may_use_threads: bool,
    routine_for: Callable[[Kernels], Routine],
) -> Routine:
    """Small blocks, and a controller's, run in NumPy until that has cost about as much as compiling.

    `elements` is the size of the largest block. This counts work and reads no clock, so that all
    ranks, and all runs, change over at the same call.
    """
    buffers, accounts = place.buffers, place.buffers.work_in_strips
    costs = (
        1 + sum(scalar_op(x.function).cost for x in each.nodes) for each in loops if each.nodes
    )
    work = elements * (sum(costs) + any(x.reduction for each in loops for x in each.outputs))
    is_small = elements < WORTH_COMPILING
    if not work or (is_small and (elements < _EVER_COMPILED or not all(map(_is_exact, loops)))):
        return routine_for(Kernels(buffers, is_compiled=False))
    if is_small and accounts is None:
        accounts = {}

    def compiled() -> Routine:
        kernels = Kernels(buffers, is_compiled=True)
        if may_use_threads and kernels.are_native(loops):
            kernels.threads = max(1, min(thread_count(place.communicator), work // WORTH_A_THREAD))
        if accounts is not None:
            accounts.update((each, []) for each in loops)
        return routine_for(kernels)

    if accounts is None or not (new := frozenset(loops).difference(accounts)):
        return compiled()
    if len(accounts) > _MOST_REMEMBERED:
        accounts.clear()
    own, total = accounts.setdefault(new, [0]), accounts.setdefault(None, [0])
    routine: Routine | None = None

    def run(operands: tuple[Any, ...]) -> Any:
        nonlocal routine, work
        own[0] += work
        total[0] += work
        if work and own[0] > _ONE_COMPILATION * len(new) and total[0] > _LOADING_THE_COMPILER:
            routine, work = compiled(), 0
        routine = routine or routine_for(Kernels(buffers, is_compiled=False))
        return routine(operands)

    return run


def _is_exact(loop: Loop) -> bool:
    """Whether it has NumPy's bits when compiled, so that nobody can tell when that happens."""
    are_simple = all(scalar_op(each.function).cost < COSTLY for each in loop.nodes)
    is_real = all(each.dtype.kind != "c" for terms in (loop.inputs, loop.nodes) for each in terms)
    return are_simple and is_real and not any(each.reduction for each in loop.outputs)


def _host() -> Any:
    return import_module("mpishard.ops.loops.codegen.compiled")


def _has_room_for(loop: Loop, buffers: Buffers) -> bool:
    known = buffers.cuda_kernels
    if buffers.xp is np or len(known) < MOST_CUDA_KERNELS or loop in known:
        return True
    if not buffers.is_done_compiling:
        buffers.is_done_compiling = True
        warn(
            f"{MOST_CUDA_KERNELS} different loops have been compiled, and CuPy never frees their code, "
            "so further ones run call by call, which is slower.\nBuild fewer different functions: "
            "pass what varies as an argument of one."
        )
    return False

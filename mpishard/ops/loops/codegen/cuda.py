"""The back end that runs a loop as one GPU kernel."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Shape
from mpishard.ops.loops.codegen.body import Unsupported
from mpishard.ops.loops.codegen.cuda_source import NAME, OPTIONS, CudaSource, cuda_source
from mpishard.ops.loops.folding import fold_on_device
from mpishard.ops.loops.loop import Kernel, Loop
from mpishard.ops.loops.scalar import SHORT_POWERS

_BLOCK = 256
_ENOUGH_THREADS = 1 << 18
_MOST_BLOCKS = 1 << 20
_MOST_ARGUMENTS = 512  # A kernel's arguments may have 4 KiB.


def check(loop: Loop) -> None:
    """Raises `Unsupported` unless one kernel can do all of it."""
    arrays = len(loop.outputs) + sum(not each.weak for each in loop.inputs)
    if (1 + arrays) * (1 + loop.ndim) + 2 * len(cuda_source(loop).slots) > _MOST_ARGUMENTS:
        raise Unsupported(arrays)


class CudaKernel:
    """Raises `Unsupported`. A number that does not fit its type is left to `fallback`."""

    def __init__(self, loop: Loop, xp: Any, fallback: Kernel) -> None:
        check(loop)
        self._loop, self._xp, self._fallback = loop, xp, fallback
        powers = {node.operands[1] for node in loop.nodes if node.function is np.power}
        self._exponents = [n for n, each in enumerate(loop.inputs) if n in powers and each.weak]
        self._variants: dict[Any, tuple[CudaSource, Any]] = {}

    def __call__(self, shape: Shape, inputs: Sequence[Any], outputs: Sequence[Array]) -> None:
        xp, short = (
            self._xp,
            tuple((n, inputs[n]) for n in self._exponents if inputs[n] in SHORT_POWERS),
        )
        if (
            short not in self._variants
        ):  # CuPy compiles it at the first launch, and keeps it on disk.
            source = cuda_source(self._loop, short)
            self._variants[short] = source, xp.RawKernel(source.text, NAME, options=OPTIONS)
        (_, axes, slots, types), launch = self._variants[short]
        try:
            numbers = [np.array(inputs[n], kind) for n, kind in slots if self._loop.inputs[n].weak]
        except (OverflowError, ValueError):
            self._fallback(shape, inputs, outputs)
            return
        scalars = [part for each in numbers for part in each.reshape(1).view(each.real.dtype)]
        reduced = prod(shape[axis] for axis in axes)
        kept = prod(shape) // reduced
        parts = min(reduced, -(-_ENOUGH_THREADS // kept))
        partials = {n: xp.empty((parts, kept), name) for n, name in types.items()}
        arguments: list[Any] = [*map(np.int64, (parts, *shape))]
        for n, kind in slots:
            if not self._loop.inputs[n].weak:
                arguments += _strided(xp.broadcast_to(xp.asarray(inputs[n], kind), shape))
        for n, out in enumerate(outputs):
            arguments += [partials[n]] if n in partials else _strided(out)
        blocks = min(-(-kept * parts // _BLOCK), _MOST_BLOCKS)
        launch((blocks,), (_BLOCK,), (*arguments, *scalars))
        for n, terms in partials.items():
            ufunc, out = self._loop.outputs[n].reduction, outputs[n]
            assert ufunc is not None
            total = fold_on_device(xp, ufunc, terms, (0,), terms.dtype)
            ufunc(out, total.reshape(out.shape), out=out)


def _strided(array: Array) -> list[Any]:
    return [array, *map(np.int64, array.strides)]

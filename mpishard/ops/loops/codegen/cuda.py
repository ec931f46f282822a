"""The back end that runs a loop as one GPU kernel."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Shape
from mpishard.ops.loops.codegen.cuda_source import NAME, OPTIONS, cuda_source
from mpishard.ops.loops.codegen.expressions import Unsupported
from mpishard.ops.loops.folding import fold_on_device
from mpishard.ops.loops.loop import Kernel, Loop

_BLOCK = 256
_ENOUGH_THREADS = 1 << 18
_MOST_BLOCKS = 1 << 20
_MOST_ARGUMENTS = 512  # A kernel's arguments may have 4 KiB.


class CudaKernel:
    """Raises `Unsupported`. A number that does not fit its type is left to `fallback`."""

    def __init__(self, loop: Loop, xp: Any, fallback: Kernel) -> None:
        self._loop, self._xp, self._fallback = loop, xp, fallback
        self._source = source = cuda_source(loop)
        arrays = len(loop.inputs) + len(loop.outputs)
        if (1 + arrays) * (1 + loop.ndim) + len(source.numbers) > _MOST_ARGUMENTS:
            raise Unsupported(arrays)
        # CuPy compiles it at the first launch, and keeps the code on disk.
        self._launch = xp.RawKernel(source.text, NAME, options=OPTIONS)

    def __call__(self, shape: Shape, inputs: Sequence[Any], outputs: Sequence[Array]) -> None:
        xp, (_, axes, numbers, types) = self._xp, self._source
        try:
            scalars = [np.array(inputs[n], name)[()] for n, name in numbers]
        except (OverflowError, ValueError):
            self._fallback(shape, inputs, outputs)
            return
        reduced = prod(shape[axis] for axis in axes)
        kept = prod(shape) // reduced
        parts = min(reduced, -(-_ENOUGH_THREADS // kept))
        partials = {n: xp.empty((parts, kept), name) for n, name in types.items()}
        arguments: list[Any] = [*map(np.int64, (parts, *shape))]
        for elements, (dtype, weak) in zip(inputs, self._loop.inputs):
            if weak is None:
                arguments += _strided(xp.broadcast_to(xp.asarray(elements, dtype), shape))
        for n, out in enumerate(outputs):
            arguments += [partials[n]] if n in partials else _strided(out)
        blocks = min(-(-kept * parts // _BLOCK), _MOST_BLOCKS)
        self._launch((blocks,), (_BLOCK,), (*arguments, *scalars))
        for n, terms in partials.items():
            ufunc, out = self._loop.outputs[n].reduction, outputs[n]
            assert ufunc is not None
            total = fold_on_device(xp, ufunc, terms, (0,), terms.dtype)
            ufunc(out, total.reshape(out.shape), out=out)


def _strided(array: Array) -> list[Any]:
    return [array, *map(np.int64, array.strides)]

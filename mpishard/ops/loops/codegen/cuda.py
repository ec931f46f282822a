"""The back end that runs a loop as one GPU kernel."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Shape
from mpishard.ops.loops.codegen.body import Unsupported
from mpishard.ops.loops.codegen.cuda_source import (
    NAME,
    OPTIONS,
    TILE,
    CudaSource,
    Variant,
    cuda_source,
)
from mpishard.ops.loops.folding import fold_on_device
from mpishard.ops.loops.loop import Kernel, Loop
from mpishard.ops.loops.scalar import SHORT_POWERS

_WARP, _BLOCK = 32, 256
_FARTHEST = 3  # Beyond that, the edges of a tile would be a large part of it.
_ENOUGH_THREADS = 1 << 18
_MOST_BLOCKS = 1 << 20
_MOST_ARGUMENTS = 512  # A kernel's arguments may have 4 KiB.


def check(loop: Loop) -> None:
    """Raises `Unsupported` unless one kernel can do all of it."""
    arrays = len(loop.outputs) + sum(not each.weak for each in loop.inputs)
    if (2 + arrays) * (1 + loop.ndim) + 2 * len(
        cuda_source(loop, Variant()).slots
    ) > _MOST_ARGUMENTS:
        raise Unsupported(arrays)


class CudaKernel:
    """Raises `Unsupported`. A number that does not fit its type is left to `fallback`."""

    def __init__(self, loop: Loop, xp: Any, fallback: Kernel) -> None:
        check(loop)
        self._loop, self._xp, self._fallback = loop, xp, fallback
        powers = {node.operands[1] for node in loop.nodes if node.function is np.power}
        self._exponents = [n for n, each in enumerate(loop.inputs) if n in powers and each.weak]
        self._variants: dict[Variant, tuple[CudaSource, Any]] = {}

    def can_work_in_place(self, reach: tuple[int, ...], shape: Shape) -> bool:
        """For a stencil that reads so far beside its output, along each dimension."""
        is_near = not any(reach[:-2]) and max(reach, default=0) <= _FARTHEST
        return is_near and self._goes_in_tiles(shape) and self._loop.outputs[0].dtype.kind != "c"

    def in_place(
        self, reach: tuple[int, ...], shape: Shape, inputs: Sequence[Any], outputs: Sequence[Array]
    ) -> None:
        """The outputs are the target and a spare array.

        A tile is read whole before it is written. Only its edges, which other tiles read, go by way
        of the spare array.
        """
        target, spare = outputs
        if not self._launched(shape, inputs, outputs, reach):
            self._fallback(shape, inputs, [spare])
            target[...] = spare
            return
        for far, length, after in zip(reach[-2:], TILE, ([slice(None)], [])):
            for at in range(-far, far):
                edges: Any = (..., slice(at % length, None, length), *after)
                target[edges] = spare[edges]

    def __call__(self, shape: Shape, inputs: Sequence[Any], outputs: Sequence[Array]) -> None:
        if not self._launched(shape, inputs, outputs, None):
            self._fallback(shape, inputs, outputs)

    def _goes_in_tiles(self, shape: Shape) -> bool:
        reduces = any(each.reduction for each in self._loop.outputs)
        return not reduces and len(shape) > 1 and shape[-1] >= _WARP

    def _launched(
        self,
        shape: Shape,
        inputs: Sequence[Any],
        outputs: Sequence[Array],
        reach: tuple[int, ...] | None,
    ) -> bool:
        xp = self._xp
        variant = Variant(
            tuple((n, inputs[n]) for n in self._exponents if inputs[n] in SHORT_POWERS),
            tuple(n for n, each in enumerate(inputs) if not isinstance(each, xp.ndarray)),
            self._goes_in_tiles(shape),
            reach,
        )
        if variant not in self._variants:  # CuPy compiles it at its first launch, and keeps it.
            source = cuda_source(self._loop, variant)
            self._variants[variant] = source, xp.RawKernel(source.text, NAME, options=OPTIONS)
        (_, axes, slots, types), launch = self._variants[variant]
        try:
            numbers = [np.array(inputs[n], kind) for n, kind in slots if n in variant.numbers]
        except (OverflowError, ValueError):
            return False
        scalars = [part for each in numbers for part in each.reshape(1).view(each.real.dtype)]
        reduced = prod(shape[axis] for axis in axes)
        kept = prod(shape) // reduced
        parts = min(reduced, -(-_ENOUGH_THREADS // kept))
        partials = {n: xp.empty((parts, kept), name) for n, name in types.items()}
        arguments: list[Any] = [*map(np.int64, (parts, *shape))]
        for n, kind in slots:
            if n not in variant.numbers:
                arguments += _strided(xp.broadcast_to(inputs[n].astype(kind, copy=False), shape))
        for n, out in enumerate(outputs):
            arguments += [partials[n]] if n in partials else _strided(out)
        blocks, threads = -(-kept * parts // _BLOCK), _BLOCK
        if variant.in_tiles:
            blocks = prod(shape[:-2]) * prod(-(-n // side) for n, side in zip(shape[-2:], TILE))
            threads = min(TILE[1], shape[-1] + -shape[-1] % _WARP)
        launch((min(blocks, _MOST_BLOCKS),), (threads,), (*arguments, *scalars))
        for n, terms in partials.items():
            ufunc, out = self._loop.outputs[n].reduction, outputs[n]
            assert ufunc is not None
            total = fold_on_device(xp, ufunc, terms, (0,), terms.dtype)
            ufunc(out, total.reshape(out.shape), out=out)
        return True


def _strided(array: Array) -> list[Any]:
    return [array, *map(np.int64, array.strides)]

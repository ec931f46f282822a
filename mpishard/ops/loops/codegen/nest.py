"""Turns a box and its operands' strides into as few nested loops as will walk it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Shape

_NARROW = 8
"""A row up to this length is unrolled, since starting a vector loop would cost more than the row."""

_LEAST_STREAMED_BYTES = 32 << 20
"""So large an output would have left the caches before anything read it."""
STREAM_UNIT = 16
"""The size and the alignment of a store that passes the caches by."""

Walk = Literal["fixed", "contiguous", "strided"]


class Nest(NamedTuple):
    """All that compiled code is specialised on. Operands are the arrays read, then those written."""

    depth: int
    width: int | None
    """The length of a narrow innermost loop."""
    walks: tuple[Walk, ...]
    """How each operand moves in the innermost loop."""
    resting: tuple[int, ...]
    """For each output, through how many of the inner loops it stays on one element."""
    homes: tuple[int, ...]
    """For each operand, the output that has the same elements, or else itself."""
    streamed: tuple[int, ...] = ()
    """The operands that are written past the caches."""


class Walked(NamedTuple):
    nest: Nest
    lengths: list[int]
    strides: list[tuple[int, ...]]
    """For each operand, in bytes."""


def walk(shape: Shape, arrays: Sequence[Array], first_output: int, homes: Sequence[int]) -> Walked:
    columns = zip(*(_strides(each, len(shape)) for each in arrays))
    dims = [(length, steps) for length, steps in zip(shape, columns) if length > 1]
    # The order in memory of the operands that fill the box, if any does.
    full = [n for n in range(len(arrays)) if all(steps[n] for _, steps in dims)]
    dims.sort(key=lambda dim: -sum(abs(dim[1][n]) for n in full))
    loops: list[tuple[int, tuple[int, ...]]] = []
    for length, steps in dims:
        if loops and loops[-1][1] == tuple(length * step for step in steps):
            length *= loops.pop()[0]
        loops.append((length, steps))
    while len(loops) < 2:  # So that a single row shares its code with a box of rows.
        loops.insert(0, (1, loops[0][1] if loops else (0,) * len(arrays)))
    lengths, strides = [length for length, _ in loops], list(zip(*(steps for _, steps in loops)))
    nest = Nest(
        len(loops),
        lengths[-1] if lengths[-1] <= _NARROW else None,
        tuple(_walk(steps[-1], each.itemsize) for steps, each in zip(strides, arrays)),
        tuple(_resting(steps) for steps in strides[first_output:]),
        tuple(homes),
    )
    return Walked(nest, lengths, strides)


def streamed(walked: Walked, arrays: Sequence[Array], first_output: int) -> tuple[int, ...]:
    """The stored outputs whose old elements need not be fetched from memory only to be replaced."""
    nest, lengths, _ = walked
    return tuple(
        k
        for k, out in enumerate(arrays[first_output:], first_output)
        if out.nbytes >= _LEAST_STREAMED_BYTES
        and out.flags.forc
        and (nest.width, nest.walks[k], nest.homes.count(k)) == (None, "contiguous", 1)
        and lengths[-1] * out.itemsize % STREAM_UNIT == out.ctypes.data % STREAM_UNIT == 0
    )


def _strides(array: Array, ndim: int) -> list[int]:
    own = [step if length > 1 else 0 for length, step in zip(array.shape, array.strides)]
    return [0] * (ndim - array.ndim) + own


def _walk(step: int, itemsize: int) -> Walk:
    return "fixed" if step == 0 else "contiguous" if step == itemsize else "strided"


def _resting(steps: tuple[int, ...]) -> int:
    return next((count for count, step in enumerate(reversed(steps)) if step), len(steps))

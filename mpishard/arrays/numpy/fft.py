"""The transforms of `numpy.fft`: each is a list of passes along single axes."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard.arrays.core.arguments import stretched_for
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, lifted
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import delivered, update
from mpishard.arrays.fourier.long_lines import long_fft
from mpishard.ops.fourier.route import LongPass, route
from mpishard.ops.fourier.stages import Pass
from mpishard.ops.fourier.transform import fft_p

_OPPOSITE_NORMS = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _register(kind: str) -> None:
    """Registers, say, `rfft`, `rfft2` and `rfftn`."""

    @implements(getattr(np.fft, kind))
    def along_one(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
        return _into(out, _transformed(_input(a, out), [(kind, axis, n)], norm), [axis])

    @implements(getattr(np.fft, f"{kind}2"))
    def along_two(a: Any, s: Any = None, axes: Any = (-2, -1), *more: Any, **named: Any) -> Any:
        return along_many(a, s, axes, *more, **named)

    @implements(getattr(np.fft, f"{kind}n"))
    def along_many(
        a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None
    ) -> Any:
        x = _input(a, out)
        calls = _calls(kind, x, s, axes)
        return _into(out, _transformed(x, calls, norm), [call[1] for call in calls]) if calls else a


for _kind in ("fft", "ifft", "rfft", "irfft"):
    _register(_kind)


@implements(np.fft.hfft)
def hfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    opposite = _OPPOSITE_NORMS[_checked_norm(norm)]
    return np.fft.irfft(np.conjugate(_input(a, out)), n, axis, opposite, out)  # type: ignore[arg-type]


@implements(np.fft.ihfft)
def ihfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
    x = _transformed(_input(a, out), [("rfft", axis, n)], _OPPOSITE_NORMS[_checked_norm(norm)])
    update(x, np.conjugate, x)
    return _into(out, x, [axis])


def _into(out: Any, x: ShardedArray, axes: list[int]) -> Any:
    if out is not None and np.ndim(out) == x.ndim:
        x = stretched_for(out, x, [axis % x.ndim for axis in axes])
    return delivered(x, out)


def _input(a: Any, out: Any) -> ShardedArray:
    return lifted(a)[0] if isinstance(a, ShardedArray) or out is None else lifted(a, out)[0]


def _calls(kind: str, x: ShardedArray, s: Any, axes: Any) -> list[tuple[str, Any, Any]]:
    """The kind, axis and n of the one-dimensional transforms that NumPy would do, in its order."""
    axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else list(axes)
    if s is not None and len(s) != len(axes):
        raise ValueError(f"s has {len(s)} entries and axes has {len(axes)}, but they must match.")
    lengths = [-1] * len(axes) if s is None else s
    pairs = [(axis, x.shape[axis] if n == -1 else n) for axis, n in zip(axes, lengths)]
    if kind in ("fft", "ifft"):
        return [(kind, axis, n) for axis, n in reversed(pairs)]
    if not pairs:
        getattr(np.fft, f"{kind}n")(np.zeros(2), axes=[])  # Most versions refuse that.
        return []
    *others, (last, length) = pairs
    if kind == "rfft":
        return [(kind, last, length), *(("fft", axis, n) for axis, n in reversed(others))]
    length = 2 * (length - 1) if s is None else length
    return [*(("ifft", axis, n) for axis, n in others), (kind, last, length)]


def _transformed(x: Any, calls: list[tuple[str, Any, Any]], norm: Any) -> ShardedArray:
    shape, passes, norm = list(x.shape), [], _checked_norm(norm)
    for kind, axis, n in calls:
        axis = normalize_axis_index(axis, len(shape))
        if n is None:
            n = 2 * (shape[axis] - 1) if kind == "irfft" else shape[axis]
        if n < 1:
            raise ValueError(
                f"a transform needs at least one point, but axis {axis} is to have {n}."
            )
        passes.append(Pass(kind, axis, operator.index(n), norm))
        shape[axis] = passes[-1].length
    for leg in route(x._base.spec, tuple(passes)):
        x = long_fft(x, *leg) if isinstance(leg, LongPass) else apply(fft_p, x, stages=leg)
    return x  # type: ignore[no-any-return]


def _checked_norm(norm: Any) -> str:
    if norm not in (None, *_OPPOSITE_NORMS):
        raise ValueError(f'norm must be "backward", "ortho" or "forward", but is {norm!r}.')
    return str(norm or "backward")

"""`numpy.pad`. One move places the array and its images; margins of other kinds are then computed."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, arraylike, splits_in
from mpishard.arrays.core.dispatch import implements, unsupported
from mpishard.arrays.core.elementwise import assign
from mpishard.arrays.core.views import along, sliced
from mpishard.arrays.creation.ranges import positions
from mpishard.arrays.rearranging import as_sizes, unviewed
from mpishard.layout.growing import stretched
from mpishard.layout.splits import Split, assembled
from mpishard.ops.comm.extension import extend_p

_STATISTICS: dict[str, Any] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
_IMAGES = ("edge", "wrap", "reflect", "symmetric")
_MOST_IMAGES = 8
"""Each is a copy of its own to plan, so more of them are looked up by index."""
_KEYWORDS = {
    **dict.fromkeys(("edge", "wrap", "empty")),
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(_STATISTICS, "stat_length"),
    "constant": "constant_values",
    "linear_ramp": "end_values",
}


class _Side(NamedTuple):
    """One end of a dimension, turned so that its margin comes first and the array follows."""

    view: ShardedArray
    dim: int
    end: int
    """0 for the low end, 1 for the high end."""
    width: int
    length: int

    def elements(self, start: int, stop: int) -> ShardedArray:
        """Counted inwards from the array's edge, so the margin is negative."""
        return along(self.view, self.dim, slice(self.width + start, self.width + stop))

    @property
    def margin(self) -> ShardedArray:
        return self.elements(-self.width, 0)


@implements(np.pad)
def pad(array: ShardedArray, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> ShardedArray:
    widths = _widths(pad_width, array.ndim)
    option = _option(mode, kwargs)
    if mode not in ("constant", "empty"):
        for dim, length in enumerate(array.shape):
            if not length and any(widths[dim]):
                raise ValueError(f"mode {mode!r} cannot extend dimension {dim}, which is empty.")
    splits = tuple(
        stretched(array.mesh, each, *pair) for each, pair in zip(splits_in(array), widths)
    )
    odd = mode in ("reflect", "symmetric") and option == "odd"
    modes = (mode if mode in _IMAGES and not odd else None,) * array.ndim
    shifts = [low for low, _ in widths]
    for dim, length in enumerate(array.shape):
        if modes[dim] not in (None, "edge") and max(widths[dim]) > _MOST_IMAGES * length:
            array = _looked_up(array, dim, shifts[dim], splits[dim], mode)
            shifts[dim] = 0
    result = apply(extend_p, array, shifts=tuple(shifts), modes=modes, splits=splits)
    if mode == "constant":
        values = _pairs(0 if option is None else option, array.ndim)
        for side in _sides(result, widths):
            assign(side.margin, values[side.dim, side.end])
    elif array.size:
        for side in _sides(result, widths):
            if odd:
                _reflect_oddly(side, skip=int(mode == "reflect"))
            elif mode == "linear_ramp":
                _ramp(side, _pairs(0 if option is None else option, array.ndim)[side.dim, side.end])
            elif mode in _STATISTICS:
                _fill_by_statistic(side, _STATISTICS[mode], option)
    return unviewed(result)


def _looked_up(x: ShardedArray, dim: int, low: int, split: Split, mode: str) -> Any:
    """`x` padded along one dimension, to the length of `split`."""
    length, mirrors = x.shape[dim], int(mode == "symmetric")
    period = length if mode == "wrap" else max(2 * (length - 1 + mirrors), 1)
    at: Any = (positions(assembled(x.mesh, [split], np.dtype(np.intp)), 0) - low) % period
    return np.take(x, at if mode == "wrap" else np.minimum(at, period - mirrors - at), dim)


def _option(mode: Any, kwargs: dict[str, Any]) -> Any:
    """The value of the one keyword that a mode takes."""
    if callable(mode):
        raise unsupported("numpy.pad with a function as its mode")
    if mode not in _KEYWORDS:
        raise ValueError(f"pad has no mode {mode!r}.\nUse one of {', '.join(sorted(_KEYWORDS))}.")
    if unknown := kwargs.keys() - {_KEYWORDS[mode]}:
        raise ValueError(f"pad with mode {mode!r} takes no {unknown.pop()}=.")
    return next(iter(kwargs.values()), None)


def _pairs(values: Any, ndim: int) -> Any:
    return np.broadcast_to(arraylike(values), (ndim, 2))


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    if isinstance(pad_width, dict):
        by_axis, pad_width = pad_width, np.zeros((ndim, 2), int)
        for axis, width in by_axis.items():
            pad_width[axis] = [operator.index(each) for each in np.broadcast_to(width, 2)]
    if (dtype := arraylike(pad_width).dtype).kind != "i":
        raise TypeError(f"pad_width must be signed integers, but is of dtype {dtype}.")
    return _lengths(pad_width, ndim)


def _lengths(values: Any, ndim: int) -> list[list[int]]:
    pairs = [[round(low), round(high)] for low, high in _pairs(as_sizes(values), ndim).tolist()]
    if any(min(pair) < 0 for pair in pairs):
        raise ValueError(f"pad takes no negative lengths, but got {pairs}.")
    return pairs


def _sides(padded: ShardedArray, widths: list[list[int]]) -> Iterator[_Side]:
    """In the order of the dimensions. Each spans the margins before it, and so gets the corners."""
    index = [range(low, n - high) for n, (low, high) in zip(padded.shape, widths)]
    for dim, pair in enumerate(widths):
        length, everything = len(index[dim]), range(padded.shape[dim])
        for end, width in enumerate(pair):
            if width:
                index[dim] = everything[::-1] if end else everything
                yield _Side(sliced(padded, tuple(index)), dim, end, width, length)
        index[dim] = everything


def _reflect_oddly(side: _Side, skip: int) -> None:
    """Mirrors the elements in the outermost one, again and again. `skip` leaves that one out."""
    if side.length == 1:
        assign(side.margin, side.elements(0, 1))
        return
    edge = 0
    while edge > -side.width:  # Each round mirrors the images so far too.
        count = min(side.length - edge - skip, side.width + edge)
        image = 2 * side.elements(edge, edge + 1) - side.elements(edge + skip, edge + skip + count)
        assign(side.elements(edge - count, edge), np.flip(image, side.dim))
        edge -= count


def _ramp(side: _Side, start: Any) -> None:
    """Rounds as `numpy.linspace` does, which decides the elements of an integer array."""
    edge = side.elements(0, 1)
    dtype = np.result_type(start.dtype, edge.dtype, 1.0)
    rise = np.subtract(edge, start, dtype=dtype)
    at = np.arange(side.width, dtype=dtype).reshape(-1, *[1] * (edge.ndim - 1 - side.dim))
    step = rise / side.width
    ramp = np.where(np.any(step == 0), at / side.width * rise, at * step) + start
    assign(side.margin, np.floor(ramp) if edge.dtype.kind in "iu" else ramp)


def _fill_by_statistic(side: _Side, statistic: Any, stat_length: Any) -> None:
    count = side.length
    if stat_length is not None:
        count = min(count, _lengths(stat_length, side.view.ndim)[side.dim][side.end])
    value = statistic(side.elements(0, count), axis=side.dim, keepdims=True)
    rounds = side.view.dtype.kind in "iu" and value.dtype.kind == "f"
    assign(side.margin, np.rint(value) if rounds else value)

"""Steps from all parts of the surface, from which random chains of operations are made.

A step takes the latest result `x`, an earlier array `y`, and `r` to draw its arguments from.
Elements are small integers, and rounded results are settled, so that ties fall as in NumPy.
"""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import mpishard as ms
from support import draw
from support.differential import check

DTYPES = ["?", "i1", "u2", ">i4", "i8", "i8", "f4", "f8", "f8", ">f8", "c16"]


class Draws:
    """Seeded afresh for each run of a step, so both sides get the same arguments."""

    def __init__(self, seed, x):
        self.rng, self.shape = np.random.default_rng(seed), x.shape
        self.axis = self.below(max(x.ndim, 1))
        self.length = x.shape[self.axis] if x.ndim else 1

    def below(self, n):
        return int(self.rng.integers(max(n, 1)))

    def one(self, *choices):
        return draw.pick(self.rng, choices)

    def axis_or_none(self):
        return self.one(self.axis, self.axis, None)

    def axes(self):
        return tuple(self.order()[: self.below(len(self.shape) + 1)])

    def order(self):
        return self.rng.permutation(len(self.shape)).tolist()

    def at(self, entry):
        return (slice(None),) * self.axis + (entry,)

    def positions(self):
        return self.rng.permutation(self.length)[: self.below(self.length + 1)]

    def slices(self):
        def entry(n):
            ends = self.one(None, None, 1, self.below(n)), self.one(None, None, -1)
            steps = [slice(*ends, self.one(1, 1, 2)), slice(None, None, self.one(1, -1, -2))]
            return self.one(*steps, *steps, self.below(n))

        return (*map(entry, self.shape), self.one(..., None))

    def factors(self):
        left, lengths = int(np.prod(self.shape)), []
        for _ in range(self.below(3)):
            lengths.append(self.one(*(n for n in range(1, 13) if left % n == 0)))
            left //= lengths[-1]
        return (*lengths, left)


def settled(x):
    return np.round(x + (0.1371 + 0.1371j if x.dtype.kind == "c" else 0.1371))


def like(y, x):
    """An array of the shape of `x` that lies in some other way."""
    if y.shape == x.shape:
        return y
    return np.flip(x) if y.size < x.size else y.ravel()[: x.size].reshape(x.shape)


def moved(x, r, pending):
    """A copy in a new layout: with a halo, or as a pending sum, which cannot be written."""
    if type(x) is not ms.ShardedArray:  # A script's arrays have no layouts to choose.
        copy = x.copy()
        copy.setflags(write=not pending)
        return copy
    mesh = draw.mesh(r.rng, ms.rank_count())
    terms = mesh.names[:1] if pending else ()
    return x.reshard(draw.sharding(r.rng, mesh, x.shape, halo=not pending, partial=terms))


def stored(x, index, value):
    x[index] = value
    return x


def in_place(x, method, *arguments):
    method(*arguments)
    return x


ELEMENTS = {
    "ufunc": lambda x, y, r: r.one(np.add, np.multiply, np.maximum, np.less)(x, like(y, x)),
    "broadcast": lambda x, y, r: x[..., None] + y.ravel()[:5],
    "one row": lambda x, y, r: x[r.at(slice(-1, None))] - x,
    "plain": lambda x, y, r: r.rng.integers(3, size=x.shape[-1:]) * x,
    "unary": lambda x, y, r: r.one(np.abs, np.negative, np.isnan, np.real, np.imag, np.copy)(x),
    "outer": lambda x, y, r: np.add.outer(x, y.ravel()[:3]),
    "where": lambda x, y, r: np.where(like(y, x) > 1, x, r.one(2, 0.5, like(y, x))),
    "clip": lambda x, y, r: np.clip(x, 1, like(y, x)),
    "astype": lambda x, y, r: x.real.astype(r.one("f8", "?", "c16")),
    "like": lambda x, y, r: r.one(np.zeros_like, np.ones_like)(x),
    "halo": lambda x, y, r: moved(x, r, pending=False),
    "partial": lambda x, y, r: moved(x, r, pending=True),
}
REDUCTIONS = {
    "reduce": lambda x, y, r: r.one(np.sum, np.max, np.any, np.nansum, np.count_nonzero)(
        x, r.axes(), keepdims=r.one(False, True)
    ),
    "masked sum": lambda x, y, r: x.sum(r.axes(), where=like(y, x) > 1, initial=1),
    "arg": lambda x, y, r: r.one(np.argmax, np.argmin)(x, r.axis_or_none(), keepdims=True),
    "moment": lambda x, y, r: settled(r.one(np.mean, np.var)(x[None], r.axis + 1)),
    "scan": lambda x, y, r: np.cumsum(x, r.axis_or_none()),
    "accumulate": lambda x, y, r: r.one(np.maximum, np.subtract).accumulate(x, r.axis),
    "histogram": lambda x, y, r: np.histogram(x.real + 0.0, 4, (0, 4))[0],
    "bincount": lambda x, y, r: np.bincount((x > 1).ravel() * 2, minlength=1),
}
INDEXING = {
    "slice": lambda x, y, r: x[r.slices()],
    "row": lambda x, y, r: x[(*r.at(r.one(0, -1)), ...)],
    "integers": lambda x, y, r: x[r.at(r.positions())],
    "sharded integers": lambda x, y, r: x[r.at((y.ravel()[:7] > 1) * (r.length - 1))],
    "take": lambda x, y, r: np.take(x, r.positions(), r.axis_or_none()),
    "mask": lambda x, y, r: x[like(y, x) > 1],
    "mask of an axis": lambda x, y, r: x[r.at(np.moveaxis(x, r.axis, -1)[(0,) * (x.ndim - 1)] > 1)],
    "nonzero": lambda x, y, r: r.one(np.argwhere, np.flatnonzero)(x),
    "matrix part": lambda x, y, r: r.one(np.diagonal, np.tril, np.triu)(x, r.one(0, 1, -1)),
    "delete": lambda x, y, r: np.delete(x, r.positions(), r.axis),
}
WRITES = {
    "fill": lambda x, y, r: stored(x, r.slices(), 3),
    "copy": lambda x, y, r: stored(x, (index := r.slices()), like(y, x).real[index]),
    "shift": lambda x, y, r: stored(x, r.at(slice(1, None)), x[r.at(slice(-1))]),
    "edge": lambda x, y, r: stored(x, r.at(0), x[r.at(-1)]),
    "out": lambda x, y, r: np.add(x, np.flip(x), out=x, where=r.one(True, like(y, x) > 1)),
    "by mask": lambda x, y, r: stored(x, x > 1, r.one(0, x[x > 1] * 2)),
    "by integers": lambda x, y, r: stored(x, r.at(p := r.positions()), x[r.at(p[::-1])]),
    "at": lambda x, y, r: in_place(x, np.add.at, x, r.at(r.positions() // 2), True),
    "sort in place": lambda x, y, r: in_place(x, x.sort, r.axis),
}
SHAPES = {
    "reshape": lambda x, y, r: x.reshape(r.factors(), order=r.one("C", "C", "F")),
    "flatten": lambda x, y, r: r.one(x.ravel, x.flatten, x.squeeze)(),
    "transpose": lambda x, y, r: x.transpose(r.order()),
    "flip": lambda x, y, r: np.flip(x[..., None], r.axes()),
    "broadcast_to": lambda x, y, r: np.broadcast_to(x, (3, *x.shape)),
    "join": lambda x, y, r: r.one(np.concatenate, np.stack)([x, like(y, x), x], r.axis),
    "append": lambda x, y, r: np.append(x, y),
    "split": lambda x, y, r: np.array_split(x, 3, r.axis)[r.below(3)],
    "roll": lambda x, y, r: np.roll(x, r.below(9) - 4, r.axis_or_none()),
    "pad": lambda x, y, r: np.pad(x, (r.below(3), 1), r.one(*draw.MODES[:5])),
    "repeat": lambda x, y, r: np.repeat(x, 2, r.axis_or_none()),
    "tile": lambda x, y, r: np.tile(x, r.one(2, (2, 1))),
}
ORDER = {
    "sort": lambda x, y, r: r.one(np.sort, np.argsort)(x, r.axis_or_none(), kind="stable"),
    "unique": lambda x, y, r: np.unique(x, True, True, True)[r.below(4)],
    "median": lambda x, y, r: np.median(x.real[None], r.axis + 1),
    "searchsorted": lambda x, y, r: np.searchsorted(np.sort(y, None), x[None]),
    "isin": lambda x, y, r: np.isin(x[None], y.ravel()[:3]),
}
ALGEBRA = {
    "matmul": lambda x, y, r: x @ np.atleast_2d(like(y, x)).mT,
    "tensordot": lambda x, y, r: np.tensordot(x, like(y, x), [axes := range(1, x.ndim), axes]),
    "einsum": lambda x, y, r: np.einsum("...i,...i->...", x[None], like(y, x)),
    "norm": lambda x, y, r: settled(np.linalg.norm(x[None], axis=r.axis + 1)),
    "fft": lambda x, y, r: settled(r.one(np.fft.fft, np.fft.rfft)(x, r.one(None, 6), r.axis)),
    "fftn": lambda x, y, r: settled(r.one(np.fft.fftn, np.fft.ifftn)(x)),
}
WINDOWS = {
    "diff": lambda x, y, r: np.diff(x, r.one(1, 2), r.axis),
    "gradient": lambda x, y, r: np.gradient(x * 1.0, axis=r.axis),
    "convolve": lambda x, y, r: np.convolve(x.ravel(), y.ravel()[:3], r.one("full", "same")),
    "windows": lambda x, y, r: sliding_window_view(x, 2, r.axis),
}
STEPS = ELEMENTS | REDUCTIONS | INDEXING | WRITES | SHAPES | ORDER | ALGEBRA | WINDOWS


def _is_scalar(x):
    """While jit traces, a scalar is an array without dimensions."""
    return getattr(x._value, "is_scalar", False) if type(x) is ms.ShardedArray else np.isscalar(x)


def run(chain, *arrays):
    """Every result, as it is at the end: a write must show through views, and only through them."""
    arrays, scalars = list(arrays), []
    for name, seed in chain:
        r = Draws(seed, arrays[-1])
        found = STEPS[name](arrays[-1], r.one(*arrays), r)
        (scalars if _is_scalar(found) else arrays).append(found)
    return [*arrays, *scalars]


def check_chain(rng, steps=STEPS, check=check):
    shape = draw.shape(rng, least=draw.pick(rng, [0, 1, 2, 2, 2]))[:3] or draw.shape(rng)[:2]
    arrays = [rng.integers(5, size=shape).astype(draw.pick(rng, DTYPES)) for _ in "xy"]
    chain = [(draw.pick(rng, list(steps)), int(seed)) for seed in rng.integers(1 << 30, size=4)]
    chain = chain[: rng.integers(2, 5)]
    try:
        check(rng, partial(run, chain), *arrays, rtol=1e-12)
    except Exception as error:
        # A copy that stands for one of NumPy's views refuses to be read after a write.
        if "out of date" not in str(error) or WRITES.keys().isdisjoint(dict(chain)):
            error.add_note(f"chain: {chain}")
            raise

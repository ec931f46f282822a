"""Random meshes, shardings and arrays. With one seed, every rank draws the same."""

import os
from math import prod

import numpy as np

import mpishard as ms
from support import device

DTYPES = [
    *("?", "i1", "u2", ">i4", "i8", "f2", "f4", "f8", ">f8", "g", "c8", ">c16"),
    *("M8[s]", "m8[ns]", "S3", "U2", "V5", [("a", "i1"), ("b", ">f8", (2,))]),
]
MODES = ["wrap", "edge", "reflect", "symmetric", "constant", None]
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 1))  # More makes the differential tests draw more cases.


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def mesh(rng, rank_count, make=ms.make_mesh):
    """Often on all ranks in order, sometimes on a shuffled few."""
    ranks = None
    if rng.random() < 0.3:
        ranks = rng.permutation(rank_count)[: rng.integers(1, rank_count + 1)].tolist()
    left, sizes = len(ranks) if ranks else rank_count, []
    for _ in range(rng.integers(3)):
        sizes.append(pick(rng, [n for n in range(1, left + 1) if left % n == 0]))
        left //= sizes[-1]
    return make((*sizes, left), ("x", "y", "z")[: len(sizes) + 1], ranks=ranks)


def shape(rng, least=0):
    lengths = [n for n in (0, 1, 2, 3, 4, 5, 6, 7, 9, 12, 12) if n >= least]
    return tuple(pick(rng, lengths) for _ in range(pick(rng, [0, 1, 1, 2, 2, 2, 3, 3, 4])))


def sharding(rng, mesh, shape, halo=False, partial=(), reduction="sum"):
    axes = [[] for _ in shape]
    for name in rng.permutation(mesh.names).tolist():
        if shape and name not in partial and rng.random() < 0.75:
            pick(rng, axes).append(name)
    cuts = {}
    for dim, (names, length) in enumerate(zip(axes, shape)):
        count = prod(mesh.shape[mesh.names.index(name)] for name in names)
        offsets = [0, *sorted(rng.integers(0, length + 1, count - 1).tolist()), length]
        tile = -(-length // count) + int(rng.integers(2))
        cuts[dim] = pick(rng, ["balanced"] * 4 + ["ceil", "trailing", tile, offsets])
    widths = [[pick(rng, [0, 0, 1, 1, 2, 3, 8]) for _ in "lh"] for _ in shape] if halo else 0
    return ms.Sharding(mesh, *axes, cuts=cuts, halo=widths, partial=partial, reduction=reduction)


def some_axes(rng, mesh):
    return rng.permutation(mesh.names).tolist()[: rng.integers(len(mesh.names) + 1)]


def array(rng, shape, dtype=None):
    dtype = device.held(pick(rng, DTYPES) if dtype is None else dtype)
    if dtype.kind == "V":
        data = rng.integers(1, 64, prod(shape) * dtype.itemsize, np.uint8)
        return data.view(dtype).reshape(shape)
    return np.asarray(rng.integers(0, 2 if dtype.kind == "b" else 99, shape)).astype(dtype)


def strided(rng, a):
    """The same values, laid out in memory in some other way."""
    order = rng.permutation(a.ndim)
    steps = [pick(rng, [1, 1, 2, -1]) for _ in a.shape]
    room = np.zeros([a.shape[dim] * abs(steps[dim]) for dim in order], a.dtype)
    view = room.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
    view[...] = a
    return view


def reduction(rng):
    """A reduction, and a dtype that it is defined for."""
    floats, integers = ["f2", "f4", "f8", ">f8", "c8"], ["?", "i1", "u2", "i4", ">i4", "i8", "u8"]
    name = pick(
        rng, ["sum", "product", "max", "min", "average", "bitwise_and", "bitwise_or", "bitwise_xor"]
    )
    if name == "average" or name.startswith("bitwise"):
        return name, device.held(pick(rng, floats if name == "average" else integers)).str
    return name, device.held(pick(rng, floats + integers + ["m8[s]"] * (name != "product"))).str


def term(rng, shape, dtype):
    """Integers from their whole range, so that they wrap; floats near 1, and now and then NaN."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        return np.frombuffer(rng.bytes(prod(shape) * dtype.itemsize), dtype).reshape(shape).copy()
    if dtype.kind in "fc":
        return np.where(rng.random(shape) < 0.03, np.nan, 1 + rng.random(shape)).astype(dtype)
    return array(rng, shape, dtype)


def lanes(rng):
    """A shape, often with a few long lanes along its first axis."""
    long = int(rng.integers(13, 700))
    return pick(rng, [shape(rng), shape(rng), (long,), (long // 9,), (long, 2), (long // 9, 1, 3)])


def keys(rng, shape, dtype=None):
    """With few or many ties, and perhaps NaN or NaT."""
    dtype = device.held(pick(rng, DTYPES) if dtype is None else dtype)
    if dtype.kind == "V":
        return array(rng, shape, dtype)
    a = np.array(rng.integers(pick(rng, [2, 5, 120]), size=shape)).astype(dtype)
    if dtype.kind in "fc":
        a *= 0.3
    if dtype.kind == "c":
        a.imag = rng.integers(2, size=shape)
    if dtype.kind in "fcmM":
        a[rng.random(shape) < pick(rng, [0, 0.02, 0.4])] = "NaT" if dtype.kind in "mM" else np.nan
    return a

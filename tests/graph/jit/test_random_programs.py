"""Random programs give the same under jit, eagerly and in NumPy.

Chains reach all of the surface. Kernels are what the passes like best: elementwise work on shifted
views, overlapping writes, and reductions, with arguments that share memory and results that are
dropped. Their elements stay small integers, so every order of summing gives the same.
"""

import numpy as np
import pytest
from support import chains, draw
from support.differential import assert_matches, check, scattered
from support.loops import SIZES, pretend

import mpishard as ms

DEPEND_ON_DATA = {"bincount", "mask", "mask of an axis", "nonzero", "unique"}
STATIC_STEPS = [name for name in chains.STEPS if name not in DEPEND_ON_DATA]


def check_compiled(rng, function, *arrays, rtol):
    def either(*given):
        return (ms.jit(function) if isinstance(given[0], ms.ShardedArray) else function)(*given)

    check(rng, either, *arrays, rtol=rtol)


@pytest.mark.spmd(algorithms=[""], real=False)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy warns of empty slices.
def test_chains(ranks):
    for case in range(18 // (ranks + 1) * draw.ROUNDS):
        chains.check_chain(np.random.default_rng([ranks, case, 1]), STATIC_STEPS, check_compiled)


class Kernel:
    """Makes up a program from a seed while it runs it, with no look at any element."""

    def __init__(self, seed, number, *arrays):
        self.rng, self.number, self.arrays = np.random.default_rng(seed), number, list(arrays)
        self.totals = []

    def one(self, *choices):
        return draw.pick(self.rng, choices)

    def run(self):
        whole = self.arrays[0].shape
        shapes = (
            whole,
            tuple(max(n - 2, 1) for n in whole),
            tuple(self.one(1, n - 1, n) for n in whole),
        )
        actions = *[self.compute, self.store, self.update] * 2, self.masked, self.reduce, self.look
        actions += self.repeat, self.relaid
        for _ in range(self.rng.integers(2, 9)):
            self.one(*actions)(self.one(*shapes, shapes[1]))
        return [each for each in (*self.arrays, *self.totals) if self.rng.random() < 0.4]

    def window(self, shape):
        """A view of this shape, or a whole array that has it."""
        x = self.one(*(x for x in self.arrays if all(np.greater_equal(x.shape, shape))))
        if x.shape == shape and self.rng.random() < 0.8:
            return x
        starts = (int(self.rng.integers(n - size + 1)) for n, size in zip(x.shape, shape))
        view = x[tuple(slice(start, start + size) for start, size in zip(starts, shape))]
        return view[::-1] if self.rng.random() < 0.1 else view

    def term(self, shape, depth=2):
        """An array of this shape."""
        if not depth or self.rng.random() < 0.2:
            return self.window(shape)
        x, y = self.term(shape, depth - 1), self.operand(shape, depth - 1)
        return self.one(
            lambda: x + y,
            lambda: y - x,
            lambda: x * np.sign(y),
            lambda: np.maximum(x, y),
            lambda: np.where(x > y, y, -x),
            lambda: (x + y) % 5,
            lambda: (x + y).astype(self.one("f8", "f4", "i4")),
            lambda: x + (x + y) - (x + y),
            lambda: np.roll(x, self.one(1, -1), self.one(0, -1)) + y,
            lambda: np.zeros_like(x) + y,
            lambda: x.copy(),
        )()

    def operand(self, shape, depth):
        """Anything that broadcasts to this shape."""
        return self.one(
            *[lambda: self.term(shape, depth)] * 4,
            lambda: self.term(tuple(self.one(1, n) for n in shape), depth),
            lambda: self.one(0, 1, 2, self.number, self.number + 1, *self.totals),
            lambda: np.arange(shape[-1], dtype="i1"),
        )()

    def compute(self, shape):
        self.arrays.append(self.term(shape))

    def look(self, shape):
        self.arrays.append(self.window(shape))

    def store(self, shape):
        self.window(shape)[...] = self.operand(shape, 2)

    def update(self, shape):
        x, y = self.window(shape), self.operand(shape, 1)
        self.one(np.add, np.subtract, np.minimum)(x, y, out=x, casting="unsafe")

    def masked(self, shape):
        x, y, mask = self.window(shape), self.window(shape), self.term(shape, 1) > 1
        x[mask] = self.one(lambda: 0, lambda: x[mask] * 2, lambda: y[mask] + 1)()

    def relaid(self, shape):
        """A copy in another layout, perhaps with a halo."""
        x, rng = self.term(shape, 1), np.random.default_rng(self.rng.integers(1 << 30))
        if not isinstance(x, ms.ShardedArray):
            self.arrays.append(x.copy())
            return
        mesh = x.mesh if x.mesh.size == ms.rank_count() else ms.make_mesh((-1,), ("x",))
        self.arrays.append(x.reshard(draw.sharding(rng, mesh, shape, halo=rng.random() < 0.5)))

    def repeat(self, shape):
        """A loop or a branch, whose body writes to arrays that it has captured."""
        seed, count = self.rng.integers(1 << 30), self.one(0, 2, self.number)
        flag = self.term(shape, 1).sum() % 2 == 0

        def body(*_):
            inner = Kernel(seed, self.number, *self.arrays)
            inner.one(inner.store, inner.update, inner.masked)(shape)

        if self.one(True, False):
            ms.fori_loop(0, count, body, None)
        else:
            ms.cond(flag, body, lambda: None)

    def reduce(self, shape):
        x, function = self.term(shape), self.one(np.sum, np.sum, np.max, np.min, np.count_nonzero)
        self.totals.append(function(x) % 7)
        self.arrays.append(function(self.one(x, x + 1), self.one(0, -1), keepdims=True) % 7)


def check_kernel(rng):
    shape = tuple(rng.integers(2, 10, draw.pick(rng, [1, 2, 2, 2, 3])).tolist())
    if rng.random() < 0.15:
        shape = (*rng.integers(2, 4, rng.integers(3, 6)).tolist(), 13)
    dtypes = draw.pick(rng, [["f8"], ["f8"], ["f8", "f4", "i8", "i4"]])
    elements = [rng.integers(5, size=shape).astype(draw.pick(rng, dtypes)) for _ in "xyz"]
    alias = draw.pick(rng, [None, None, ..., np.s_[::-1], np.s_[1:]])
    seed, layouts, alike = rng.integers(1 << 30), rng.integers(1 << 30, size=3), rng.random() < 0.6

    def program(number, *arrays):
        return Kernel(seed, number, *arrays).run()

    def outcome(function, make):
        seeds = layouts[[0, 0, 0]] if alike else layouts
        x, y, z = (make(np.random.default_rng(each), a) for each, a in zip(seeds, elements))
        z = z if alias is None else x[alias]
        # The second call is not traced, and must leave the results of the first alone.
        return [function(number, x, y, z) for number in (2, 3)], x, y, z

    wanted = outcome(program, lambda rng, a: a.copy())
    assert_matches(outcome(program, scattered), wanted)
    assert_matches(outcome(ms.jit(program), scattered), wanted)


@pytest.fixture(params=SIZES)
def blocks(request, monkeypatch):
    pretend(monkeypatch, request.param)
    return request.param


def check_kernels(count, *seed):
    for case in range(count * draw.ROUNDS):
        try:
            check_kernel(np.random.default_rng([*seed, case]))
        except Exception as error:
            error.add_note(f"case {case}")
            raise


@pytest.mark.spmd(1, 2, 3, 4, algorithms=[""], real=False)
def test_kernels(ranks, blocks):
    check_kernels(7 // (ranks + 1), ranks, SIZES.index(blocks))


@pytest.mark.spmd(2, algorithms=[""])
def test_kernels_on_real_ranks_too():
    check_kernel(np.random.default_rng(0))

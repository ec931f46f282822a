"""Random time steps, with the bits of NumPy's: stencils, rolls, fluxes, boundaries and row sums."""

import numpy as np
import pytest
from support import draw
from support.differential import assert_matches
from support.loops import SIZES, pretend

import mpishard as ms


class Steps:
    """Makes up a program from a seed. Small integers keep every sum exact."""

    def __init__(self, seed, fields):
        self.rng, self.fields, self.totals = np.random.default_rng(seed), list(fields), []
        self.shape = fields[0].shape
        self.is_periodic = self.rng.random() < 0.4

    def one(self, *choices):
        return draw.pick(self.rng, choices)

    def run(self):
        actions = [*[self.stencil, self.flux] * 2, self.boundary, self.boundary, self.copied]
        actions += [self.rows, self.total, self.plane, self.outer, self.masked, self.padded]
        actions += [self.rolled] * 5 * self.is_periodic
        for _ in range(self.rng.integers(2, 12)):
            self.one(*actions)(self.one(*self.fields), int(self.rng.integers(len(self.shape))))
        return [x for x in self.fields if self.rng.random() < 0.5], self.totals

    def field(self):
        return self.one(*self.fields)

    def at(self, axis, entry):
        return (*[slice(None)] * axis, entry, ...)

    def neighbour(self, x):
        shifts = self.rng.integers(3, size=x.ndim)
        return x[tuple(slice(by, n - 2 + by) for by, n in zip(shifts, self.shape))]

    def replace(self, x):
        self.fields[self.rng.integers(len(self.fields))] = x

    def stencil(self, x, axis):
        sources = [self.one(x, x, self.field()) for _ in range(3)]
        a, b, c = map(self.neighbour, sources)
        x[(slice(1, -1),) * x.ndim] = (a + 2 * b + c) % 11

    def flux(self, x, axis):
        f = self.one(lambda: x * self.field(), lambda: (x + self.field()) % 5 + 1)()
        change = f[self.at(axis, slice(2, None))] - f[self.at(axis, slice(-2))]
        self.field()[self.at(axis, slice(1, -1))] += change % 3

    def rolled(self, x, axis):
        y = np.roll(np.roll(x, self.one(1, -1, 2), axis), self.one(0, 1), -1)
        found = (y + np.roll(self.field(), -1, axis)) % 13
        self.one(self.replace, lambda found: np.copyto(x, found))(found)

    def boundary(self, x, axis):
        end, *inside = self.one((0, 1, -2), (-1, -2, 1))
        source = self.one(x, self.field())[self.at(axis, self.one(*inside))]
        x[self.at(axis, end)] = self.one(lambda: 3, lambda: source, lambda: 9 - source)()

    def copied(self, x, axis):
        new = self.one(np.zeros_like, np.copy, np.ones_like)(x)
        new[(slice(1, -1),) * x.ndim] = self.neighbour(x) + self.neighbour(self.field()) % 4
        self.replace(new)

    def padded(self, x, axis):
        wide = np.pad(x, 1, self.one("edge", "constant", "wrap"))
        self.replace((wide[(slice(2, None),) * x.ndim] + wide[(slice(-2),) * x.ndim]) % 9)

    def rows(self, x, axis):
        folded = self.one(np.sum, np.max)(x * self.field(), axis, keepdims=True)
        self.replace((x + folded) % 7)

    def total(self, x, axis):
        terms = self.one(x, self.neighbour(x) * self.neighbour(x))
        self.totals.append(self.one(np.sum, np.min)(terms, self.one(None, axis)))

    def plane(self, x, axis):
        for n in range(min(self.shape[axis], 3)):
            x[self.at(axis, n)] = (self.field()[self.at(axis, -1 - n)] + x.sum(axis)) % 5

    def outer(self, x, axis):
        line = np.arange(self.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))
        self.replace((x.T + (self.field() * line).T).T % 6)

    def masked(self, x, axis):
        mask = self.field() > 3
        x[mask] = (x[mask] + self.field()[mask]) % 5
        self.totals.append(self.field()[mask].sum())


def check_steps(rng):
    ndim = draw.pick(rng, [1, 2, 2, 2, 3, 3, 4, 6])
    most = {1: 90, 2: 45, 3: 14}.get(ndim, 5)
    shape = tuple(rng.integers(3, most, ndim).tolist())
    dtype = draw.pick(rng, ["f8", "f8", "f4", "i4"])
    plain = [rng.integers(8, size=shape).astype(dtype) for _ in range(rng.integers(1, 4))]
    sharding = ms.Sharding(ms.make_mesh((-1,), ("x",)), "x")
    if rng.random() < 0.6:
        mesh = draw.mesh(rng, ms.rank_count())
        sharding = draw.sharding(rng, mesh, shape, halo=rng.random() < 0.1)
    arrays, seed = [ms.shard(a, sharding) for a in plain], rng.integers(1 << 30)

    def program(*fields):
        return Steps(seed, fields).run()

    traced = rng.random() < 0.5
    compiled = (
        ms.Program.from_json(ms.jit(program).lower(*arrays).to_json())
        if traced
        else ms.jit(program)
    )
    for _ in range(2):
        assert_matches(compiled(*arrays), program(*plain))
        assert_matches(arrays, plain)


@pytest.fixture(params=SIZES)
def size(request, monkeypatch):
    pretend(monkeypatch, request.param)
    return SIZES.index(request.param)


@pytest.mark.spmd(algorithms=[""], real=False)
def test_steps(ranks, size):
    for case in range(8 // (ranks + 1) * draw.ROUNDS):
        try:
            check_steps(np.random.default_rng([ranks, size, case]))
        except Exception as error:
            error.add_note(f"case {case}")
            raise


@pytest.mark.spmd(2, 3, algorithms=[""])
def test_steps_on_real_ranks_too(ranks):
    check_steps(np.random.default_rng(ranks))

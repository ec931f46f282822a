"""What goes into a function under jit, what comes out, and when it is traced again."""

import gc
import math
import weakref
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.graphs import Counted

import mpishard as ms

A = np.arange(35.0).reshape(7, 5)
Pair = namedtuple("Pair", "left right")
simulated = pytest.mark.spmd(3, algorithms=[""], real=False)


@dataclass
class State:
    u: object
    t: float

    @ms.jit
    def advance(self, dt):
        self.u = self.u + self.t
        self.t += dt
        return self


@pytest.mark.spmd(2, algorithms=[""])
def test_nested_arguments_and_results():
    def f(pair, *, table):
        total = pair.left + table["b"][0]
        return {
            "pair": Pair(total, total),
            "sum": total.sum(),
            "x": pair.left,
            "s": pair.right == "name",
        }

    f = Counted(f)
    for k in (1.0, 2.0):
        x = ms.shard(A * k)
        found = f(Pair(x, "name"), table={"b": [k]})
        assert_array_equal(found["pair"].left.gather(), A * k + k)
        assert found["pair"].left is found["pair"].right
        assert found["x"] is x
        assert type(found["sum"]) is np.float64
        assert found["sum"] == (A * k + k).sum()
        assert found["s"] is True
    assert f.runs == 1


@simulated
def test_stores_into_arguments_are_kept():
    state = State(ms.shard(A), 1.0)
    for _ in range(3):
        assert state.advance(0.5) is state
    assert_array_equal(state.u.gather(), A + 4.5)
    assert type(state.t) is float
    assert state.t == 2.5

    class Model:
        @ms.jit
        def rebind(self):
            self.u = self.u + 1

        @ms.jit
        def update(self):
            self.u += self.rate

    model = Model()
    model.u = u = ms.shard(A)
    with pytest.raises(TypeError, match=r"self\.u\[\.\.\.\] = value"):
        Model.rebind.lower(model)
    for model.rate in (1, 1, 5):
        model.update()
    model.rebind()
    assert_array_equal(u.gather(), A + 7)
    assert_array_equal(model.u.gather(), A + 8)


@simulated
def test_numbers_are_run_time_values_and_stay_weak():
    def f(x, dt, step, scale):
        y = x * (dt / 2) + step**2 - np.sin(dt * step) * scale
        y[0] = step
        y[1] += np.arange(5) * dt
        return y, x * dt**0.5, np.where(x > dt, x, dt), step + 1, scale * 2

    compiled = Counted(f)
    a = A.astype("f4")
    for numbers in [(0.5, 1, np.float32(2)), (0.25, 7, np.float32(3))]:
        for found, wanted in zip(compiled(ms.shard(a), *numbers), f(a, *numbers)):
            found = found.gather() if isinstance(found, ms.ShardedArray) else found
            assert type(found) is type(wanted)
            assert_allclose(found, wanted, rtol=1e-6, strict=True)
    assert compiled.runs == 1


@simulated
@pytest.mark.parametrize(
    "f",
    [
        lambda x, n: x[n:],
        lambda x, n: x[n],
        lambda x, n: x.sum(axis=n % 2),
        lambda x, n: np.roll(x, n, 0),
        lambda x, n: x + 1 if n > 1 else x - 1,
        lambda x, n: x * math.exp(n) + len(f"{n * 5}") + {1: 4, 2: 5}[n],
        lambda x, n: x * 2 ** (n - 2),
        lambda x, n: np.pad(x, n, constant_values=n),
        lambda x, n: np.full_like(x, n) + np.arange(n).sum(),
    ],
)
def test_a_number_whose_value_is_needed_joins_the_key(f):
    compiled = Counted(f)
    for n in (1, 2, 1, 2):
        assert_allclose(compiled(ms.shard(A), n).gather(), f(A, n), strict=True)
    assert compiled.runs <= 2


@simulated
def test_scalars_are_never_changed_in_place_and_make_plain_arrays():
    def f(x):
        total = first = x.sum()
        total /= 2
        return np.stack([first, total]), ms.asarray(total), x[0, 0, ...]

    both, *arrays = ms.jit(f)(ms.shard(A.astype(int)))
    assert type(both) is np.ndarray
    assert both.tolist() == [595, 297.5]
    assert all(type(each) is ms.ShardedArray for each in arrays)


@simulated
def test_functions_that_are_called_back_see_this_calls_numbers():
    def f(x, dt):
        y = ms.shard_map(lambda block: block * (dt + 1), x.sharding, x.sharding)(x)
        return ms.fori_loop(0, 2, lambda _, u: u + dt / 2, y)

    f = ms.jit(f)
    for dt in (1.0, 3.0):
        assert_array_equal(f(ms.shard(A), dt).gather(), A * (dt + 1) + dt)


@simulated
def test_plain_arrays():
    def f(x, weights, totals):
        totals[1:] += x.sum(0)[1:]
        return x * weights, weights[::2] * 2, weights.sum(), totals

    f = Counted(f)
    totals = np.zeros(5)
    for k in (1, 2):
        y, plain, scalar, same = f(ms.shard(A), A[k], totals)
        assert_array_equal(y.gather(), A * A[k])
        assert type(plain) is np.ndarray
        assert (plain == A[k, ::2] * 2).all()
        assert type(scalar) is np.float64
        assert scalar == A[k].sum()
        assert same is totals
        assert_array_equal(totals[1:], k * A.sum(0)[1:])
    assert f.runs == 1
    listed = ms.jit(lambda x, a: x * max(np.asarray(a).tolist()))
    for k in (1, 2):
        assert_array_equal(listed(ms.shard(A), A[k]).gather(), A * A[k].max())
    with pytest.raises(TypeError, match="plain array cannot be written"):
        ms.jit(lambda x: np.add(totals, x[0], out=totals)).lower(ms.shard(A))


@simulated
def test_plain_results_stay_views():
    tail, both = ms.jit(lambda x, a: (x + 1, a[1:])), ms.jit(lambda x: ((y := x * 2), y[1:]))
    for _ in range(2):
        plain = np.ones(4)
        tail(ms.shard(A), plain)[1][0] = 5
        whole, part = both(plain)
        part[1] = 0
        assert (plain.tolist(), whole.tolist()) == ([1, 5, 1, 1], [2, 10, 0, 2])


@simulated
def test_views_and_writes_are_tracked_across_calls():
    rows, bump = ms.jit(lambda x: x[1:].T), ms.jit(lambda x: x.__iadd__(1))
    for _ in range(2):
        x = ms.zeros((7, 5), sharding=ms.Sharding(ms.make_mesh((-1,), ("x",)), None, "x"))
        flat, view = ms.jit(np.ravel)(x), rows(x)
        assert view._alias == x[1:].T._alias
        assert not flat.gather().any()
        bump(view)
        assert x.sum() == 30
        with pytest.raises(ms.ShardingError, match="out of date"):
            bump(flat)
    second, y = ms.jit(lambda a, b: b[1:]), x.copy()
    second(x, x)
    assert second(x, y)._alias.memory is y._alias.memory
    with pytest.raises(ValueError, match="read-only"):
        bump(np.broadcast_to(x, x.shape))


@simulated
def test_overlap_is_part_of_the_key():
    def f(a, b):
        a[...] = b[::-1] + 1
        return a + b

    compiled, x, y = ms.jit(f), ms.shard(A), ms.shard(A)
    assert not compiled.lower(x, y)._source.graph.overlaps
    compiled(x, y)
    blocks = [x.local.copy(), x.local.copy()]
    first, other, second = (ms.from_local(blocks[n], x.sharding) for n in (0, 1, 0))
    assert not compiled.lower(first, other)._source.graph.overlaps
    assert compiled.lower(first, second)._source.graph.overlaps
    for alias in (lambda x: x, lambda x: x[:], lambda x: ms.from_local(x.local, x.sharding)):
        x = ms.shard(A)
        assert compiled.lower(x, alias(x))._source.graph.overlaps
        assert_array_equal(compiled(x, alias(x)).gather(), 2 * (A[::-1] + 1))


@simulated
def test_captured_arrays_and_rebound_names():
    u, rate = ms.shard(A), 1
    top = u[:2]

    @ms.jit
    def f():
        top[...] += rate
        return u * 1

    f()
    u *= 2
    assert_array_equal(f().gather()[:2], (A[:2] + 1) * 2 + 1)
    diagonal = np.diagonal(u)
    rate = 10
    assert_array_equal(f().gather()[:2], (A[:2] + 1) * 2 + 11)
    with pytest.raises(ms.ShardingError, match="out of date"):
        diagonal.sum()
    old, u, top, diagonal = weakref.ref(u._value), ms.shard(-A), ms.shard(A), None
    gc.collect()
    assert old() is None
    assert_array_equal(f().gather(), -A)


@simulated
def test_the_checking_mode_follows_a_changed_capture(checking_mode):
    rates = [1.0]
    f, x = ms.jit(lambda x, dt: x * rates[0] * dt), ms.shard(A)
    for rates[0] in (1.0, 2.0):
        assert_array_equal(f(x, 3.0).gather(), A * rates[0] * 3)


@simulated
def test_the_errors_of_lower_name_the_line_and_the_way_out():
    x, leaked = ms.shard(A), []
    for f in (lambda x: 1 if x.sum() > 0 else 2, lambda x: x.local, lambda x: np.nonzero(x)):
        with pytest.raises(TypeError, match=r"(?s)test_calls.py:\d+: .*(where|shard_map)"):
            ms.jit(f).lower(x)
    ms.jit(lambda x, dt: leaked.extend([x + 1, dt * 2])).lower(x, 0.5)
    assert "float64[7,5]" in repr(leaked[0])
    assert "traced" in repr(leaked[1])
    for value in leaked:
        for use in (lambda v: x + v, lambda v: v * 2, ms.jit(lambda v: x + v)):
            with pytest.raises(TypeError, match=r"test_calls.py:\d+: .* has returned"):
                use(value)


class Leapfrog:
    def __init__(self):
        self.old, self.new, self.t, self.rate = ms.shard(A), ms.shard(-A), 0.0, 1.0

    def swap(self):
        self.old[1:] += self.new[:-1]
        self.old, self.new = self.new, self.old

    def tick(self):
        self.t += 0.5
        self.new[...] += self.t

    def slope(self):
        return self.rate * self.old

    def push(self):
        self.new[...] += self.slope()


def stepped(how, decorate):
    model, rng, tally = Leapfrog(), np.random.default_rng(0), np.zeros(5)
    np.random.seed(0)  # noqa: NPY002

    def noise():
        return rng.random(5)

    steps = {
        "draw": lambda m: np.add(m.new, noise(), out=m.new),
        "rand": lambda m: np.add(m.new, np.random.rand(5), out=m.new),  # noqa: NPY002
        "write": lambda m: np.add(m.new, np.add(tally, 1, out=tally), out=m.new),
    }
    step = decorate(steps.get(how) or getattr(Leapfrog, how))
    for model.rate in (1.0, 2.0, 2.0, 3.0):
        step(model)
    return model.new.gather()


@pytest.mark.parametrize("how", ["swap", "tick", "draw", "rand", "write"])
def test_a_function_that_changes_its_surroundings_does_so_at_every_call(how):
    def run():
        assert_array_equal(stepped(how, ms.jit), stepped(how, lambda f: f))

    ms.simulate(run, ranks=1)


@simulated
def test_an_attribute_that_another_method_reads_is_watched():
    assert_array_equal(stepped("push", ms.jit), stepped("push", lambda f: f))


@simulated
def test_a_power_of_a_numpy_number():
    f, x = ms.jit(lambda x, dx: x / dx**2), ms.shard(A)
    for dx in np.array([0.5, 0.25]):
        assert_array_equal(f(x, dx).gather(), A / dx**2)

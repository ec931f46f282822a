"""Fused loops give what NumPy gives, with the kernels and the messages that an expert would write."""

import numpy as np
import pytest
from support import draw
from support.differential import assert_matches, peak
from support.loops import pretend

import mpishard as ms
from mpishard.ops.loops.codegen.compiled import Table
from mpishard.ops.loops.sweeps import tiling

SHAPE = (9, 8)


@pytest.fixture(params=["small", "large"])
def _sizes(request, monkeypatch):
    pretend(monkeypatch, request.param)


def jacobi(u):
    u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4


def random_program(seed):
    """Small integers keep every sum exact, in whatever order."""

    def program(*arrays):
        rng = np.random.default_rng(seed)
        shape = tuple(length - rng.integers(4) for length in SHAPE)
        terms, results = [], []

        def window():
            x = draw.pick(rng, arrays)
            if rng.random() < 0.1:
                x = x[::-1]
            starts = [rng.integers(whole - n + 1) for whole, n in zip(SHAPE, shape)]
            return x[tuple(slice(at, at + n) for at, n in zip(starts, shape))]

        def term():
            return draw.pick(rng, terms) if terms and rng.random() < 0.5 else window()

        for _ in range(rng.integers(2, 12)):
            a, b = term(), term()
            match rng.integers(11):
                case 0 | 1:
                    terms.append(a - b + 1)
                case 2:
                    terms.append(np.maximum(a, b[1]) % 7 * 2 - term())
                case 3:
                    terms.append(np.roll(a, rng.integers(-3, 4, 2).tolist(), (0, 1)) + b)
                case 4:
                    a += b
                case 5:
                    window()[...] = a + b - window()
                case 6:
                    a[...] = b
                case 7:
                    np.copyto(a, b + 2, where=term() > 40)
                case 8:
                    results.append((a + b).sum(draw.pick(rng, [0, 1, (0, 1)]), keepdims=True))
                case 9:
                    terms.append(a - b.max(0))
                case 10:
                    results.append(a.min(1) + 1)
        return (*results, *(each + 0 for each in terms if rng.random() < 0.4))

    return program


@pytest.mark.spmd(1, 4, algorithms=[""], real=False)
@pytest.mark.usefixtures("_sizes")
def test_random_stencils_and_updates():
    for seed in range(4 * draw.ROUNDS):
        seed += 1000 * (tiling.LEAST_SPARED_BYTES == 0) + 10_000 * ms.rank_count()
        rng = np.random.default_rng(seed)
        plain = [draw.array(rng, SHAPE, "i8") for _ in range(2)]
        arrays, sharding = [], None
        for a in plain:
            if sharding is None or rng.random() < 0.3:
                mesh = draw.mesh(rng, ms.rank_count())
                sharding = draw.sharding(rng, mesh, SHAPE, halo=rng.random() < 0.2)
            arrays.append(ms.shard(a, sharding))
        program = random_program(seed)
        assert_matches(ms.jit(program)(*arrays), program(*plain))
        assert_matches(arrays, plain)


def tiled(a):
    return ms.shard(a, ms.Sharding(ms.make_mesh((-1, -1), ("y", "x")), "y", "x"))


def elements(shape=SHAPE, dtype="f8", seed=0):
    return draw.array(np.random.default_rng(seed), shape, dtype)


def loops_and_steps(function, *arrays):
    """The loops over more than a row of elements, and all steps."""
    instructions = ms.jit(function).lower(*arrays)._graph.instructions
    loops = [each for each in instructions if each.primitive.name == "fused"]
    large = [each for each in loops if np.prod(each.parameters["space"].shape) > max(SHAPE)]
    return large, [step.op for each in instructions for step in each.plan.steps]


def two_fields(u, v):
    changes = [f[2:] - f[:-2] + u[1:-1] * v[1:-1] for f in (u, v)]
    u[1:-1] += changes[0]
    v[1:-1] += changes[1]


def sweeps(p, f):
    source = np.exp(f[1:-1, 2:] - f[1:-1, :-2])
    for _ in range(2):
        p[1:-1, 1:-1] = p[2:, 1:-1] + p[:-2, 1:-1] - source


def laplacian(u):
    return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u


PLANS = {
    "lone": (lambda a: -a, 1, []),
    "chain": (lambda a, b: np.sqrt(a * b + 1) - a, 1, []),
    "siblings": (lambda a, b: (a + b, a - b), 1, []),
    "jacobi": (jacobi, 1, ["update_halo"]),
    "rolls": (laplacian, 1, ["update_halo"]),
    "two fields": (two_fields, 1, ["update_halo"]),
    "sweeps": (sweeps, 1, ["update_halo"]),
    "sum": (lambda a, b: ((a - b) * (a + 2) + b * b).sum(), 1, ["all_reduce"]),
    "standardise": (lambda x: (x - x.mean(0)) / x.std(0), 3, ["all_reduce"] * 2),
}


@pytest.mark.spmd(4, algorithms=[""], real=False)
@pytest.mark.parametrize("name", PLANS)
def test_the_plan_is_an_experts(name):
    function, count, steps = PLANS[name]
    plain = [elements(seed=seed) for seed in range(function.__code__.co_argcount)]
    arrays = list(map(tiled, plain))
    loops, found = loops_and_steps(function, *arrays)
    assert (len(loops), found) == (count, steps)
    result, wanted = ms.jit(function)(*arrays), function(*plain)
    assert_matches(arrays, plain, 1e-13)
    if wanted is not None:
        assert_matches(result, wanted, 1e-13)


@pytest.mark.spmd(1, algorithms=[""], real=False)
def test_only_a_costly_value_is_stored_for_a_second_loop():
    def stored(first):
        loops, _ = loops_and_steps(lambda a: (t := first(a)) / t.sum(), tiled(elements()))
        return [value.spec.shape for value in loops[0].results]

    assert stored(lambda a: a + 1) == [()]
    assert stored(np.exp) == [(), SHAPE]


@pytest.mark.spmd(2, algorithms=[""])
def test_jacobi_takes_no_temporary(monkeypatch):
    monkeypatch.setattr("mpishard.ops.loops.choice.WORTH_COMPILING", np.inf)
    a = elements((3000, 1000))  # Many strips of the fixed size.
    u, step = tiled(a), ms.jit(jacobi)
    step(u)
    assert peak(lambda: step(u)) < a.nbytes / ms.rank_count() / 3
    jacobi(a)
    jacobi(a)
    assert_matches(u, a)


def transposing(a, b):
    a[...] = b.T + 1


def rolling(a, b):
    a[...] = np.roll(b, 1, 0) + b


def shifting(a, b):
    a[1:] = b[:-1] + b[1:]


@pytest.mark.spmd(1, 2, algorithms=[""], real=False)
@pytest.mark.usefixtures("_sizes")
def test_arguments_that_overlap_are_read_first():
    for function in (transposing, rolling, shifting):
        a = elements((8, 8))
        x = tiled(a)
        ms.jit(function)(x, x[:])
        function(a, a[:])
        assert_matches(x, a)


@pytest.mark.spmd(3, algorithms=[""], real=False)
def test_an_update_rounds_and_masks_as_numpys():
    def update(narrow, wide):
        narrow += wide / 7
        np.divide(narrow, wide, out=narrow, where=wide != 0)
        np.add(narrow, 0.1, out=narrow, where=wide > 50)
        wide[...] = narrow * 3

    plain = [elements(dtype="f4"), elements(seed=1)]
    plain[1][0] = 0
    arrays = list(map(tiled, plain))
    with np.errstate(all="raise"):
        ms.jit(update)(*arrays)
    update(*plain)
    assert_matches(arrays, plain)


@pytest.mark.spmd(3, algorithms=[""], real=False)
def test_an_error_in_one_block_is_raised_on_every_rank():
    x = ms.shard(np.arange(2, dtype="i1"))  # The last rank has no elements.
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        ms.jit(lambda x: 1 / x + 1)(x)
    add = ms.jit(lambda x, n: x * x + n)
    assert_matches(add(x, 3), np.array([3, 4], "i1"))
    with pytest.raises(OverflowError):
        add(x, 300)


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_compiled_strips_move_every_operand_along():
    def step(u, v, column, rate):
        u[2:, 1:-1] = (u[:-2, 1:-1] + u[2:, 2:]) * rate + column[2:]
        v[2:, 1:-1] += u[2:, 1:-1]

    rng = np.random.default_rng(0)
    plain = [rng.random(shape) for shape in ((403, 500), (403, 500), (403, 1))]
    sharded = list(map(ms.shard, plain))
    ms.jit(step)(*sharded, 0.3), step(*plain, 0.3)
    for found, wanted in zip(sharded, plain):
        np.testing.assert_array_equal(found.gather(), wanted)


@pytest.mark.spmd(1, algorithms=[""], real=False)
@pytest.mark.parametrize(
    ("shape", "lag"), [((100_003,), 9000), ((19, 3, 3001), 1), ((2, 37, 1500), 4)]
)
def test_compiled_strips_lag_reduce_and_warn(monkeypatch, shape, lag):
    axis = int(shape[0] == 2)
    early, late = ((*[slice(None)] * axis, each) for each in (slice(-lag), slice(lag, None)))

    def step(u, v):
        ratio = u[early] / v[late]
        u[late] = ratio
        return (ratio > 1).sum()

    replays, run = [], Table.run
    monkeypatch.setattr(Table, "run", lambda table: replays.append(table) or run(table))
    plain = list(np.random.default_rng(0).random((2, *shape)))
    plain[1][late].flat[20_000] = 0
    sharded = list(map(ms.shard, plain))
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        found = ms.jit(step)(*sharded)
    with np.errstate(divide="ignore"):
        assert found == step(*plain)
    np.testing.assert_array_equal(sharded[0].gather(), plain[0])
    assert replays

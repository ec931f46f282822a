"""Each fold happens where it may, and not where a write or a result would show it."""

import numpy as np
import pytest
from support import draw
from support.graphs import checked, names

import mpishard as ms

simulated = pytest.mark.spmd(3, algorithms=[""], real=False)
A = np.arange(35.0).reshape(7, 5) % 11


def lying(x, *axes, **options):
    return x.reshard(ms.Sharding(x.mesh, *axes, **options))


def by_rows(a=A):
    return ms.shard(a, ms.Sharding(ms.make_mesh((-1,), ("x",)), "x"))


def folded(function, a=A):
    return names(checked(function, by_rows(a)))


@pytest.mark.spmd(2, algorithms=[""])
def test_standardizing_takes_two_reductions_and_only_ufuncs(ranks):
    found = folded(lambda x: (x - x.mean(0)) / x.std(0)).split()
    assert found.count("reduce") == 2
    assert set(found) == {"reduce", "slice", "divide", "subtract", "multiply", "sqrt"}


@simulated
def test_element_functions_are_inlined(ranks):
    assert folded(lambda x: x.mean(0), A.astype("f4")) == "reduce divide cast"
    assert folded(lambda x: x.var(0, ddof=1)) == "reduce divide subtract multiply reduce divide"
    assert folded(lambda x: x.clip(2, 7.5), A.astype("i2")) == "cast maximum minimum"
    assert folded(lambda x: x.clip(max=3, out=x)) == "minimum copyto"
    choose = lambda x: np.select([x < 2, x < 6], [x, 1], -1)  # noqa: E731
    assert folded(choose, A.astype("f4")) == "less less where where"


@simulated
def test_element_functions_stay_where_inlining_would_show(ranks):
    assert folded(lambda x: x.clip(-1, 300), A.astype("u1")) == "clip"
    assert "_squared_distance" in folded(lambda x: x.var(0), A * (1 + 2j))
    assert "quiet_ratio" in folded(lambda x: np.nanmean(x, 0))


@simulated
def test_dead_code(ranks):
    def dropped(x):
        x.sum()
        t = x * 2
        t[1:] += np.sin(x[1:])
        return x + 1

    def written_late(x):
        t = x * 2
        t[0] = 1
        x[...] = t
        t[1] = 2

    assert folded(dropped) == "add"
    assert folded(written_late) == "multiply slice copyto copyto"


@simulated
def test_common_subexpressions(ranks):
    def source_written(x):
        before = x * 2
        x[1:][::2] = 1
        return before + x * 2

    def result_written(x):
        a, b = x * 2, x * 2
        a += 1
        return a * b

    assert folded(lambda x: (x * 2 + 1) * (x * 2 + 1)) == "multiply add multiply"
    assert folded(lambda x: x.sum(0, keepdims=True) + x.sum(0)) == "reduce slice add"
    assert folded(source_written).count("multiply") == 2
    assert folded(result_written).count("multiply") == 3
    assert folded(lambda x: (x * 2, x * 2)) == "multiply multiply"
    assert folded(lambda x: np.copysign(x, 0.0) - np.copysign(x, -0.0)).count("copysign") == 2
    assert folded(lambda x: x * 2 + x * 2.0, A.astype("i1")).count("multiply") == 2


@simulated
def test_fillings_become_operands(ranks):
    def written(x):
        t = np.ones_like(x)
        t[2] = 5
        return x + t

    assert folded(lambda x: x + ms.ones(x.shape), A.astype("f4")) == "add"
    assert folded(lambda x: np.zeros_like(x)[1:] - x[1:]) == "slice subtract"
    assert folded(lambda x: x * ms.full(x.shape, np.arange(5))) == "multiply"
    assert folded(lambda x: x[0] + np.ones_like(x)) == "slice full add"
    assert "full" in folded(written)


@simulated
def test_views_and_self_assignments(ranks):
    def increment(x):
        x[1:] += 1

    def shift(x):
        x[1:] = x[:-1]

    assert folded(increment) == "slice add"
    assert folded(shift) == "slice slice copyto"
    assert folded(lambda x: -x[:][...].T.T.astype(float)) == "negative"
    assert folded(lambda x: -x[1:][None, ::-2][0, 1:, 3]) == "slice negative"


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_drawn_chains_of_slices(ranks):
    rng = np.random.default_rng(0)
    entries = [None, 0, -1, *np.s_[:, 1:, :-1, ::-1, ::2, -2::-2, 5:]]
    for _ in range(8 * draw.ROUNDS):
        a = np.arange(210.0).reshape(5, 7, 6)
        x = ms.shard(a, draw.sharding(rng, draw.mesh(rng, ranks), a.shape))
        first, second = ((draw.pick(rng, entries), draw.pick(rng, entries), ...) for _ in range(2))
        try:
            a[first][second]
        except IndexError:
            continue
        checked(lambda x: x[first][second], x)


@simulated
def test_copies(ranks):
    def source_written(x):
        old = x.copy()
        x += 1
        return old * x

    def copy_written(x):
        new = x.copy()
        new += 1
        return new * x

    assert folded(lambda x: -x.copy().reshard(x.sharding)) == "negative"
    assert folded(lambda x: x.copy()) == "cast"
    assert folded(lambda x: (x + 1).copy().copy()) == "add"
    assert folded(lambda x: x.sum()) == "reduce"
    assert folded(source_written) == folded(copy_written) == "cast add multiply"
    assert "cast" in folded(lambda x: -x[:, ::2].copy().view("i4"))


@simulated
def test_reshards(ranks):
    def written_between(x):
        stop = lying(x, None, "x")
        x += 1
        return lying(stop, "x")

    assert folded(lambda x: lying(x, None, "x") * lying(x, None, "x")) == "reshard multiply"
    assert folded(lambda x: lying(lying(x), None, "x")) == "reshard"
    assert folded(lambda x: -lying(lying(x), "x")) == "negative"
    assert folded(written_between) == "reshard add reshard"
    assert folded(lambda x: lying(lying(x), partial="x")) == "reshard reshard"
    thin = ms.shard(A, ms.Sharding(ms.make_mesh((-1, 1), ("x", "y")), "x"))
    assert names(checked(lambda x: -lying(x, "x", "y"), thin)) == "reshape negative"
    # Gathering the slices of a partial array does not give that array.
    graph = checked(lambda x: -lying(lying(lying(x, partial="x"), "x")), by_rows())
    assert names(graph) == "reshard reshard negative"


@pytest.mark.spmd(2, algorithms=[""], real=False)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i2"])
def test_only_exact_reciprocals_replace_a_division(dtype):
    step = ms.jit(lambda x: (x / 4, x / 3))
    tiny = np.finfo(dtype).smallest_subnormal if dtype[0] == "f" else 1
    a = np.concatenate([np.arange(9) * tiny, np.arange(50)]).astype(dtype)
    for found, wanted in zip(step(ms.shard(a)), (a / 4, a / 3)):
        np.testing.assert_array_equal(found.gather(), wanted, strict=True)
    assert str(step.lower(ms.shard(a))).count(" * ") == (dtype[0] == "f")


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_an_unused_result_keeps_its_error():
    @ms.jit
    def check(a, index):
        np.linalg.cholesky(a)
        ms.fori_loop(0, 2, lambda _, row: row[index], a[0])

    check(ms.eye(3), ms.arange(3))
    with pytest.raises(np.linalg.LinAlgError):
        check(-ms.eye(3), ms.arange(3))
    with pytest.raises(IndexError):
        check(ms.eye(3), ms.arange(3) + 1)

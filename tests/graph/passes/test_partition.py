"""Reductions stay pending, small ones share a message, and an operand moves once."""

import numpy as np
import pytest
from support import draw
from support.differential import assert_matches

import mpishard as ms

A = np.arange(35.0).reshape(7, 5) % 11 - 3
B = np.arange(35.0).reshape(7, 5) % 4


def on(*counts):
    return pytest.mark.spmd(*counts, algorithms=[""], real=False)


def sent(function, *arrays, shardings=None):
    """The steps of a compiled call, whose results and writes are checked against NumPy."""
    copies = [a.copy() for a in arrays]
    given = [ms.asarray(a.copy(), sharding=s) for a, s in zip(arrays, shardings or [None] * 9)]
    with ms.profile() as profile:
        found = ms.jit(function)(*given)
    assert_matches(found, function(*copies), rtol=1e-12)
    assert_matches(given, copies, rtol=1e-12)
    return profile.events


def ops(*arguments, **options):
    return [event.op for event in sent(*arguments, **options)]


@pytest.mark.spmd(2)
def test_small_reductions_of_any_dtype_and_kind_share_a_message():
    def several(x, y, z):
        return (x > 6).any(), x.sum() / 2, y.max(), z.min(0), (1j * x).sum()

    assert ops(several, A, B.astype("i1"), A.astype("f4")) == ["all_reduce"]


@on(3)
def test_sums_of_sums_and_maxima_of_maxima_send_one_number():
    for function in (
        lambda x, y: x.sum() + y.sum(),
        lambda x, y: -x.sum() - y.sum() + (x * y).sum(),
        lambda x, y: np.maximum(x.max(), y.max()),
    ):
        assert [(e.op, e.bytes_received) for e in sent(function, A, B)] == [("all_reduce", 16)]


@on(3)
def test_what_is_not_linear_waits_for_the_total():
    def read_twice(x, y):
        total = x.sum(0)
        return total + y.sum(0), total

    def written(x, y):
        total = x.sum(0)
        total[1:] = 0
        return total + y.sum(0)

    for function in (
        lambda x, y: (x.sum() + 1) + y.sum(),
        lambda x, y: x.max() + y.max(),
        lambda x, y: np.maximum(-x.max(), y.max()),
        lambda x, y: np.maximum(x.sum(), y.sum()),
        lambda x, y: x.sum() + y.sum(0),
        lambda x, y: (40 * y).astype("i1").sum(dtype="i1") + x.sum(),
        read_twice,
        written,
    ):
        assert ops(function, A, B) == ["all_reduce"]


@on(2)
def test_large_sums_are_scaled_as_terms_unless_that_could_overflow():
    x, y = np.ones((2, 600)), np.ones((2, 600))
    assert ops(lambda x, y: x.sum(0) / 4 - 0.5 * y.sum(0), x, y) == ["all_reduce"]
    x[0], x[1] = 1e308, -1e308
    sent(lambda x, y: 10 * x.sum(0) + y.sum(0), x, y)
    sent(lambda x, y: y.sum(0) + 2 / y.sum(0), x, y)


@on(3)
def test_a_sum_and_a_reshard_are_one_reduce_scatter():
    x = ms.asarray(A)
    split = ms.Sharding(x.mesh, *x.mesh.names)
    with ms.profile() as profile:
        found = ms.jit(lambda x: x.sum(0).reshard(split))(x)
    assert [event.op for event in profile.events] == ["reduce_scatter"]
    assert_matches(found, A.sum(0))


@on(4)
def test_a_column_then_row_parallel_network_has_one_all_reduce():
    mesh = ms.make_mesh((4,), ("m",))
    shardings = [ms.Sharding(mesh), ms.Sharding(mesh, None, "m"), ms.Sharding(mesh, "m")]
    arrays = A, np.tile(B.T, 4), np.tile(A, (4, 1))
    found = ops(lambda x, w, v: np.maximum(x @ w, 0) @ v, *arrays, shardings=shardings)
    assert found == ["all_reduce"]


@on(3)
def test_a_reduction_waits_only_where_effects_allow():
    def overwritten(x, y):
        first = x.sum()
        y += x * first
        x[1:] = 2
        return x.max()

    def dependent(x, y):
        x -= y.max()
        return x[1:].sum(0)

    assert ops(lambda x, y: (x / x.sum(), y / y.max()), A, B) == ["all_reduce"]
    assert ops(lambda x, y: (x.std(0), y.std(0)), A, B) == ["all_reduce"] * 2
    assert ops(overwritten, A, B) == ["all_reduce"] * 2
    assert ops(dependent, A, B) == ["all_reduce"] * 2


@on(2)
def test_an_operand_moves_once_until_it_is_written():
    def rewritten(x, y):
        first = x + y
        y[1:] *= 2
        return first, x * y

    mesh = ms.make_mesh((2,), ("m",))
    shardings = [ms.Sharding(mesh, "m"), ms.Sharding(mesh, None, "m")]
    assert ops(lambda x, y: (x + y, x * y), A, B, shardings=shardings) == ["all_to_all"]
    assert ops(rewritten, A, B, shardings=shardings) == ["all_to_all"] * 2


@on(4)
def test_any_layout_gives_numpys_answer():
    def mixed(x, y):
        return (
            x.sum(0) - y.sum(0),
            x.max(-1, initial=3),
            y.sum() + x.sum(),
            (y > 50).any(0),
            x.T @ y,
        )

    rng, ranks = np.random.default_rng(5), ms.zeros(1).mesh.size
    for _ in range(3 * draw.ROUNDS):
        mesh, shape = draw.mesh(rng, ranks), (draw.pick(rng, [0, 1, 3, 7]), draw.pick(rng, [1, 5]))
        arrays = [draw.array(rng, shape, draw.pick(rng, ["f8", "i8", "i2"])) for _ in "xy"]
        shardings = [draw.sharding(rng, mesh, shape, halo=rng.random() < 0.3) for _ in "xy"]
        sent(mixed, *arrays, shardings=shardings if rng.random() < 0.5 else shardings[:1] * 2)

import numpy as np
import pytest
from support import draw
from support.differential import assert_matches, check, received, scattered

import mpishard as ms
from mpishard import Sharding, collectives

pytestmark = pytest.mark.spmd(algorithms=[""], real=False)
SCIPY_MODES = {
    "wrap": "wrap",
    "edge": "nearest",
    "reflect": "mirror",
    "symmetric": "reflect",
    None: "constant",
}


def line():
    mesh = ms.make_mesh((-1,), ("x",))
    return mesh, Sharding(mesh, "x")


@pytest.mark.host
def test_filters_give_what_they_give_on_the_whole_array():
    ndimage = pytest.importorskip("scipy.ndimage")
    rng = np.random.default_rng(ms.rank_count())
    for _ in range(3 * draw.ROUNDS):
        a = draw.array(rng, (*draw.shape(rng, least=1)[:1], 7), "f8")
        sharding = draw.sharding(rng, draw.mesh(rng, ms.rank_count()), a.shape)
        boundary, mode = draw.pick(rng, list(SCIPY_MODES.items()))

        def filters(block, weights, size):
            blurred = ndimage.correlate(block, weights, mode=mode)
            return blurred, ndimage.maximum_filter(block, size, mode=mode).astype("i2")

        weights = draw.array(rng, (3,) * a.ndim, "f8")
        mapped = ms.shard_map(
            filters,
            (sharding, Sharding(sharding.mesh) if a.shape != weights.shape else None, None),
            (sharding, sharding),
            halo=2,
            boundary=boundary,
        )
        found = mapped(scattered(rng, a), weights, 5)
        assert_matches(found, filters(a, weights, 5))
        assert found[0].sharding == sharding


@pytest.mark.spmd(3, algorithms=[""], real=False)
def test_only_dimensions_that_still_have_ghost_cells_are_cropped():
    mesh, rows = line()
    a = np.arange(35.0).reshape(7, 5) ** 2
    padded = np.pad(a, 1, "wrap")

    def f(block):
        return block[2:] - block[:-2], np.stack([block, -block]), block[:, 1:-1].sum(axis=1)

    outs = rows, Sharding(mesh, None, "x"), rows
    found = ms.shard_map(f, rows, outs, halo=1, boundary="wrap")(a)
    assert_matches(found, ((padded[2:] - padded[:-2])[:, 1:-1], np.stack([a, -a]), a.sum(axis=1)))


@pytest.mark.spmd(2, 3, algorithms=[""])
def test_partial_results_collectives_indices_and_learnt_shapes():
    mesh, rows = line()
    a = np.arange(10.0)
    x = ms.shard(a, rows)

    def f(block, scale, index):
        total, odd = collectives.all_reduce(block.sum(), mesh, "x"), block[block % 3 == 1]
        block *= scale
        return block.sum(), block / total, odd, np.arange(index[0].start, index[0].stop)

    outs = Sharding(mesh, partial="x"), rows, rows, rows
    found = ms.shard_map(f, rows, outs, with_index=True)(x, 2)
    assert_matches(
        [each.gather() for each in found], [np.array(90.0), 2 * a / 45, a[1::3], np.arange(10)]
    )
    assert_matches(x, a)


@pytest.mark.spmd(2, 3, algorithms=[""])
@pytest.mark.parametrize("collectives_first", [0, 1, 2])
def test_an_error_on_one_rank_is_raised_on_all(collectives_first):
    mesh, rows = line()

    def f(block):
        for number in range(3):
            if mesh.rank == 1 and number == collectives_first:
                raise KeyError("only here")
            if number < 2:
                collectives.all_reduce(np.ones(2), mesh, "x")
        return block

    with pytest.raises(KeyError, match="only here"):
        ms.shard_map(f, rows, rows)(np.ones(5))
    assert collectives.all_reduce(np.ones(2), mesh, "x")[0] == mesh.size


@pytest.mark.spmd(3, algorithms=[""], real=False)
def test_misuse_is_named():
    mesh, rows = line()
    x = ms.ones(6, sharding=rows)
    for f, options, words in [
        (lambda b: (b, b), {}, "a tuple of 2"),
        (lambda b: None, {}, "Return a plain block"),
        (lambda b: b[1:], {"out_shapes": 6}, "must have shape"),
        (lambda b: b.astype("if"[mesh.rank == 1]), {}, "differ in dtype"),
        (
            lambda b: b if mesh.rank else collectives.all_reduce(b, mesh, "x"),
            {},
            "more collectives",
        ),
    ]:
        with pytest.raises((ms.ShardingError, ms.MismatchError), match=words):
            ms.shard_map(f, rows, rows, **options)(x)
    with pytest.raises(ms.ShardingError, match="2 arguments"):
        ms.shard_map(np.add, (rows,), rows)(x, x)


@pytest.mark.spmd(1, algorithms=[""], real=False)
def test_a_failure_that_leaves_a_recv_waiting_is_reported():
    def program():
        mesh, rows = line()
        ms.shard_map(
            lambda b: collectives.recv(b, mesh, "x", 1) if not mesh.rank else 1 / 0, rows, rows
        )(np.ones(2))

    with pytest.raises(ZeroDivisionError):
        ms.simulate(program, 2)


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_only_ghost_cells_move():
    _, rows = line()
    x = ms.zeros((2048, 1024), sharding=rows)
    assert received(lambda: ms.shard_map(np.negative, rows, rows)(x)) == 0
    assert received(lambda: ms.shard_map(np.negative, rows, rows, halo=[1])(x)) == 2 * 8192


def test_functions_along_and_over_axes():
    rng = np.random.default_rng(ms.rank_count())
    for _ in range(2 * draw.ROUNDS):
        a = draw.array(rng, (3, *draw.shape(rng)[:2]), "i8")
        axis = int(rng.integers(-a.ndim, a.ndim))
        f = draw.pick(rng, [np.sort, np.sum, lambda v: np.outer(v, [0.5, 2])])
        check(rng, lambda x: np.apply_along_axis(f, axis, x), a)
        check(rng, lambda x: np.apply_over_axes(np.sum, x[None], [0, axis]), a)

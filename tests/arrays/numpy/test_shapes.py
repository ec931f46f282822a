"""Views that change the axes, and reshapes."""

import numpy as np
import pytest
from support import draw
from support.differential import assert_matches, check, peak, received

import mpishard as ms

MIB = 1 << 20
simulated = pytest.mark.spmd(algorithms=[""], real=False)


def refactored(rng, size):
    """Another shape of this size."""
    if not size:
        return tuple(rng.permutation([0, 3, 1][: rng.integers(1, 4)]).tolist())
    shape = []
    for _ in range(rng.integers(4)):
        shape.append(draw.pick(rng, [n for n in range(1, size + 1) if size % n == 0]))
        size //= shape[-1]
    return (*shape, draw.pick(rng, [size, size, size, -1]))


def some_view(rng, ndim):
    steps = tuple(slice(None, None, draw.pick(rng, [1, 1, 1, 2, -1])) for _ in range(ndim))
    order = rng.permutation(ndim) if rng.random() < 0.4 else range(ndim)
    return lambda x: x[(*steps, ...)].transpose(*order)


@simulated
def test_views_of_the_axes(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(2 * draw.ROUNDS):
        a = draw.array(rng, draw.shape(rng))
        i, j, k = rng.integers(-a.ndim - 1, a.ndim + 1, 3).tolist()
        wider = (2, *(draw.pick(rng, [0, 3]) if n == 1 else n for n in a.shape))
        views = [
            lambda x: (x.transpose(), x.transpose(None), np.permute_dims(x, range(x.ndim))),
            lambda x: x.transpose(i, j),
            lambda x: (x.mT, np.linalg.matrix_transpose(x), np.fliplr(x), np.flipud(x)),
            lambda x: (x.swapaxes(i, j), np.moveaxis(x, i, j)),
            lambda x: np.moveaxis(x, (i, j), (k, 0)),
            lambda x: np.rollaxis(x, i, j),
            lambda x: (np.expand_dims(x, i), np.expand_dims(x, (j, k))),
            lambda x: (x.squeeze(), x[..., :1].squeeze(i)),
            lambda x: (np.atleast_1d(x), np.atleast_2d(x, 1), np.atleast_3d(x)),
            lambda x: (np.flip(x), np.flip(x, i)),
            lambda x: np.rot90(x, k, (i, j)),
            lambda x: (np.broadcast_to(x, wider), np.broadcast_to(x[..., :1], (*x.shape[:-1], 4))),
            lambda x: np.broadcast_arrays(x[None], np.ones(wider), x[..., :1]),
            lambda x: (np.array_split(x, 3, i), np.split(x, [k, 2, 20], i)),
            lambda x: np.split(x, k, i),
            lambda x: (np.hsplit(x, [1]), np.vsplit(x, [2]), np.dsplit(x, 1)),
            lambda x: getattr(np, "unstack", np.flip)(x[:2], axis=0),
        ]
        for number in rng.permutation(len(views))[:8]:
            check(rng, views[number], a)


@simulated
def test_reshapes(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(8 * draw.ROUNDS):
        a = draw.array(rng, draw.shape(rng, least=rng.random() < 0.9))
        view, order = some_view(rng, a.ndim), draw.pick(rng, "CCCF")
        shape = refactored(rng, view(a).size + (rng.random() < 0.05))
        check(rng, lambda x: np.reshape(view(x), shape, order), a)


@simulated
def test_a_write_to_a_reshape_shows_where_numpy_shows_it_or_raises(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(8 * draw.ROUNDS):
        a = draw.array(rng, draw.shape(rng, least=1), "i4")
        mesh = draw.mesh(rng, ranks)
        x = ms.shard(a, draw.sharding(rng, mesh, a.shape, halo=rng.random() < 0.15))
        wanted, found = a, x
        for _ in range(2):
            view, order = some_view(rng, wanted.ndim), draw.pick(rng, "CCFAK")
            shape = refactored(rng, view(wanted).size)
            change = draw.pick(rng, ["ravel", "flatten"] + ["reshape"] * 4 * (order != "K"))
            arguments = [shape] * (change == "reshape")
            wanted, found = (
                getattr(view(each), change)(*arguments, order=order) for each in (wanted, found)
            )
        wanted += 100
        found += 100
        assert_matches(found, wanted)
        try:
            assert_matches(x, a)
        except ms.ShardingError:
            assert np.shares_memory(a, wanted)


@pytest.mark.spmd(3, algorithms=[""])
def test_true_views_and_linked_copies():
    x = ms.shard(np.arange(24).reshape(6, 4))
    x.reshape(3, 2, 2, 2, copy=False)[1] = 0
    x.ravel()[-1] = 7
    assert (x[2, 0], x[3, 3], x[5, 3]) == (0, 0, 7)
    with pytest.raises(ValueError, match="copy=False"):
        x.reshape(4, 6, copy=False)
    linked = x.reshape(4, 6)
    linked[0] = 1
    with pytest.raises(ms.ShardingError, match="out of date"):
        x + 1
    wide = np.broadcast_to(linked, (2, 4, 6))
    linked[3] = 5
    assert wide[1, 3, 0] == 5
    with pytest.raises(ValueError, match="read-only"):
        wide.reshape(2, 2, 2, 6)[0] = 1


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_reshapes_move_little_and_stay_even():
    u, block = ms.ones((2048, 1024)), 4 * MIB

    def views():
        return (
            u.ravel().reshape(-1, 8),
            u.reshape(1024, 2, 512, 2),
            np.broadcast_to(u, (9, *u.shape)),
        )

    assert received(views) == 0
    assert peak(views) < MIB / 4
    assert received(lambda: u[1:].reshape(1024, 2047)) <= 2 * 2047 * 8
    two_rows = u.reshape(2, -1)
    for reshape in (u.T.ravel, two_rows.ravel, lambda: u.T.reshape(512, -1)):
        assert peak(reshape) < 3.2 * block
        assert reshape().local.nbytes == block
    for row in (u[0], u[:1]):
        assert received(lambda: np.broadcast_to(row, u.shape) + u) == 1024 * 8

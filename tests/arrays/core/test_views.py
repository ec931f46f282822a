import numpy as np
import pytest
from support import draw
from support.differential import assert_matches, check, peak, received

import mpishard as ms

MIB = 1 << 20


def basic_index(rng, shape):
    def end(n):
        return None if rng.random() < 0.4 else int(rng.integers(-n - 1, n + 2))

    entries = []
    for n in shape:
        entries += [None] * (rng.random() < 0.1)
        step = draw.pick(rng, [None, None, 1, 2, 3, -1, -2])
        entries.append(
            int(rng.integers(-n, n + 1)) if rng.random() < 0.25 else slice(end(n), end(n), step)
        )
    cut = int(rng.integers(len(entries) + 1))
    return draw.pick(rng, [tuple(entries), tuple(entries[:cut]), (..., *entries[cut:])])


@pytest.mark.spmd
def test_slices_read_and_write_as_in_numpy(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(15 * draw.ROUNDS):
        a = draw.array(rng, draw.shape(rng))
        index = basic_index(rng, a.shape)

        def write(x, y):
            x[index] = y[index]

        check(rng, lambda x: x[index], a)
        check(rng, write, a, draw.array(rng, a.shape, a.dtype))


@pytest.mark.spmd
@pytest.mark.parametrize("shape", [(8,), (300_000,), (401, 403)])
def test_overlapping_updates_read_the_old_values(ranks, shape):
    rng = np.random.default_rng(ranks)

    def update(x):
        x[1:] += x[:-1]
        x[..., :-2] = x[..., 2:]
        x[::-1] -= x
        x[1:-1] = (x[:-2] + x[2:]) * x[1:-1]
        np.add(x[2:], x[:-2], out=x[1:-1])

    a = rng.integers(0, 9, shape)
    check(rng, update, a)
    x, y = ms.shard(a), ms.shard(a)
    update(x)
    ms.jit(update)(y)  # The middle one of three ranks is its own mirror image.
    update(a)
    assert_matches([x, y], [a, a])


@pytest.mark.spmd(4, algorithms=[""])
def test_views_and_edges_cost_almost_nothing():
    u = ms.ones((2048, 1024))
    row = 1024 * 8

    def edges():
        u[0] = u[1]
        u[:, -1] = 0

    def jacobi():
        u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4

    assert received(lambda: (edges(), u[::-3, 5:], u.T + 1, u * u)) == 0
    assert peak(lambda: (edges(), u[::-3, 5:], u.T)) < MIB / 4
    assert received(jacobi) <= 5 * row
    assert peak(jacobi) < 2.2 * 4 * MIB


@pytest.mark.spmd(algorithms=[""])
def test_a_slice_of_one_element_keeps_its_dimensions():
    x = ms.ones((1, 6), sharding=ms.Sharding(ms.make_mesh((-1,), ("x",)), None, "x"))[:, :1]
    assert (x.shape, x.local.ndim) == ((1, 1), 2)
    assert_matches(x.reshard(x.sharding), np.ones((1, 1)))

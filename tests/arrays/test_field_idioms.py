"""Single lines from simulation codes: NumPy's answer, and no more movement than they need."""

import numpy as np
import pytest
from support import draw
from support.differential import check, received

import mpishard as ms

simulated = pytest.mark.spmd(algorithms=[""], real=False)
on_four_ranks = pytest.mark.spmd(4, algorithms=[""], real=False)


@simulated
def test_receivers_can_be_stored_in_a_plain_array(ranks):
    def record(p):
        traces = np.zeros((3, 3))
        traces[0], traces[1] = p[[0, 4, 7], [1, 1, 5]], p[[7, 0, 3], 2]
        traces[2] = np.take(p, [47, 0, 20])
        return traces

    check(np.random.default_rng(ranks), record, np.arange(48.0).reshape(8, 6))


@on_four_ranks
def test_rows_and_many_elements_stay_split():
    x = ms.shard(np.arange(40_000.0))
    assert any(x[np.arange(x.size)[::-1]].sharding.axes)
    assert any(x.reshape(100, -1)[[5, 99, 50, 7]].sharding.axes)


@simulated
def test_a_sparse_mask(ranks):
    rng = np.random.default_rng(ranks)

    def bounce(f, solid):
        f[:, solid] = f[::-1, solid] * 2
        return f[0][solid], f.T[solid.T], f[:, solid, None]

    solid = rng.permutation(99).reshape(9, 11) < 4
    check(rng, bounce, rng.random((3, 9, 11)), solid)
    check(rng, lambda f: bounce(f, solid), rng.random((3, 9, 11)))
    check(rng, lambda f: f.__setitem__(solid, np.ones(5)), rng.random((9, 11)))


@on_four_ranks
def test_a_sparse_mask_leaves_tiles_where_they_are():
    mesh = ms.make_mesh((2, 2), ("x", "y"))
    f = ms.ones((8, 512, 512), sharding=ms.Sharding(mesh, None, "x", "y"))
    solid = f[0] < 0
    solid[240:270, 240:270] = True
    assert received(lambda: f.__setitem__(np.s_[:, solid], f[::-1, solid])) < f.nbytes / 64


@on_four_ranks
def test_an_outer_product_lies_as_a_new_array_does():
    x = ms.linspace(0, 1, 512)
    for product in np.outer(x, x + 1j), x * x[:, None], np.subtract.outer(x > 0, x):
        assert product.sharding == ms.zeros((512, 512)).sharding


@simulated
def test_one_element_outside_the_real_domain_makes_all_complex(ranks):
    rng = np.random.default_rng(ranks)
    for name in np.emath.__all__ * draw.ROUNDS:
        a = np.array([1, 1, 1, 1, draw.pick(rng, [1, -1, -3, 2])]).astype(
            draw.pick(rng, "bBlefdFD")
        )
        others = [np.array(draw.pick(rng, [-2, 3, 0.5]))] if name in ("logn", "power") else []
        check(rng, getattr(np.emath, name), a, *others, rtol=1e-12)

"""A large result is shared among all ranks, however few of them hold what it is made from."""

import numpy as np
import pytest
from support.differential import assert_matches, received

import mpishard as ms

SHAPE = (256, 512)
GROWN = [
    lambda x: x[:8, None] - x[:32],
    lambda x: np.kron(x[:32, :16], x[:16, :16]),
    lambda x: np.tile(x.max(0), (256, 1)),
    lambda x: np.tile(x[:8], (1, 32)),
    lambda x: np.repeat(x.max(0), 256),
    lambda x: np.broadcast_to(x[:8], (32, 8, 512)).copy(),
    lambda x: np.stack([x[:8]] * 32),
    lambda x: np.stack([x[0:8].max(0, keepdims=True).repeat(8, 0)] * 32),
    lambda x: np.diag(x[0, :384]),
    lambda x: np.zeros_like(x[0], shape=SHAPE),
]


def on_mesh(a, shape):
    names = ("x", "y")[: len(shape)]
    return ms.shard(a, ms.Sharding(ms.make_mesh(shape, names), *names))


@pytest.mark.spmd(4, algorithms=[""], real=False)
@pytest.mark.parametrize("mesh_shape", [(4,), (2, 2)])
def test_large_results_of_small_operands_are_even(mesh_shape):
    a = np.random.default_rng(0).random(SHAPE)
    x = on_mesh(a, mesh_shape)
    for number, grow in enumerate(GROWN):
        result = grow(x)
        assert result.local.size <= 0.3 * result.size, number
        assert_matches(result, grow(a))


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_a_thin_product_on_tiles_moves_only_its_factors():
    x = on_mesh(np.ones(SHAPE), (2, 2))
    assert received(lambda: x[:, :4] @ x[:4]) <= x[:, :4].nbytes + x[:4].nbytes

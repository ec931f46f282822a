import numpy as np
import pytest
from support import draw
from support.differential import assert_matches, check, peak, received

import mpishard as ms

MIB = 1 << 20


@pytest.mark.spmd(algorithms=[""], real=False)
def test_joins(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(2 * draw.ROUNDS):
        shape = draw.shape(rng, least=rng.random() < 0.8)[:3]
        axis = int(rng.integers(-len(shape), len(shape) + 1))
        other = [rng.integers(9) if dim == axis % len(shape) else n for dim, n in enumerate(shape)]
        dtypes = [draw.pick(rng, ["?", "i1", ">i4", "f4", "f8", "U2"]) for _ in "abc"]
        a, b, c = (draw.array(rng, *each) for each in zip([shape, other, shape], dtypes))
        joins = [
            lambda x, y, z: np.concatenate([x, y, c, z], axis),
            lambda x, y, z: np.concatenate((y, 2.5, x), axis=None),
            lambda x, y, z: np.concatenate([x, y], axis, dtype="i2", casting="unsafe"),
            lambda x, y, z: np.concatenate([x, y], axis, dtype="f4", casting="safe"),
            lambda x, y, z: np.concatenate([c[1:], x[:1]], out=z) is z,
            lambda x, y, z: np.concatenate([c[1:], c[:1]], out=z) is z,
            lambda x, y, z: (np.concatenate(x[None, ...], axis), np.stack(x[:3, None], axis)),
            lambda x, y, z: (np.vstack(x[:3, None]), np.concatenate(x[:3, None], axis)),
            lambda x, y, z: (np.stack([x, c, z], axis), np.stack([x[0, ...], z[-1, ...]])),
            lambda x, y, z: (np.hstack([x, z]), np.vstack([x, c]), np.dstack((c, z))),
            lambda x, y, z: np.column_stack([x, y]),
            lambda x, y, z: (np.append(x, 1), np.append(b, z, axis)),
            lambda x, y, z: (np.block([[x, z], [c, x]]), np.block([y, y]), np.block(x)),
            lambda x, y, z: np.block([[x], y]),
        ]
        for number in rng.permutation(len(joins))[:5]:
            check(rng, joins[number], a, b, c)


@pytest.mark.spmd(4, algorithms=[""])
def test_replicas_are_not_added_together():
    sharding = ms.Sharding(ms.make_mesh((2, 2), ("x", "y")), "x")
    assert_matches(np.concatenate([ms.ones(n, sharding=sharding) for n in (2, 6)]), np.ones(8))


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_joins_move_little_and_stay_even():
    u, block, row = ms.ones((2048, 1024), "f8"), 4 * MIB, 1024 * 8
    assert received(lambda: (np.stack([u, u], -1), np.hstack([u, u[:, :1]]))) == 0
    assert received(lambda: np.vstack([u[-1], u, u[0], np.ones(1024)])) == row
    assert peak(lambda: np.concatenate([u, u])) < 3.1 * block
    assert np.concatenate([u, u[::-1]]).local.nbytes == 2 * block
    assert np.hstack([u[:1024], u[1024:]]).local.nbytes == block
    assert np.stack([u[at] for at in range(0, 2048, 256)]).local.nbytes == 2 * row

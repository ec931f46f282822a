import numpy as np
import pytest
from support import draw
from support.oracle import assert_holds, assert_same

import mpishard as ms
from mpishard import Sharding

pytestmark = pytest.mark.spmd


def line():
    return ms.make_mesh((-1,), ("x",))


@pytest.mark.parametrize("shape", [(), 5, (0, 3), (2, 7)])
def test_creation_agrees_with_numpy(shape):
    for dtype in (float, ">i2", "U", "M8[D]", "i1,f8", ("f4", (2,))):
        assert_same(ms.zeros(shape, dtype).gather(), np.zeros(shape, dtype))
        assert ms.empty(shape, dtype).shape == np.empty(shape, dtype).shape
    for dtype in (None, bool, "c8", "S2"):
        assert_holds(ms.ones(shape, dtype), np.ones(shape, dtype))
    for value, dtype in [(3, None), (2.5, int), ("ab", None), (np.float32(1), None)]:
        assert_holds(ms.full(shape, value, dtype), np.full(shape, value, dtype))


def test_full_broadcasts():
    tiles = Sharding(ms.make_mesh((-1, -1), ("x", "y")), "x", "y", halo=1)
    for value in ([1, 2, 3], [[1], [2]]):
        assert_holds(ms.full((2, 3), value, sharding=tiles), np.full((2, 3), value))
    with pytest.raises(ValueError, match="broadcast"):
        ms.full((2, 3), [1, 2], sharding=tiles)


@pytest.mark.spmd(4)
@pytest.mark.parametrize(("shape", "dim"), [((4, 9), 0), ((3, 4, 9), 1), ((2, 3, 1), 1)])
def test_the_default_splits_the_first_long_enough_dimension(shape, dim):
    assert ms.zeros(shape).sharding == Sharding(line(), *[None] * dim, "x")


def test_shard_copies():
    a = np.arange(6)
    x = ms.shard(a, Sharding(line()))
    a[:] = 0
    assert_holds(x, np.arange(6))


def test_from_local_learns_random_layouts(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(30):
        shape, mesh = draw.shape(rng), draw.mesh(rng, ranks)
        a, padded = draw.array(rng, shape), rng.random() < 0.5
        x = ms.shard(a, draw.sharding(rng, mesh, shape, halo=rng.random() < 0.5))
        block = x.padded if padded else x.local
        hint = Sharding(mesh, *x.sharding.axes, halo=x.sharding.halo)
        y = ms.from_local(block, hint, padded=padded)
        assert_holds(y, a)
        assert y.index == x.index
        if y.local.size and (padded or not np.any(hint.halo)):
            assert np.shares_memory(y.local, block)
        assert ms.from_local(block, x.sharding, padded=padded).sharding == x.sharding


@pytest.mark.spmd(3)
def test_uneven_blocks_are_not_padded():
    a = np.arange(16).reshape(8, 2)
    x = ms.from_local(np.split(a, [1, 6])[ms.rank()], Sharding(line(), "x"))
    assert x.sharding == Sharding(line(), "x", cuts=[0, 1, 6, 8])
    assert_same(x.gather(), a)


@pytest.mark.spmd(2, 3)
def test_blocks_that_do_not_tile_raise_everywhere():
    rows, odd = Sharding(line(), "x"), ms.rank() == 1
    for block, options, message in [
        (np.zeros((2, 3 + odd)), {}, r"(?s)do not tile.*rank 1: \(2, 4\)"),
        (np.zeros((2,) * (1 + odd)), {}, "same number of dimensions"),
        (np.zeros(2, "f4" if odd else "f8"), {}, "rank 1: float32"),
        (np.zeros(2), {"shape": (99,)}, "Leave out shape="),
        (np.zeros(2, object if odd else float), {}, "dtype object"),
    ]:
        with pytest.raises(ms.ShardingError, match=message):
            ms.from_local(block, rows, **options)
    with pytest.raises(ms.ShardingError, match="rank 1 is not in"):
        ms.from_local(np.zeros(2), Sharding(ms.make_mesh((1,), ("x",), ranks=[0]), "x"))


@pytest.mark.spmd(2, 3)
def test_bad_input_to_shard_raises_everywhere():
    first = ms.rank() == 0
    for a, sharding, root, message in [
        (np.zeros(3 + first), None, None, r"rank 0: float64\[4\]"),
        (np.zeros(3), Sharding(line(), "x" if first else None), None, "disagree on the sharding"),
        (np.zeros(3) if first else None, None, None, "root=0"),
        (np.zeros(3, object) if first else None, None, 0, "dtype object"),
        (np.zeros(3, np.dtypes.StringDType()), None, None, "cannot be sharded"),
        (np.ma.masked_all(3), None, None, "mask would be lost"),
        (np.zeros(3), None, 9, "root is 9"),
        (np.zeros(3), line(), None, "expected a Sharding"),
    ]:
        with pytest.raises(ms.ShardingError, match=message):
            ms.shard(a, sharding, root=root)
    with pytest.raises(ValueError, match="inhomogeneous"):
        ms.shard([[1], [2, 3]] if first else None, root=0)

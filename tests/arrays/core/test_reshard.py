import copy
import pickle
import weakref

import numpy as np
import pytest
from support import draw
from support.oracle import assert_holds, assert_same, owned

import mpishard as ms
from mpishard import Sharding

pytestmark = pytest.mark.spmd


def rows_and_columns():
    mesh = ms.make_mesh((-1,), ("x",))
    return Sharding(mesh, "x"), Sharding(mesh, None, "x")


def test_random_arrays_through_random_layouts(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(25):
        shape, mesh = draw.shape(rng), draw.mesh(rng, ranks)
        a = draw.array(rng, shape)
        root = draw.pick(rng, [None, None, *range(ranks)])
        whole = draw.strided(rng, a)
        x = ms.shard(
            whole if root in (None, ms.rank()) else None, draw.sharding(rng, mesh, shape), root=root
        )
        for _ in range(3):
            mesh = mesh if rng.random() < 0.6 else draw.mesh(rng, ranks)
            target = draw.sharding(rng, mesh, shape, halo=rng.random() < 0.2)
            limit = draw.pick(rng, [None, None, 12 * a.itemsize * (1 + a.size // 40)])
            with ms.profile() as p:
                y = x.reshard(target, max_scratch=limit)
            lacking = owned(target, shape, ms.rank()) & ~owned(x.sharding, shape, ms.rank())
            moved = sum(event.bytes_received for event in p.events if event.op != "update_halo")
            assert moved == lacking.sum() * a.itemsize
            assert not np.shares_memory(x.padded, y.padded)
            assert_holds(x, a)
            assert_holds(y, a)
            x = y
        gathered = x.gather(root)
        if root in (None, ms.rank()):
            assert_same(gathered, a)
        else:
            assert gathered is None


@pytest.mark.parametrize("shape", [(5, 7), (3, 300, 700)])
def test_blocks_with_any_strides(shape):
    check_strides(shape)


@pytest.mark.spmd(2, 3)
def test_large_blocks_with_any_strides():
    """They take several rounds, or within a node a single copy where strides allow."""
    check_strides((1100, 2100))


def check_strides(shape):
    a = np.arange(np.prod(shape), dtype=">f8").reshape(shape)
    rows, columns = rows_and_columns()
    rng = np.random.default_rng(ms.rank())

    def wrapped(values, sharding, plain):
        block = values[sharding.index(shape, ms.rank())]
        return ms.from_local(
            block.copy() if plain else draw.strided(rng, block), sharding, shape=shape
        )

    for source, target in [(rows, columns), (columns, rows), (columns, Sharding(rows.mesh))]:
        for plain in (True, False):
            out = wrapped(np.full_like(a, -1), target, plain)
            assert wrapped(a, source, plain).reshard(target, out=out) is out
            assert np.array_equal(out.local, a[out.index])


def test_repeated_calls_see_new_values_and_new_sources():
    a = np.arange(35.0).reshape(5, 7)
    rows, columns = rows_and_columns()
    out = ms.empty(a.shape, sharding=columns)
    for first in range(6):
        x = ms.shard(a + first, rows)
        for step in range(3):
            assert_holds(x.reshard(columns, out=out), a + first + step)
            x.local += 1


def test_out_may_share_memory_with_the_source():
    a = np.arange(144.0).reshape(12, 12)
    rows, columns = rows_and_columns()
    x = ms.shard(a, rows)
    out = ms.from_local(x.local.reshape(12, -1), columns)
    assert_holds(x.reshard(columns, out=out, max_scratch=128), a)


def test_a_wrong_out_is_refused_and_left_alone(ranks):
    rows, columns = rows_and_columns()
    x = ms.ones((6, 6), sharding=rows)
    frozen = np.zeros((6, 6))[columns.index((6, 6), ms.rank())]
    frozen.flags.writeable = ms.rank() != 0
    wrong = [
        ms.zeros((6, 7), sharding=columns),
        ms.zeros((6, 6), "f4", sharding=columns),
        ms.zeros((6, 6), sharding=Sharding(rows.mesh, None, "x", halo=1)),
        ms.from_local(frozen, columns),
        *[ms.zeros((6, 6), sharding=rows)] * (ranks > 1),
    ]
    for out in wrong:
        with pytest.raises(ms.ShardingError, match=r"out= must be float64\[6,6\]|read-only"):
            x.reshard(columns, out=out)
        assert not out.padded.any()
    with pytest.raises(ms.ShardingError, match="of type ndarray"):
        x.reshard(columns, out=np.zeros((6, 6)))
    with pytest.raises(ms.ShardingError, match="in place"):
        x.reshard(rows, out=x)
    assert_same(x.gather(), np.ones((6, 6)))


def test_a_bare_mesh_description_joins_the_array(ranks):
    x = ms.shard(np.arange(7), Sharding(ms.Mesh((ranks,), ("x",)), "x"))
    y = x.reshard(Sharding(ms.Mesh((1,), ("x",), ranks=[ranks - 1]), "x"))
    assert y.local.size == (7 if y.mesh.rank == ranks - 1 else 0)
    with pytest.raises(ms.ShardingError, match=f"but there are {ranks}"):
        x.reshard(Sharding(ms.Mesh((7,), ("x",)), "x"))


def test_numpy_gets_only_what_is_local():
    rows, _ = rows_and_columns()
    x = ms.shard(np.arange(5), rows)
    with pytest.raises(TypeError, match=r"gather\(\).*like="):
        np.asarray(x)
    assert_same(np.asarray(x.reshard(Sharding(rows.mesh))), np.arange(5))


def test_copies_are_independent_and_pickles_refused():
    x = ms.shard(np.arange(5))
    for duplicate in (copy.copy(x), copy.deepcopy([x])[0]):
        duplicate.local += 1
        assert_holds(duplicate, np.arange(5) + 1)
    assert_holds(x, np.arange(5))
    with pytest.raises(TypeError, match=r"ms\.save"):
        pickle.dumps(x)


def test_a_copy_has_the_ghost_cells():
    x = ms.ones(6, sharding=Sharding(ms.make_mesh((-1,), ("x",)), "x", halo=1))
    x.update_halo("wrap")
    assert copy.copy(x).padded.all()


def test_caches_keep_no_array_alive():
    rows, columns = rows_and_columns()
    block = np.zeros((3, 4))
    x = ms.from_local(block, rows)
    y = x.reshard(columns, out=x.reshard(columns))
    source, result = weakref.ref(block), weakref.ref(y.padded.base)
    ms.barrier()
    del block, x
    assert source() is None
    del y
    assert result() is None


@pytest.mark.spmd(2)
@pytest.mark.host
def test_repr_needs_no_other_rank():
    x = ms.zeros((5, 4), sharding=rows_and_columns()[0])
    if ms.rank() == 1:
        assert (
            repr(x)
            == "<ShardedArray float64[5,4] on x=2: (x, -); rank 1 holds [3:5, 0:4], 64 B on cpu>"
        )

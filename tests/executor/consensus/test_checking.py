"""MPISHARD_CHECK=1, and the checks that are always on."""

import re

import numpy as np
import pytest

import mpishard as ms
from mpishard import collectives

A = np.arange(20.0).reshape(5, 4)
pytestmark = pytest.mark.spmd(2, 3, algorithms=[""])


def diverged(x, odd):
    whole = x.reshard(ms.Sharding(x.mesh))
    whole.local[2, 2] = odd
    return whole


def rows(x, **options):
    return ms.Sharding(x.mesh, x.mesh.names[0], **options)


FAULTS = {
    "operation": lambda x, odd: x.max() if odd else x.min(),
    "local operation": lambda x, odd: x + x if odd else x * x,
    "axis": lambda x, odd: x.sum(axis=odd),
    "shape": lambda x, odd: ms.zeros(4 + odd),
    "dtype": lambda x, odd: ms.zeros(4, "f8" if odd else "i8"),
    "fill value": lambda x, odd: ms.full(4, odd),
    "range": lambda x, odd: ms.arange(odd, odd + 4),
    "sharding": lambda x, odd: x.reshard(rows(x, cuts="trailing" if odd else "ceil")),
    "boundary": lambda x, odd: x.update_halo("wrap" if odd else "edge"),
    "ghost value": lambda x, odd: x.start_halo("constant", odd).wait(),
    "slice": lambda x, odd: x[odd : odd + 2],
    "index": lambda x, odd: x[[odd, 3]],
    "root": lambda x, odd: x.gather(root=odd),
    "scalar": lambda x, odd: x + odd,
    "numpy scalar": lambda x, odd: x + np.float32(odd),
    "plain array": lambda x, odd: x * (A + odd * (A == 19)),
    "shard's contents": lambda x, odd: ms.shard(A + odd),
    "from_local's replicas": lambda x, odd: ms.from_local(A + odd, ms.Sharding(x.mesh)),
    "written replica": lambda x, odd: diverged(x, odd).sum(),
    "shard_map's replicas": lambda x, odd: ms.shard_map(np.sum, None, ms.Sharding(x.mesh))(x),
    "seed": lambda x, odd: ms.random.default_rng(odd).random(5),
    "barrier": lambda x, odd: ms.barrier() if odd else ms.bcast(1),
    "barrier or step": lambda x, odd: ms.barrier() if odd else x.sum(),
    "collective": lambda x, odd: collectives.all_reduce(A[0], x.mesh, 0) if odd else x.sum(),
    "collective's axes": lambda x, odd: collectives.all_reduce(A[0], x.mesh, [0] * odd),
    "reduction": lambda x, odd: collectives.all_reduce(A[0], x.mesh, 0, "max" if odd else "sum"),
    "compiled function": lambda x, odd: ms.jit(np.sum if odd else np.max)(x),
    "compiled argument": lambda x, odd: ms.jit(np.multiply)(x, odd + 0.5),
    "compiled constant": lambda x, odd: ms.jit(lambda x: x * (odd + 2))(x),
    "compiled creation": lambda x, odd: ms.jit(lambda: ms.ones(8 + odd).sum())(),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_difference_raises_on_all_ranks_with_their_lines(checking_mode, fault):
    x = ms.shard(A, ms.Sharding(ms.make_mesh(-1, "x"), "x", halo=1))
    with pytest.raises(ms.MismatchError) as raised:
        FAULTS[fault](x, int(ms.rank() == 1))
    line = re.escape(f"{__file__}:{FAULTS[fault].__code__.co_firstlineno}")
    for rank in range(ms.rank_count()):
        assert re.search(rf"ranks? [\d, ]*{rank}[\d, ]*: {line}", str(raised.value))
    assert x.sum() == A.sum()


def test_what_may_differ_passes(checking_mode):
    rank, count = ms.rank(), ms.rank_count()
    mesh = ms.make_mesh(-1, "x")
    split, whole = ms.Sharding(mesh, "x"), ms.Sharding(mesh)
    x = ms.from_local(np.full(rank, rank), split)
    assert ms.shard_map(lambda b, n: b * 0 + n, None, split)(x, rank).sum() == x.sum()
    assert ms.from_local(np.array([rank]), ms.Sharding(mesh, partial="x")).sum() == sum(
        range(count)
    )
    assert ms.shard(A + rank, split, root=1).sum() == (A + 1).sum()
    assert ms.bcast(rank, root=1) == 1
    assert ms.jit(np.sum)(np.ones(rank + 1)) == rank + 1
    for dtype in (float, np.longdouble, np.dtype("i1,f8", align=True)):
        unset = ms.empty(50, dtype, sharding=whole)
        unset[...] = np.ones(50, dtype)
        assert (unset.gather() == np.ones(50, dtype)).all()
    scratch = ms.empty(14, sharding=whole)
    scratch.local[...] = rank  # Its memory is used again.
    del scratch
    assert np.pad(ms.ones(4, sharding=whole), 5).sum() == 4
    assert ms.random.default_rng().random(5).size == 5


@pytest.mark.parametrize(
    ("make", "odd_one"),
    [
        (lambda odd, s: ms.shard(np.ones(4 + odd), s), r"float64\[5\]"),
        (lambda odd, s: ms.shard(np.ones(4, "f4" if odd else "f8"), s), r"float32\[4\]"),
        (lambda odd, s: ms.shard(A, ms.Sharding(s.mesh) if odd else s), "Sharding"),
        (lambda odd, s: ms.from_local(np.ones((2, 4 + odd)), s), r"\(2, 5\)"),
        (lambda odd, s: ms.from_local(np.ones(4, "f4" if odd else "f8"), s), "float32"),
        (lambda odd, s: ms.from_local(A, ms.Sharding(s.mesh) if odd else s), "Sharding"),
    ],
)
def test_shard_and_from_local_always_list_who_had_what(make, odd_one):
    with pytest.raises(ms.MismatchError, match=rf"ranks? 0.*\n  rank 1: .*{odd_one}"):
        make(int(ms.rank() == 1), ms.Sharding(ms.make_mesh(-1, "x"), "x"))


@pytest.mark.spmd(2, 3, 4, algorithms=[""])
@pytest.mark.parametrize("first", ["recv", "collective", "barrier"])
def test_an_error_in_shard_map_reaches_a_rank_in_recv(first):
    """Rank 0 fails, and each other rank waits for the one before it."""
    mesh, rank = ms.make_mesh(-1, "x"), ms.rank()

    def relay(block, fail):
        if fail:
            collectives.send(block - 99, mesh, "x", rank)  # Never received.
            if rank == 0:
                raise KeyError("only here")
        if rank == 1 and fail and first != "recv":
            ms.barrier() if first == "barrier" else collectives.all_reduce(block, mesh, "x")
        if rank:
            block = block + collectives.recv(block, mesh, "x", rank - 1)
        if rank + 1 < mesh.size:
            collectives.send(block, mesh, "x", rank + 1)
        collectives.send(block, mesh, "x", rank)
        return collectives.recv(block, mesh, "x", rank)

    mapped, x = ms.shard_map(relay, None, ms.Sharding(mesh, "x")), ms.ones(mesh.size)
    for _ in range(2):
        with pytest.raises(KeyError, match="only here"):
            mapped(x, True)
        assert mapped(x, False).gather().tolist() == list(range(1, mesh.size + 1))

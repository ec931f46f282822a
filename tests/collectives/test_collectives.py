import numpy as np
import pytest
from support import draw, jobs
from support.oracle import assert_close, assert_same, reduced

import mpishard as ms
from mpishard import collectives

# With no algorithm forced, a tiny all-reduce takes a way of its own.
everywhere = pytest.mark.spmd(algorithms=["", "pipelined", "native"])


def groups(ranks, count=12):
    """Random meshes and axes, with this rank's group in order, and its place in that."""
    rng = np.random.default_rng(ranks)
    for _ in range(count):
        mesh = draw.mesh(rng, ranks)
        names = draw.some_axes(rng, mesh) or list(mesh.names)
        numbers = [mesh.names.index(name) for name in names]
        grid = np.moveaxis(np.reshape(mesh.ranks, mesh.shape), numbers, range(len(numbers)))
        sizes = grid.shape[: len(numbers)]
        columns = grid.reshape(np.prod(sizes), -1).T.tolist()
        members = next((each for each in columns if ms.rank() in each), columns[0])
        root = tuple(int(rng.integers(size)) for size in sizes)
        me = members.index(ms.rank()) if ms.rank() in members else None
        yield (
            rng,
            mesh,
            draw.pick(rng, [names, numbers]),
            members,
            me,
            root,
            np.ravel_multi_index(root, sizes),
        )


def check(found, wanted, me, compare=assert_same):
    wanted = None if me is None else wanted()
    assert found is None if wanted is None else compare(found, wanted) is None


@everywhere
def test_the_copying_collectives(ranks):
    for rng, mesh, axes, members, me, root, at in groups(ranks):
        count, dtype = len(members), draw.pick(rng, draw.DTYPES)
        a, b = (int(each) for each in rng.integers(-2, 2, 2))
        width = count * draw.pick(rng, [0, 1, 2])
        # The groups differ in shape, as those of an unevenly split array do.
        shape = (count * (1 + members[0] % 2), width)
        blocks = [draw.array(np.random.default_rng(rank), shape, dtype) for rank in members]
        mine = draw.strided(np.random.default_rng(0), blocks[me or 0])
        roots = mine if me == at else None

        def joined(parts, axis):
            return np.concatenate(parts, axis, dtype=mine.dtype)

        for found, wanted in [
            (collectives.all_gather(mine, mesh, axes, a), lambda: joined(blocks, a)),
            (collectives.all_slice(mine, mesh, axes, a), lambda: np.split(mine, count, a)[me]),
            (
                collectives.all_to_all(mine, mesh, axes, a, b),
                lambda: joined([np.split(each, count, a)[me] for each in blocks], b),
            ),
            (collectives.broadcast(roots, mesh, axes, root), lambda: blocks[at]),
            (
                collectives.gather(mine, mesh, axes, a, root),
                lambda: joined(blocks, a) if me == at else None,
            ),
            (
                collectives.scatter(roots, mesh, axes, a, root),
                lambda: np.split(blocks[at], count, a)[me],
            ),
        ]:
            check(found, wanted, me)


@everywhere
def test_the_reducing_collectives(ranks):
    for rng, mesh, axes, members, me, root, at in groups(ranks, 25):
        (reduction, dtype), count = draw.reduction(rng), len(members)
        shape = (count, draw.pick(rng, [0, 1, 2, 300]) * (1 + members[0] % 2))
        blocks = [draw.term(np.random.default_rng(rank), shape, dtype) for rank in members]
        mine, total = blocks[me or 0], reduced(reduction, blocks)
        for found, wanted in [
            (collectives.all_reduce(mine, mesh, axes, reduction), lambda: total),
            (collectives.all_reduce(mine, mesh, axes, reduction), lambda: total),
            (
                collectives.reduce_scatter(mine, mesh, axes, -2, reduction),
                lambda: total[me : me + 1],
            ),
            (
                collectives.reduce(mine, mesh, axes, root, reduction),
                lambda: total if me == at else None,
            ),
        ]:
            check(found, wanted, me, assert_close)


@everywhere
def test_reductions_convert_first(ranks):
    mesh, block = ms.make_mesh((-1,), ("x",)), np.full(ranks, 100, "i1")
    for _ in range(2):
        assert_same(
            collectives.all_reduce(block, mesh, "x", dtype="i4"), np.full(ranks, 100 * ranks, "i4")
        )
    assert_same(
        collectives.reduce_scatter(block, mesh, 0, dtype="i2"), np.array([100 * ranks], "i2")
    )
    assert_same(
        collectives.all_reduce(ms.rank(), mesh, "x", "average", float), np.array((ranks - 1) / 2)
    )
    assert collectives.all_reduce([1.0] if ms.rank() else np.ones(1), mesh, ["x"]) == ranks


@everywhere
def test_over_no_axes_a_collective_is_its_input():
    mesh, block = ms.make_mesh((-1, 1), ("x", "y")), np.arange(4, dtype="f4")
    with ms.profile() as p:
        for name in set(collectives.__all__) - {"shift", "exchange"}:
            assert getattr(collectives, name)(block, mesh, []) is block
        assert collectives.all_gather(block, mesh, "y") is block
        assert_same(collectives.all_reduce(block, mesh, (), dtype=float), block.astype(float))
    assert not p.events


@everywhere
@pytest.mark.parametrize("offset", [-1, 0, 1, 7])
def test_shift_is_roll(offset):
    mesh = ms.make_mesh((-1, -1), ("x", "y"))
    (i, j), count = mesh.coords, mesh.shape[0]
    found = collectives.shift(np.full(1 + i, j), mesh, ["y", "x"], "x", offset, rotate=True)
    assert_same(found, np.full(1 + (i - offset) % count, j))
    found = collectives.shift(np.array(i), mesh, [0], 0, offset)
    assert found == (i - offset if 0 <= i - offset < count else None)


@everywhere
def test_uneven_blocks_gather(ranks):
    mesh = ms.make_mesh((-1,), ("x",))
    with ms.profile() as p:
        found = collectives.all_gather(np.full((2, ms.rank()), ms.rank()), mesh, "x", gather_axis=1)
    assert_same(found, np.tile(np.repeat(range(ranks), range(ranks)), (2, 1)))
    assert [event.op for event in p.events] == ["all_gather"] * (ranks > 1)
    assert p.bytes_received == found.nbytes - 16 * ms.rank()


@everywhere
def test_particles_migrate_to_their_owners(ranks):
    tiles = ms.Sharding(ms.make_mesh((-1, -1), ("x", "y")), "x", "y")
    particles = [
        np.random.default_rng(rank).random((40_000 * (rank % 3), 2)) * 7 for rank in range(ranks)
    ]

    def owners(rows):
        return tiles.owner((7, 7), rows.T.astype(int))

    mine, everybody = particles[ms.rank()], np.concatenate(particles)
    found = collectives.exchange(mine, tiles.mesh, ("x", "y"), owners(mine))
    assert_same(found, everybody[owners(everybody) == ms.rank()])
    assert collectives.exchange(np.empty(0, "U1"), tiles.mesh, "x", []).shape == (0,)


@everywhere
def test_send_never_waits_and_keeps_order(ranks):
    mesh, rank = ms.make_mesh((-1,), ("x",)), ms.rank()
    block = np.full((300, 300), rank).T
    with ms.profile() as p:
        for _ in range(2):
            collectives.send(block, mesh, "x", (rank + 1) % ranks)
            block += 100
        collectives.all_reduce(1, mesh, "x")
        for added in (0, 100):
            found = collectives.recv(block, mesh, "x", [(rank - 1) % ranks])
            assert_same(found, np.full((300, 300), (rank - 1) % ranks + added))
    steps = [event.op for event in p.events if event.op != "all_reduce"]
    assert steps == ["send", "send", "recv", "recv"] * (ranks > 1)


@pytest.mark.spmd(3)
def test_a_wrong_recv_says_what_was_sent():
    mesh = ms.make_mesh((-1,), ("x",))
    if ms.rank() == 0:
        collectives.send(np.zeros(3, "i8"), mesh, "x", 2)
        collectives.send(np.ones(3), mesh, "x", 2)
    elif ms.rank() == 2:
        with pytest.raises(ms.MismatchError, match=r"expects float64\[3\].*sent int64\[3\]"):
            collectives.recv(np.empty(3), mesh, "x", 0)
        assert collectives.recv(np.empty(3), mesh, "x", 0).all()


def test_a_send_outlives_its_script(tmp_path):
    text = """
        import time
        mesh, a = ms.make_mesh((2,), ("x",)), np.arange(3_000_000)
        if ms.rank() == 0:
            ms.collectives.send(a, mesh, "x", 1)
        else:
            time.sleep(0.5)
            print(np.array_equal(ms.collectives.recv(a, mesh, "x", 0), a))
    """
    assert jobs.output(jobs.mpiexec(2, jobs.script(tmp_path, text))) == "True\n"


@pytest.mark.spmd(2, 3, algorithms=["", "native"])
def test_bad_input_raises_on_every_member(ranks):
    mesh, odd, a = ms.make_mesh((-1,), ("x",)), ms.rank() == 1, np.zeros((6, 6))
    for call, message in [
        (lambda: collectives.all_reduce(a, mesh, "z"), "unknown or repeated"),
        (lambda: collectives.all_reduce(a, mesh, ["x", 0]), "unknown or repeated"),
        (lambda: collectives.all_reduce(a, mesh, -1), "unknown or repeated"),
        (lambda: collectives.all_reduce(a, mesh, "x", "mean"), "unknown reduction"),
        (lambda: collectives.all_reduce(1, mesh, "x", "average"), "needs floats"),
        (lambda: collectives.all_reduce(np.zeros(2 + odd), mesh, "x"), r"member 1: \(3,\)"),
        (lambda: collectives.all_reduce(np.zeros(9999 if odd else 1), mesh, "x"), "same shape"),
        (lambda: collectives.all_reduce(1.0 if odd else 1, mesh, "x"), "member 1: float64"),
        (lambda: collectives.all_reduce(1, mesh, "x", "max" if odd else "min"), "disagree"),
        (lambda: collectives.all_reduce(None if odd else 1, mesh, "x"), "gave None"),
        (
            lambda: (collectives.all_gather if odd else collectives.all_slice)(a, mesh, "x"),
            "disagree",
        ),
        (lambda: collectives.all_gather(a[:, odd:], mesh, "x"), "cannot be joined"),
        (lambda: collectives.all_gather(a.astype(object) if odd else a, mesh, "x"), "dtype object"),
        (lambda: collectives.all_gather(a, mesh, "x", 2), "no axis 2"),
        (lambda: collectives.all_slice(a[odd:], mesh, "x"), "equal pieces"),
        (lambda: collectives.scatter(a[1:], mesh, "x"), "equal pieces"),
        (lambda: collectives.reduce_scatter(a[1:], mesh, "x"), "equal pieces"),
        (lambda: collectives.broadcast(a, mesh, "x", ranks), "is no member"),
        (lambda: collectives.broadcast(a, mesh, "x", (0, 0)), "is no member"),
        (lambda: collectives.shift(a, mesh, [], "x"), "is not among"),
        (lambda: collectives.exchange(a, mesh, "x", [9 * odd] * 6), "bound for member 9"),
        (lambda: collectives.exchange(a, mesh, "x", [0] * (6 + odd)), "one integer for each row"),
        (lambda: collectives.exchange(a[:, odd:], mesh, "x", [0] * 6), "differ in shape"),
    ]:
        with pytest.raises(ms.ShardingError, match=message):
            call()
    assert collectives.all_reduce(1, mesh, "x") == ranks


@pytest.mark.spmd(3, algorithms=[""])
def test_subgroups_are_evicted_in_step_on_ranks_outside_them():
    world, pair = (
        ms.make_mesh((3,), "x"),
        [ms.make_mesh((2,), f"a{n}", ranks=[0, 1]) for n in range(33)],
    )
    for some in (pair, pair[1:3]):
        assert collectives.all_reduce(np.ones(1), world, "x") == 3
        for mesh in some:
            found = collectives.all_gather(np.ones(1), mesh, 0)
            assert found is None if ms.rank() == 2 else found.size == 2


@pytest.mark.spmd(3, algorithms=[""])
def test_scalars_convert_as_arrays_do():
    mesh = ms.make_mesh((3,), "x")
    for _ in range(2):
        assert collectives.all_reduce(np.int64(300 * (ms.rank() == 1)), mesh, "x", dtype="i1") == 44
    for length in (1, 100, 1000):
        assert np.signbit(collectives.all_reduce(np.full(length, -0.0), mesh, "x")).all()
    assert np.signbit(ms.full(2, -0.0, sharding=ms.Sharding(mesh, partial="x")).gather()).all()


@pytest.mark.mpi
def test_delivered_sends_are_let_go_behind_one_that_waits():
    from mpishard.executor.transport import mpi

    mesh, rank = ms.make_mesh((-1,), "x"), ms.rank()
    if mesh.size == 1:
        pytest.skip("needs a peer")
    large, small = np.zeros(1 << 20), np.zeros(1)
    collectives.send(large, mesh, "x", (rank + 1) % mesh.size)
    for _ in range(50):
        collectives.send(small, mesh, "x", rank)
        collectives.recv(small, mesh, "x", rank)
    assert len(mpi._unfinished_sends) < 10
    ms.barrier()
    collectives.recv(large, mesh, "x", (rank - 1) % mesh.size)


def test_large_groups():
    """They take the native algorithm for small pieces, and never post all messages at once."""

    def program():
        mesh, rank = ms.make_mesh((-1,), ("x",)), ms.rank()
        for length in (1, 100, 4000):
            assert (collectives.all_reduce(np.full(length, rank / 2), mesh, "x") == 390).all()
        found = collectives.all_to_all(np.full((40, 3000), rank), mesh, "x")
        assert (np.arange(40) == found.T).all()

    ms.simulate(program, ranks=40)

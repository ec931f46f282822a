import numpy as np
import pytest
from support import draw
from support.device import seen
from support.oracle import assert_close, assert_holds, assert_same, reduced

import mpishard as ms
from mpishard import Sharding

pytestmark = pytest.mark.spmd


def partial_array(rng, sharding, shape, dtype):
    """An array of random terms, and its value."""
    mesh = sharding.mesh
    axes = [mesh.names.index(name) for name in sharding.partial]
    sizes = [mesh.shape[axis] for axis in axes]
    terms = {at: draw.term(rng, shape, dtype) for at in np.ndindex(*sizes)}
    block = None
    if mesh.coords is not None:
        term = terms[tuple(mesh.coords[axis] for axis in axes)]
        block = draw.strided(
            np.random.default_rng(ms.rank()), term[(*sharding.index(shape, ms.rank()), ...)]
        )
    return ms.from_local(block, sharding, shape=shape), reduced(
        sharding.reduction, list(terms.values())
    )


def assert_replicas_identical(x):
    mine = None if x.mesh.coords is None else (str(x.index), x.local.tobytes())
    copies = set(filter(None, (ms.bcast(mine, root) for root in range(ms.rank_count()))))
    assert len(copies) == len(dict(copies))


def test_random_terms_through_random_layouts(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(50):
        shape = draw.shape(rng) if rng.random() < 0.7 else (rng.integers(1, 50), 70)
        mesh, (reduction, dtype) = draw.mesh(rng, ranks), draw.reduction(rng)
        pending = draw.some_axes(rng, mesh) or mesh.names
        source = draw.sharding(rng, mesh, shape, partial=pending, reduction=reduction)
        x, value = partial_array(rng, source, shape, dtype)
        before = x.local.copy()
        other = mesh if rng.random() < 0.7 else draw.mesh(rng, ranks)
        staying = draw.some_axes(rng, other) if rng.random() < 0.4 else ()
        target = draw.sharding(rng, other, shape, rng.random() < 0.2, staying, reduction)
        if rng.random() < 0.3:
            target = Sharding(mesh, *source.axes, cuts=source.cuts)
        limit = draw.pick(rng, [None, None, 12 * x.dtype.itemsize * (1 + x.size // 40)])
        with ms.profile() as p:
            y = x.reshard(target, max_scratch=limit)
        schedule = ms.plan(shape, dtype, source, target, max_scratch=limit)
        assert [event.op for event in p.events] == [step.op for step in schedule.steps]
        assert p.bytes_received <= schedule.cost.max_bytes
        assert_close(y.gather(), value)
        assert_same(x.local, before)
        if not target.partial:
            assert_replicas_identical(y)


@pytest.mark.spmd(2, 3, 4)
@pytest.mark.parametrize("dtype", ["f8", "i4"])
def test_large_reductions(dtype):
    mesh = ms.make_mesh((-1,), ("x",))
    a = np.arange(1500 * 1201).reshape(1500, 1201).astype(dtype)
    x = ms.from_local(a + ms.rank(), Sharding(mesh, partial="x"))
    for target in (Sharding(mesh), Sharding(mesh, "x"), Sharding(mesh, None, "x")):
        out = ms.empty(a.shape, dtype, sharding=target)
        for _ in range(2):
            x.reshard(target, out=out)
            assert np.array_equal(seen(out.local), a[out.index] * mesh.size + sum(range(mesh.size)))


@pytest.mark.parametrize("length", [1, 3000])
def test_numpys_corner_cases(ranks, length):
    mesh = ms.make_mesh((-1,), ("x",))

    def result(reduction, value, dtype):
        sharding = Sharding(mesh, partial="x", reduction=reduction)
        return ms.from_local(np.full(length, value, dtype), sharding).gather()[-1]

    for place in range(ranks):
        for reduction in ("max", "min"):
            assert np.isnan(result(reduction, np.nan if ms.rank() == place else 1, float))
    assert result("sum", 100, "i1") == np.sum([100] * ranks, dtype="i1")
    assert result("max", 2**63 + 1 if ms.rank() == 0 else 1, "u8") == 2**63 + 1
    assert result("average", 60_000, "f2") == 60_000
    assert result("sum", True, bool).view("u1") == 1


@pytest.mark.spmd(2, 4)
@pytest.mark.parametrize(
    ("reduction", "dtype", "neutral"),
    [
        ("sum", "f4", 0),
        ("product", "i2", 1),
        ("max", "f8", -np.inf),
        ("min", "u1", 255),
        ("bitwise_and", "i4", -1),
        ("bitwise_xor", "i4", 0),
    ],
)
def test_the_value_goes_to_coordinate_zero(reduction, dtype, neutral, folder):
    sharding = Sharding(ms.make_mesh((2, -1), ("x", "y")), "y", partial="x", reduction=reduction)
    a = np.full(5, 7, dtype)
    ms.save(folder / "a.npy", ms.shard(a, sharding))
    made = (
        ms.shard(a).reshard(sharding),
        ms.shard(a, sharding, root=1),
        ms.load(folder / "a.npy", sharding),
    )
    for x in (*made, ms.full(5, 7, dtype, sharding=sharding)):
        assert (x.local == (neutral if x.mesh.coords[0] else 7)).all()
        assert_same(x.gather(), a)
    assert not ms.zeros(5, dtype, sharding=sharding).gather().any()


def test_one_reduction_turns_into_another(ranks):
    mesh = ms.make_mesh((-1,), ("x",))
    x = ms.from_local(np.full(3, ms.rank() + 1.0), Sharding(mesh, partial="x", reduction="max"))
    for reduction in ("sum", "average", "product"):
        x = x.reshard(Sharding(mesh, partial="x", reduction=reduction))
    assert_holds(x.reshard(Sharding(mesh, "x")), np.full(3, float(ranks)))


@pytest.mark.host
def test_what_a_partial_array_refuses():
    mesh = ms.make_mesh((-1,), ("x",))
    x = ms.ones(4, sharding=Sharding(mesh, partial="x", halo=1))
    for write in (x.update_halo, x.start_halo, x.accumulate_halo):
        with pytest.raises(ms.ShardingError, match="cannot be written"):
            write()
    with pytest.raises(TypeError, match="gather"):
        np.asarray(x)
    for dtype, reduction, needs in [
        (int, "average", "floats"),
        (float, "bitwise_or", "integers"),
        ("U1", "sum", "numbers"),
    ]:
        with pytest.raises(ms.ShardingError, match=f"needs {needs}"):
            ms.zeros(4, dtype, sharding=Sharding(mesh, partial="x", reduction=reduction))

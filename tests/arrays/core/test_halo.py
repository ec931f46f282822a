import numpy as np
import pytest
from support import draw
from support.device import seen
from support.oracle import CONSTANT, UNTOUCHED, assert_holds, assert_same, shown_elements

import mpishard as ms
from mpishard import Sharding

pytestmark = pytest.mark.spmd


def cases(ranks, count=30):
    rng = np.random.default_rng(ranks)
    for _ in range(count):
        shape, mesh = draw.shape(rng, least=1)[:3], draw.mesh(rng, ranks)
        modes = [draw.pick(rng, draw.MODES) for _ in shape]
        if shape and rng.random() < 0.5:
            modes = modes[:1] * len(shape)
        yield rng, shape, draw.sharding(rng, mesh, shape, halo=True), modes


def with_sentinels(a, sharding):
    x = ms.empty(a.shape, a.dtype, sharding=sharding)
    x.padded = -7
    x.local = ms.shard(a, sharding).local
    return x


def assert_window(x, a, modes, value):
    if x.mesh.coords is not None:
        elements = shown_elements(x.sharding, x.shape, ms.rank(), modes)
        wanted = np.select(
            [elements == UNTOUCHED, elements == CONSTANT], [-7, value], a.ravel()[elements.clip(0)]
        )
        assert_same(x.padded, np.asarray(wanted, a.dtype))


def test_padded_is_a_window_of_numpy_pad(ranks):
    for rng, shape, sharding, modes in cases(ranks):
        a = draw.array(rng, shape, draw.pick(rng, ["i1", ">f8", "c8"]))
        x = with_sentinels(a, sharding)
        x.update_halo(modes[0] if len(set(modes)) == 1 else modes, value=100)
        assert_window(x, a, modes, 100)


def test_exchanges_in_flight_end_in_any_order(ranks):
    started = []
    for rng, shape, sharding, modes in cases(ranks, 15):
        a = draw.array(rng, shape, float)
        x = with_sentinels(a, sharding)
        started.append((x.start_halo(modes, 100), x, a, modes))
        x.local += 1000  # The ghost cells get the values of the start.
    for n in np.random.default_rng(ms.rank()).permutation(len(started)):
        exchange, x, a, modes = started[n]
        exchange.wait()
        exchange.wait()
        x.local -= 1000
        assert_window(x, a, modes, 100)


def test_an_earlier_exchange_cannot_land_on_a_later_update():
    x = ms.zeros(12, sharding=Sharding(ms.make_mesh((-1,), ("x",)), "x", halo=1))
    exchange = x.start_halo("wrap")
    x.local = 1
    x.update_halo("wrap")
    exchange.wait()
    assert x.padded.all()


def test_accumulate_adds_each_ghost_to_the_cell_it_shows(ranks):
    for _, shape, sharding, modes in cases(ranks):
        holders = sharding._layout(shape).holders
        x = ms.zeros(shape, ">i8", sharding=sharding)
        if x.mesh.coords is None:
            x.accumulate_halo(modes)
            continue
        replica = np.argwhere(holders == ms.rank())[0, -1]
        total = np.zeros(x.size, x.dtype)
        for rank in holders[..., replica].ravel().tolist():
            elements = shown_elements(sharding, shape, rank, modes)
            values = np.asarray(np.random.default_rng(rank).integers(1, 99, elements.shape))
            np.add.at(total, elements[elements >= 0], values[elements >= 0])
            if rank == ms.rank():
                x.padded = values
                ghosts = np.where(elements == UNTOUCHED, values, 0)
        x.accumulate_halo(modes)
        assert_holds(x, total.reshape(shape))
        x.local = 0
        np.testing.assert_array_equal(x.padded, ghosts)


@pytest.mark.spmd(1, 2, 4)
@pytest.mark.parametrize(("shape", "halo"), [((500, 70, 8), (0, 0, 1)), ((16, 600_000), (2, 0))])
def test_large_faces(shape, halo):
    """Thin ones are packed in strips, and the others need several rounds."""
    a = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    axes = ["x" if width else None for width in halo]
    x = ms.shard(a, Sharding(ms.make_mesh((-1,), ("x",)), *axes, halo=halo))
    x.update_halo("wrap")
    window = tuple(slice(s.start, s.stop + 2 * width) for s, width in zip(x.index, halo))
    assert np.array_equal(seen(x.padded), np.pad(a, [(n, n) for n in halo], "wrap")[window])


@pytest.mark.spmd(4)
def test_a_halo_wider_than_the_neighbour():
    x = ms.shard(np.arange(4), Sharding(ms.make_mesh((4,), ("x",)), "x", halo=2))
    x.update_halo("edge")
    assert x.padded.tolist() == [0, 0, 0, 1, 2, 3, 3, 3][ms.rank() :][:5]


def test_a_reshard_that_only_adds_a_halo_fills_it():
    mesh, a = ms.make_mesh((-1,), ("x",)), np.arange(1, 13)
    x = ms.shard(a, Sharding(mesh, "x")).reshard(Sharding(mesh, "x", halo=2))
    assert_same(x.padded, np.pad(a, 2)[x.index[0].start : x.index[0].stop + 4])


def test_empty_arrays_and_arrays_without_a_halo():
    mesh = ms.make_mesh((-1,), ("x",))
    x = ms.zeros((0, 2), sharding=Sharding(mesh, "x", halo=1))
    x.update_halo(["constant", "wrap"], 3)
    assert_same(x.padded, np.full((2, 4), 3.0))
    y = ms.shard(np.arange(3))
    y.update_halo("wrap")
    y.start_halo("constant").wait()
    y.accumulate_halo("edge")
    assert_holds(y, np.arange(3))


@pytest.mark.host
def test_bad_input_changes_nothing():
    halo = Sharding(ms.make_mesh((-1,), ("x",)), "x", halo=1)
    x = with_sentinels(np.arange(6, dtype="i1"), halo)
    before = x.padded.copy()
    for arguments in [("periodic",), (["wrap", "wrap"],), ("constant", 300), ("constant", [1, 2])]:
        with pytest.raises(ms.ShardingError):
            x.update_halo(*arguments)
    assert_same(x.padded, before)
    with pytest.raises(ms.ShardingError, match="array of numbers"):
        ms.zeros(6, "U2", sharding=halo).accumulate_halo()

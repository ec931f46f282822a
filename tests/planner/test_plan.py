import re

import numpy as np
import pytest
from support import draw
from support.oracle import owned, shown_elements

import mpishard as ms
from mpishard import Sharding

LINE = ms.Mesh((4,), ("r",))
SQUARE = ms.Mesh((2, 2), ("x", "y"))
WIDE = ms.Mesh((2, 4), ("x", "y"))
CUBE = ms.Mesh((2, 2, 2), ("x", "y", "z"))
BACKWARDS = ms.Mesh((4,), ("r",), ranks=[3, 2, 1, 0])


@pytest.mark.parametrize("shape", [(16, 16), (13, 11)])
@pytest.mark.parametrize(
    ("source", "target", "wanted"),
    [
        (Sharding(WIDE, "x"), Sharding(WIDE, "x", None), []),
        (Sharding(WIDE), Sharding(WIDE, "y", "x"), ["all_slice"]),
        (Sharding(WIDE, "x"), Sharding(WIDE, ("x", "y")), ["all_slice"]),
        (Sharding(WIDE, "x", "y"), Sharding(WIDE, "x"), ["all_gather"]),
        (Sharding(WIDE, "x", "y"), Sharding(WIDE), ["all_gather"]),
        (Sharding(WIDE, ("y", "x")), Sharding(WIDE, "y"), ["all_gather"]),
        (Sharding(LINE, "r"), Sharding(LINE, None, "r"), ["all_to_all"]),
        (Sharding(WIDE, "x", "y"), Sharding(WIDE, None, ("y", "x")), ["all_to_all"]),
        (Sharding(WIDE, ("x", "y")), Sharding(WIDE, None, ("y", "x")), ["all_to_all"]),
        (Sharding(CUBE, ("x", "y"), "z"), Sharding(CUBE, "x", ("z", "y")), ["all_to_all"]),
        (Sharding(SQUARE, "x", "y"), Sharding(SQUARE, "y", "x"), ["permute"]),
        (Sharding(SQUARE, "x"), Sharding(SQUARE, "y"), ["permute"]),
        (Sharding(LINE, "r"), Sharding(BACKWARDS, "r"), ["permute"]),
        (Sharding(WIDE, "x", "y"), Sharding(WIDE, "y", "x"), ["exchange"]),
        (Sharding(WIDE, ("x", "y")), Sharding(WIDE, "y"), ["exchange"]),
        (Sharding(LINE, "r"), Sharding(LINE, "r", cuts=7), ["exchange"]),
        (Sharding(LINE, "r"), Sharding(SQUARE, None, ("x", "y")), ["all_to_all"]),
        (Sharding(SQUARE, "x", "y"), Sharding(BACKWARDS), ["all_gather"]),
        (Sharding(LINE), Sharding(SQUARE), []),
        (Sharding(LINE, "r"), Sharding(LINE, "r", halo=1), ["update_halo"]),
        (Sharding(LINE, "r", halo=1), Sharding(LINE, "r", halo=1), []),
        (Sharding(LINE, "r", halo=1), Sharding(LINE, "r"), []),
        (Sharding(LINE, "r"), Sharding(LINE, None, "r", halo=1), ["all_to_all"]),
    ],
)
def test_names(shape, source, target, wanted):
    assert [step.op for step in ms.plan(shape, float, source, target).steps] == wanted


def test_the_house_style():
    schedule = ms.plan((4096, 4096), float, Sharding(WIDE, "x", "y"), Sharding(WIDE, "x"))
    assert str(schedule) == (
        "float64[4096,4096] on x=2,y=4: (x, y) -> (x, -)\n"
        "  1. all_gather  over y  dimension 1   48 MiB into each rank, 3 messages\n"
        "moves 384 MiB in all; scratch 8 MiB per rank; about 5 ms at 10 GB/s"
    )


def test_a_boundary_ends_the_plan_in_a_halo_update():
    target = Sharding(SQUARE, None, ("x", "y"), halo=(0, 1))
    schedule = ms.plan((9, 8), "f4", Sharding(LINE, "r"), target, boundary="wrap")
    assert str(schedule).splitlines()[:3] == [
        "float32[9,8] on r=4: (r, -) -> (-, x+y) halo [0, 1] on x=2,y=2",
        "  1. all_to_all  over r  dimension 0 -> 1   up to 56 B into a rank, 3 messages",
        "  2. update_halo  boundary -,wrap   72 B into each rank, 2 messages",
    ]


def test_each_rank_receives_exactly_what_it_needs_and_lacks():
    rng = np.random.default_rng(2)
    for _ in range(500):
        shape, mesh = draw.shape(rng), draw.mesh(rng, 12, ms.Mesh)
        other = mesh if rng.random() < 0.6 else draw.mesh(rng, 12, ms.Mesh)
        source, target = draw.sharding(rng, mesh, shape), draw.sharding(rng, other, shape)
        lacking = [(owned(target, shape, r) & ~owned(source, shape, r)).sum() for r in range(12)]
        schedule = ms.plan(shape, "i2", source, target)
        assert (schedule.cost.total_bytes, schedule.cost.max_bytes) == (
            2 * sum(lacking),
            2 * max(lacking),
        )
        for step in schedule.steps:
            parts = [step.part(rank) for rank in range(12)]
            assert [sum(m.elements for m in part.receives) for part in parts] == lacking
            assert schedule.cost.messages == max(len(part.receives) for part in parts)


def test_a_ghost_cell_shown_twice_travels_once():
    rng = np.random.default_rng(3)
    for _ in range(300):
        shape, mesh = draw.shape(rng, least=1), draw.mesh(rng, 6, ms.Mesh)
        sharding = draw.sharding(rng, mesh, shape, halo=True)
        modes = [draw.pick(rng, draw.MODES) for _ in shape]
        lacking = 0
        for rank in mesh.ranks:
            elements = shown_elements(sharding, shape, rank, modes)
            lacking += (
                ~owned(sharding, shape, rank).ravel()[np.unique(elements[elements >= 0])]
            ).sum()
        assert ms.plan(shape, "i1", sharding, sharding, boundary=modes).cost.total_bytes == lacking


def test_replicas_share_the_sending():
    mesh = ms.Mesh((4, 4), ("x", "y"))
    (step,) = ms.plan((8, 8), float, Sharding(mesh, "x"), Sharding(mesh, "y")).steps
    assert max(len(step.part(rank).sends) for rank in range(16)) == 1


def test_max_scratch_is_honoured_down_to_the_least_that_it_names():
    arguments = (4096, 4096), float, Sharding(LINE, "r"), Sharding(LINE, None, "r")
    assert ms.plan(*arguments, max_scratch=1e5).cost.scratch_bytes <= 100_000
    with pytest.raises(ms.ShardingError, match="max_scratch=1 is too small") as caught:
        ms.plan(*arguments, max_scratch=1)
    least = int(re.search(r"at least (\d+) bytes", str(caught.value))[1])
    assert ms.plan(*arguments, max_scratch=least).cost.scratch_bytes == least
    with pytest.raises(ms.ShardingError):
        ms.plan(*arguments, max_scratch=least - 1)


def test_scratch_does_not_grow_with_the_array():
    schedule = ms.plan((10**6, 10**6), complex, Sharding(LINE, "r"), Sharding(LINE, None, "r"))
    assert schedule.cost.total_bytes == 12 * 10**12
    assert schedule.cost.scratch_bytes <= 16 << 20
    assert (
        ms.plan((8,), float, Sharding(LINE), Sharding(LINE, "r"), max_scratch=0).cost.scratch_bytes
        == 0
    )


def test_plans_are_cached():
    first, second = (ms.plan([8, 8], t, Sharding(LINE, "r"), Sharding(LINE)) for t in (float, "f8"))
    assert first is second


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dtype": object}, "dtype object cannot be sharded"),
        ({"shape": (-1, 2)}, "at least 0"),
        ({"target": LINE}, "expected a Sharding"),
        ({"boundary": "periodic"}, "'wrap', 'edge'"),
        ({"boundary": ["wrap"]}, "a sequence of 2"),
        ({"shape": (0, 2), "boundary": "wrap"}, "cannot extend dimension 0"),
        ({"max_scratch": "1M"}, "in bytes"),
    ],
)
def test_bad_plans(changes, message):
    good = {
        "shape": (4, 4),
        "dtype": float,
        "source": Sharding(LINE),
        "target": Sharding(LINE, halo=1),
    }
    with pytest.raises(ms.ShardingError, match=message):
        ms.plan(**good | changes)

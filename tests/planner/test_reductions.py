import pytest

import mpishard as ms
from mpishard import Sharding

MESH = ms.Mesh((2, 3), ("x", "y"))
THIN = ms.Mesh((6, 1), ("x", "y"))


@pytest.mark.parametrize("shape", [(6, 6), (601, 50)])
@pytest.mark.parametrize(
    ("source", "target", "wanted"),
    [
        (Sharding(MESH, partial="x"), Sharding(MESH), ["all_reduce"]),
        (Sharding(MESH, "x", partial="y"), Sharding(MESH, "x"), ["all_reduce"]),
        (Sharding(MESH, partial=("y", "x")), Sharding(MESH, partial="y"), ["all_reduce"]),
        (Sharding(MESH, partial="y"), Sharding(MESH, None, "y"), ["reduce_scatter"]),
        (Sharding(MESH, partial=("x", "y")), Sharding(MESH, "y", "x"), ["reduce_scatter"]),
        (Sharding(MESH, partial=("x", "y")), Sharding(MESH, "y"), ["reduce_scatter"]),
        (Sharding(MESH, partial=("x", "y")), Sharding(THIN, "x"), ["reduce_scatter"]),
        (Sharding(MESH, "x", partial="y"), Sharding(MESH, partial="y"), ["all_gather"]),
        (Sharding(MESH, partial="y"), Sharding(MESH, partial="y"), []),
        (Sharding(THIN, partial="y"), Sharding(THIN), []),
        (Sharding(THIN, "x", "y", halo=(0, 0)), Sharding(THIN, "x"), []),
    ],
)
def test_names(shape, source, target, wanted):
    schedule = ms.plan(shape, float, source, target)
    assert [step.op for step in schedule.steps] == wanted
    schedule.verify()


def test_even_offsets_leave_no_step():
    assert not ms.plan((6,), int, Sharding(MESH, "y"), Sharding(MESH, "y", cuts=[0, 2, 4, 6])).steps


def test_reductions_move_the_least():
    source, size = Sharding(MESH, partial=("x", "y")), 600 * 600 * 8
    assert ms.plan((600, 600), float, source, Sharding(MESH)).cost.total_bytes == 2 * 5 * size
    assert ms.plan((600, 600), float, source, Sharding(MESH, "x", "y")).cost.total_bytes == 5 * size


def test_sum_is_not_printed():
    def printed(reduction):
        source = Sharding(MESH, "x", partial="y", reduction=reduction)
        return [
            repr(source),
            *str(ms.plan((1024, 768), "f4", source, Sharding(MESH, "x"))).splitlines(),
        ]

    assert "sum" not in "".join(printed("sum"))
    assert printed("max")[1:3] == [
        "float32[1024,768] on x=2,y=3: (x, -) partial max over y -> (x, -)",
        "  1. all_reduce  max  over y   up to 2 MiB into a rank, 4 messages",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partial": "x"}, "'y' could be partial"),
        ({"partial": "z"}, "unknown"),
        ({"reduction": "mean"}, "'average'"),
    ],
)
def test_bad_partial_shardings(options, message):
    with pytest.raises(ms.ShardingError, match=message):
        Sharding(MESH, "x", **options)

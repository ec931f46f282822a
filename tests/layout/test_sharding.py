import numpy as np
import pytest
from support import draw
from support.oracle import owned

import mpishard as ms

LINE = ms.Mesh((4,), ("x",))
SQUARE = ms.Mesh((2, 2), ("x", "y"))
WIDE = ms.Mesh((2, 4), ("x", "y"))


def sizes(sharding, length=10):
    blocks = [sharding.index((length,), rank)[0] for rank in range(sharding.mesh.size)]
    return [block.stop - block.start for block in blocks]


@pytest.mark.parametrize(
    ("cuts", "on_line", "on_square"),
    [
        ("balanced", [3, 3, 2, 2], [3, 2, 3, 2]),
        ("ceil", [3, 3, 3, 1], [3, 3, 3, 1]),
        ("trailing", [2, 2, 3, 3], [2, 2, 3, 3]),
        (4, [4, 4, 2, 0], [4, 4, 2, 0]),
        (np.array([0, 1, 1, 7, 10]), [1, 0, 6, 3], [1, 0, 6, 3]),
        ({0: "ceil"}, [3, 3, 3, 1], [3, 3, 3, 1]),
    ],
)
def test_cuts(cuts, on_line, on_square):
    assert sizes(ms.Sharding(LINE, "x", cuts=cuts)) == on_line
    assert sizes(ms.Sharding(SQUARE, ("x", "y"), cuts=cuts)) == on_square


def test_an_empty_block_keeps_its_place():
    assert ms.Sharding(LINE, "x", cuts=[0, 1, 1, 7, 10]).index((10, 2), 1) == (
        slice(1, 1),
        slice(0, 2),
    )
    assert ms.Sharding(LINE, "x", cuts="ceil").index((5,), 3) == (slice(5, 5),)


def test_the_first_axis_is_major():
    sharding = ms.Sharding(ms.Mesh((2, 3), ("x", "y")), ("y", "x"))
    assert [sharding.index((6,), rank)[0].start for rank in range(6)] == [0, 2, 4, 1, 3, 5]


def test_ranks_outside_a_mesh_have_empty_blocks():
    sharding = ms.Sharding(ms.Mesh((2,), ("x",), ranks=[3, 1]), "x")
    assert [sharding.index((4,), rank) for rank in (3, 1, 0)] == [
        (slice(0, 2),),
        (slice(2, 4),),
        (slice(0, 0),),
    ]
    with pytest.raises(ms.ShardingError, match="only 4 ranks"):
        ms.Sharding(LINE, "x").index((4,), 4)


def test_blocks_tile_the_array_and_owner_finds_them():
    rng = np.random.default_rng(1)
    for _ in range(300):
        mesh, shape = draw.mesh(rng, 12, ms.Mesh), draw.shape(rng)
        sharding = draw.sharding(rng, mesh, shape)
        masks = np.array([owned(sharding, shape, rank) for rank in range(12)])
        used = [mesh.shape[mesh.names.index(name)] for names in sharding.axes for name in names]
        assert (masks.sum(0) == mesh.size // np.prod(used)).all()
        np.testing.assert_array_equal(sharding.owner(shape, np.indices(shape)), masks.argmax(0))


def test_owner_indexes_as_numpy_does():
    sharding = ms.Sharding(SQUARE, "x", "y")
    assert sharding.owner((400, 4), (np.array([-1, 0], np.int8), 3)).tolist() == [3, 1]
    assert sharding.owner((4, 4), ([], [])).shape == (0,)
    with pytest.raises(IndexError, match="index 4 is out of bounds for dimension 1"):
        sharding.owner((4, 4), ([0], [4]))
    with pytest.raises(IndexError, match="must be integers"):
        sharding.owner((4, 4), ([0.5], [1]))


def test_tile_shape():
    assert ms.Sharding(SQUARE, "x", "y", cuts={1: 9}).tile_shape((5, 7, 2)) == (3, 9, 2)


def test_shardings_are_immutable_values():
    sharding = ms.Sharding(WIDE, "x", None, halo=(1, 0), cuts="balanced")
    assert {sharding} == {ms.Sharding(WIDE, ["x"], halo=[(1, 1)])}
    assert sharding != ms.Sharding(WIDE, "x")
    assert eval(repr(sharding), {"Sharding": ms.Sharding, "Mesh": ms.Mesh}) == sharding
    with pytest.raises(AttributeError):
        sharding.halo = 2


def test_the_house_style():
    with pytest.raises(ms.ShardingError) as caught:
        ms.Sharding(WIDE, "x", "x")
    assert str(caught.value) == (
        "mesh axis 'x' splits both dimension 0 and dimension 1 in Sharding(mesh, 'x', 'x').\n"
        "Each mesh axis can be used once. This mesh has x=2, y=4; perhaps Sharding(mesh, 'x', 'y')."
    )


@pytest.mark.parametrize(
    ("axes", "options", "message"),
    [
        (("z",), {}, r"unknown mesh axis 'z'(?s:.*)perhaps Sharding\(mesh, 'x'\)"),
        ((0,), {}, "unknown mesh axis 0"),
        ((("x", "x"),), {}, "dimension 0 twice"),
        (("x",), {"cuts": "even"}, "unknown cuts rule 'even'"),
        (("x",), {"cuts": [1, 5, 10]}, "start at 0"),
        (("x",), {"cuts": [0, 11, 10]}, "never decrease"),
        (("x",), {"cuts": [0, 5, 9]}, "do not cover dimension 0"),
        (("x",), {"cuts": [0, 5, 7, 10]}, "Give 3 offsets"),
        (("x",), {"cuts": 4}, "tile size of at least 5"),
        (("x",), {"cuts": {2: "ceil"}}, "describes 3 dimensions"),
        (("x", None, None), {}, "describes 3 dimensions"),
        (("x",), {"halo": -1}, "at least 0"),
        (("x",), {"halo": 1.5}, "whole number"),
        (("x",), {"halo": [(1, 2, 3)]}, "neither a width nor"),
        (("x",), {"halo": (1, 1, 1)}, "describes 3 dimensions"),
    ],
)
def test_bad_shardings(axes, options, message):
    with pytest.raises(ms.ShardingError, match=message):
        ms.Sharding(WIDE, *axes, **options).index((10, 10), 0)

import pytest

import mpishard as ms

MESH = ms.Mesh((2, 3, 1), ("x", "y", "z"))
TILED = ms.Sharding(MESH, "y", "z", "x", cuts="ceil", halo=1)


def test_split_dimensions_keep_their_tiles_and_others_follow_the_new_shape():
    moved = TILED.transform_tile_shape((10, 5, 8), (9, 20, 5))
    assert moved.tile_shape((9, 20, 5)) == (4, 20, 4)
    assert moved.index((9, 20, 5), 5) == (slice(8, 9), slice(0, 20), slice(4, 5))
    assert (moved.mesh, moved.axes, moved.halo) == (MESH, TILED.axes, 1)


def test_the_transform_gets_the_dimension_and_the_old_size():
    moved = TILED.transform_tile_shape((10, 5, 8), (9, 9, 9), lambda dim, size: 100 * dim + size)
    assert moved.tile_shape((9, 9, 9)) == (4, 9, 204)


def test_tiles_that_do_not_cover_the_array_have_a_shape_but_no_blocks():
    moved = TILED.transform_tile_shape((10, 5, 8), (50, 5, 8))
    assert moved.tile_shape((50, 5, 8)) == (4, 5, 4)
    with pytest.raises(ms.ShardingError, match="do not cover"):
        moved.index((50, 5, 8), 0)


@pytest.mark.parametrize("text", ["{replicated}", "{maximal device=3}"])
def test_an_unsplit_sharding_is_unchanged(text):
    sharding = ms.Sharding.from_hlo(text, MESH)
    assert sharding.transform_tile_shape((2, 3), (4,), lambda dim, size: 9) is sharding


def test_refusals():
    with pytest.raises(ms.ShardingError, match="number of dimensions"):
        TILED.transform_tile_shape((6, 6, 6), (6, 6, 6, 6))
    with pytest.raises(ms.ShardingError, match=r"transform\(0, 2\) must be a whole number"):
        TILED.transform_tile_shape((6, 6, 6), (6, 6, 6), lambda dim, size: size / 2)

"""Carrying a sharding's tile sizes over to an array of another shape."""

from collections.abc import Callable

from mpishard.errors import ShardingError, whole_number
from mpishard.layout.box import Shape
from mpishard.layout.sharding import Sharding


def with_transformed_tiles(
    sharding: Sharding, shape: Shape, new_shape: Shape, transform: Callable[[int, int], int] | None
) -> Sharding:
    sizes = dict(zip(sharding.mesh.names, sharding.mesh.shape))
    split = [dim for dim, axes in enumerate(sharding.axes) if any(sizes[a] > 1 for a in axes)]
    tiles = sharding.tile_shape(shape)
    if not split and all(isinstance(rule, str) for rule in sharding.cuts.values()):
        return sharding  # Replicated or maximal, with no size that ties it to a shape.
    if len(new_shape) != len(shape):
        raise ShardingError(
            f"a tiled sharding cannot change its number of dimensions, but the shapes are {shape} "
            f"and {new_shape}.\nGive a new shape of {len(shape)} dimensions."
        )
    cuts = {dim: tiles[dim] for dim in split}
    if transform is not None:
        cuts = {
            dim: whole_number(transform(dim, tile), f"the tile size from transform({dim}, {tile})")
            for dim, tile in cuts.items()
        }
    return sharding._replace(cuts=cuts)

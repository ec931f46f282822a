"""`load`, `load_dataset`, `save` and `file_info`."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import complete
from mpishard.arrays.core.creation import new_spec, shard
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.scripts import returned
from mpishard.errors import one_or_several
from mpishard.layout.mesh import Mesh
from mpishard.layout.sharding import Sharding
from mpishard.ops.core import bind
from mpishard.ops.core.stack import pushed
from mpishard.storage.datasets import primitives  # noqa: F401  # A service finds them by name.
from mpishard.storage.formats.registry import format_to_write, missing_extra
from mpishard.storage.primitives import describe_load_p, file_info_p, load_p, save_p

if TYPE_CHECKING:
    import xarray

PathLike = str | os.PathLike[str]


class ArrayInfo(dict[str, Any]):
    """From `file_info`: an array's `shape`, `dtype`, `dims` and `attrs`, as keys and as attributes."""

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(key)
        return self[key]


def load(
    path: PathLike | Iterable[PathLike],
    sharding: Sharding | None = None,
    *,
    name: str | None = None,
    index: Any = None,
    decode: bool = True,
) -> ShardedArray:
    """Read an array from a .npy, .npz, zarr, HDF5 or netCDF file. Each rank keeps only its own block.

    `name` picks one of several arrays, and `index`, such as `np.s_[0, ::2]`, a slice of it. A list of
    files is joined along the first dimension. Packing and fill values are decoded as by xarray,
    unless `decode` is false. A missing or damaged file raises on every rank.
    """
    asked = {"paths": _paths(path), "name": name, "index": index, "decode": bool(decode)}
    with pushed(None):  # jit needs the shape now.
        found = bind(describe_load_p, sharding=sharding, **asked)
    spec = new_spec(found["shape"], found["dtype"], sharding)
    if spec.sharding.mesh.device != "cpu":  # A GPU has only one byte order.
        spec = new_spec(spec.shape, spec.dtype.newbyteorder("="), sharding)
    x = ShardedArray(bind(load_p, spec=spec, **asked))
    return x if sharding else cast(ShardedArray, returned(x))


def load_dataset(
    paths: PathLike | Iterable[PathLike],
    *,
    split: str | Mapping[str, str | tuple[str, ...]] | None = None,
    mesh: Mesh | None = None,
) -> "xarray.Dataset":
    """Read a file, a list of files or a glob as an xarray Dataset with sharded data variables.

    `split` is the dimension to split over all ranks, or a dict from dimensions to the mesh's axes.
    Several files are joined along the dimension in which their coordinates differ.
    """
    try:
        from mpishard.storage.datasets.opening import open_dataset
    except ImportError as error:
        raise missing_extra("Datasets", "xarray", error) from error
    return open_dataset(_paths(paths), split, mesh)


def save(
    path: PathLike,
    x: "ShardedArray | ArrayLike | xarray.Dataset",
    *,
    name: str | None = None,
    dims: Sequence[str] | None = None,
    attrs: Mapping[str, Any] | None = None,
    append: bool = False,
) -> None:
    """Write an array to a .npy, .zarr, .h5 or .nc file, which changes only once all is on disk.

    The file's arrays of other names are kept. `dims` names the dimensions, and `attrs` are stored
    with the array; without them, it keeps those of the array that it replaces. With `append`, a zarr
    array grows by `x` along its first dimension. An xarray DataArray is saved with its coordinates,
    and a Dataset replaces the whole file.
    """
    library = sys.modules.get("xarray")
    if library and isinstance(x, library.Dataset | library.DataArray):
        if isinstance(x, library.DataArray) and format_to_write(_text(path)) == "npy":
            x = x.data
        else:
            from mpishard.storage.datasets.saving import labelled, save_dataset

            return save_dataset(_text(path), labelled(x, name, dims, attrs), bool(append))
    array = x if isinstance(x, ShardedArray) else shard(x)
    if isinstance(dims, Iterable):  # Anything else is refused later, on all ranks.
        dims = one_or_several(dims)
    bind(
        save_p,
        complete(array)._base,
        path=_text(path),
        name=(name.strip("/") or None) if isinstance(name, str) else name,
        dims=dims,
        attrs=None if attrs is None else tuple(dict(attrs).items()),
        append=bool(append),
    )
    return None


def file_info(path: PathLike, *, decode: bool = True) -> dict[str, ArrayInfo]:
    """The `shape`, `dtype`, `dims` and `attrs` of each array in a file, by name. No element is read.

    All ranks call it. The one array of a .npy file or a bare zarr array has the name "". The dtype
    and the attributes are those of what `load` gives with the same `decode`.
    """
    with pushed(None):
        found = bind(file_info_p, path=_text(path), decode=bool(decode))
    return {name: ArrayInfo(fields) for name, fields in found.items()}


@implements(np.save)
def _numpy_save(file: PathLike, arr: ShardedArray, allow_pickle: bool = True) -> None:
    """As in NumPy, a name that lacks the suffix gets it."""
    name = os.fsdecode(file)
    save(name if name.endswith(".npy") else f"{name}.npy", arr)


def _paths(given: Any) -> tuple[Any, ...]:
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    return tuple(map(_text, given if several else [given]))


def _text(path: Any) -> Any:
    """What is no path is left for the primitive to refuse, which it does on all ranks."""
    return os.fsdecode(path) if isinstance(path, bytes | os.PathLike) else path

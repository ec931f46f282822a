"""Copies a netCDF file without one variable, since the format cannot remove any."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import netCDF4

from mpishard.layout.box import Shape, index_of, whole
from mpishard.storage.formats.interface import Refusal
from mpishard.storage.formats.slabs import Slabs, grid_over, slab_elements

_WIDEST_ELEMENT = 16


def groups(group: netCDF4.Dataset) -> Iterator[netCDF4.Dataset]:
    yield group
    for inner in group.groups.values():
        yield from groups(inner)


def variables(file: netCDF4.Dataset) -> dict[str, netCDF4.Variable[Any]]:
    return {
        f"{group.path}/{name}".lstrip("/"): variable
        for group in groups(file)
        for name, variable in group.variables.items()
    }


def attributes(owner: Any) -> dict[str, Any]:
    return {key: owner.getncattr(key) for key in owner.ncattrs()}


def chunks_of(variable: netCDF4.Variable[Any]) -> Shape | None:
    chunks = variable.chunking()
    return tuple(chunks) if isinstance(chunks, list) else None


def copy_all_but(name: str, source: netCDF4.Dataset, path: str) -> None:
    others = variables(source)
    replaced = others.pop(name)
    # A dimension that only the replaced variable had may change its length.
    dropped = set(replaced.get_dims()).difference(*(each.get_dims() for each in others.values()))
    with netCDF4.Dataset(path, "w", format=source.data_model, auto_complex=True) as copy:
        for group in groups(source):
            twin = copy if group is source else copy.createGroup(group.path)
            twin.setncatts(attributes(group))
            for dim in group.dimensions.values():
                if dim not in dropped:
                    twin.createDimension(dim.name, None if dim.isunlimited() else len(dim))
        twins = {key: _defined(copy, key, variable, name) for key, variable in others.items()}
        for key, variable in others.items():
            _copy_elements(variable, twins[key])


def _defined(copy: netCDF4.Dataset, key: str, variable: Any, replaced: str) -> Any:
    own_type = isinstance(
        variable.datatype, netCDF4.CompoundType | netCDF4.VLType | netCDF4.EnumType
    )
    if own_type and variable.dtype is not str and variable.dtype.kind != "c":
        raise Refusal(
            f"netCDF can replace {replaced!r} only by copying the rest, and {key!r} has a type of "
            "its own that would not be kept.\nSave under another name, or to another file."
        )
    attrs, filters = attributes(variable), variable.filters() or {}
    twin = copy.createVariable(
        key,
        variable.dtype,
        variable.dimensions,
        compression=next((kind for kind in ("zlib", "zstd", "bzip2") if filters.get(kind)), None),
        chunksizes=chunks_of(variable),
        endian=variable.endian(),
        fill_value=attrs.pop("_FillValue", None),
        **{each: filters[each] for each in ("complevel", "shuffle", "fletcher32") if filters},
    )
    twin.setncatts(attrs)
    twin.set_auto_maskandscale(False)
    twin.set_auto_chartostring(False)
    return twin


def _copy_elements(variable: Any, twin: Any) -> None:
    elements = slab_elements(variable.shape, _WIDEST_ELEMENT, 1)
    slabs = Slabs([grid_over(whole(variable.shape), elements, chunks_of(variable))])
    for number in range(len(slabs)):
        index = index_of(slabs[number][1])
        twin[index] = variable[index]

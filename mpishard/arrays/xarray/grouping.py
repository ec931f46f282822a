"""Groups by sharded keys, and keeps what is made of the groups split."""

from typing import Any

import xarray as xr

from mpishard.arrays.core.calling import is_split
from mpishard.arrays.xarray.internals import is_sharded, replaces, variables_of
from mpishard.arrays.xarray.keys import data_of, whole, with_data
from mpishard.layout.sharding import default_sharding


@replaces("group")
def group(original: Any, obj: Any, group: Any) -> Any:
    return whole("groupby", original(obj, group))


@replaces("DataArrayGroupBy.map", "DatasetGroupBy.map", "DatasetResample.map")
def map_groups(original: Any, self: Any, func: Any, *options: Any, **named: Any) -> Any:
    """A reduction along the split dimension is replicated. Those of all groups may be too large."""

    def spreading(group: Any, /, *arguments: Any, **keywords: Any) -> Any:
        found = func(group, *arguments, **keywords)
        parts = [group] if isinstance(group, xr.Variable) else variables_of(group)
        if not any(is_sharded(each) and is_split(each.data) for each in parts):
            return found
        if isinstance(found, xr.Dataset):
            spread = {name: _spread(found.variables[name]) for name in found.data_vars}
            return found.assign(spread)
        return _spread(found)

    return original(self, spreading, *options, **named)


def _spread(found: Any) -> Any:
    if not is_sharded(found) or not found.ndim or is_split(data := data_of(found)):
        return found
    return with_data(found, data.reshard(default_sharding(data.mesh, data.shape)))

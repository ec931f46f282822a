"""Brings to every rank the keys that pandas has to see."""

from collections.abc import Hashable
from typing import Any

import xarray as xr

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.xarray.internals import is_sharded, variables_of
from mpishard.ops.sharding.partition import check_replicable


def data_of(key: Any) -> Any:
    return key.data if isinstance(key, xr.DataArray | xr.Variable) else key


def with_data(key: Any, data: Any) -> Any:
    """The data, with the labels of `key` if that has any."""
    return key.copy(deep=False, data=data) if isinstance(key, xr.DataArray | xr.Variable) else data


def whole(what: str, key: Any) -> Any:
    """With plain data. Unless that is a vector, it must be within the limit for replication."""
    if not is_sharded(key):
        return key
    data: ShardedArray = data_of(key)
    if data.ndim > 1:
        check_replicable(what, data._value.spec)
    return with_data(key, data.gather())


def has_plain_along(labelled: xr.DataArray | xr.Dataset, dim: Hashable) -> bool:
    """Whether every rank holds something as long as `dim`, such as its index, and so needs its keys."""
    return any(dim in each.dims and not is_sharded(each) for each in variables_of(labelled))

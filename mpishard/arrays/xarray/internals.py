"""All that mpishard uses of xarray's private parts. A test fails when one of them changes.

xarray has no public hook for these calls. Its chunk managers are for lazy arrays, which it refuses
as indices, and with `__array_namespace__` it assigns to points where it should to a grid.
"""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from pkgutil import resolve_name
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from mpishard.arrays.core.array import ShardedArray

F = TypeVar("F", bound=Callable[..., Any])

HOOKS = {
    # Our name: where the function is, and the parameters that it must begin with.
    "DataArray.idxmax": ("xarray:DataArray.idxmax", "self dim skipna fill_value"),
    "DataArray.idxmin": ("xarray:DataArray.idxmin", "self dim skipna fill_value"),
    "DataArray.isel": ("xarray:DataArray.isel", "self indexers drop missing_dims"),
    "Dataset.isel": ("xarray:Dataset.isel", "self indexers drop missing_dims"),
    "Dataset.dropna": ("xarray:Dataset.dropna", "self dim how thresh subset"),
    "Dataset.sortby": ("xarray:Dataset.sortby", "self variables ascending"),
    "Variable.getitem": ("xarray:Variable.__getitem__", "self key"),
    "Index.sel": ("xarray.indexes:PandasIndex.sel", "self labels method tolerance"),
    "DataArrayGroupBy.map": ("xarray.core.groupby:DataArrayGroupByBase.map", "self func"),
    "DatasetGroupBy.map": ("xarray.core.groupby:DatasetGroupByBase.map", "self func"),
    "DatasetResample.map": ("xarray.core.resample:DatasetResample.map", "self func"),
    "protect": ("xarray.backends.api:_protect_dataset_variables_inplace", "dataset cache"),
    "group": ("xarray.core.groupby:_resolve_group", "obj group"),
    "index": ("xarray.core.indexes:safe_cast_to_index", "array"),
    "first": ("xarray.core.nputils:nanfirst", "values axis keepdims"),
    "last": ("xarray.core.nputils:nanlast", "values axis keepdims"),
    "fit": ("xarray.core.nputils:least_squares", "lhs rhs rcond skipna"),
    "fill": ("xarray.core.duck_array_ops:_push", "array n axis"),
    "date field": ("xarray.core.accessor_dt:_access_through_series", "values name"),
    "date rounding": ("xarray.core.accessor_dt:_round_through_series_or_index", "values name freq"),
    "apply_ufunc": (
        "xarray.computation.apply_ufunc:apply_variable_ufunc",
        "func args signature exclude_dims dask output_dtypes vectorize",
    ),
}
INSTALLED: set[str] = set()
_MOST_KEYS = 64  # A longer list is one of positions or labels, and is not searched.


def replaces(*names: str) -> Callable[[F], F]:
    """The decorated function gets the calls that involve a sharded array, after xarray's function.

    A hook that this version of xarray lacks is left out, so that only its own calls raise.
    """

    def install(replacement: F) -> F:
        for name in names:
            path, parameters = HOOKS[name]
            home, _, attribute = path.replace(":", ".").rpartition(".")
            try:
                owner = resolve_name(home)
                original = getattr(owner, attribute)
            except (ImportError, AttributeError):
                continue
            expected = parameters.split()
            if list(inspect.signature(original).parameters)[: len(expected)] == expected:
                setattr(owner, attribute, _diverted(original, replacement))
                INSTALLED.add(name)
        return replacement

    return install


def _diverted(original: Any, replacement: Any) -> Any:
    @wraps(original)
    def diverted(*arguments: Any, **keywords: Any) -> Any:
        if involves_sharded(arguments) or (keywords and involves_sharded(keywords)):
            return replacement(original, *arguments, **keywords)
        return original(*arguments, **keywords)

    return diverted


def involves_sharded(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return len(value) <= _MOST_KEYS and any(map(involves_sharded, value))
    if isinstance(value, dict):
        return any(map(involves_sharded, value.values()))
    if isinstance(value, xr.DataArray | xr.Dataset):
        return any(map(is_sharded, variables_of(value)))
    if type(value).__module__ in ("xarray.core.groupby", "xarray.core.resample"):
        return involves_sharded(getattr(value, "_obj", None))
    return is_sharded(value)


def is_sharded(value: Any) -> bool:
    """Whether it is a sharded array or wraps one. Asking for `.data` would read a lazy variable."""
    if isinstance(value, xr.DataArray):
        value = value.variable
    return isinstance(value._data if isinstance(value, xr.Variable) else value, ShardedArray)


def variables_of(labelled: xr.DataArray | xr.Dataset) -> list[xr.Variable]:
    if isinstance(labelled, xr.Dataset):
        return list(labelled.variables.values())
    return [labelled.variable, *labelled._coords.values()]


def core_ranks(signature: Any) -> tuple[list[int], int]:
    """How many core dimensions each argument of `apply_ufunc` has, and how many results it has."""
    return list(map(len, signature.input_core_dims)), len(signature.output_core_dims)


def vectorized(func: Any, signature: Any, exclude_dims: Any, dtypes: Any) -> Any:
    text = signature.to_gufunc_string(exclude_dims) if signature.all_core_dims else None
    return np.vectorize(func, dtypes, signature=text)


def takes_quantiles(func: Any) -> bool:
    """Whether `Variable.quantile` is the caller of `apply_ufunc`."""
    func = func.func if isinstance(func, partial) else func
    return getattr(func, "__qualname__", "").startswith("Variable.quantile.")

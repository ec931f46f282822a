"""Hands blocks to the functions that xarray has only for plain arrays, such as SciPy's."""

from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.xarray.blocks import on_blocks
from mpishard.arrays.xarray.internals import (
    core_ranks,
    is_sharded,
    replaces,
    takes_quantiles,
    vectorized,
)


@replaces("apply_ufunc")
def apply_ufunc(original: Any, func: Any, *args: Any, signature: Any, **options: Any) -> Any:
    """Either option says that `func` wants plain arrays, and treats each line by itself.

    That is how `interp`, `interpolate_na`, `curvefit` and `rank` come here. Quantiles come too, but
    ours need no whole lines.
    """
    by_lines = options.get("vectorize") or options.get("dask") == "parallelized"
    if not by_lines or takes_quantiles(func) or not any(map(is_sharded, args)):
        return original(func, *args, signature=signature, **options)
    if options.pop("vectorize", False):
        excluded, dtypes = options.get("exclude_dims", frozenset()), options.get("output_dtypes")
        func = vectorized(func, signature, excluded, dtypes)
    cores, count = core_ranks(signature)

    def on_arrays(*arrays: Any) -> Any:
        found = on_blocks("xarray's interp or apply_ufunc", func, arrays, cores, count)
        return found if count > 1 else found[0]

    return original(on_arrays, *args, signature=signature, **options)


@replaces("fit")
def least_squares(original: Any, lhs: Any, rhs: Any, rcond: Any = None, skipna: Any = False) -> Any:
    if not skipna:
        return original(lhs, rhs, rcond, skipna)

    def fit(lines: Any) -> Any:
        """Each line has its own gaps, and so its own matrix."""
        coefficients, residuals = original(lhs, lines.reshape(-1, len(lhs)).T, rcond, skipna)
        loop = lines.shape[:-1]
        return coefficients.T.reshape(*loop, lhs.shape[1]), residuals.reshape(loop)

    found: Any = on_blocks("polyfit with NaNs", fit, [np.moveaxis(rhs, 0, -1)], [1], 2)
    return np.moveaxis(found[0], -1, 0), found[1]


@replaces("date field")
def date_field(original: Any, values: ShardedArray, name: str) -> Any:
    if name == "isocalendar":  # Its three fields come first, where a core dimension comes last.
        return np.stack(on_blocks("dt", lambda x: tuple(original(x, name)), [values], [0], 3))
    # A missing date turns whole numbers into floats, which it must do in all blocks alike.
    gaps = bool(np.isnat(values).any())

    def alike(block: Any) -> Any:
        found = original(block, name)
        return found.astype(float) if gaps and found.dtype.kind in "iu" else found

    return on_blocks("dt", alike, [values], [0], 1)[0]


@replaces("date rounding")
def round_dates(original: Any, values: ShardedArray, name: str, freq: Any) -> Any:
    return on_blocks("dt", lambda block: original(block, name, freq), [values], [0], 1)[0]

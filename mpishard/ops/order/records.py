"""Records as keys. Those made of the rows of a matrix compare as the rows do, entry by entry."""

from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.ops.core import Spec
from mpishard.ops.sharding.blockwise import KernelContext, blockwise
from mpishard.ops.sharding.rule import Rule


def comparable(dtype: np.dtype[Any], first: tuple[str, ...] = ()) -> np.dtype[Any]:
    """The same bytes as a dtype that NumPy sorts and searches in one order, by the `first` fields.

    It compares a field that is an array by its bytes, which a search, unlike a sort, may swap.
    """
    if dtype.subdtype:
        return np.dtype((np.void, dtype.itemsize))
    if not dtype.fields:
        return dtype
    names = [*first, *(name for name in dtype.names or () if name not in first)]
    formats = [comparable(dtype[name]) for name in names]
    offsets = [dtype.fields[name][1] for name in names]
    return np.dtype(
        {"names": names, "formats": formats, "offsets": offsets, "itemsize": dtype.itemsize}
    )


def _record(x: Spec) -> np.dtype[Any]:
    return np.dtype([("", x.dtype)] * x.shape[1])


@blockwise(
    "rows_to_records", lambda x: Rule([["i", None]], ["i"], [_record(x)]), writes=(), aliases=()
)
def to_records_p(context: KernelContext, x: Array) -> Array:
    records = context.empty()
    records.view(x.dtype).reshape(x.shape)[...] = x
    return records


def _rows_rule(x: Any) -> Rule:
    return Rule(["i"], ["ij"], [x.dtype[0]], whole="j", sizes={"j": len(x.dtype)})


@blockwise("records_to_rows", _rows_rule, writes=(), aliases=())
def to_rows_p(context: KernelContext, x: Any) -> Any:
    return x.copy().view(x.dtype[0])

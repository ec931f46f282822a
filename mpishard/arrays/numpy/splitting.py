"""Takes an array apart into views."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from mpishard.arrays.core.arguments import check_ndim
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import holds_sharded, scalar_if_0d
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.views import along
from mpishard.arrays.rearranging import as_sizes
from mpishard.layout.cuts import offsets_by


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    cuts = as_sizes(indices_or_sections)
    if not holds_sharded(ary):
        return np.array_split(ary, cuts, axis)
    length = ary.shape[axis]
    if np.iterable(cuts):
        ends = (0, *cuts, length)
    elif int(cuts) > 0:
        ends = offsets_by("balanced", length, [int(cuts)], axis)
    else:
        raise ValueError(f"an array is split into 1 or more sections, not {cuts}.")
    return [along(ary, axis, slice(start, stop)) for start, stop in pairwise(ends)]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    cuts = as_sizes(indices_or_sections)
    if not np.iterable(cuts) and ary.shape[axis] % cuts:
        raise ValueError(
            f"{ary.shape[axis]} elements do not split into {cuts} equal sections.\n"
            "Use array_split for sections that may differ by one."
        )
    return array_split(ary, cuts, axis)


@implements(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    check_ndim("hsplit", ary, 1)
    return split(ary, indices_or_sections, int(ary.ndim > 1))


@implements(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    check_ndim("vsplit", ary, 2)
    return split(ary, indices_or_sections, 0)


@implements(np.dsplit)
def dsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    check_ndim("dsplit", ary, 3)
    return split(ary, indices_or_sections, 2)


def unstack(x: ShardedArray, /, *, axis: int = 0) -> tuple[Any, ...]:
    axis = normalize_axis_index(axis, x.ndim)
    return tuple(scalar_if_0d(along(x, axis, at)) for at in range(x.shape[axis]))


if hasattr(np, "unstack"):
    implements(np.unstack)(unstack)

"""Takes an array apart into views."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from mpishard.arrays.core.calling import holds_sharded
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

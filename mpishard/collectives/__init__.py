"""Collectives on plain blocks, with the meanings that MLIR's Shard dialect gives them.

`axes`, an ordered list of mesh axes by name or number, forms groups: the ranks that agree on all
other axes. Each group runs the collective by itself, its members ordered by the axes as listed, the
first one slowest. Roots and peers are coordinates along `axes`. A rank with no result gets None.
All ranks call each of these, except for `send` and `recv`.
"""

from mpishard.collectives.copying import (
    all_gather,
    all_slice,
    all_to_all,
    broadcast,
    gather,
    scatter,
    shift,
)
from mpishard.collectives.messages import recv, send
from mpishard.collectives.migration import exchange
from mpishard.collectives.reducing import all_reduce, reduce, reduce_scatter

__all__ = [
    "all_gather",
    "all_reduce",
    "all_slice",
    "all_to_all",
    "broadcast",
    "exchange",
    "gather",
    "recv",
    "reduce",
    "reduce_scatter",
    "scatter",
    "send",
    "shift",
]

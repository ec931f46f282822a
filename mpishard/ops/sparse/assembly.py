"""Turns triplets of row, column and value into blocks of compressed rows, and back.

That is done once for a matrix, so it runs on the host, wherever the matrix lives.
"""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from mpishard.executor.communicator import Communicator
from mpishard.executor.context import Place, place_of
from mpishard.executor.memory.buffers import Array, Buffers, to_host
from mpishard.executor.protocols.counted import CountedExchange
from mpishard.layout.mesh import Mesh
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled
from mpishard.ops.core import Block, Frame, RunTimeStep, primitive
from mpishard.ops.core.operands import bytes_of
from mpishard.ops.sparse.pattern import Pattern, axes_of, exchange_steps, group_of

_INDEX = np.dtype(np.int64)


def _unsized(*specs: ArraySpec, rows: Split, dtype: np.dtype[Any], **_: Any) -> Any:
    """The data decides the results' lengths, and how wide the indices must be."""
    nothing = Split(rows.axes, (0,) * len(rows.offsets))
    dtypes = dtype, *[_INDEX] * len(Pattern._fields)
    return tuple(assembled(specs[0].sharding.mesh, [nothing], each) for each in dtypes)


def _steps(*specs: ArraySpec, rows: Split, **_: Any) -> list[RunTimeStep]:
    return exchange_steps(rows, sum(map(bytes_of, specs)))


@primitive(
    "sparse_assemble",
    _unsized,
    _steps,
    may_raise=True,
    writes=(),
    aliases=(),
    needs_values="the making of a sparse matrix",
    scope="service",
)
def assemble_p(
    results: Any,
    *operands: Block,
    rows: Split,
    columns: Split,
    dtype: np.dtype[Any],
    keep_zeros: bool,
) -> tuple[Block, ...]:
    """Gives the entries' values, and then their `Pattern`. Entries at one place add up.

    The operands come in threes of rows, columns and values. Those lie alike, over the axes of `rows`.
    """
    mesh = results[0].sharding.mesh
    place, group = place_of(mesh), group_of(mesh, rows)
    host = place.on("cpu").buffers
    shape = rows.length, columns.length
    triplets = place.communicator.on_every_rank(partial(_joined, operands, shape, dtype))
    if group is None:
        parts = [np.empty(0, spec.dtype) for spec in results]
    else:
        triplets = _delivered(group, host, rows, triplets)
        parts = _compressed(group, host, rows, columns, triplets, keep_zeros)
    return _blocks(place, mesh, rows, columns, parts)


def _joined(operands: Sequence[Block], shape: tuple[int, int], dtype: np.dtype[Any]) -> list[Array]:
    """This rank's rows, columns and values, which must lie within the shape."""
    blocks = [to_host(each.local).ravel() for each in operands]
    triplets = [
        np.concatenate(blocks[number::3], dtype=kind, casting="unsafe")
        for number, kind in enumerate((_INDEX, _INDEX, dtype))
    ]
    for name, indices, length in zip(("row", "column"), triplets, shape):
        for index in (indices.min(), indices.max()) if indices.size else ():
            if not 0 <= index < length:
                raise ValueError(
                    f"a sparse matrix of shape {shape} was asked for, but an entry lies in {name} "
                    f"{index}.\nIndices count from 0, and must be less than the shape."
                )
    return triplets


def _delivered(
    group: Communicator, host: Buffers, rows: Split, triplets: list[Array]
) -> list[Array]:
    """The triplets of this block's rows. Most are here already, and those are not sorted."""
    start, stop = rows.offsets[group.rank : group.rank + 2]
    stays = (triplets[0] >= start) & (triplets[0] < stop)
    leaving = np.flatnonzero(~stays)
    owners = np.searchsorted(rows.offsets[1:], triplets[0][leaving], "right")
    leaving = leaving[np.argsort(owners.astype(np.min_scalar_type(group.size)), kind="stable")]
    exchange = CountedExchange(group, host, np.bincount(owners, minlength=group.size).tolist())
    for number, each in enumerate(triplets):
        triplets[number] = np.concatenate([each[stays], exchange.forth(each[leaving])])
    return triplets


def _compressed(
    group: Communicator,
    host: Buffers,
    rows: Split,
    columns: Split,
    triplets: list[Array],
    keep_zeros: bool,
) -> list[Array]:
    from scipy.sparse import csr_array

    first, last = rows.offsets[group.rank : group.rank + 2]
    start, stop = columns.offsets[group.rank : group.rank + 2]
    triplets[0] -= first
    block = csr_array((triplets.pop(), tuple(triplets)), (last - first, columns.length))
    triplets.clear()
    block.sum_duplicates()
    if not keep_zeros:
        block.eliminate_zeros()

    indices = block.indices
    foreign = np.flatnonzero((indices < start) | (indices >= stop))
    ghosts, numbers = np.unique(indices[foreign].astype(_INDEX), return_inverse=True)
    before = int(np.searchsorted(ghosts, start))
    indices += before - start
    indices[foreign] = np.where(numbers < before, numbers, numbers + (stop - start))

    asking = CountedExchange(
        group, host, np.diff(np.searchsorted(ghosts, columns.offsets)).tolist()
    )
    counts = np.array([*asking.received, *asking.sent, asking.most], _INDEX)
    return [
        block.data,
        *Pattern(indices, block.indptr, ghosts, asking.forth(ghosts) - start, counts),
    ]


def _blocks(
    place: Place, mesh: Mesh, rows: Split, columns: Split, parts: list[Array]
) -> tuple[Block, ...]:
    """The ranks' plain arrays as sharded ones, for which they tell each other the lengths."""
    told = place.communicator.agree(lambda: [*map(len, parts)])
    speakers = mesh._grouped(axes_of(mesh, rows))[:, 0].tolist()
    entries, *others = zip(*(told[rank] for rank in speakers))
    widest = columns.longest + max(Pattern(*others).ghosts)
    index = np.int32 if max(*entries, widest) <= np.iinfo(np.int32).max else _INDEX
    dtypes = parts[0].dtype, *Pattern(index, index, _INDEX, _INDEX, _INDEX)
    blocks = []
    for part, lengths, dtype in zip(parts, (entries, *others), dtypes):
        split = Split(rows.axes, tuple(accumulate(lengths, initial=0)))
        frame = Frame.of(assembled(mesh, [split], np.dtype(dtype)))
        blocks.append(frame.wrap(place.buffers.adopt(part.astype(dtype))))
    return tuple(blocks)


def _like_entries(indices: ArraySpec, *others: ArraySpec, **_: Any) -> Any:
    return (indices._replace(dtype=_INDEX),) * 2


@primitive("sparse_coordinates", _like_entries, writes=(), aliases=(), scope="service")
def coordinates_p(results: Any, *operands: Block, rows: Split, columns: Split) -> tuple[Block, ...]:
    """The row and the column of each entry of a `Pattern`."""
    pattern, frame = Pattern(*(to_host(x.local) for x in operands)), Frame.of(results[0])
    mesh, place = frame.spec.sharding.mesh, frame.place
    down, across = (
        np.arange(own.start, own.stop, dtype=_INDEX)
        for own in (rows.share(mesh, place.rank), columns.share(mesh, place.rank))
    )
    across = np.sort(np.concatenate([across, pattern.ghosts]), kind="stable")
    found = np.repeat(down, np.diff(pattern.indptr)), across[pattern.indices]
    return tuple(frame.wrap(place.buffers.adopt(each)) for each in found)

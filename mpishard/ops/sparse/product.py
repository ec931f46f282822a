"""A sparse matrix times a dense vector or matrix."""

from typing import Any

import numpy as np

from mpishard.executor.algorithms.algorithm import Algorithm
from mpishard.executor.algorithms.choice import algorithm_for
from mpishard.executor.communicator import Communicator
from mpishard.executor.context import place_of
from mpishard.executor.memory.buffers import Array, to_host
from mpishard.executor.runner import Task
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split
from mpishard.ops.core import Block, Frame, Plan, Primitive, Spec
from mpishard.ops.core.operands import sharded_among
from mpishard.ops.core.plan import as_listed
from mpishard.ops.sharding.fetch import Fetch
from mpishard.ops.sharding.partition import Partition
from mpishard.ops.sharding.rule import Label, Rule
from mpishard.ops.sparse.pattern import Pattern, exchange_steps, group_of
from mpishard.planner import group_steps


def _plan(x: Spec, data: ArraySpec, *pattern: ArraySpec, rows: Split, columns: Split) -> Plan:
    sharded_among((x, data))
    mesh, dtype, ndim = data.sharding.mesh, np.result_type(data.dtype, x.dtype), len(x.shape)
    dtype = np.dtype(np.float32) if dtype == np.float16 else dtype  # As in SciPy.
    if mesh.device == "cuda" and (dtype.kind not in "fc" or pattern[0].dtype != np.int32):
        raise TypeError(
            "a GPU multiplies sparse matrices of floats with fewer than 2**31 entries in a block, "
            f"but this one has {data.shape[0]} in all, and the product would be {dtype}.\n"
            "Convert it with A.astype(float), or split it over more ranks."
        )
    width = x.shape[1] if ndim > 1 else 1
    splits: dict[Label, Split] = {"i": rows, "j": columns, "k": Split.whole(width)}
    divided = Partition(Rule(["jk"[:ndim]], ["ik"[:ndim]], [dtype]), (x,), mesh, splits)
    exchanges = exchange_steps(rows, Pattern(*pattern).ghosts.shape[0] * width * dtype.itemsize)
    return Plan(
        divided.result(0),
        lambda place: as_listed(exchanges, place, _Routine(divided, bool(exchanges)).run),
        lambda: [*divided.fetches, *exchanges],
    )


product_p = Primitive("sparse_product", _plan, writes=(), aliases=(), scope="service")
"""The operands are the dense factor, the entries' values, and their `Pattern`.

No saved program may hold it, since the kernel trusts the indices.
"""


class _Routine:
    def __init__(self, divided: Partition, exchanges: bool) -> None:
        self._mesh, self._rows, self._exchanges = divided.mesh, divided.splits["i"], exchanges
        place = place_of(divided.mesh)
        self._buffers, self._fetch = place.buffers, Fetch(divided, 0, place)
        self._frame = Frame.of(divided.result(0))

    def run(self, operands: tuple[Any, ...]) -> Block:
        frame, buffers = self._frame, self._buffers
        data, pattern = operands[1].local, Pattern(*(each.local for each in operands[2:]))
        x = self._fetch(operands[0]).astype(frame.spec.dtype, copy=False)
        if self._exchanges and (group := group_of(self._mesh, self._rows)):
            x = self._with_ghosts(group, x, pattern, _listed(operands[-1]))
        if not (data.size and x.size):
            return frame.wrap(buffers.xp.zeros(frame.shape, x.dtype))
        arrays = data.astype(x.dtype, copy=False), pattern.indices, pattern.indptr
        block = buffers.csr(arrays, (frame.shape[0], len(x)))
        return frame.wrap(frame.own(block @ x, []))

    def _with_ghosts(
        self, group: Communicator, x: Array, pattern: Pattern[Array], counts: tuple[int, ...]
    ) -> Array:
        buffers, row = self._buffers, x.shape[1:]
        way = counts, row, x.dtype, buffers.device
        ghosts = buffers.empty((len(pattern.ghosts), *row), x.dtype)
        algorithm = group.routine((_exchange, *way), _exchange, group, *way)
        Task(algorithm, buffers, x[pattern.sends], ghosts).run()
        before = sum(counts[group.size : group.size + group.rank])
        extended = buffers.empty((len(x) + len(ghosts), *row), x.dtype)
        buffers.xp.concatenate([ghosts[:before], x, ghosts[before:]], out=extended)
        return extended


def _listed(counts: Block) -> Any:
    """Read only once, since that waits for a GPU."""
    known = (counts.owner or counts).unchanged()
    if _listed not in known:
        known[_listed] = tuple(to_host(counts.local).tolist())
    return known[_listed]


def _exchange(
    group: Communicator, counts: tuple[int, ...], row: Any, dtype: np.dtype[Any], device: str
) -> Algorithm:
    sent, received, most = counts[: group.size], counts[group.size : -1], counts[-1]
    step = group_steps.exchange(group.rank, sent, received, most, row, dtype)
    return algorithm_for(step, group, device)

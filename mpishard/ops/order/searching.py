"""Looks keys up in a table. The table goes to the keys, all keys to the table, or each to its block."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array, to_host
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import rank_count
from mpishard.ops.comm.team import Team
from mpishard.ops.core import Block, Frame, RunTimeStep, Spec, primitive
from mpishard.ops.core.operands import sharded_among
from mpishard.ops.order.lanes import arranged, laid_out, searching
from mpishard.ops.order.sorting import INDEX, copied
from mpishard.ops.sharding.blockwise import KernelContext, blockwise
from mpishard.ops.sharding.rule import Rule

_BOOL = np.dtype(bool)
_LEAST_KEYS_PER_ROUND = 1 << 15


def _lookup_rule(keys: Spec, table: Spec, dtype: np.dtype[Any], reduction: str | None) -> Rule:
    """With a reduction, each block of the table gives its answer for all keys."""
    dims = range(len(keys.shape))
    if reduction is None:
        return Rule([dims, [None]], [dims], [dtype])
    return Rule([dims, "t"], [dims], [dtype], reduction, whole=dims)


def _search_rule(keys: Spec, table: Spec, *, side: str, by_blocks: bool) -> Rule:
    return _lookup_rule(keys, table, INDEX, "sum" if by_blocks else None)


@blockwise("searchsorted", _search_rule, writes=(), aliases=())
def search_p(
    context: KernelContext, keys: Array, table: Array, *, side: Any, by_blocks: bool
) -> Any:
    return table.searchsorted(keys, side)


def _isin_rule(keys: Spec, table: Spec, *, kind: str | None, by_blocks: bool) -> Rule:
    rule = _lookup_rule(keys, table, _BOOL, "bitwise_or" if by_blocks else None)
    return replace(rule, may_raise=kind == "table")


@blockwise("isin", _isin_rule, writes=(), aliases=())
def isin_p(context: KernelContext, keys: Array, table: Array, *, kind: Any, by_blocks: bool) -> Any:
    if context.xp is np:
        return np.isin(keys, table, kind=kind)
    return context.xp.isin(context.xp.asarray(keys), copied(context.buffers, table))


def _digitize_rule(keys: Spec, bins: Spec, *, right: bool) -> Rule:
    return replace(_lookup_rule(keys, bins, INDEX, None), may_raise=True)


@blockwise("digitize", _digitize_rule, writes=(), aliases=())
def digitize_p(context: KernelContext, keys: Array, bins: Array, *, right: bool) -> Any:
    return context.xp.digitize(keys, bins, right)


def _interp_rule(keys: Spec, *tables: Spec, dtype: np.dtype[Any]) -> Rule:
    dims = range(len(keys.shape))
    return Rule([dims, [None], [None], [], []], [dims], [dtype])


@blockwise("interp", _interp_rule, writes=(), aliases=())
def interp_p(
    context: KernelContext,
    keys: Array,
    points: Array,
    values: Array,
    *ends: Array,
    dtype: np.dtype[Any],
) -> Any:
    # CuPy takes no strided keys, and casts the ends to the dtype of the values.
    keys, values = context.xp.ascontiguousarray(keys), values.astype(dtype, copy=False)
    return context.xp.interp(keys.ravel(), points, values, *(each[()] for each in ends))


def _routed_rule(keys: ArraySpec, *tables: Spec, dtype: np.dtype[Any], **_: Any) -> ArraySpec:
    sharded_among((keys, *tables))
    return arranged(keys, ())._replace(dtype=dtype)


def _routed_steps(keys: ArraySpec, *tables: Spec, **_: Any) -> list[RunTimeStep]:
    return [searching(keys), RunTimeStep.exchange(keys)] * (rank_count(keys.sharding.mesh) > 1)


@primitive(
    "routed_searchsorted", partial(_routed_rule, dtype=INDEX), _routed_steps, writes=(), aliases=()
)
def routed_search_p(result: ArraySpec, keys: Block, table: Block, *, side: Any) -> Block:
    def positions(asked: Array) -> Any:
        return table.local.searchsorted(asked, side) + table.frame.box[0].start

    return _Directory(table).ask(result, keys, side, positions)


@primitive("routed_isin", partial(_routed_rule, dtype=_BOOL), _routed_steps, writes=(), aliases=())
def routed_isin_p(result: ArraySpec, keys: Block, table: Block) -> Block:
    """The table is sorted."""

    def present(asked: Array) -> Any:
        return table.local[table.local.searchsorted(asked, "right") - 1] == asked

    return _Directory(table).ask(result, keys, "right", present)


@primitive("routed_interp", _routed_rule, _routed_steps, writes=(), aliases=())
def routed_interp_p(
    result: ArraySpec, keys: Block, points: Block, values: Block, *ends: Block, dtype: np.dtype[Any]
) -> Block:
    """`ends` are replicated."""
    directory, buffers = _Directory(points), points.place.buffers
    values = laid_out(values, arranged(points.spec, ())._replace(dtype=values.spec.dtype))
    table = directory.outline(points, np.float64), directory.outline(values, dtype)
    left, right = (each.local.item() for each in ends)
    return directory.ask(
        result, keys, "right", lambda asked: buffers.xp.interp(asked, *table, left, right)
    )


class _Directory:
    """Knows which block of a sorted table each key belongs in. Made and used by all ranks."""

    def __init__(self, table: Block) -> None:
        self._table, self._team = table, Team(table.place.communicator, table.place)
        self._filled = np.flatnonzero(np.diff(table.layout.offsets[0]))
        self._holders = table.layout.holders[self._filled]

    def firsts(self, column: Block) -> Array:
        """The first element of each block that has any, of a vector that lies as the table does."""
        firsts = np.zeros(len(self._filled), column.spec.dtype)
        if column.local.size:
            firsts[self._holders[:, 0] == self._team.member] = to_host(column.local[:1])
        return self._team.buffers.adopt(self._team.merged(firsts))

    def outline(self, column: Block, dtype: Any) -> Array:
        """This rank's block, among the first elements of the others."""
        firsts, buffers = self.firsts(column), self._team.buffers
        own = int((self._holders == self._team.member).any(axis=1).argmax())
        parts = firsts[:own], buffers.adopt(column.local), firsts[own + 1 :]
        outline: Array = buffers.xp.concatenate(parts, dtype=dtype)
        return outline

    def ask(
        self, result: ArraySpec, keys: Block, side: Any, answer: Callable[[Array], Array]
    ) -> Block:
        """`answer(keys)`, each key's from a rank with its block of the table."""
        team, buffers, xp = self._team, self._team.buffers, self._team.buffers.xp
        borders = self.firsts(self._table)[1:]
        holders = self._holders[:, team.member % self._holders.shape[1]]
        holders = buffers.adopt(holders.astype(np.min_scalar_type(team.size)))  # Sorted by radix.
        frame, flat = Frame.of(result), buffers.adopt(keys.local).reshape(-1)
        answers = buffers.empty(flat.shape, result.dtype)
        # In rounds, so that a rank gets a fraction of a block at a time even if all keys are for it.
        step = max(keys.layout.largest_block // (4 * team.size) + 1, _LEAST_KEYS_PER_ROUND)
        for start in range(0, keys.layout.largest_block, step):
            batch = flat[start : start + step]
            ranks = holders[borders.searchsorted(batch, side)]
            order = ranks.argsort(kind="stable")
            cuts = ranks[order].searchsorted(xp.arange(1, team.size, dtype=ranks.dtype))
            exchange = team.exchange(to_host(cuts), len(batch))
            asked = exchange.forth(batch[order])
            told = answer(asked) if len(asked) else answers[:0]
            answers[start : start + step][order] = exchange.back(told)
        return frame.wrap(frame.place.buffers.adopt(answers).reshape(frame.shape))

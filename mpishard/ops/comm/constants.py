"""Moves arrays that may not have changed since the last call, and keeps their copies for the next."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from mpishard.executor.context import Place
from mpishard.executor.transport.interface import tag_for
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.ops.comm.movement import reshard_p
from mpishard.ops.core import Block, Plan, Primitive, Routine
from mpishard.ops.core.plan import Step
from mpishard.planner.steps import scratch_beside

_MOST_COPIES = 4
_TAG = tag_for("constants")


def _plan(*specs: ArraySpec, shardings: tuple[Sharding, ...], at_once: bool) -> Plan:
    """Unless `at_once`, a copy is kept only when an unchanged array comes a second time."""
    options: list[Any] = [
        {"sharding": each, "max_scratch": scratch_beside(x._replace(sharding=each))}
        for x, each in zip(specs, shardings)
    ]
    plans = [reshard_p.plan(x, **how) for x, how in zip(specs, options)]

    def steps() -> list[Step]:
        return [step for each in plans for step in each.find_steps()]

    def prepare(place: Place) -> Routine:
        return partial(_moved, place, [each.prepare(place) for each in plans], shardings, at_once)

    return Plan(tuple(each.result for each in plans), prepare, steps)


def _moved(
    place: Place,
    moves: Sequence[Routine],
    shardings: Sequence[Sharding],
    at_once: bool,
    blocks: Sequence[Block],
) -> tuple[Block, ...]:
    """One rank may have written through `.local`, so all must say that their copies still hold."""
    keys = [
        (sharding, x.spec, place.buffers.address(x.local), x.local.strides)
        for x, sharding in zip(blocks, shardings)
    ]
    stores = [(x.owner or x).unchanged() for x in blocks]
    mine = bytes(store.get(key) is not None for store, key in zip(stores, keys))
    notes = place.communicator.transport.share(mine, _TAG)
    found = []
    for x, move, store, key, *votes in zip(blocks, moves, stores, keys, *notes):
        found.append(store[key] if all(votes) else move((x,)))
        if key not in store and len(store) == _MOST_COPIES:
            store.clear()
        store[key] = found[-1] if at_once or key in store else None
    return tuple(found)


move_constants_p = Primitive("move_constants", _plan, writes=(), aliases=(), scope="rank")
"""Its results must only be read."""

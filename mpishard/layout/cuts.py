"""The rules that say where a dimension is cut into blocks."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import Any, TypeAlias

from mpishard.errors import ShardingError, listing, whole_number, whole_numbers

Rule: TypeAlias = str | int | tuple[int, ...]
"""A rule's name, a tile size, or the offset of each block followed by the end."""

NAMED_RULES = ("balanced", "ceil", "trailing")


def checked_rule(rule: Any) -> Rule:
    if isinstance(rule, str):
        if rule not in NAMED_RULES:
            raise ShardingError(
                f"unknown cuts rule {rule!r}.\nUse {listing(map(repr, NAMED_RULES))}, "
                "a tile size, or offsets such as [0, 3, 10]."
            )
        return rule
    if type(rule) is tuple and {*map(type, rule)} == {int} and len(rule) > 1:
        if rule[0] == 0 and sorted(rule) == [*rule]:  # As slices make them, by the thousand.
            return rule
    elif not isinstance(rule, Iterable):
        return whole_number(rule, "a tile size in cuts=")
    offsets = whole_numbers(rule, "the offsets in cuts=")
    if len(offsets) < 2 or offsets[0] != 0 or any(a > b for a, b in pairwise(offsets)):
        raise ShardingError(
            f"the offsets in cuts= must start at 0 and never decrease, but are "
            f"[{listing(offsets)}].\nGive where each block starts and then where the last one "
            "ends: blocks of 3 and 7 are [0, 3, 10]."
        )
    return offsets


def offsets_by(rule: Rule, length: int, axis_sizes: Sequence[int], dim: int) -> tuple[int, ...]:
    """Where each block of dimension `dim` starts, and then where the last one ends."""
    if rule == "balanced":
        if not axis_sizes:
            return 0, length
        sizes = [length]
        for parts in axis_sizes:  # One axis after another, so that dropping the last is a gather.
            sizes = [size // parts + (i < size % parts) for size in sizes for i in range(parts)]
        return (0, *accumulate(sizes))
    count = prod(axis_sizes)
    if rule == "trailing":
        size, longer = divmod(length, count)
        return (0, *accumulate(size + (i >= count - longer) for i in range(count)))
    if isinstance(rule, tuple):
        if len(rule) != count + 1 or rule[-1] != length:
            raise ShardingError(
                f"the cuts [{listing(rule)}] do not cover dimension {dim}, which has length "
                f"{length} and is split into {count} blocks.\n"
                f"Give {count + 1} offsets, from 0 to {length}."
            )
        return rule
    least = -(-length // count)
    tile = rule if isinstance(rule, int) else least
    if tile < least:
        raise ShardingError(
            f"{count} tiles of size {tile} do not cover dimension {dim}, which has length "
            f"{length}.\nUse a tile size of at least {least}, or cuts='ceil'."
        )
    return tuple(min(i * tile, length) for i in range(count + 1))

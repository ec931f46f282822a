"""The checks of a Sharding's arguments, which also bring them into one form."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mpishard.errors import ShardingError, listing, whole_number, whole_numbers
from mpishard.layout.cuts import Rule, checked_rule
from mpishard.layout.mesh import Mesh, describe

Halo: TypeAlias = int | tuple[tuple[int, int], ...]


def as_call(mesh: str, axes: Iterable[Sequence[Any]], *options: str) -> str:
    entries = (repr(entry[0] if len(entry) == 1 else tuple(entry) or None) for entry in axes)
    return f"Sharding({', '.join([mesh, *entries, *options])})"


def checked_axes(mesh: Mesh, entries: Iterable[Any]) -> tuple[tuple[str, ...], ...]:
    axes = tuple(
        () if entry is None else tuple(entry) if isinstance(entry, tuple | list) else (entry,)
        for entry in entries
    )
    seen: dict[str, int] = {}
    for dim, entry in enumerate(axes):
        for name in entry:
            if name not in mesh.names:
                fault = f"unknown mesh axis {name!r}"
                rule = "Each entry is None or axes of the mesh."
            elif name in seen:
                where = f"both dimension {seen[name]} and dimension {dim}"
                where = where if seen[name] != dim else f"dimension {dim} twice"
                fault = f"mesh axis {name!r} splits {where}"
                rule = "Each mesh axis can be used once."
            else:
                seen[name] = dim
                continue
            raise ShardingError(
                f"{fault} in {as_call('mesh', axes)}.\n{rule} This mesh has {describe(mesh, ', ')}; "
                f"perhaps {as_call('mesh', _mended(mesh, axes))}."
            )
    return axes


def _mended(mesh: Mesh, axes: tuple[tuple[Any, ...], ...]) -> list[list[str]]:
    """The entries with unused axes in place of unknown and repeated ones."""
    unused = [name for name in mesh.names if not any(name in entry for entry in axes)]
    free = list(mesh.names)
    mended: list[list[str]] = []
    for entry in axes:
        mended.append([])
        for name in entry:
            if name in free or unused:
                mended[-1].append(name if name in free else unused.pop(0))
                free.remove(mended[-1][-1])
                unused = [other for other in unused if other in free]
    return mended


def checked_partial(mesh: Mesh, partial: Any, axes: tuple[tuple[str, ...], ...]) -> tuple[str, ...]:
    names = list(partial) if isinstance(partial, tuple | list | set) else [partial]
    free = [name for name in mesh.names if not any(name in entry for entry in axes)]
    if any(name not in free or names.count(name) > 1 for name in names):
        raise ShardingError(
            f"partial={partial!r} names a mesh axis that is unknown, repeated or splits a dimension "
            f"in {as_call('mesh', axes)}.\nEach mesh axis can be used once. This mesh has "
            f"{describe(mesh, ', ')}, of which {listing(map(repr, free)) or 'none'} could be partial."
        )
    return tuple(name for name in free if name in names)


def checked_halo(halo: Any) -> Halo:
    if not isinstance(halo, Iterable) or isinstance(halo, str | Mapping):
        return whole_number(halo, "halo= (or each entry of a sequence of widths)")
    entries = [whole_numbers(entry, "halo=") for entry in halo]
    if any(len(entry) not in (1, 2) for entry in entries):
        raise ShardingError(
            f"halo={halo!r} has an entry that is neither a width nor a (low, high) pair.\n"
            "Give one entry for each dimension, as in halo=(1, (0, 2))."
        )
    return tuple((entry[0], entry[-1]) for entry in entries)


def checked_cuts(cuts: Any, axes: tuple[tuple[str, ...], ...]) -> dict[int, Rule]:
    if isinstance(cuts, Mapping):
        rules = {whole_number(d, "a dimension in cuts="): checked_rule(r) for d, r in cuts.items()}
    else:
        rules = dict.fromkeys((dim for dim, entry in enumerate(axes) if entry), checked_rule(cuts))
    return {dim: rules[dim] for dim in sorted(rules) if rules[dim] != "balanced"}


def checked_indices(indices: ArrayLike, length: int, dim: int) -> NDArray[np.intp]:
    elements = np.asarray(indices)
    if elements.size and elements.dtype.kind not in "iu":
        raise IndexError(
            f"the indices of dimension {dim} must be integers, but are {elements.dtype}.\n"
            "Turn positions into elements first, as in np.floor(x).astype(int)."
        )
    outside = elements[(elements < -length) | (elements >= length)]
    if outside.size:
        raise IndexError(
            f"index {listing(outside[:3])} is out of bounds for dimension {dim}, which has length "
            f"{length}.\nWrap or clip the indices first."
        )
    signed = elements.astype(np.intp)
    return np.where(signed < 0, signed + length, signed)

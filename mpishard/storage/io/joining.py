"""Makes the arrays of several files alike, so that they can be joined: by their dims and their units."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mpishard.executor.communicator import Communicator
from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Box
from mpishard.storage.formats import units
from mpishard.storage.formats.interface import Entry
from mpishard.storage.formats.reading import Decoding, Source, beside, opened, source_in

_LONGEST_COORDINATE = 1 << 16  # Of a longer one, this many elements are compared.


class Part(NamedTuple):
    """One file's array. Its entry describes it as it goes into the joined one."""

    path: str
    name: str
    entry: Entry
    axes: tuple[int, ...] | None = None
    """Which of the file's dimensions each one is."""
    conversion: units.Conversion | None = None

    def read(self, source: Source, box: Box) -> Array:
        if self.axes:
            elements = source.read(tuple(box[axis] for axis in np.argsort(self.axes))).transpose(
                self.axes
            )
        else:
            elements = source.read(box)
        return self.conversion.applied(elements) if self.conversion else elements


def parts_of(
    communicator: Communicator, paths: Sequence[str], name: str | None, decode: Decoding, axis: int
) -> list[Part]:
    """The ranks share the headers out."""

    def describe(path: str) -> tuple[Part, dict[str, Array]]:
        with opened(path, name, decode) as source:
            if (entry := source.entry).dtype.hasobject:
                raise ValueError(
                    f"cannot load {path!r}: elements of dtype object are pointers to objects, or to "
                    "strings of varying length.\nRead it with ms.load_dataset or the format's own "
                    "library, or store it with a dtype of fixed size, such as 'S20'."
                )
            attrs = {key: entry.attrs[key] for key in units.KEYS if key in entry.attrs and decode}
            part = Part(path, source.name, entry._replace(attrs=attrs))
            return part, _coordinates(source) if decode and len(paths) > 1 else {}

    def share() -> list[Part]:
        return [_aligned(*describe(path), *first, axis) for path in paths[1 + rank :: size]]

    rank, size = communicator.rank, communicator.size
    first = communicator.on_first_rank(lambda: describe(paths[0]))
    shares = communicator.agree(share) if len(paths) > 1 else []
    return [first[0], *(shares[n % size][n // size] for n in range(len(paths) - 1))]


def _coordinates(source: Source) -> dict[str, Array]:
    found = {}
    for dim in filter(None, source.entry.dims or ()):
        entry = source.reader.describe(name := beside(source.name, dim))
        if entry and len(entry.shape) == 1 and entry.dtype.kind in "iufSUT":
            taken = range(0, entry.shape[0], entry.shape[0] // _LONGEST_COORDINATE + 1)
            found[dim] = source_in(source.reader, source.path, name, decode=True).read((taken,))
    return found


def _aligned(
    part: Part,
    coordinates: Mapping[str, Array],
    first: Part,
    theirs: Mapping[str, Array],
    axis: int,
) -> Part:
    def refusal(of_first: str, of_part: str, advice: str) -> ValueError:
        return ValueError(
            f"cannot join the files: {first.path!r} has {of_first}, but {part.path!r} has {of_part}.\n"
            f"{advice}."
        )

    entry, wanted = part.entry, first.entry.dims or ()
    dims, axes = entry.dims or (), None
    if len(dims) == len(wanted) and any(
        dim and dim != other and dim in wanted for dim, other in zip(dims, wanted)
    ):
        if set(dims) != set(wanted) or len(set(dims)) < len(dims):
            raise refusal(f"the dims {wanted}", str(dims), "Give the dimensions the same names")
        axes = tuple(map(dims.index, wanted))
        shape, chunks = (
            each and tuple(each[n] for n in axes) for each in (entry.shape, entry.chunks)
        )
        entry = entry._replace(shape=shape, dims=wanted, chunks=chunks, raw=None)  # type: ignore[arg-type]
    for dim in coordinates.keys() & theirs.keys() - set(wanted[axis : axis + 1]):
        ours, other = coordinates[dim], theirs[dim]
        if ours.shape == other.shape and not agree(ours, other):
            at = np.argmax(ours != other)
            raise refusal(
                f"{dim} = {other[at]}",
                f"{ours[at]} in its place",
                "Load them one by one, or pass decode=False to join them as they are stored",
            )
    try:
        conversion = units.conversion(entry.attrs, first.entry.attrs)
    except LookupError:
        raise refusal(
            units.units_text(first.entry.attrs),
            units.units_text(entry.attrs),
            "Load them one by one, convert them to the same units, and concatenate",
        ) from None
    if conversion:
        entry = entry._replace(dtype=conversion.dtype(entry.dtype))
    return Part(part.path, part.name, entry, axes, conversion)


def agree(ours: Any, theirs: Any) -> bool:
    """Whether two files' coordinates are the same, though one may be in single precision."""
    if ours.shape != theirs.shape:
        return False
    if {ours.dtype.kind, theirs.dtype.kind} == {"f"} and ours.dtype != theirs.dtype:
        ours, theirs = ours.astype("f4"), theirs.astype("f4")
    return bool(np.all((ours == theirs) | ((ours != ours) & (theirs != theirs))))

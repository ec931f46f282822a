"""What every format offers: describe an array, read a box of it, and write one slab by slab."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from math import prod
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from mpishard.executor.communicator import Communicator
from mpishard.executor.memory.buffers import Array
from mpishard.executor.protocols.atomic import replacing, sync
from mpishard.layout.box import Box, Shape

DEFAULT_NAME = "data"
"""For an array that is saved without a name, where the format needs one."""

TEXT: np.dtype[Any] = np.dtype("T")
"""Strings of varying length, in any format."""

Write: TypeAlias = Callable[[Box, Array], None]
Writes: TypeAlias = Mapping[str, Write]


class Raw(NamedTuple):
    """Where a file holds an array's elements end to end, as memory does."""

    offset: int
    fortran_order: bool


class Entry(NamedTuple):
    """An array in a file, without its elements."""

    shape: Shape
    dtype: np.dtype[Any]
    dims: tuple[str | None, ...] | None = None
    attrs: Mapping[str, Any] = {}
    chunks: Shape | None = None
    """The boxes that are best read whole, unless the elements simply lie in C order."""
    raw: Raw | None = None
    deflate: int = 0
    """The level of zlib's compression, in HDF5 and netCDF."""
    problem: str | None = None
    """Why its elements cannot be read at all."""

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def chunk_bytes(self) -> int:
        return prod(self.chunks or ()) * self.dtype.itemsize


class Labels(NamedTuple):
    """What a file says beside its arrays."""

    groups: Mapping[str, Mapping[str, Any]] = {}
    """The attributes of each group. The file's own go by ""."""
    unlimited: tuple[str, ...] = ()
    """The dimensions along which netCDF can add records."""


class Reader(Protocol):
    """A file that one rank has open, as it is stored. An array without a name goes by ""."""

    def names(self) -> Iterable[str]: ...

    def describe(self, name: str) -> Entry | None:
        """None if there is no such array."""

    def read(self, name: str, box: Box) -> Array:
        """The elements of a box that is not empty, and whose steps are positive."""

    def labels(self) -> Labels: ...

    def close(self) -> None: ...


class Target(NamedTuple):
    """What is to be stored, and where. Equal on all ranks."""

    path: str
    arrays: Mapping[str, Entry]
    mode: Literal["keep", "append", "replace"]
    """Whether the file's other arrays are kept, and these too, or nothing."""
    labels: Labels = Labels()


class Draft(NamedTuple):
    """An array being written. It takes its place if the `with` block that gave it ends well."""

    write: Write
    writers: int = 1
    """How many of the first ranks may write."""
    chunks: Shape | None = None
    """The boxes that must each be written whole, by one rank."""
    first_row: int = 0
    """Where in the grid of chunks the array starts."""


class Format(Protocol):
    """A module of this folder."""

    def open_reader(self, path: str) -> Reader: ...

    def drafting(
        self, target: Target, communicator: Communicator
    ) -> AbstractContextManager[Mapping[str, Draft]]:
        """Entered and left by all ranks together."""


class Refusal(Exception):
    """The cause and the way out, to which `reported` adds the call and the file."""


@contextmanager
def reported(verb: str, path: str) -> Iterator[None]:
    """Turns the libraries' many errors into built-in ones that name the file."""
    start = f"cannot {verb} {path!r}"
    try:
        yield
    except Refusal as error:
        raise ValueError(f"{start}: {error}") from None
    except ImportError:
        raise
    except Exception as error:
        text = " ".join(str(error).split())
        if re.match(r"(\[Errno \d+\] )?cannot ", text) and repr(path) in text:
            raise
        # HDF5 gives the system's error only as text.
        quoted = re.search(r"errno = (\d+)", text)
        number = getattr(error, "errno", None) or (int(quoted[1]) if quoted else 0)
        if number > 0:
            raise OSError(number, f"{start}: {os.strerror(number)}.") from error
        if isinstance(error, MemoryError):
            raise MemoryError(f"{start}: there is too little memory ({text:.200}).") from error
        if verb == "save" and isinstance(error, OSError | RuntimeError):  # As HDF5 fails to write.
            raise OSError(
                f"{start}: {text:.300}.\nCheck that the disk and your quota have room."
            ) from error
        if verb == "save":
            raise ValueError(f"{start}: {text:.300}.") from error
        raise ValueError(
            f"{start}: it is truncated, damaged or of another format ({text:.300}).\n"
            "Copy or write the file again."
        ) from error


@contextmanager
def on_first_rank(
    opening: Callable[[], AbstractContextManager[Writes]],
    target: Target,
    communicator: Communicator,
) -> Iterator[dict[str, Draft]]:
    """`drafting`, for a single file that allows one writer."""
    stack = ExitStack()
    writes: dict[str, Write] = {}
    reporting = partial(reported, "save", target.path)

    def write(name: str, box: Box, elements: Array) -> None:
        writes[name](box, elements)

    try:
        communicator.on_first_rank(
            reporting()(lambda: writes.update(stack.enter_context(opening())))
        )
        yield {
            name: Draft(partial(write, name), 1, each.chunks)
            for name, each in target.arrays.items()
        }
        communicator.on_first_rank(reporting()(stack.close))
    except BaseException as error:
        with suppress(Exception):  # What failed to write may fail to close.
            stack.__exit__(type(error), error, None)
        raise


@contextmanager
def through_draft(
    open_draft: Callable[[str, Target], AbstractContextManager[Writes]],
    target: Target,
    communicator: Communicator,
) -> Iterator[dict[str, Draft]]:
    """`on_first_rank`, into a new file that then takes the target's place."""

    @contextmanager
    def opening() -> Iterator[Writes]:
        with open(draft, "r+b") as file:
            try:
                with open_draft(draft, target) as writes:
                    yield writes
                sync(draft)
            except BaseException:
                file.truncate(0)  # The library may keep it open, so removing it would free no room.
                raise

    with (
        replacing(target.path, communicator) as draft,
        on_first_rank(opening, target, communicator) as drafts,
    ):
        yield drafts


def has_content(path: str) -> bool:
    """An empty file or folder, as `tempfile` leaves it, holds nothing that a save has to keep."""
    if os.path.isdir(path):
        return bool(os.listdir(path))
    return os.path.exists(path) and os.path.getsize(path) > 0


def version_of(path: str) -> tuple[int, ...]:
    """Differs between files, and after a change to one."""
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns


def unreadable(error: str) -> Refusal:
    return Refusal(
        f"what is there cannot be read ({error}), so it is not replaced.\n"
        "Remove it, or choose another path."
    )


def would_lose_group(name: str) -> Refusal:
    return Refusal(f"{name!r} is a group, whose arrays would be lost.\nChoose another name.")


def not_a_group(name: str) -> Refusal:
    return Refusal(f"{name!r} is an array and not a group.\nChoose another name.")


def dims_or_default(name: str, entry: Entry) -> tuple[str, ...]:
    """xarray needs a name for each dimension, and takes equal names for equal lengths."""
    given = entry.dims or (None,) * len(entry.shape)
    return tuple(dim or f"{name.rpartition('/')[2]}_dim_{n}" for n, dim in enumerate(given))


def check_length(dim: str, wanted: int, found: int) -> None:
    if wanted != found:
        raise Refusal(
            f"dimension {dim!r} has length {found} in the file, but {wanted} in this array.\n"
            "Give it another name in dims=."
        )

"""What every format offers: describe an array, read a box of it, and write one slab by slab."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from math import prod
from typing import Any, BinaryIO, NamedTuple, Protocol, TypeAlias

import numpy as np

from mpishard.executor.communicator import Communicator
from mpishard.executor.memory.buffers import Array
from mpishard.executor.protocols.atomic import replacing, sync
from mpishard.layout.box import Box, Shape

DEFAULT_NAME = "data"
"""For an array that is saved without a name, where the format needs one."""

Write: TypeAlias = Callable[[Box, Array], None]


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

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def chunk_bytes(self) -> int:
        return prod(self.chunks or ()) * self.dtype.itemsize


class Reader(Protocol):
    """A file that one rank has open. An array without a name goes by ""."""

    def names(self) -> Iterable[str]: ...

    def describe(self, name: str) -> Entry | None:
        """None if there is no such array."""

    def read(self, name: str, box: Box) -> Array:
        """The elements of a box that is not empty, and whose steps are positive."""

    def close(self) -> None: ...


class Target(NamedTuple):
    """What is to be written, and where. Equal on all ranks."""

    path: str
    name: str | None
    entry: Entry
    append: bool = False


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

    def drafting(self, target: Target, communicator: Communicator) -> AbstractContextManager[Draft]:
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
        if verb == "save":
            raise OSError(
                f"{start}: {text:.300}.\nCheck that the disk and your quota have room."
            ) from error
        raise ValueError(
            f"{start}: it is truncated, damaged or of another format ({text:.300}).\n"
            "Copy or write the file again."
        ) from error


@contextmanager
def through_first_rank(
    open_draft: Callable[[str, Target], AbstractContextManager[Write]],
    target: Target,
    communicator: Communicator,
) -> Iterator[Draft]:
    """`drafting`, for a single file that allows one writer."""
    stack = ExitStack()
    writes: list[Write] = []
    own: list[BinaryIO] = []

    def begin() -> None:
        with reported("save", target.path):
            own.append(outer.enter_context(open(draft, "r+b")))  # noqa: SIM115
            writes.append(stack.enter_context(open_draft(draft, target)))

    def finish() -> None:
        with reported("save", target.path):
            stack.close()
            sync(draft)

    with replacing(target.path, communicator) as draft, ExitStack() as outer:
        try:
            communicator.on_first_rank(begin)
            yield Draft(lambda box, elements: writes[0](box, elements))
            communicator.on_first_rank(finish)
        except BaseException:
            with suppress(Exception):  # What failed to write may fail to close.
                stack.close()
            for file in own:  # Then it stays open, and removing it would free no room.
                with suppress(OSError):
                    file.truncate(0)
            raise


def has_content(path: str) -> bool:
    """An empty file, as `mkstemp` leaves it, holds nothing that a save would have to keep."""
    return os.path.exists(path) and os.path.getsize(path) > 0


def unreadable(error: Exception) -> Refusal:
    return Refusal(
        f"the file that is there cannot be read ({error}), so its other arrays cannot be kept.\n"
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


def without_bools(value: Any) -> Any:
    """An attribute as netCDF can hold it. From an HDF5 file, xarray would drop a bool."""
    return np.int8(value) if np.asarray(value).dtype == bool else value


@contextmanager
def storing_attribute(key: str, value: Any, kind: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise Refusal(
            f"{kind} cannot store the attribute {key!r}: {value!r:.100} ({error}).\n"
            "Give a string, a real number or a flat list of them."
        ) from None

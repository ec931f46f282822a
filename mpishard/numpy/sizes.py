"""Which arrays are large, how they are split, and whether the controller has room for one."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from mpishard.errors import LaunchError
from mpishard.executor.context import current
from mpishard.layout.box import Shape
from mpishard.layout.sharding import Sharding
from mpishard.planner.units import size_text
from mpishard.storage.io.room import memory_limit

DEFAULT_ELEMENTS = 1 << 18
"""Below it, recording a call takes longer than the ranks save. docs/benchmarks.md has the figures."""
_HIGHEST = 1 << 23  # The controller has room for such arrays.
_SLICE_COST = 10  # An element that travels loses what so many distributed ones gain.
_PASSES = 8  # Fewer may only be the script's start or end.
_WORTH_CHECKING = 64 << 20  # Bytes.


class Limit:
    """Unless the user has set it, it rises above the arrays that the script keeps taking apart.

    Each small slice of those travels to the controller, which costs more than the ranks save.
    """

    __slots__ = ("_highest", "_loss", "distributed", "elements")

    def __init__(self) -> None:
        given = os.environ.get("MPISHARD_MIN_ELEMENTS", "").strip()
        text, self._highest = given or str(DEFAULT_ELEMENTS), 0 if given else _HIGHEST
        self._loss = 0.0
        self.distributed = 0
        """The elements that the ranks have computed since the last slice travelled."""
        try:
            self.elements = float(text)
            """An array with at least so many is large."""
        except ValueError:
            self.elements = -1
        if not self.elements >= 0:
            raise LaunchError(
                f"MPISHARD_MIN_ELEMENTS={text!r} is not understood.\n"
                "Set it to a number of elements, such as 100000, or leave it unset."
            )

    def note_slice(self, size: int, whole: int) -> None:
        """That many elements of an array of `whole` have travelled."""
        if 1 < size < self.elements <= whole < self._highest:
            self._loss = max(self._loss - self.distributed / _SLICE_COST, 0) + size
            self.distributed = 0
            if self._loss > _PASSES * whole:
                self.elements, self._loss = min(2 * whole, self._highest), 0


limit = Limit()


def home_dim(shape: Shape) -> int:
    """The first long one. A short one before it counts components, which are used one by one."""
    enough = min(max(shape) / 4, 64 * current().default_mesh.size)
    return next(dim for dim, length in enumerate(shape) if length >= enough)


def split_along(dim: int) -> Sharding:
    mesh = current().default_mesh
    return Sharding(mesh, *[None] * dim, mesh.names)


def home(shape: Shape) -> Sharding:
    return split_along(home_dim(shape)) if shape else Sharding(current().default_mesh)


def check_room(nbytes: int) -> None:
    """The system would rather kill the job than refuse the memory."""
    if nbytes < _WORTH_CHECKING:
        return
    free = memory_limit()
    with suppress(OSError, IndexError):  # Only Linux tells.
        free = min(
            free, int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) << 10
        )
    if nbytes > free:
        raise no_room(nbytes)


def no_room(nbytes: int) -> MemoryError:
    return MemoryError(
        f"this call needs the whole of a sharded array in one process, but its {size_text(nbytes)} "
        "do not fit there.\nPass it a part, such as x[::10], or write the array with np.save."
    )

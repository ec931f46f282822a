"""The standard's devices, and how a new array lies on one."""

from __future__ import annotations

from math import prod
from typing import Any

from mpishard.executor.context import current, place_of, placed
from mpishard.layout.box import Shape
from mpishard.layout.mesh import Mesh
from mpishard.layout.sharding import Sharding, default_sharding
from mpishard.layout.splits import everybody

SMALL = 1 << 14
"""Elements. Libraries make their coefficients as they make their data, so only size tells which."""


class Device:
    """The host or GPU memory of a communicator's ranks. Arrays on one device can be combined."""

    __slots__ = ("mesh",)

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = everybody(placed(mesh))

    def sharding(self, shape: Shape) -> Sharding:
        """For a new array: a small one is replicated, and any other is split."""
        return Sharding(self.mesh) if prod(shape) <= SMALL else default_sharding(self.mesh, shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and place_of(self.mesh) is place_of(other.mesh)

    def __hash__(self) -> int:
        return id(place_of(self.mesh))

    def __repr__(self) -> str:
        return f"Device({self.mesh.device!r}, ranks={self.mesh.size})"


def chosen(device: Any, usual: Mesh | None = None) -> Device:
    """What `device=` means. "cpu" and "cuda" are on the ranks of the usual mesh."""
    if isinstance(device, Device):
        return device
    if isinstance(device, Mesh):
        return Device(device)
    mesh = usual or current().default_mesh
    if device is None:
        return Device(mesh)
    if device in ("cpu", "cuda"):
        return Device(mesh._at(place_of(mesh).on(device)))
    raise ValueError(
        f"device={device!r} is not understood.\n"
        'Pass an array\'s .device, a mesh, "cpu" or "cuda", or leave it out.'
    )

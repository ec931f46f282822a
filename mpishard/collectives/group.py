"""The group in which a rank runs a collective."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mpishard.errors import (
    MismatchError,
    ShardingError,
    one_or_several,
    who_has_what,
    whole_numbers,
)
from mpishard.executor.algorithms.choice import algorithm_for
from mpishard.executor.communicator import Communicator
from mpishard.executor.consensus.checking import their_lines
from mpishard.executor.context import Place, place_of, placed
from mpishard.executor.deferral import run_deferred
from mpishard.executor.memory.buffers import Array, as_array
from mpishard.executor.protocols.handshake import Found, handshake
from mpishard.executor.runner import Task
from mpishard.layout.mesh import Mesh, checked_mesh, describe
from mpishard.layout.spec import checked_dtype
from mpishard.planner.group_steps import Blocks, Planned

Axes: TypeAlias = str | int | Sequence[str | int]
Coordinates: TypeAlias = int | Sequence[int]

_SMALL_BLOCK = 16 << 10
"""Up to this, copying a block to where a task is already tied costs less than tying a new one."""


class Group:
    def __init__(self, mesh: Mesh, axes: Axes) -> None:
        self.mesh = placed(checked_mesh(mesh))
        self.place = place_of(self.mesh)
        self.axes = axis_numbers(mesh, axes)
        self.sizes = tuple(mesh.shape[axis] for axis in self.axes)
        self.size = prod(self.sizes)

    def position(self, coordinates: Coordinates, what: str) -> int:
        """The place in the group of the member with these coordinates along the axes."""
        first = isinstance(coordinates, int | np.integer) and coordinates == 0
        found = (0,) * len(self.sizes) if first else whole_numbers(coordinates, what)
        if len(found) != len(self.sizes) or any(map(operator.ge, found, self.sizes)):
            names = [self.mesh.names[axis] for axis in self.axes]
            raise ShardingError(
                f"{what}={coordinates!r} is no member of a group over {names}, which has shape "
                f"{self.sizes}.\nGive one coordinate for each of those axes, in that order."
            )
        return sum(each * prod(self.sizes[n + 1 :]) for n, each in enumerate(found))

    def communicator(self) -> Communicator | None:
        """None on a rank outside the mesh. Called by all ranks."""
        return self.place.communicator.subgroup(self.mesh, self.axes)

    def announce(self, name: str) -> None:
        """Other arguments may differ from group to group, and are left to the handshake."""
        run_deferred()
        communicator = self.place.communicator
        if communicator.check_in or communicator.checks:
            axes = [self.mesh.names[axis] for axis in self.axes]
            communicator.announce(f"collectives.{name}({self.mesh!r}, {axes})")

    def adopt(self, block: ArrayLike | None, dtype: DTypeLike | None = None) -> Array:
        if block is None:
            raise ShardingError(
                f"rank {self.place.rank} gave None in place of a block.\n"
                "Pass an array, if need be an empty one."
            )
        array = as_array(block)
        checked_dtype(array.dtype)
        array = self.place.buffers.adopt(array)
        return array if dtype is None else array.astype(checked_dtype(dtype), copy=False)

    def run(
        self,
        planner: Callable[..., Planned],
        block: ArrayLike | None,
        *arguments: Hashable,
        dtype: DTypeLike | None = None,
        only_from: int | None = None,
    ) -> Array | None:
        """The collective that `planner` plans. With `only_from`, other members' blocks are ignored."""
        self.announce(planner.__name__)
        if self.size == 1:
            if self.mesh.coords is None:
                return None
            alone = self.adopt(block, dtype)
            _, (result,) = planner(Blocks((alone.shape,), alone.dtype), *arguments)
            return None if result is None else alone
        group = self.communicator()
        if group is None:
            return None
        array: Array = np.empty(0)

        def describe() -> Found:
            nonlocal array
            if only_from in (None, group.rank):
                array = self.adopt(block, dtype)
                return array.shape, array.dtype
            # Ignored; but if it is like the root's, the members need not ask the root about its own.
            return (block.shape, block.dtype) if isinstance(block, np.ndarray) else None

        findings = handshake(group, (planner.__name__, *arguments), describe)
        found = tuple(findings if only_from is None else [findings[only_from]] * self.size)
        key = planner, found, arguments, self.place
        routine = group.routine(key, _Routine, planner, found, arguments, group, self.place)
        return routine.run(array)


class _Routine:
    """A collective, lowered for one member and one set of shapes."""

    def __init__(
        self,
        planner: Callable[..., Planned],
        findings: Sequence[Found],
        arguments: tuple[Hashable, ...],
        group: Communicator,
        place: Place,
    ) -> None:
        blocks = blocks_of(findings)
        step, shapes = planner(blocks, *arguments)
        self._shape, self._dtype, self._buffers = shapes[group.rank], blocks.dtype, place.buffers
        self._algorithm = None if step is None else algorithm_for(step, group, place.device)
        self._bound: tuple[Array, Array, Task] | None = None
        if self._algorithm is not None:
            self._algorithm.op = planner.__name__
            own = blocks.shapes[group.rank]
            sizes = (prod(shape or ()) * blocks.dtype.itemsize for shape in (own, self._shape))
            if max(sizes) <= _SMALL_BLOCK and self._algorithm.kept_rounds is not None:
                term, result = place.buffers.xp.empty(own, blocks.dtype), self._result()
                self._bound = term, result, Task(self._algorithm, place.buffers, term, result, True)

    def run(self, block: Array) -> Array | None:
        if self._bound is not None:
            term, result, task = self._bound
            if block.shape == term.shape and term.size:  # Else it is ignored.
                term[...] = block
            task.run()
            result = result.copy()
            self._buffers.synchronize()  # The next call may come from another stream.
        else:
            result = self._result()
            if self._algorithm is not None:
                Task(self._algorithm, self._buffers, block, result).run()
        return None if self._shape is None else result

    def _result(self) -> Array:
        result: Array = self._buffers.xp.empty(
            0 if self._shape is None else self._shape, self._dtype
        )
        return result


def group_of(mesh: Mesh, axes: Axes) -> Group:
    """The group, made once for each way of asking."""
    place: Any = getattr(mesh, "_place", None)
    try:
        key = mesh._key, tuple(axes) if type(axes) is list else axes, place
        group: Group | None = place.communicator.prepared.get(key)
    except (AttributeError, TypeError):
        return Group(mesh, axes)
    if group is None:
        group = Group(mesh, axes)
        place.communicator.prepare(key, group)
    return group


def axis_numbers(mesh: Mesh, axes: Axes) -> tuple[int, ...]:
    given = one_or_several(axes)
    known: dict[Any, int] = {key: n for n, name in enumerate(mesh.names) for key in (n, name)}
    numbers = tuple(known.get(axis, -1) if isinstance(axis, Hashable) else -1 for axis in given)
    if -1 in numbers or len(set(numbers)) != len(numbers):
        raise ShardingError(
            f"axes={axes!r} names a mesh axis that is unknown or repeated.\nThis mesh has "
            f"{describe(mesh, ', ')}; list each at most once, by name or by number from 0."
        )
    return numbers


def blocks_of(findings: Sequence[Found]) -> Blocks:
    shapes, dtypes = zip(*filter(None, findings))
    if len(set(dtypes)) > 1:
        raise MismatchError(
            f"the blocks of this group differ in dtype:\n{who_has_what(enumerate(dtypes), 'member')}\n"
            f"Give all the same dtype, the empty ones too.{their_lines()}"
        )
    return Blocks(shapes, dtypes[0])


def integer(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ShardingError(f"{what} must be a whole number, not {value!r}.") from None

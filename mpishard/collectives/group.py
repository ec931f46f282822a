"""The group in which a rank runs a collective."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mpishard.errors import MismatchError, ShardingError, who_has_what, whole_numbers
from mpishard.executor.buffers import Array, as_array
from mpishard.executor.choice import lower
from mpishard.executor.communicator import Communicator
from mpishard.executor.context import place_of, placed
from mpishard.executor.lowering import Lowering
from mpishard.executor.roll_call import Found, roll_call
from mpishard.executor.runner import Task
from mpishard.layout.box import Shape
from mpishard.layout.mesh import Mesh, describe
from mpishard.layout.spec import checked_dtype
from mpishard.planner.group_steps import Blocks, Planned

Axes: TypeAlias = str | int | Sequence[str | int]
Coordinates: TypeAlias = int | Sequence[int]


class Group:
    def __init__(self, mesh: Mesh, axes: Axes) -> None:
        if not isinstance(mesh, Mesh):
            raise ShardingError(f"expected a mesh, but got {mesh!r}.\nPass a result of make_mesh.")
        self.mesh = placed(mesh)
        self.place = place_of(self.mesh)
        self.axes = axis_numbers(mesh, axes)
        self.sizes = tuple(mesh.shape[axis] for axis in self.axes)
        self.size = prod(self.sizes)

    def position(self, coordinates: Coordinates, what: str) -> int:
        """The place in the group of the member with these coordinates along the axes."""
        first = isinstance(coordinates, int) and coordinates == 0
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
            if only_from not in (None, group.rank):
                return None
            array = self.adopt(block, dtype)
            return array.shape, array.dtype

        findings = roll_call(group, (planner.__name__, *arguments), describe)
        blocks = blocks_of(findings if only_from is None else [findings[only_from]] * self.size)
        lowering, shape = group.routine(
            (planner, blocks, arguments), _lowered, planner, blocks, arguments, group
        )
        result_block: Array = self.place.buffers.xp.empty(
            0 if shape is None else shape, blocks.dtype
        )
        if lowering is not None:
            Task(lowering, self.place.buffers, array, result_block).run()
        return None if shape is None else result_block


def axis_numbers(mesh: Mesh, axes: Axes) -> tuple[int, ...]:
    given = tuple(axes) if isinstance(axes, Iterable) and not isinstance(axes, str) else (axes,)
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
            "Give all the same dtype, the empty ones too."
        )
    return Blocks(shapes, dtypes[0])


def integer(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ShardingError(f"{what} must be a whole number, not {value!r}.") from None


def _lowered(
    planner: Callable[..., Planned],
    blocks: Blocks,
    arguments: tuple[Hashable, ...],
    group: Communicator,
) -> tuple[Lowering | None, Shape | None]:
    step, shapes = planner(blocks, *arguments)
    if step is None:
        return None, shapes[group.rank]
    lowering = lower(step, group)
    lowering.op = planner.__name__
    return lowering, shapes[group.rank]

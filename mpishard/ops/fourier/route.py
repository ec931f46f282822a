"""Decides where the array lies for each pass of a transform. Pure.

The transformed dimensions form a ring. A split that is in a pass's way moves one place round it:
onwards in a forward transform, and back in an inverse one, which so retraces its steps.

    slabs     (x, -, -)  (-, x, -)
    pencils   (x, y, -)  (x, -, y)  (-, x, y)
    tiles     (x, y)     (xy, -)    (-, yx)

The order yx, against the mesh's, is how the inverse tells former tiles from former rows.
"""

from functools import lru_cache
from math import isqrt, prod
from typing import NamedTuple, TypeAlias

from mpishard.layout.cuts import Rule
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import axis_sizes, splits_of
from mpishard.ops.fourier.stages import Pass, Stage

SHORT_BYTES = 256 << 10
"""The largest array that is replicated for a transform along a split that has nowhere to go."""

Axes: TypeAlias = tuple[str, ...]


class LongPass(NamedTuple):
    """A pass along an axis that has to stay split."""

    along: Pass
    sharding: Sharding
    """Of the result."""


Leg: TypeAlias = tuple[Stage, ...] | LongPass


def route(spec: ArraySpec, passes: tuple[Pass, ...]) -> tuple[Leg, ...]:
    """The passes are in NumPy's order, which is kept only where it matters.

    The legs' shardings have no place, since all devices and simulated ranks share them.
    """
    return _route(spec._replace(sharding=spec.sharding._at(None)), passes)


@lru_cache(maxsize=128)
def _route(spec: ArraySpec, passes: tuple[Pass, ...]) -> tuple[Leg, ...]:
    return _Router(spec, passes).legs()


class _Router:
    def __init__(self, spec: ArraySpec, passes: tuple[Pass, ...]) -> None:
        splits = splits_of(spec)
        self._mesh, self._shape = spec.sharding.mesh, list(spec.shape)
        self._axes, self._cuts = [s.axes for s in splits], [s.rule for s in splits]
        self._first_axes = list(self._axes)
        self._pending = list(passes)
        real = {each.axis for each in passes if each.kind in ("rfft", "irfft")}
        self._ring = sorted({each.axis for each in passes}, key=lambda dim: (dim in real, dim))
        self._direction = -passes[0].sign
        most = (
            max([length, *(each.length for each in passes if each.axis == dim)])
            for dim, length in enumerate(spec.shape)
        )
        self._short = prod(most) * spec.dtype.itemsize <= SHORT_BYTES
        self._stages: list[Stage] = []
        self._legs: list[Leg] = []
        self._tiles: dict[int, Axes] = {}
        """The splits to restore at the end."""

    def legs(self) -> tuple[Leg, ...]:
        self._run_whole_axes()
        while self._pending:
            moves = [
                (cost, -self._ring.index(each.axis), each.axis, host)
                for each in self._ready()
                for host in range(len(self._shape))
                if (cost := self._cost(each, host)) is not None
            ]
            if moves:
                self._move(*min(moves)[2:])
            else:
                self._run_split_axis(self._ready()[0])
            self._run_whole_axes()
        if self._tiles:
            self._restore_tiles()
        self._end_leg()
        return tuple(self._legs)

    def _ready(self) -> list[Pass]:
        """Complex passes along different axes commute. A real one is the first or the last."""
        first = self._pending[0]
        if first.kind in ("rfft", "irfft"):
            return [first]
        earliest: dict[int, Pass] = {}
        for each in self._pending:
            if each.kind != "irfft":
                earliest.setdefault(each.axis, each)
        return list(earliest.values())

    def _run_whole_axes(self) -> None:
        sharding, passes = self._sharding(), []
        while self._pending and (whole := [p for p in self._ready() if not self._axes[p.axis]]):
            passes.append(self._finish(whole[0]))
        if passes:
            self._stages.append(Stage(sharding, tuple(passes)))

    def _run_split_axis(self, each: Pass) -> None:
        dim = each.axis
        axes, cuts = self._axes[dim], self._cuts[dim]
        cuts = cuts if each.length == self._shape[dim] else _for_any_length(cuts)
        local = self._short or self._parts(axes) == 1
        if local:
            self._axes[dim] = ()
            self._stages.append(Stage(self._sharding(), (each,)))
        self._finish(each)
        self._axes[dim], self._cuts[dim] = axes, cuts
        if local:
            self._stages.append(Stage(self._sharding()))
        else:
            self._end_leg()
            self._legs.append(LongPass(each, self._sharding()))

    def _cost(self, each: Pass, host: int) -> tuple[int, ...] | None:
        """How unsuitable a dimension is to take over the split of this pass's axis."""
        dim, length, in_ring = each.axis, self._shape[host], host in self._ring
        parts = self._parts(self._axes[host] + self._axes[dim])
        lenient = self._short and in_ring
        # The four-step algorithm could keep about the square root of n ranks busy.
        if host == dim or not (lenient or length >= min(parts, isqrt(each.n))):
            return None
        leaves_ranks_idle = not lenient and 2 * length <= parts
        must_move_again = any(other.axis == host for other in self._pending)
        distance = host
        if in_ring:
            onwards = self._ring.index(host) - self._ring.index(dim)
            distance = onwards * (-1 if self._axes[host] else self._direction) % len(self._ring)
        joins = bool(self._axes[host])
        return leaves_ranks_idle, joins, must_move_again, not in_ring, distance

    def _move(self, dim: int, host: int) -> None:
        moving = self._axes[dim]
        if host in self._ring and not self._axes[host]:
            in_order = tuple(sorted(moving, key=self._mesh.names.index))
            at = moving.index(in_order[0])
            backwards = self._ring.index(host) < self._ring.index(dim)
            if backwards and at and moving[at:] + moving[:at] == in_order:
                self._tiles |= {host: moving[at:], dim: moving[:at]}
                moving = in_order
            else:
                moving = tuple(sorted(moving, key=lambda a: a not in self._first_axes[host]))
        self._axes[host], self._axes[dim] = self._axes[host] + moving, ()
        self._cuts[host] = _for_any_length(self._cuts[dim])

    def _restore_tiles(self) -> None:
        axes = [self._tiles.get(dim, each) for dim, each in enumerate(self._axes)]
        if sorted(sum(axes, ())) == sorted(sum(self._axes, ())):  # Later moves may have spoilt it.
            for dim in self._tiles:
                self._axes[dim], self._cuts[dim] = axes[dim], _for_any_length(self._cuts[dim])
            self._stages.append(Stage(self._sharding()))

    def _finish(self, each: Pass) -> Pass:
        self._pending.remove(each)
        self._shape[each.axis] = each.length
        return each

    def _end_leg(self) -> None:
        if self._stages:
            self._legs.append(tuple(self._stages))
            self._stages.clear()

    def _sharding(self) -> Sharding:
        cuts = {dim: rule for dim, rule in enumerate(self._cuts) if self._axes[dim]}
        return Sharding(self._mesh, *self._axes, cuts=cuts)

    def _parts(self, axes: Axes) -> int:
        return prod(axis_sizes(self._mesh, axes))


def _for_any_length(rule: Rule) -> Rule:
    return rule if isinstance(rule, str) else "balanced"

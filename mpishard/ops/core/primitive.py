"""Primitives. Each says all that the floors above need to know of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from types import FunctionType, NoneType
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, is_replicated
from mpishard.ops.core.block import Block
from mpishard.ops.core.fingerprints import Stamped, fingerprint, numbered
from mpishard.ops.core.operands import WEAK_TYPES, Spec, spec_of
from mpishard.ops.core.plan import Plan, Step, as_listed
from mpishard.ops.core.value import ArrayValue

T = TypeVar("T")
Parameters: TypeAlias = Mapping[str, Any]
Trait: TypeAlias = T | Callable[[Parameters], T]
"""The same for every call, or a function of the call's parameters."""

PRIMITIVES: dict[str, Primitive] = {}
RECORDS: dict[str, Any] = {"Split": Split}
"""The named tuples that parameters may be, by their names in saved programs."""

_OWN_KEYS = frozenset({NoneType, bool, int, str, FunctionType, np.ufunc})
_EXACT = frozenset({NoneType, int, str, range, np.ufunc})
_OWN_KINDS = WEAK_TYPES | {NoneType}


@dataclass(eq=False, repr=False)
class Primitive:
    """An operation that every interpreter knows. Data goes in operands, all else in parameters."""

    name: str
    """In saved programs, so it never changes."""
    planner: Callable[..., Plan]
    """Takes the operands' specs and the parameters. If it raises, all ranks do, and in time."""
    _: KW_ONLY
    writes: Trait[Sequence[int]]
    """The positions of the operands that it writes."""
    aliases: Trait[Sequence[int | tuple[int, ...]]]
    """The positions of the operands whose memory its result may share.

    A tuple among them is a group that may be one memory, of the operands and then the results.
    """
    view: Trait[bool] = False
    """Whether its result is always its first operand seen in another way, and it reads no element."""
    any_strides: bool = False
    """Whether it gives its view whatever the operand's order in memory."""

    effects: Trait[bool] = False
    """Whether it must run, and in its order among its like, even if nothing reads its result."""
    opaque: bool = False
    """Whether it hands its operands to code that may keep them, write them or hand them back."""
    counts_trips: bool = False
    """Whether it runs a graph for each index of a range, on the state that the last trip gave."""
    any_layout: Trait[bool] = False
    """Whether no parameter and no result's shape depends on how the operands are cut."""
    needs_values: str | None = None
    """What to call it in the error, if its result is no use without the operands' values."""
    staged: Callable[..., Any] | None = None
    """`staged(bind, *operands, **parameters)` takes its place where calls are not run at once."""
    alone: bool = False
    """Whether one rank may do it alone to a replicated array, as when it prints an element."""
    own_operands: bool = False
    """Whether its plain operands differ from rank to rank."""
    scope: Literal["program", "service", "client", "rank"] | None = None
    """How far a call travels: into a saved program, which is the default without effects; to a
    service; from there back to its client; or nowhere."""
    what: str | None = None
    """What to call it in the error, where it cannot go."""
    refusal: Callable[..., str | None] = lambda *specs, **parameters: None
    """What is wrong with a call that a file or a socket may ask for, beyond what its plan checks."""
    kernel: Callable[..., Any] | None = None
    """The function that is given the parameters as the routine runs, if there is one."""

    def __post_init__(self) -> None:
        if PRIMITIVES.setdefault(self.name, self) is not self:
            raise ValueError(
                f"there is a primitive called {self.name!r} already.\nRename this one."
            )
        self.scope = self.scope or ("service" if self.effects else "program")
        # The others' parameters may be any objects, which a cache would keep alive.
        self._memoised = not (self.effects or self.opaque)
        self.own_keys = _OWN_KEYS | {tuple} if self.view is True else _OWN_KEYS
        """The types of parameters that need no `exact`. A view's tuples hold only indices."""

    def plan(self, *specs: Spec, **parameters: Any) -> Plan:
        """Kept with the ranks of the sharded operands. Without one there is little to work out."""
        if not (self._memoised and (place := _place_among(specs))):
            return self._new_plan(specs, parameters)
        key = (self, *parameters, *map(exact, (*parameters.values(), *specs)))
        try:
            plan: Plan | None = place.communicator.prepared.get(key)
        except TypeError:
            return self._new_plan(specs, parameters)
        if plan is None:
            place.communicator.prepare(key, plan := self._new_plan(specs, parameters))
        return plan

    def _new_plan(self, specs: Sequence[Spec], parameters: Parameters) -> Plan:
        """A result that its device cannot hold is refused here, even if the call is then put off."""
        plan = self.planner(*specs, **parameters)
        for each in plan.results:
            if place := _place_among([each]):
                place.buffers.check(each.dtype)
        return plan

    def routine(self, operands: Sequence[Any], parameters: Parameters) -> Any:
        """This rank's, for all operands of these kinds."""
        return self._prepared(operands, parameters)[0].routine

    def _prepared(self, operands: Sequence[Any], parameters: Parameters) -> tuple[Plan, list[Spec]]:
        for each in operands:
            if isinstance(each, ArrayValue) and type(each) is not Block and not each.compute():
                raise each.refusal("this call")
        plan = self.plan(*(specs := list(map(spec_of, operands))), **parameters)
        plan.routine = plan.routine or plan.prepare(_place_among(specs))
        return plan, specs

    def run(self, operands: tuple[Any, ...], parameters: Parameters) -> Any:
        """Every eager call comes here, so it finds the routine by a key that is quick to make."""
        key: list[Any] = [self]
        cache = call = None
        marks: tuple[Any, ...] = ()
        try:
            for each in operands:
                kind = type(each)
                if kind is Block:
                    key.append(frame := each.frame)
                    cache = frame.prepared
                    mark = each.fingerprint
                    marks += (mark if each.owner is None else (mark, each.owner.fingerprint),)
                else:
                    key.append(kind if kind in _OWN_KINDS else (each.shape, each.dtype))
                    marks += () if self.own_operands else (fingerprint(each),)
            if cache is None and isinstance(made := parameters.get("spec"), ArraySpec):
                cache = None if self.own_operands else _place_among([made]).communicator.prepared
            if cache is not None:
                for item in parameters.items():
                    key.append(
                        item if type(item[1]) in self.own_keys else (item[0], exact(item[1]))
                    )
                call = cache.get(tuple(key))
        except (AttributeError, TypeError):  # Another interpreter's value, or a key without a hash.
            if any(isinstance(each, ArrayValue) and each.compute() for each in operands):
                return self.run(operands, parameters)
            cache = None
        if call is None:
            call = self._stamped(operands, parameters)
            if cache is not None and self._memoised and call.place:
                call.place.communicator.prepare(tuple(key), call)
        if call.is_simple:
            found = call.routine(operands)
            found.fingerprint = hash((call.identity, marks))
            return found
        identity = numbered(call.place, call.identity) if call.is_new else call.identity
        return call(operands, hash((identity, marks)))

    def identity(self, specs: Sequence[Spec], parameters: Parameters) -> int:
        """The part of a call's fingerprint that its operands' values have no say in."""
        described = [each for each in specs if isinstance(each, ArraySpec) or not self.own_operands]
        # The parameters of a call with effects may differ, as the time in a file's attributes does.
        named = parameters.get("spec") if self.effects else [*parameters.values()]
        return hash((fingerprint(self.name), fingerprint(named), *map(fingerprint, described)))

    def written(self, operands: Sequence[Any], parameters: Parameters) -> list[int]:
        return [n for n in applied(self.writes, parameters) if n < len(operands)]

    def _stamped(self, operands: tuple[Any, ...], parameters: Parameters) -> Stamped:
        plan, specs = self._prepared(operands, parameters)
        made, given = parameters.get("spec"), _place_among(specs)
        place = given or _place_among([made])
        assert plan.routine
        if place is None and not any(isinstance(each, ArraySpec) for each in plan.results):
            return Stamped(plan.routine, 0, None, (), False)
        identity, written = self.identity(specs, parameters), self.written(operands, parameters)
        is_new = bool(place) and (plan.is_template or not given)
        if is_new and self.own_operands and is_replicated(plan.result):
            identity, is_new = hash((identity, fingerprint(operands[0]))), False
        communicates = bool(self.effects or self.needs_values or plan.communicates)
        plan.lighten()
        call = Stamped(plan.routine, identity, place, written, communicates)
        one_result = isinstance(plan.result, ArraySpec) and not self.staged
        call.is_new, call.is_simple = is_new, one_result and not (written or communicates or is_new)
        return call


def primitive(
    name: str,
    rule: Callable[..., Any],
    steps: Callable[..., Sequence[Step]] | None = None,
    may_raise: bool = False,
    **traits: Any,
) -> Callable[[Callable[..., Any]], Primitive]:
    """Makes a primitive of `kernel(result, *operands, **parameters)`, which works on `Block`s.

    `rule` gives the result's spec, and `steps` what travels. Both take specs and the parameters.
    """

    def define(kernel: Callable[..., Any]) -> Primitive:
        def planner(*specs: Spec, **parameters: Any) -> Plan:
            result = rule(*specs, **parameters)

            def run(operands: tuple[Any, ...]) -> Any:
                return kernel(result, *operands, **parameters)

            if steps is None:
                return Plan(result, lambda place: run, may_raise=may_raise)
            listed = partial(steps, *specs, **parameters)
            return Plan(result, lambda place: as_listed(listed(), place, run), listed, may_raise)

        return Primitive(name, planner, kernel=kernel, **traits)

    return define


def no_result(*specs: Spec, **parameters: Any) -> None:
    """The rule of a primitive that makes no array."""


def record(kind: type[T]) -> type[T]:
    """Lets parameters be of this named tuple, whose name and fields must then never change."""
    RECORDS[kind.__name__] = kind
    return kind


def applied(trait: Trait[T], parameters: Parameters) -> T:
    found: T = trait(parameters) if callable(trait) else trait
    return found


def exact(value: Any) -> Any:
    """A key that tells apart what `==` does not: 1 and 1.0, 0.0 and -0.0, a mesh's two devices."""
    kind = type(value)
    if kind is tuple:
        return value and (kind, *map(exact, value))
    if kind in _EXACT:
        return value
    if kind is Sharding:
        return value._spelling, value._mesh._place
    if isinstance(value, ArraySpec):
        shape, dtype, sharding = value
        return kind, shape, dtype, sharding._spelling, sharding._mesh._place
    if isinstance(value, tuple):
        return kind, *map(exact, value)
    return kind, repr(value) if isinstance(value, (float, complex, np.generic)) else value


def _place_among(specs: Sequence[Any]) -> Any:
    for spec in reversed(specs):
        if isinstance(spec, ArraySpec):
            return spec.sharding._mesh._place
    return None

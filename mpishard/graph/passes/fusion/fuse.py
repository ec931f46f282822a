"""Makes single loops of elementwise chains, stencils, updates and reductions.

An elementwise result is put off, as an expression, until something needs it in memory. Updates and
reductions join the open loop if they can. Every expression speaks of memory as it is before that
loop runs, so closing the loop first stores those whose inputs it overwrites. Neighbouring loops then
become sweeps, in which what one stores for the next stays in cache.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.graph.passes.fusion.building import Draft, Sink, Statement, lies_along
from mpishard.graph.passes.fusion.expressions import (
    Expression,
    is_elementwise,
    is_local_reduction,
    roll_of,
    shorter_way,
    walk,
)
from mpishard.graph.passes.fusion.grouping import Item, into_sweeps
from mpishard.graph.passes.fusion.predicates import reduced, updated
from mpishard.graph.passes.fusion.views import Views
from mpishard.graph.passes.rewriting import Usage, is_bare
from mpishard.graph.trace.numbers import number_p
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Spec, spec_of
from mpishard.ops.creation.basic import empty_p, full_p, zeros_p
from mpishard.ops.loops.functions import zeros

# These bound the time to compile a kernel, and keep this pass in proportion to the graph.
_LONGEST_EXPRESSION = 128
_LONGEST_LOOP = 256
_MOST_SINKS = 8
_MOST_PUT_OFF = 32

_MOST_RECOMPUTED = 4
"""In simple operations and arrays read. More is dearer than storing a value and reading it back."""


def fuse(graph: Graph) -> Graph:
    fuser = _Fuser(graph)
    for position, each in enumerate(graph.instructions):
        fuser.take(position, each)
    fuser.store(graph.outputs)
    fuser.close()
    graph.instructions = into_sweeps(fuser.done, graph.outputs, fuser.aliases)
    return graph


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self.done: list[Item] = []
        self._constants = graph.constants
        self.aliases, self._views = Usage(graph), Views(graph)
        self._moved: dict[tuple[Value, Spec], Value] = {}
        self._last_use = {v: n for n, each in enumerate(graph.instructions) for v in each.operands}
        self._last_use.update(dict.fromkeys(graph.outputs, len(graph.instructions)))
        self._sites = {v: each.site for each in graph.instructions for v in each.results}
        self._fusible = set(filter(is_elementwise, graph.instructions))
        others = (each for each in graph.instructions if each not in self._fusible)
        self._pinned = {*graph.outputs, *(value for each in others for value in each.operands)}
        """The values whose layout somebody counts on."""
        self._put_off: dict[Value, Expression] = {}
        self._open: Draft | None = None

    def take(self, position: int, each: Instruction) -> None:
        if each in self._fusible:
            (self._elementwise if each.results else self._update)(each)
        elif is_local_reduction(each):
            x, how = each.operands[0], each.parameters
            elements = reduced(each, self._expressions(each.operands, x.spec), self._constant)
            sink = Sink(elements, each.results[0], False, how["ufunc"], tuple(how["axes"]))
            self._join(x.spec, sink, each.site)
        elif roll := roll_of(each):
            self._roll(each.operands[0], roll, each.results[0])
        elif _only_fills(each):
            self._fill(each)
        else:
            self._keep(each)
        for value in (*each.operands, *each.results):
            if self._last_use.get(value, position) == position:
                self._put_off.pop(value, None)
        if len(self._put_off) > _MOST_PUT_OFF:
            self.store([next(iter(self._put_off))])

    def store(self, values: Iterable[Value]) -> None:
        """Computes those of the values that were put off, in as few loops as it can."""
        wanted = dict.fromkeys(values)
        while due := [value for value in self._put_off if value in wanted]:
            if self._open is None:
                self._open = _draft(due[0].spec, self._sites[due[0]])
            for value in due:
                if self._open.suits(value.spec) and self._has_room(self._put_off[value]):
                    self._open.sinks.append(Sink(self._put_off.pop(value), value))
            self.close()

    def close(self) -> None:
        draft, self._open = self._open, None
        if draft is None:
            return
        written = {self.aliases.root(sink.value) for sink in draft.sinks if sink.in_place}
        stored = {sink.expression for sink in draft.sinks if not sink.reduction}
        computed = walk(sink.expression for sink in draft.sinks)
        for value, expression in list(self._put_off.items()):
            parts = walk([expression], skip=stored)
            shared = walk((p for p in parts if p in computed and p.function), skip=stored)
            if self._reads(parts) & written or sum(p.cost for p in shared) > _MOST_RECOMPUTED:
                sink = Sink(self._put_off.pop(value), value)
                if value not in self._pinned and lies_along(value.spec, draft.space):
                    value.spec = draft.like(value.spec.dtype)  # So its readers exchange nothing.
                if draft.suits(value.spec):
                    draft.sinks.append(sink)
                    stored.add(expression)
                else:
                    self._emit(_draft(value.spec, self._sites[value], sink))
        self._emit(draft)

    def _elementwise(self, each: Instruction) -> None:
        (result,), how = each.results, each.parameters
        if how["function"] is zeros:
            self._put_off[result] = self._constant(result.spec.dtype.type(0)).cast(
                result.spec.dtype
            )
            return
        operands = tuple(self._expressions(each.operands, result.spec))
        options = how.get("options", ())
        self._put_off[result] = Expression(result.spec.dtype, how["function"], operands, options)

    def _update(self, each: Instruction) -> None:
        (target, *values), masked = each.operands, each.parameters.get("masked")
        if each.parameters["function"] is np.copyto and not masked:
            if self._views.same_elements(target, values[0]):  # The end of `u[1:] += 1`.
                return
            if self._is_move(target, values[0]):
                self._keep(each)
                return
        operands = self._expressions([*values, target] if masked else values, target.spec)
        old = operands.pop() if masked else None
        new = updated(each, operands, old, self._constant)
        if target in self._put_off:
            del self._put_off[target]  # It now comes after all that it is made from.
            self._put_off[target] = new
            return
        self.store([target])
        if self._open and (earlier := self._sink_into(target)):
            if earlier.in_place and self._views.same_elements(earlier.value, target):
                self._open.sinks[self._open.sinks.index(earlier)] = Sink(new, target, True)
                return
            self.close()
        self._join(target.spec, Sink(new, target, True), each.site)

    def _is_move(self, target: Value, source: Value) -> bool:
        """Whether it is a copy from afar, which the primitive receives straight into its target."""
        if target in self._put_off or source in self._put_off:
            return False
        sink = Sink(Expression(source.spec.dtype, value=source), target, in_place=True)
        return bool(_draft(target.spec, "", sink).statement(self._views)[0])

    def _roll(self, x: Value, roll: tuple[int, ...], result: Value) -> None:
        if (inner := self._put_off.get(x)) and inner.value and inner.roll:
            x, roll = inner.value, shorter_way(map(sum, zip(roll, inner.roll)), x.spec.shape)
        else:
            self._settle([x])
        self._put_off[result] = Expression(x.spec.dtype, value=x, roll=roll)

    def _fill(self, each: Instruction) -> None:
        """As a statement, the new array may never have to reach memory."""
        (result,), dtype = each.results, each.results[0].spec.dtype
        self._settle(each.operands)
        given = [Expression(value.spec.dtype, value=value) for value in each.operands]
        sink = Sink(given[0] if given else self._constant(dtype.type(0)), result)
        _, statement = _draft(result.spec, each.site, sink).statement(self._views)
        statement.maker = each
        self.done.append(statement)

    def _constant(self, number: Any) -> Expression:
        self._constants[value := Value(spec_of(number))] = number
        return Expression(number.dtype, value=value)

    def _keep(self, each: Instruction) -> None:
        if each.is_view:
            self.store(each.operands)
            sinks = self._open.sinks if self._open else []
            if any(sink.value in each.operands and not sink.in_place for sink in sinks):
                self.close()
        elif each.primitive is number_p:
            self._settle(each.operands)
        else:
            self.store(each.operands)
            self.close()
            if written := self.aliases.writes(each):
                self.store(v for v, e in self._put_off.items() if self._reads(walk([e])) & written)
        self.done.append(each)

    def _expressions(self, values: Iterable[Value], space: Spec) -> list[Expression]:
        return [self._expression(value, space) for value in values]

    def _expression(self, value: Value, space: Spec) -> Expression:
        """The value's elements as they are now, for a loop over `space`."""
        found = self._put_off.get(value)
        sink = self._sink_into(value)
        if sink and sink.in_place and self._views.same_elements(sink.value, value):
            found = sink.expression
        if found and (value.spec.shape == space.shape or _is_cheap(found)):
            parts = walk([found])
            # One result moves more cheaply than all that it is made from.
            moved = {p.value for p in parts if p.value and lies_along(p.value.spec, value.spec)}
            stays = len(moved) < 2 or lies_along(value.spec, space)
            if stays and len(parts) < _LONGEST_EXPRESSION and _one_place(value.spec, space):
                return found
        self._settle([value])
        return Expression(value.spec.dtype, value=value)

    def _settle(self, values: Iterable[Value]) -> None:
        """Sees to it that memory holds them."""
        for value in values:
            self.store([value])
            if self._sink_into(value):
                self.close()

    def _join(self, space: Spec, sink: Sink, site: str) -> None:
        if self._open and not (self._open.suits(space) and self._has_room(sink.expression)):
            self.close()
        self._open = self._open or _draft(space, site)
        self._open.sinks.append(sink)

    def _has_room(self, expression: Expression) -> bool:
        roots = [sink.expression for sink in self._open.sinks] if self._open else []
        length = len(walk([*roots, expression]))
        return not roots or (len(roots) < _MOST_SINKS and length <= _LONGEST_LOOP)

    def _sink_into(self, value: Value) -> Sink | None:
        """What the open loop writes into the value's memory."""
        root, sinks = self.aliases.root, self._open.sinks if self._open else []
        return next((sink for sink in sinks if root(sink.value) is root(value)), None)

    def _reads(self, parts: Iterable[Expression]) -> set[Value]:
        return {self.aliases.root(part.value) for part in parts if part.value}

    def _share(self, move: Instruction, statement: Statement) -> None:
        """An array that nothing writes is moved once, however many loops read it."""
        (source,), (copy,) = move.operands, move.results
        first = (
            self._moved.setdefault((source, copy.spec), copy)
            if self.aliases.is_settled(source)
            else copy
        )
        if first is copy:
            self.done.append(move)
        statement.reads = tuple(
            x._replace(field=first) if x.field is copy else x for x in statement.reads
        )

    def _emit(self, draft: Draft) -> None:
        moves, statement = draft.statement(self._views)
        for move in moves:
            self._share(move, statement)
        self.done.append(statement)
        for sink in draft.sinks:
            if not sink.reduction:
                sink.expression.stored_in(sink.value)


def _draft(space: Spec, site: str, *sinks: Sink) -> Draft:
    assert isinstance(space, ArraySpec)
    return Draft(space, site, list(sinks))


def _is_cheap(expression: Expression) -> bool:
    """Then it may be computed again for each element that it is broadcast to."""
    parts = walk([expression])
    return sum(x.cost for x in parts if x.function) <= 1 and not any(x.roll for x in parts)


def _only_fills(each: Instruction) -> bool:
    if each.primitive not in (empty_p, zeros_p, full_p):
        return False
    spec = each.results[0].spec
    has_elements = min(spec.shape, default=0) > 0
    is_plain = all(value.spec[1:] == (spec.dtype, None) for value in each.operands)
    return (
        is_bare(spec)
        and has_elements
        and is_plain
        and spec.dtype.kind in "biufc"
        and spec.dtype.isnative
    )


def _one_place(*specs: Spec) -> bool:
    return len({spec.sharding.mesh._place for spec in specs if isinstance(spec, ArraySpec)}) == 1

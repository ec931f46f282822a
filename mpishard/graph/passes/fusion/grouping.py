"""Groups statements into sweeps, and moves what stands between them out of their way."""

from collections import deque
from collections.abc import Iterator, Sequence

from mpishard.graph.ir.aliasing import AliasAnalysis
from mpishard.graph.ir.graph import Instruction, Value
from mpishard.graph.passes.fusion.alignment import Alignment, leads_of
from mpishard.graph.passes.fusion.building import Statement
from mpishard.graph.passes.fusion.views import access_of
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core.operands import bytes_of
from mpishard.ops.creation.basic import empty_p

Item = Instruction | Statement

_MOST_STAGES = 160
_SMALLER = 16
"""Work on so many times fewer elements goes ahead of a sweep, if it can."""


def into_sweeps(
    items: Sequence[Item], outputs: Sequence[Value], aliases: AliasAnalysis
) -> list[Instruction]:
    ordered = _reordered(_without_idle_views(items, outputs), aliases)
    last_use = {value: number for number, each in enumerate(ordered) for value in each.operands}
    last_use.update(dict.fromkeys(outputs, len(ordered)))
    found, start = [], 0
    while start < len(ordered):
        if isinstance(each := ordered[start], Instruction):
            found.append(each)
            start += 1
            continue
        statements = _group(ordered, start, last_use, aliases)
        start += len(statements)
        lasting = {x for each in statements for x in each.results if last_use.get(x, -1) >= start}
        found += _instructions(statements, lasting, aliases)
    return found


def _without_idle_views(items: Sequence[Item], outputs: Sequence[Value]) -> list[Item]:
    needed, kept = set(outputs), []
    for each in reversed(items):
        if isinstance(each, Statement) or not access_of(each) or each.results[0] in needed:
            needed.update(each.operands)
            kept.append(each)
    return kept[::-1]


def _reordered(items: Sequence[Item], aliases: AliasAnalysis) -> list[Item]:
    """Views and small work go ahead of a run of statements; or if they need it, behind."""
    done, run, queue = list[Item](), _Run(aliases), deque(items)
    while queue:
        each = queue.popleft()
        is_view = isinstance(each, Instruction) and each.is_view
        may_move = bool(run.items) and (is_view or _is_light(each, run.size))
        if may_move and not run.feeds(each, is_view):
            done.append(each)
        elif isinstance(each, Instruction) and may_move:
            run.put_behind(each)
        elif isinstance(each, Statement) and not run.holds_up(each):
            run.add(each)
        elif run.items:
            # What has overtaken a reduction's message goes with those that need it after all.
            late = run.overtakers() if isinstance(each, Statement) else []
            queue.extendleft(reversed([*late, each]))
            done += run.ordered()
            run = _Run(aliases)
        else:
            done.append(each)
    return [*done, *run.ordered()]


class _Run:
    def __init__(self, aliases: AliasAnalysis) -> None:
        self.items, self.size = list[Item](), 0
        self._root = aliases.root
        self._made, self._written = set[Value](), set[Value]()
        self._made_behind, self._read_behind = set[Value](), set[Value]()

    def ordered(self) -> list[Item]:
        return sorted(self.items, key=lambda each: isinstance(each, Instruction))

    def overtakers(self) -> list[Item]:
        """Takes out what came after the last instruction that is no view."""
        ends = (
            n for n, x in enumerate(self.items, 1) if isinstance(x, Instruction) and not x.is_view
        )
        count = max(ends, default=len(self.items))
        self.items, late = self.items[:count], self.items[count:]
        return late

    def feeds(self, each: Item, is_view: bool) -> bool:
        reads_written = not is_view and not self._written.isdisjoint(map(self._root, each.operands))
        return reads_written or not self._made.isdisjoint(each.operands)

    def holds_up(self, statement: Statement) -> bool:
        written = (self._root(access.field) for access in statement.writes)
        return not (
            self._made_behind.isdisjoint(statement.operands)
            and self._read_behind.isdisjoint(written)
        )

    def add(self, statement: Statement) -> None:
        self.items.append(statement)
        self._made.update(statement.results)
        self._written.update(self._root(access.field) for access in statement.writes)
        self.size = max(self.size, statement.space.layout.largest_block)

    def put_behind(self, each: Instruction) -> None:
        self.items.append(each)
        self._made.update(each.results)
        self._made_behind.update(each.results)
        self._read_behind.update(() if each.is_view else map(self._root, each.operands))


def _is_light(each: Item, size: int) -> bool:
    if isinstance(each, Statement):
        return (
            len(each.results) == len(each.writes)
            and _SMALLER * each.space.layout.largest_block <= size
        )
    blocks = (x.spec.layout.largest_block for x in each.results if isinstance(x.spec, ArraySpec))
    is_pure = not (each.written or each.has_effects or each.primitive.opaque or each.plan.may_raise)
    return is_pure and _SMALLER * sum(blocks) <= size


def _group(
    items: Sequence[Item], start: int, last_use: dict[Value, int], aliases: AliasAnalysis
) -> list[Statement]:
    """If it must end although more would fit, it does so where least has to be stored."""
    run = list(_statements(items[start : start + _MOST_STAGES]))
    best = _longest(run, aliases)
    taken = best.statements
    if not (best.is_full or len(taken) == _MOST_STAGES):
        return taken

    def stored(count: int) -> int:
        made = (value for each in taken[:count] for value in each.results)
        return sum(bytes_of(x.spec) for x in made if last_use.get(x, -1) >= start + count)

    return taken[: min(range(len(taken), len(taken) // 2, -1), key=stored)]


def _statements(items: Sequence[Item]) -> Iterator[Statement]:
    for each in items:
        if not isinstance(each, Statement):
            return
        yield each


def _longest(run: Sequence[Statement], aliases: AliasAnalysis) -> Alignment:
    tried: list[Alignment] = []
    for lead in leads_of(run[0]):
        if lead is None and any(each.statements for each in tried):
            break  # Without strips, every temporary would be as large as a block.
        tried.append(alignment := Alignment(run[0], lead, aliases))
        if all(map(alignment.takes, run if lead is not None else run[:1])) or alignment.is_full:
            break
    return max(tried, key=lambda each: len(each.statements))


def _instructions(
    statements: list[Statement], lasting: set[Value], aliases: AliasAnalysis
) -> list[Instruction]:
    """A new array that is only filled, or not at all, is cheaper to make as it is made eagerly."""
    computes = any(
        each.loop.nodes or any(x.reduction for x in each.loop.outputs) for each in statements
    )
    makers = {
        each: each.maker
        for each in statements
        if each.maker
        and each.results[0] in lasting
        and (each.maker.primitive is empty_p or not computes)
    }
    found, rest = [*makers.values()], [each for each in statements if each not in makers]
    while rest:
        alignment = _longest(rest, aliases)
        taken, rest = alignment.statements, rest[len(alignment.statements) :]
        needed = lasting.union(*(each.operands for each in rest))
        found.append((_longest(taken, aliases) if rest else alignment).instruction(needed))
    return found

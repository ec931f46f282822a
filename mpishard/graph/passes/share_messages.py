"""Lets independent small reductions travel in one message, by making the earlier ones wait."""

from collections import deque
from collections.abc import Hashable

from mpishard.graph.ir.aliasing import AliasAnalysis
from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.graph.passes.split_reductions import combination_of
from mpishard.layout.spec import ArraySpec
from mpishard.ops.reduce.terms import combine_p

_MOST_PASSED = 128
"""How many instructions a search looks at in vain. It keeps the time in proportion to the graph."""
_MOST_BYTES = 256 << 10
"""That a rank receives in one shared message."""
_SMALL_BLOCK = 64 << 10


def share_messages(graph: Graph) -> Graph:
    aliases, outside = AliasAnalysis(graph), {*graph.inputs, *graph.constants}
    plans = {
        each: combination_of(each) for each in graph.instructions if each.primitive is combine_p
    }
    small = {each: (p.group, p.steps[0].scratch_bytes) for each, p in plans.items() if p.group}
    queue, graph.instructions = deque(graph.instructions), []
    while queue:
        each = queue.popleft()
        if each in small:
            graph.instructions += _with_companions(each, queue, small, aliases, outside)
        else:
            graph.instructions.append(each)
    return graph


def _with_companions(
    first: Instruction,
    queue: deque[Instruction],
    small: dict[Instruction, tuple[Hashable, int]],
    aliases: AliasAnalysis,
    outside: set[Value],
) -> list[Instruction]:
    """What the companions need, and then the message. What waits for that stays in the queue."""
    members, (group, size), waiting = [first], small[first], _Waiting(aliases, outside)
    waiting.add(first)
    ahead: list[Instruction] = []
    behind: list[Instruction] = []
    passed: dict[Instruction, bool] = {}  # Since the last member, and whether each must wait.
    while queue and len(behind) + len(passed) < _MOST_PASSED and not queue[0].has_effects:
        each = queue[0]
        waits = waiting.holds_up(each)
        if waits and waiting.would_keep_much(each):
            break
        queue.popleft()
        if waits or each in small:
            waiting.add(each)
        other, more = small.get(each, (None, 0))
        if waits or other != group or size + more > _MOST_BYTES:
            passed[each] = waits or each in small
            continue
        members.append(each)
        size += more
        for earlier, late in passed.items():
            (behind if late else ahead).append(earlier)
        passed.clear()
    queue.extendleft(reversed([*behind, *passed]))
    return [*ahead, _merged(members)]


class _Waiting:
    """The instructions that cannot run before the message has arrived."""

    def __init__(self, aliases: AliasAnalysis, outside: set[Value]) -> None:
        self._aliases, self._outside = aliases, outside
        self._results: set[Value] = set()
        self._reads: set[Value] = set()
        self._writes: set[Value] = set()

    def add(self, each: Instruction) -> None:
        self._results.update(each.results)
        self._reads |= self._aliases.reads(each)
        self._writes |= self._aliases.writes(each)

    def holds_up(self, each: Instruction) -> bool:
        return not (
            self._results.isdisjoint(each.operands)
            and self._writes.isdisjoint(self._aliases.reads(each))
            and self._reads.isdisjoint(self._aliases.writes(each))
        )

    def would_keep_much(self, each: Instruction) -> bool:
        """Whether a large temporary would have to wait too, which costs more than a message."""
        return any(
            isinstance(root.spec, ArraySpec)
            and root.spec._block_bytes > _SMALL_BLOCK
            and root not in self._outside
            and root not in self._results
            for root in map(self._aliases.root, each.operands)
        )


def _merged(members: list[Instruction]) -> Instruction:
    return Instruction(
        combine_p,
        tuple(value for each in members for value in each.operands),
        {"shardings": tuple(s for each in members for s in each.parameters["shardings"])},
        tuple(value for each in members for value in each.results),
        members[0].site,
    )

"""A sequence of calls that have been put off, and the values that go in and come out."""

import marshal
from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any
from weakref import ref

from mpishard.executor.context import Place
from mpishard.executor.deferral import deferred
from mpishard.executor.sites import replaying
from mpishard.executor.transport.interface import tag_for
from mpishard.graph.passes.reciprocals import EXACT_DIVISORS
from mpishard.graph.record.calls import Call, Site
from mpishard.graph.record.cuts import Cuts
from mpishard.graph.record.exposure import Exposure
from mpishard.graph.record.pending import pending_type
from mpishard.graph.record.sequences import Entry, Known, known_sequence
from mpishard.graph.trace.signature import sharing
from mpishard.ops.core import WEAK_TYPES, ArrayValue, Interpreter
from mpishard.ops.core.fingerprints import fingerprint, numbered
from mpishard.ops.core.stack import on_top

_TAG = tag_for("recording")


class Recording:
    def __init__(
        self,
        parent: Interpreter,
        place: Place,
        flush: Callable[[], None],
        exposure: Exposure,
        cuts: Cuts,
    ) -> None:
        self._parent, self._place, self.flush, self._exposure = parent, place, flush, exposure
        self._kind = parent.value_type()
        self._pending = pending_type(self._kind)
        self._context = copy_context()
        """It has the errstate that the calls were made under."""
        self._entries: list[Entry] = []
        self._values: list[Any] = []
        """By slot. A result is None here, so that one that nobody refers to is never stored."""
        self._results: dict[int, ref[Any]] = {}
        self._slots: dict[int, int] = {}
        """Those of the arrays that go in, by their ids."""
        self._roots: dict[int, int] = {}
        """For a view's slot, its owner's."""
        self._cuts = cuts
        self.is_urgent = False
        """Whether the program could tell if the last call waited."""

    def ends_before(self, call: Call, site: Site) -> bool:
        is_elsewhere = call.place.communicator is not self._place.communicator
        return self._cuts.is_before(call, site, len(self._entries)) or is_elsewhere

    def add(self, call: Call, site: Site, operands: Sequence[Any]) -> Any:
        values, pending = self._values, self._pending
        slots: tuple[int, ...] = ()
        urgent, divisor = call.is_urgent, None
        for each in operands:
            kind = type(each)
            if kind is pending or kind is self._kind:
                ours = kind is pending and (origin := each.origin)[0] is self
                slots += (origin[1] if ours else self._slot(each),)
                if (root := each.owner or each).loans and not call.is_view:
                    urgent = urgent or self._exposure.includes(root, self.flush)
                continue
            if kind not in WEAK_TYPES:
                each = each if call.is_urgent else each.copy()

            elif call.divides and len(slots) == 1 == len(operands) - 1 and each in EXACT_DIVISORS:
                divisor = each
            slots += (len(values),)
            values.append(each)
        for number in call.written:  # So that another thread waits for the write too.
            if type(root := operands[number].owner or operands[number]) is self._kind:
                root.origin = self, self._slots[id(root)]
                root.__class__ = pending
        first, viewed = len(values), operands[0] if call.is_view else None
        found: tuple[Any, ...] = ()
        for slot, make in enumerate(call.makers, first):
            value = make(viewed)
            value.origin, value.__class__ = (self, slot), pending
            self._results[slot] = ref(value)
            values.append(None)
            found += (value,)
        if viewed:
            self._roots[first] = self._roots.get(slots[0], slots[0])
        self._cuts.note(site, is_first=not self._entries)
        self._entries.append((call, site, slots, first, divisor))
        self.is_urgent = urgent
        return found if call.gives_tuple else found[0] if found else None

    def run(self) -> None:
        for slot in self._slots.values():
            if type(self._values[slot]) is self._pending:
                self._settle(self._values[slot])
        try:
            if self._entries:
                self._context.run(self._run)
        finally:
            self._values.clear()

    def _slot(self, value: Any) -> int:
        if type(value) is self._pending:
            if value.origin[0] is self:
                return int(value.origin[1])
            value.compute()
        if (slot := self._slots.get(id(value))) is None:
            root = None if value.owner is None else self._slot(value.owner)
            slot = self._slots[id(value)] = len(self._values)
            self._values.append(value)
            if root is not None:
                self._roots[slot] = root
        return int(slot)

    def _run(self) -> None:
        on_top.set(None)
        deferred.set(None)
        entries, values = self._entries, self._values
        groups = sharing([values[slot] for slot in self._slots.values()])
        known = known_sequence(self._place, entries, tuple(self._slots.values()), groups)
        live = {slot for slot, value in self._results.items() if value() is not None}
        waiting, done, compiles = known.communicating, 0, known.is_worth_compiling
        # A rank may have run its calls earlier than the others, or made one more. And since their
        # garbage collectors differ, they store whatever any of them still refers to.
        while waiting:
            note = marshal.dumps((known.digest, compiles and not done, len(waiting), live))
            notes = map(marshal.loads, self._place.communicator.transport.share(note, _TAG))
            digests, willing, counts, needed = zip(*notes)
            if compiles := all(willing) and len(set(digests)) == 1:
                live = live.union(*needed)
                break
            end = waiting[min(counts) - 1] + 1
            self._replay(known, range(done, end))
            waiting, done = waiting[min(counts) :], end
        outputs = tuple(sorted(live))
        if compiles and (program := known.compiled(outputs, self._parent)):
            inputs = [values[slot] for slot in known.inputs]
            marks = self._fingerprints() if self._place.communicator.compares else {}
            if not marks:  # An input that the program has dropped is freed after its last use.
                values[:] = [None] * len(values)
            for slot, found in zip(outputs, program(inputs, hash(tuple(marks.values())))):
                self._fill(slot, found)
            for slot in (*self._slots.values(), *outputs) if marks else ():
                values[slot].fingerprint = marks[slot]
        else:
            self._replay(known, range(done, len(entries)))

    @replaying
    def _replay(self, known: Known, numbers: range) -> None:
        """One call at a time, which needs no agreement."""
        values = self._values
        for number in numbers:
            call, place, slots, first, _ = self._entries[number]
            site = place.text  # noqa: F841
            operands = tuple([values[slot] for slot in slots])
            found = self._parent.bind(call.primitive, operands, call.parameters)
            for slot, each in enumerate(
                found if call.gives_tuple else [found][: len(call.results)], first
            ):
                self._fill(slot, each)
            found = each = operands = None  # type: ignore[assignment]
            for slot in known.ended[number]:
                values[slot] = None

    def _fill(self, slot: int, found: ArrayValue) -> None:
        if (value := self._results[slot]()) is not None:
            self._settle(value)
            value.take_over(found)
        self._values[slot] = value or found

    def _settle(self, value: Any) -> None:
        value.__class__, value.origin = self._kind, None

    def _fingerprints(self) -> dict[int, int]:
        """By slot, as the eager calls would leave them: they must not depend on where a rank cuts."""
        values, roots = self._values, self._roots
        marks = {slot: values[slot].fingerprint for slot in self._slots.values()}
        for call, _, slots, first, _ in self._entries:
            given = [
                (marks[slot], marks[roots[slot]])
                if slot in roots
                else marks[slot]
                if slot in marks
                else fingerprint(values[slot])
                for slot in slots
            ]
            identity = numbered(call.place, call.identity) if call.is_new else call.identity
            mark = hash((identity, tuple(given)))
            for number in call.written:
                marks[roots.get(slots[number], slots[number])] = mark
            for number in range(len(call.results)):
                marks[first + number] = mark + number
        return marks

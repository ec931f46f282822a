"""What the recorder works out once: about a kind of call, and about a place in the program."""

import sys
from itertools import islice
from traceback import walk_stack
from types import CodeType
from typing import Any

import numpy as np

from mpishard.executor.context import Place
from mpishard.executor.sites import user_frame, user_site
from mpishard.graph.serialization.admission import Unsaveable
from mpishard.graph.serialization.values import Writer
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import is_replicated
from mpishard.ops.core import ArrayValue, Block, Primitive, spec_of
from mpishard.ops.core.operands import bytes_of
from mpishard.ops.core.primitive import applied
from mpishard.ops.loops.choice import WORTH_COMPILING

_LARGEST_COPY = 1 << 16
"""In bytes. A call that reads a larger plain array is run at once."""
_MOST_FIXED_INDICES = 2
_MOST_COMPONENTS, _LEAST_COMPONENT = 27, 1 << 20
"""A lattice Boltzmann code has up to 27, and below so many bytes each, unrolling gains little."""


class Call:
    """A primitive with its parameters, on operands of one kind."""

    def __init__(
        self,
        primitive: Primitive,
        operands: tuple[Any, ...],
        parameters: Any,
        place: Place,
        kind: type[ArrayValue],
    ) -> None:
        self.primitive, self.parameters, self.place = primitive, parameters, place
        specs: list[Any] = list(map(spec_of, operands))
        plan = primitive.plan(*specs, **parameters)
        self.results = list[Any](plan.results)
        self.specs, self.gives_tuple = specs, type(plan.result) is tuple
        self.is_view, self.written = (
            applied(primitive.view, parameters),
            primitive.written(operands, parameters),
        )
        self.is_data, self.depth = _are_data(parameters), [1]
        self.can_wait = (
            not (plan.may_raise or applied(primitive.effects, parameters))
            and (self.is_view or not applied(primitive.aliases, parameters))
            and all(
                isinstance(each, ArraySpec)
                for each in (*self.results, *[specs[n] for n in self.written])
            )
            and self.is_data
        )
        if not self.can_wait:
            return
        blocks = (x.layout.largest_block for x in self.results if isinstance(x, ArraySpec))
        self.is_large = max(blocks, default=0) >= WORTH_COMPILING and not self.is_view
        self.makers = [kind.unfilled(spec) for spec in self.results]
        self.identity = primitive.identity(specs, parameters)
        self.divides = parameters.get("function") is np.divide
        self.is_new = plan.is_template or not any(isinstance(each, ArraySpec) for each in specs)
        self.communicates = kind is Block and place.size > 1 and plan.communicates
        self.is_urgent = any(
            not isinstance(x, ArraySpec) and bytes_of(x) > _LARGEST_COPY for x in specs
        )
        shown, whole = (bytes_of(self.results[0]), bytes_of(specs[0])) if self.is_view else (1, 0)
        is_component = shown >= _LEAST_COMPONENT and shown * _MOST_COMPONENTS >= whole
        self.picks = 2 * shown <= whole and not is_component
        """Whether it shows a row or a window, and not a shifted whole or one of a few fields."""
        self.is_alone = (
            primitive.alone and kind is Block and place.size > 1 and is_replicated(specs[0])
        )
        dtypes = (x.dtype for x in (*specs, *self.results))
        limits = [np.iinfo(np.int64), *(np.iinfo(dtype) for dtype in dtypes if dtype.kind in "iu")]
        self.integers = range(max(x.min for x in limits), min(x.max for x in limits) + 1)
        """Those that cannot make it overflow."""


class Site:
    """A point in the user's program, with the whole chain of calls that leads there."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.codes: dict[int, CodeType] = {}
        """Kept alive, since their ids are in its keys."""
        self._picks: set[Call] = set()

        self.novelties = 0
        """How many different recordings have begun here."""

    def keeps_out(self, call: Call) -> bool:
        """Whether this view is best taken at once, and made an input of the program.

        So it is if its index keeps changing; or if one rank may take it alone, since all should
        have the same recording.
        """
        if call.picks and len(self._picks) <= _MOST_FIXED_INDICES:
            self._picks.add(call)
        return call.is_alone or (call.picks and len(self._picks) > _MOST_FIXED_INDICES)


def site_of(call: Call, outermost: CodeType) -> Site:
    """Frames are costly, so it leaps over ours, unless a loop in them may be what moves an index."""
    frame = first = sys._getframe(2) if call.picks else user_frame(call.depth)
    key: tuple[Any, ...] = (Site, call.primitive)
    while frame.f_back and (code := frame.f_code) is not outermost:
        key += id(code), frame.f_lasti
        frame = frame.f_back
    communicator = call.place.communicator
    site: Site | None = communicator.prepared.get(key)
    if (
        site is None
    ):  # An instruction's offset changes as Python specialises it. Its position does not.
        frames = [each for each, _ in islice(walk_stack(first), len(key) // 2 - 1)]
        spans = (next(islice(x.f_code.co_positions(), x.f_lasti // 2, None)) for x in frames)
        lasting = call.primitive, *(x.f_code.co_filename for x in frames), *spans
        site = communicator.prepared.get(lasting) or Site(user_site())
        communicator.prepare(lasting, site)
        communicator.prepare(key, site)
        site.codes.update((id(each.f_code), each.f_code) for each in frames)
    return site


def _are_data(parameters: Any) -> bool:
    """A function of the user's may read anything, so it must run at its own line."""
    try:
        Writer("cpu").value(tuple(parameters.values()))
    except Unsaveable:
        return False
    return True

"""`jit`"""

from collections.abc import Callable
from functools import update_wrapper
from types import MethodType
from typing import Any

import numpy as np

from mpishard.errors import MismatchError
from mpishard.graph.jit.lowering import lowered
from mpishard.graph.jit.program import Program
from mpishard.graph.record.recorder import recorded
from mpishard.graph.runtime.cache import CachedFunction, Variants
from mpishard.graph.runtime.likeness import Likeness
from mpishard.graph.runtime.purity import Reads, Unproven, is_bare, is_data
from mpishard.graph.trace.calls import Trace, traced
from mpishard.graph.trace.numbers import Number
from mpishard.graph.trace.trees import flatten

_MOST_TRACES = 3
"""For arguments of one kind. A function that needs more depends on a number that keeps changing."""
_LONGEST_TRACE = 512
"""In instructions. Only a loop makes more, and the recorder compiles its body once."""


class jit(CachedFunction):
    """Compiles the operations that a function does on sharded arrays into few messages and loops.

    It changes speed and nothing else. The function may read and change anything, and look at values.
    Its Python runs at each call, unless it is provably pure; then only its program does.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(
                f"jit takes a function, but was given {function!r}.\n"
                "Write @ms.jit above the definition, without parentheses."
            )
        update_wrapper(self, function, updated=())
        super().__init__(function)
        self._likeness = Likeness()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def lower(self, /, *arguments: Any, **keywords: Any) -> Program:
        """The program for these arguments, without running it. An `ArraySpec` stands for an array."""
        return lowered(self, arguments, keywords)

    def _traced(
        self, variants: Variants, arguments: Any, keywords: Any
    ) -> tuple[Trace, Reads] | None:
        if variants.traces >= _MOST_TRACES:
            return None
        variants.traces, earlier = _MOST_TRACES, variants.traces
        try:
            reads = self._prove(arguments, keywords)
            trace = traced(self._function, arguments, keywords, limit=_LONGEST_TRACE)
        except MismatchError:
            raise
        except Exception:  # Nothing has happened. The plain call raises it at its own line.
            return None
        leaves, structure = flatten(trace.returned)
        if not (trace.is_exact and is_bare(structure) and all(map(_is_result, leaves))):
            return None
        variants.traces = earlier + 1
        return trace, reads

    def _prove(self, arguments: Any, keywords: Any) -> Reads:
        try:
            data = (reads := Reads()).prove(self._function)
        except Unproven:
            self._is_impure = True
            raise
        leaves, structure = flatten((arguments, keywords))
        is_alike = self._likeness.holds([*leaves, *data], structure)
        if not (is_alike and all(map(is_data, leaves)) and is_bare(structure)):
            raise Unproven
        return reads

    def _untraced(self, arguments: Any, keywords: Any) -> Any:
        return recorded(self._function, arguments, keywords)

    def _nested(self, arguments: Any, keywords: Any) -> Any:
        return self._function(*arguments, **keywords)


def _is_result(leaf: Any) -> bool:
    """A text may have been made of a traced value, and plain arrays may be views of each other."""
    return type(leaf) is Number or (is_data(leaf) and not isinstance(leaf, str | np.ndarray))

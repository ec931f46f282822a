"""`jit`"""

from typing import Any

from mpishard.graph.jit.lowering import lowered
from mpishard.graph.jit.program import Program
from mpishard.graph.runtime.cache import CachedFunction


class jit(CachedFunction):
    """Compiles a function of sharded arrays, once for each set of shapes, dtypes and shardings.

    It changes speed and nothing else. Arguments and results may be nested in tuples, lists, dicts
    and dataclasses, and arrays may be updated in place. Numbers and arrays among the arguments are
    run-time values, unless one is used as a size, an index or a condition.

    A captured sharded array is read afresh at each call, and rebinding a name that the function
    uses traces it again. Anything else that it captures is fixed at tracing.
    """

    def lower(self, /, *arguments: Any, **keywords: Any) -> Program:
        """The program for these arguments, without running it. An `ArraySpec` stands for an array."""
        return lowered(self, arguments, keywords)

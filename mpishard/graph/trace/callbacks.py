"""Python functions that a program calls each time it runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.deferring import Deferred
from mpishard.executor import ranks
from mpishard.graph.trace.builder import tracing
from mpishard.graph.trace.trees import flatten, mapped, unflatten
from mpishard.layout.mesh import Mesh
from mpishard.ops.core import bind, primitive
from mpishard.ops.core.primitive import no_result


@primitive(
    "callback",
    no_result,
    writes=(),
    aliases=(),
    effects=True,
    opaque=True,
    scope="client",
    what="a Python function, in ms.callback",
)
def callback_p(result: None, *operands: Any, function: Callable[..., Any]) -> None:
    function(operands)


def callback(f: Callable[..., Any], *values: Any) -> None:
    """Calls `f(*values)` on every rank, with the sharded arrays among them gathered into NumPy's."""
    _when_run(lambda *given: f(*mapped(_whole, given)), *values)


def print(*values: object, mesh: Mesh | None = None, **options: Any) -> None:
    """Print on rank 0 alone, or on the first rank of `mesh`.

    Every rank calls it, so its arguments may communicate.
    """
    _when_run(lambda *given: ranks.print(*given, mesh=mesh, **options), *values)


def _when_run(function: Callable[..., Any], *values: Any) -> None:
    if not tracing():
        function(*values)
        return
    leaves, structure = flatten(values)
    # The function may change these before the program comes to this point.
    deferred = Deferred([x.copy() if type(x) in (np.ndarray, set) else x for x in leaves])

    def call(operands: tuple[Any, ...]) -> None:
        function(*unflatten(structure, deferred(operands)))

    bind(callback_p, *Deferred.operands(leaves), function=call)


def _whole(value: Any) -> Any:
    return value.gather() if type(value) is ShardedArray else value

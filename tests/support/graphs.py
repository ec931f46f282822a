"""Looks at a function's graph once it is simplified, and checks that it means the same."""

import numpy as np

import mpishard as ms
from mpishard.graph.passes import TIDYING
from mpishard.graph.runtime.executable import Executable
from mpishard.graph.trace.tracer import Tracer
from mpishard.ops.loops.scalar import FUNCTIONS, scalar_op

EXPRESSIONS = [(f, kind) for f in dict.fromkeys(FUNCTIONS.values()) for kind in scalar_op(f).code]


def tidied(function, *arrays):
    tracer = Tracer()
    given = [ms.ShardedArray(tracer.input(x._value.spec)) for x in arrays]
    with tracer.active():
        results = _listed(function(*given))
    graph = tracer.graph
    graph.outputs = [tracer.value_of(x._base) for x in results]
    for each in TIDYING:
        graph = each(graph)
    return graph


def names(graph):
    """Of each instruction's function of elements, or else of its primitive."""
    return " ".join(
        getattr(each.parameters.get("function"), "__name__", each.primitive.name)
        for each in graph.instructions
    )


def checked(function, *arrays):
    """The tidied graph. Results and arguments must end as they do eagerly, and lie alike."""
    eager, replayed = ([x.copy() for x in arrays] for _ in range(2))
    graph = tidied(function, *replayed)
    eager += _listed(function(*eager))
    replayed += map(ms.ShardedArray, Executable(graph)([x._base for x in replayed]))
    for found, expected in zip(replayed, eager, strict=True):
        if isinstance(expected, ms.ShardedArray):
            assert found.sharding == expected.sharding
            expected = expected.gather()
        np.testing.assert_allclose(found.gather(), expected, 1e-12, strict=True)
    return graph


def _listed(result):
    return [] if result is None else list(result) if isinstance(result, tuple) else [result]


class Counted(ms.jit):
    """Counts how often the function's Python runs."""

    traces = recordings = 0

    def _traced(self, *call):
        found = super()._traced(*call)
        self.traces += bool(found)
        return found

    def _untraced(self, *call):
        self.recordings += 1
        return super()._untraced(*call)

    @property
    def runs(self):
        return self.traces + self.recordings

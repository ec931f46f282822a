"""Multiplies in place of dividing by a power of two, which gives the same bits in less time."""

import numpy as np

from mpishard.graph.ir.graph import Graph, Value
from mpishard.ops.core import spec_of
from mpishard.ops.loops.elementwise import elementwise_p

EXACT_DIVISORS = frozenset(
    2.0**exponent for exponent in range(-14, 15)
)  # Those that float16 holds too.


def multiply_by_reciprocals(graph: Graph) -> Graph:
    for each in graph.instructions:
        if each.primitive is not elementwise_p or each.parameters["function"] is not np.divide:
            continue
        x, divisor = each.operands[0], graph.constants.get(each.operands[1])
        plain_floats = x.spec.dtype.kind == "f" and not each.parameters.get("options")
        if plain_floats and type(divisor) in (int, float) and divisor in EXACT_DIVISORS:
            factor = Value(spec_of(1.0))
            graph.constants[factor] = 1 / divisor
            each.operands = x, factor
            each.parameters = each.parameters | {"function": np.multiply}
    return graph

"""For MPISHARD_CHECK=1: whether two traces of a function, or two ranks, have one program."""

from functools import partial
from itertools import zip_longest
from typing import Any, TypeAlias

from mpishard.errors import ShardingError
from mpishard.executor.sites import user_site
from mpishard.graph.ir.graph import Graph, Value
from mpishard.graph.trace.guards import exactly, is_number
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import is_replicated
from mpishard.ops.core.checking import announce, checking_among, digest

Outline: TypeAlias = list[tuple[str, Any]]
"""The user's line and the meaning of each instruction, and last of the outputs."""


def outline(graph: Graph) -> Outline:
    names: dict[Value, Any] = {v: n for n, v in enumerate((*graph.inputs, *graph.producers()))}
    names |= {value: (value.spec, exactly(x)) for value, x in graph.constants.items()}
    lines: Outline = [
        (
            each.site,
            (
                each.primitive.name,
                [(names[value], value.spec) for value in each.operands],
                _comparable(tuple(each.parameters.items())),
            ),
        )
        for each in graph.instructions
    ]
    return [*lines, ("", [names[value] for value in graph.outputs])]


def check_unchanged(before: Outline, now: Outline, same_arrays: bool) -> None:
    pairs = zip_longest(before, now, fillvalue=("", None))
    changed = next((new[0] or old[0] for old, new in pairs if old[1] != new[1]), None)
    if changed is not None or not same_arrays:
        raise ShardingError(
            f"{changed or user_site()}: the program has changed since jit traced it, although the "
            "arguments are alike. Without MPISHARD_CHECK=1 the old one would run.\nSomething that "
            "the function captures has changed: pass that as an argument."
        )


def compare_ranks(name: str, graph: Graph, lines: Outline, inputs: list[Any]) -> None:
    """A function of plain arrays that splits nothing is each rank's own business."""
    specs = (value.spec for value in graph.producers())
    split = [spec for spec in specs if isinstance(spec, ArraySpec) and not is_replicated(spec)]
    if communicator := checking_among([*inputs, *split]):
        program = digest([meaning for _, meaning in lines])
        announce(communicator, f"jit {name}", inputs, {"program": program})


def _comparable(parameter: Any) -> Any:
    """Functions and other objects are made anew in each trace, so only their kind can be compared."""
    if isinstance(parameter, Graph):
        return [meaning for _, meaning in outline(parameter)]
    if isinstance(parameter, tuple | list):
        return list(map(_comparable, parameter))
    if is_number(parameter) or hasattr(type(parameter), "__array__"):
        return exactly(parameter)
    if isinstance(parameter, partial):
        return _comparable(parameter.func)
    if callable(parameter):
        return getattr(parameter, "__qualname__", None) or getattr(parameter, "__name__", None)
    kind: Any = type(parameter)
    return kind if kind.__eq__ is object.__eq__ else parameter

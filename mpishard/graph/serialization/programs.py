"""A whole program as JSON: its traced graph, and what it takes and gives back."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from mpishard.codec import MAX_CHARACTERS, Format
from mpishard.errors import ShardingError, whole_number, whole_numbers
from mpishard.executor.absent import absent_ranks
from mpishard.executor.context import Place
from mpishard.graph.ir.graph import Graph
from mpishard.graph.serialization.admission import Unsaveable
from mpishard.graph.serialization.graphs import graph_fields, read_graph
from mpishard.graph.serialization.interface import Fixed, Interface, Made, Nesting, Passed, Source
from mpishard.graph.serialization.replay import CONTAINERS, Replay
from mpishard.graph.serialization.values import Reader, Writer, numbered
from mpishard.graph.trace.guards import Guards, Line
from mpishard.graph.trace.signature import Signature
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Spec
from mpishard.planner.serial import MAX_RANKS

FORMAT = Format("mpishard.program", 1)


T = TypeVar("T")


def dumps(source: Source) -> str:
    writer = Writer(source.place.device)
    try:
        if source.unsaveable:
            raise Unsaveable(source.unsaveable)
        fields = {"graph": graph_fields(source.graph, writer)}
        fields |= _interface_fields(source.interface, writer)
        head = FORMAT.header | {"name": source.name}
        head |= {"ranks": source.place.size, "shardings": writer.shardings}
        text = json.dumps(head | fields)
        if len(text) > MAX_CHARACTERS:
            raise Unsaveable(f"{len(text)} characters, where the limit is {MAX_CHARACTERS}")
        return text
    except Unsaveable as error:
        raise ShardingError(
            f"{error.site and error.site + ': '}this program cannot be saved, since "
            f"{error}.\nJSON takes only NumPy's operations on arguments and constants. Do the rest "
            "outside the function."
        ) from None


def loads(text: str | bytes, make: Callable[[Source, Replay], T]) -> T:
    """What `make` raises counts as a fault of the text too."""
    return FORMAT.read(text, partial(_program, make), "a program", "Program.to_json()")


def _program(make: Callable[[Source, Replay], T], fields: Any) -> T:
    if (count := whole_number(fields["ranks"], "its number of ranks", least=1)) > MAX_RANKS:
        raise ValueError(f"it has {count} ranks, and the limit is {MAX_RANKS}")

    def graph_at(place: Place) -> Graph:
        return read_graph(fields["graph"], Reader(fields["shardings"], place))

    with absent_ranks(count) as place:
        graph = graph_at(place)
        interface = _interface(fields, Reader(fields["shardings"], place), graph)
        source = Source(re.sub(r"[^\w<>]", "_", fields["name"][:100]), graph, interface, place)
        return make(source, Replay(source, graph_at))


def _interface_fields(interface: Interface, writer: Writer) -> dict[str, Any]:
    if name := _foreign_container(interface):
        raise Unsaveable(f"a result of the Python class {name}, which could be a tuple or a dict")

    def leaf(each: Fixed | Signature | Passed | Made) -> dict[str, Any]:
        if isinstance(each, Signature):
            return {"strides": each.used_strides}
        return {name: writer.value(value) for name, value in each._asdict().items()}

    def operand(x: Any) -> Any:
        return {"line": x.number} if type(x) is Line else writer.value(x)

    last = max((line for line, _ in interface.relied_on), default=-1)
    return {
        "nesting": writer.value(interface.nesting),
        "arguments": list(map(leaf, interface.arguments)),
        "numbers": [
            {"argument": operands}
            if function is None
            else {"function": writer.value(function), "operands": list(map(operand, operands))}
            for function, operands in interface.guards._lines[: last + 1]
        ],
        "relied_on": writer.value(interface.relied_on),
        "result_nesting": writer.value(interface.result_nesting),
        "results": list(map(leaf, interface.results)),
    }


def _interface(fields: Any, reader: Reader, graph: Graph) -> Interface:
    if sum("strides" in each for each in fields["arguments"]) != len(graph.inputs):
        raise ValueError("its arguments are not the graph's inputs")
    inputs = iter(graph.inputs)
    arguments = [
        _signature(next(inputs).spec, each["strides"])
        if "strides" in each
        else Fixed(reader.value(each["value"]))
        for each in fields["arguments"]
    ]
    guards, lines = _guards(fields["numbers"], reader, arguments)
    interface = Interface(
        _nesting(reader.value(fields["nesting"]), len(arguments)),
        tuple(arguments),
        guards,
        tuple(
            (numbered(lines, n, "number").number, reader.value(x)) for n, x in fields["relied_on"]
        ),
        _nesting(reader.value(fields["result_nesting"]), len(fields["results"])),
        tuple(_result(each, reader, graph) for each in fields["results"]),
    )
    if name := _foreign_container(interface):
        raise ValueError(f"there is no container called {name!r}")
    return interface


def _signature(spec: Spec, used_strides: list[int]) -> Signature:
    strides = iter(used_strides)
    return Signature(spec, strides=tuple([next(strides, 0) if n > 1 else 0 for n in spec.shape]))


def _guards(entries: Any, reader: Reader, arguments: list[Any]) -> tuple[Guards, list[Line]]:
    guards = Guards()
    lines: list[Line] = []

    def operand(x: Any) -> Any:
        is_line = isinstance(x, dict) and "line" in x
        return numbered(lines, x["line"], "number") if is_line else reader.value(x)

    for each in entries:
        if "argument" in each:
            numbered(arguments, each["argument"], "argument")
            lines.append(guards.add(None, each["argument"]))
        else:
            function = reader.value(each["function"])
            lines.append(guards.add(function, list(map(operand, each["operands"]))))
    return guards, lines


def _result(fields: Any, reader: Reader, graph: Graph) -> Fixed | Passed | Made:
    if "value" in fields:
        return Fixed(reader.value(fields["value"]))
    if "input" in fields:
        numbered(graph.inputs, fields["input"], "input")
        return Passed(fields["input"])
    spec = numbered(graph.outputs, fields["output"], "output").spec
    forms = ("sharded", "plain", "scalar") if isinstance(spec, ArraySpec) else ("number",)
    if fields["form"] not in forms or (fields["form"] == "scalar" and spec.shape):
        raise ValueError(f"output {fields['output']} cannot have the form {fields['form']!r}")
    if fields["view"] is None:
        return Made(fields["output"], fields["form"])
    strides, writeable, regular = fields["view"]
    strides = whole_numbers(strides, "a result's strides", least=-(1 << 62))
    return Made(fields["output"], fields["form"], (strides, bool(writeable), bool(regular)))


def _nesting(nesting: Any, count: int) -> Nesting:
    if sum(node is None for node in _nodes(nesting)) != count:
        raise ValueError(f"a nesting does not hold its {count} values")
    checked: Nesting = nesting
    return checked


def _nodes(nesting: Nesting) -> Iterator[Nesting]:
    yield nesting
    if nesting is not None:
        name, keys, parts = nesting
        if not isinstance(name, str) or (keys is not None and len(set(keys)) != len(parts)):
            raise ValueError(f"{nesting!r:.100} is no container")
        for part in parts:
            yield from _nodes(part)


def _foreign_container(interface: Interface) -> str | None:
    """The name of a class of the result's that the arguments will not bring along."""
    known = {*CONTAINERS, *(node[0] for node in _nodes(interface.nesting) if node)}
    return next((n[0] for n in _nodes(interface.result_nesting) if n and n[0] not in known), None)

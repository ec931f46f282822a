"""Traced graphs as JSON. Values are numbered in order: inputs, constants, and then results."""

from __future__ import annotations

from inspect import signature
from typing import Any

from mpishard.codec import MALFORMED, cause
from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.graph.ir.text import spec_text
from mpishard.graph.serialization.admission import Unsaveable, admit
from mpishard.graph.serialization.values import Reader, Writer, named, numbered
from mpishard.ops.core import WEAK_TYPES, spec_of
from mpishard.ops.core.primitive import PRIMITIVES

MAX_INSTRUCTIONS = 100_000
"""In one graph."""


def graph_fields(graph: Graph, writer: Writer) -> dict[str, Any]:
    values = graph.values()
    number = {value: n for n, value in enumerate(values)}

    def parameter(value: Any) -> Any:
        inner = isinstance(value, Graph)
        return {"graph": graph_fields(value, writer)} if inner else writer.value(value)

    def instruction(each: Instruction) -> dict[str, Any]:
        try:
            admit(each.primitive, each.operands, each.parameters, writer.scopes)
            parameters = {name: parameter(value) for name, value in each.parameters.items()}
        except Unsaveable as error:
            error.site = error.site or each.site
            raise
        return {
            "primitive": each.primitive.name,
            "operands": [number[value] for value in each.operands],
            "parameters": parameters,
            "results": [writer.spec(value.spec) for value in each.results],
        } | ({"site": each.site} if writer.keeps_sites else {})

    return {
        "inputs": [writer.spec(value.spec) for value in graph.inputs],
        "overlaps": [[number[value] for value in group] for group in graph.overlaps],
        "instructions": list(map(instruction, graph.instructions)),
        "constants": list(map(writer.value, graph.constants.values())),
        "outputs": [number[value] for value in graph.outputs],
    } | ({"ignored": sorted(graph.ignored)} if graph.ignored else {})


def read_graph(fields: Any, reader: Reader) -> Graph:
    if (count := len(fields["instructions"])) > MAX_INSTRUCTIONS:
        raise ValueError(f"it has {count} instructions, and the limit is {MAX_INSTRUCTIONS}")
    graph = Graph([Value(reader.spec(each)) for each in fields["inputs"]])
    graph.ignored = {"divide", "over", "under", "invalid"}.intersection(fields.get("ignored", ()))
    for constant in map(reader.value, fields["constants"]):
        if type(constant) not in WEAK_TYPES and not hasattr(constant, "tobytes"):
            raise ValueError(f"the constant {constant!r:.100} is neither a number nor an array")
        graph.constants[Value(spec_of(constant))] = constant
    for group in fields["overlaps"]:
        graph.overlaps.append(tuple(numbered(graph.inputs, n, "input") for n in group))
    values = [*graph.inputs, *graph.constants]
    for number, each in enumerate(fields["instructions"]):
        try:
            graph.instructions.append(_instruction(each, values, reader))
        except MALFORMED as error:
            raise ValueError(f"in instruction {number}, {cause(error)}") from None
        values += graph.instructions[-1].results
    graph.outputs = [numbered(values, n, "value") for n in fields["outputs"]]
    return graph


def _instruction(fields: Any, values: list[Value], reader: Reader) -> Instruction:
    name = fields["primitive"]
    primitive = named(PRIMITIVES, name, "primitive")

    def parameter(value: Any) -> Any:
        inner = primitive.opaque and isinstance(value, dict) and "graph" in value
        return read_graph(value["graph"], reader) if inner else reader.value(value)

    instruction = Instruction(
        primitive,
        tuple(numbered(values, n, "value") for n in fields["operands"]),
        {key: parameter(value) for key, value in fields["parameters"].items()},
        tuple(Value(reader.spec(each)) for each in fields["results"]),
        str(fields.get("site", "")),
    )
    admit(primitive, instruction.operands, instruction.parameters, reader.scopes)
    if primitive.kernel:  # Its rule may take more than it does.
        signature(primitive.kernel).bind(None, *instruction.operands, **instruction.parameters)
    found, stated = list(instruction.plan.results), [value.spec for value in instruction.results]
    if found != stated:
        texts = (", ".join(map(spec_text, specs)) or "nothing" for specs in (stated, found))
        raise ValueError("{} is said to give {}, but gives {}".format(name, *texts))
    return instruction

"""Traced graphs as JSON. Values are numbered in order: inputs, constants, and then results."""

from __future__ import annotations

from inspect import signature
from typing import Any

from mpishard.graph.control.subgraphs import Control
from mpishard.graph.ir.aliasing import written
from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.graph.ir.text import spec_text
from mpishard.graph.serialization.admission import Unsaveable
from mpishard.graph.serialization.values import Reader, Writer, named, numbered
from mpishard.graph.trace.tracer import Traced, Tracer
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core.bind import PRIMITIVES
from mpishard.ops.core.operands import WEAK_TYPES, Plain, Spec, spec_of
from mpishard.ops.core.primitive import Prepared
from mpishard.planner.serial import MALFORMED

MAX_INSTRUCTIONS = 100_000
"""In one graph."""

FAULTS = (*MALFORMED, AssertionError, RuntimeError, StopIteration, Unsaveable)
"""What a faulty text can raise, in the reader or in a primitive's rule."""

_EFFECTS = {"writes", "shares", "observable"}


def graph_fields(graph: Graph, writer: Writer) -> dict[str, Any]:
    values = (*graph.inputs, *graph.constants, *graph.producers())
    number = {value: n for n, value in enumerate(values)}

    def parameter(value: Any) -> Any:
        inner = isinstance(value, Graph)
        return {"graph": graph_fields(value, writer)} if inner else writer.value(value)

    def instruction(each: Instruction) -> dict[str, Any]:
        try:
            writer.check(each)
            parameters = {name: parameter(value) for name, value in each.parameters.items()}
        except Unsaveable as error:
            raise Unsaveable(*error.args, each.site) from None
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
        except FAULTS as error:
            raise ValueError(f"in instruction {number}, {cause(error)}") from None
        values += graph.instructions[-1].results
    graph.outputs = [numbered(values, n, "value") for n in fields["outputs"]]
    return graph


def cause(error: Exception) -> str:
    if isinstance(error, Unsaveable):
        return f"it holds {error}"
    return f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)


def _instruction(fields: Any, values: list[Value], reader: Reader) -> Instruction:
    name = fields["primitive"]
    primitive = named(PRIMITIVES, name, "primitive")

    def parameter(value: Any) -> Any:
        inner = isinstance(primitive, Control) and isinstance(value, dict) and "graph" in value
        return read_graph(value["graph"], reader) if inner else reader.value(value)

    instruction = Instruction(
        primitive,
        tuple(numbered(values, n, "value") for n in fields["operands"]),
        {key: parameter(value) for key, value in fields["parameters"].items()},
        tuple(Value(reader.spec(each)) for each in fields["results"]),
        str(fields.get("site", "")),
    )
    reader.check(instruction)
    found, stated = _by_the_rule(instruction), [value.spec for value in instruction.results]
    if found != stated:
        texts = (", ".join(map(spec_text, specs)) or "nothing" for specs in (stated, found))
        raise ValueError("{} is said to give {}, but gives {}".format(name, *texts))
    return instruction


def _by_the_rule(each: Instruction) -> list[Spec]:
    """The results' specs. Raises unless the primitive takes these operands and parameters."""
    primitive, parameters, tracer = each.primitive, each.parameters, Tracer()
    operands = [Traced(tracer, value) for value in each.operands]
    if isinstance(primitive, Prepared):
        hash(tuple(parameters.values()))
        plan = primitive.plan(*(value.spec for value in each.operands), **parameters)
        if kernel := getattr(plan, "kernel", None):
            signature(kernel)  # Raises if it was given a keyword that it lacks.
        found = plan.result
    elif isinstance(primitive, Control):
        own = {name: value for name, value in parameters.items() if name not in _EFFECTS}
        _check_control(each, signature(primitive.kernel).bind(*operands, **own).arguments)
        found = primitive.rule(*operands, **parameters)
    else:
        signature(primitive.kernel).bind(None, *operands, **parameters)
        found = primitive.rule(*operands, **parameters)
    if found is None or (written(each) and "writes" not in parameters):
        return []
    return [found] if isinstance(found, ArraySpec | Plain) else list(found)


def _check_control(each: Instruction, arguments: dict[str, Any]) -> None:
    """An inner graph's inputs stand for the last operands; in `fori_loop`, after the index."""
    if unknown := arguments.get("effects"):
        raise ValueError(f"there is no parameter called {next(iter(unknown))!r:.100}")
    given = [x.spec for x in arguments.get("inputs", arguments.get("captured", ()))]
    results = [value.spec for value in each.results]
    for name, inner in each.parameters.items():
        if name in _EFFECTS:
            continue
        inputs = [value.spec for value in inner.inputs["lower" in arguments :]]
        outputs = [value.spec for value in inner.outputs]
        scalar = [spec.shape for spec in outputs] == [()]
        if inputs != given or not (scalar if name == "test" else outputs == results):
            raise ValueError(f"the graph in {name}= does not fit the operands and the results")
    if "inputs" in arguments and given[: len(results)] != results:
        raise ValueError("the loop's state changes its shape, dtype or sharding")
    for group in each.parameters.get("shares", ()):
        for number in group:
            numbered([*each.operands, *each.results], number, "value")

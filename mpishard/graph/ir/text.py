"""Graphs as text, for people."""

from collections import Counter
from collections.abc import Iterator
from itertools import count
from typing import Any

from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.layout.mesh import Mesh, describe
from mpishard.layout.sharding import Sharding
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import RunTimeStep, Spec
from mpishard.ops.core.plan import Step
from mpishard.ops.fourier.stages import Stage
from mpishard.ops.loops.loop import Loop
from mpishard.ops.loops.scalar import scalar_op
from mpishard.ops.loops.sweeps.sweep import Access, Sweep
from mpishard.ops.loops.sweeps.sweep import Stage as SweepStage
from mpishard.planner.printing import array_text, sharding_text, step_text
from mpishard.planner.units import size_text

_INDENT = "    "
_LONGEST = 60
"""Of a parameter, or of a part of a formula, in characters."""
_HIDDEN = {"spec", "sharding", "shardings", "splits", "results", "writes", "shares", "observable"}
_HIDDEN |= {"sweep", "space", "at_once"}
"""Parameters that the results or the formula show, or that only the passes care about."""


class Printer:
    """Numbers values as they first appear. A mesh is named only where it is not `mesh`."""

    def __init__(self, mesh: Mesh | None) -> None:
        self._mesh = mesh
        self._names: dict[Value, str] = {}
        self._numbers = count()

    def lines(self, graph: Graph) -> Iterator[str]:
        for value in graph.inputs:
            yield f"{self._defined(value)} = input"
        used = {value for each in graph.instructions for value in each.operands}
        for value, constant in graph.constants.items():
            if not value.spec.shape:
                self._names[value] = _short(str(constant))
            elif value in used or value in graph.outputs:
                yield f"{self._defined(value)} = constant"
        for each in graph.instructions:
            yield self._instruction(each)
            yield from (_INDENT + line for line in self._details(each))
        yield f"return {', '.join(map(self._name, graph.outputs))}".rstrip()

    def _instruction(self, each: Instruction) -> str:
        arguments = list(map(self._name, each.operands))
        for name, value in each.parameters.items():
            hidden = name in _HIDDEN or name in each.subgraphs
            unset = value is None or value is False or (type(value) is tuple and not value)
            if not (hidden or unset):
                arguments.append(f"{name}={_short(_parameter(value))}")
        text = f"{each.primitive.name}({', '.join(arguments)})"
        if each.results:
            text = f"{', '.join(map(self._defined, each.results))} = {text}"
        if (space := each.parameters.get("space")) is not None:
            text += f" over {_parameter(space.shape)}"
        if targets := each.written:
            text += f" writes {', '.join(map(self._name, targets))}"
        return text

    def _details(self, each: Instruction) -> Iterator[str]:
        yield from map(_step, each.plan.steps)
        if sweep := each.parameters.get("sweep"):
            yield from self._stages(each, sweep)
        for name, graph in each.subgraphs.items():
            yield f"{name}:"
            yield from (_INDENT + line for line in self.lines(graph))

    def _stages(self, each: Instruction, sweep: Sweep) -> Iterator[str]:
        """A temporary, which stays in cache, is called `$0`."""
        values, temporaries = {"operand": each.operands, "result": each.results}, count()
        names = [
            self._name(values[x.role][x.source]) if x.role in values else f"${next(temporaries)}"
            for x in sweep.fields
        ]
        for stage in sweep.stages:
            inputs, outputs = (
                [names[x.field] + _subscript(x, stage, sweep) for x in accesses]
                for accesses in (stage.reads, stage.writes)
            )
            is_whole = stage.shape == each.parameters["space"].shape
            *lines, last = formula(stage.loop, inputs, outputs)
            yield from (*lines, last if is_whole else f"{last}   over {_parameter(stage.shape)}")

    def _name(self, value: Value) -> str:
        if value not in self._names:
            self._names[value] = f"%{next(self._numbers)}"
        return self._names[value]

    def _defined(self, value: Value) -> str:
        return f"{self._name(value)}: {spec_text(value.spec, self._mesh)}"


def _subscript(access: Access, stage: SweepStage, sweep: Sweep) -> str:
    """`[+1,0]` is one row past the loop's own element, in column 0. `j+1` names the loop's dimension."""
    shape, entries = sweep.fields[access.field].shape, []
    for usual, (dim, at) in enumerate(
        zip(access.dims, access.first), len(stage.shape) - len(shape)
    ):
        letter = "" if dim in (None, usual) else chr(ord("i") + (dim or 0))
        entries.append(str(at) if dim is None else letter + f"{at:+}" * bool(at or not letter))
    is_plain = all(text == "+0" or length == 1 for text, length in zip(entries, shape))
    return "" if is_plain else f"[{','.join(entries)}]"


def spec_text(spec: Spec, usual: Mesh | None = None) -> str:
    if not isinstance(spec, ArraySpec):
        return spec.weak.__name__ if spec.weak else f"{array_text(spec.shape, spec.dtype)} plain"
    text = f"{array_text(spec.shape, spec.dtype)} {sharding_text(spec.sharding, len(spec.shape))}"
    mesh = spec.sharding.mesh
    return text if mesh == usual else f"{text} on {describe(mesh)}"


def formula(loop: Loop, inputs: list[str], outputs: list[str]) -> Iterator[str]:
    """A part gets a line of its own if it is long, or used more than once."""
    uses = Counter(number for node in loop.nodes for number in node.operands)
    uses.update(each.source for each in loop.outputs)
    bare, enclosed, named = list(inputs), list(inputs), 0
    for function, operands, _, options in loop.nodes:
        if infix := None if options else scalar_op(function).symbol:
            text = f" {infix} ".join(enclosed[number] for number in operands)
        else:
            arguments = [bare[number] for number in operands]
            arguments += (f"{name}={_parameter(value)}" for name, value in options)
            text = f"{_parameter(function)}({', '.join(arguments)})"
        if uses[len(bare)] > 1 or len(text) > _LONGEST:
            yield f"t{named} = {text}"
            text, infix, named = f"t{named}", None, named + 1
        bare.append(text)
        enclosed.append(f"({text})" if infix else text)
    for name, each in zip(outputs, loop.outputs):
        text = bare[each.source]
        if each.reduction is not None:
            text = f"{each.reduction.__name__}.reduce({text}, axes={_parameter(each.axes)})"
        yield f"{name} = {text}"


def _step(step: Step) -> str:
    if isinstance(step, RunTimeStep):
        guess = size_text(step.block_bytes)
        return f"{step.op}   known only at run time; costed as {guess} into each rank"
    return step_text(step)


def _parameter(value: Any) -> str:
    if isinstance(value, range):
        stop = value.stop if value.stop >= 0 else ""
        return f"{value.start}:{stop}" + (f":{value.step}" if value.step != 1 else "")
    if isinstance(value, Sharding):
        return sharding_text(value, len(value.axes))
    if isinstance(value, Stage):
        return " ".join(f"{each.kind}({each.axis})" for each in value.passes) or "move"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_parameter, value))}]"
    if callable(value):
        return str(getattr(value, "__name__", type(value).__name__)).lstrip("_")
    return str(value)


def _short(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _LONGEST else text[: _LONGEST - 3] + "..."

"""Traces the functions given to control flow, and makes one instruction of their graphs."""

from collections.abc import Callable, Sequence
from typing import Any

from mpishard.arrays.core.array import ShardedArray
from mpishard.executor.sites import user_site
from mpishard.graph.control.enclosed import watching
from mpishard.graph.control.state import Tree, fitted, operand_for, shown
from mpishard.graph.ir.aliasing import AliasAnalysis
from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.graph.trace.signature import Signature
from mpishard.graph.trace.tracer import Tracer
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core import Primitive, bind


class Inner:
    """A function's graph. It takes values of these signatures, and then what the function captured."""

    def __init__(
        self,
        function: Callable[..., Any],
        signatures: Sequence[Signature] = (),
        like: Sequence[Any] = (),
    ) -> None:
        self.tracer = tracer = Tracer()
        self.graph = tracer.graph
        given = [
            shown(signature, tracer.input(signature.spec), x)
            for signature, x in zip(signatures, like)
        ]
        with tracer.active(), watching(function, tracer.note_difference):
            self.returned = Tree(tracer, function(*given))
            self.sources = [tracer.value_of(operand_for(x)) for x in self.returned.leaves]
            """The outputs as the function gave them, before any was made to fit."""

    def close(self, signatures: Sequence[Signature]) -> None:
        with self.tracer.active():
            for signature, leaf in zip(signatures, self.returned.leaves):
                self.graph.outputs.append(
                    self.tracer.value_of(operand_for(fitted(signature, leaf)))
                )

    def check_copies_unseen(self, state: Sequence[Value]) -> None:
        """A copy in another layout cannot stand for an array that somebody writes and reads."""
        aliases = AliasAnalysis(self.graph)
        outer = set(map(aliases.root, self.graph.inputs))
        outputs = zip(self.sources, self.graph.outputs)
        copied = [old for old, new in outputs if old is not new and aliases.root(old) in outer]
        for group in zip(state, self.sources, self.graph.outputs):
            aliases.join(group)
        written = aliases.written_by(self.graph.instructions)
        if any(value.spec.shape and aliases.root(value) in written for value in copied):
            raise TypeError(
                f"{user_site()}: the loop's body writes an array, and hands it on in the place of "
                "one with another sharding.\nGive both the same sharding, or return a copy."
            )


def bind_control(
    primitive: Primitive, leading: Sequence[Any], state: Sequence[Any], **inners: Inner
) -> Any:
    """Records the call. Its operands are `leading`, `state`, and all that any graph captured."""
    captured = list(dict.fromkeys(x for each in inners.values() for x in each.tracer.captured))
    for each in inners.values():
        own = each.graph.inputs[: len(each.graph.inputs) - len(each.tracer.captured)]
        each.graph.inputs = [*own, *map(each.tracer.value_of, captured)]
    graphs = {name: each.graph for name, each in inners.items()}
    effects = _effects(graphs, len(leading), len(state), len(captured))
    for number, leaf in enumerate(state, len(leading)):
        if number in effects["writes"] and type(leaf) is ShardedArray:
            leaf._record_write()
    operands = map(operand_for, (*leading, *state))
    return bind(primitive, *operands, *captured, **graphs, **effects)


def _effects(graphs: dict[str, Graph], leading: int, carried: int, captured: int) -> dict[str, Any]:
    """As if all the graphs ran, any number of times."""
    instructions: list[Instruction] = [x for each in graphs.values() for x in each.instructions]
    aliases = AliasAnalysis(Graph(instructions=instructions))
    operands = [Value(None) for _ in range(leading + carried + captured)]  # type: ignore[arg-type]
    results = graphs["body"].outputs
    pairs = list(zip(operands[leading : leading + carried], results))
    for name, graph in graphs.items():
        pairs += zip(operands[leading:][::-1], graph.inputs[::-1])
        pairs += zip(results, graph.outputs if name != "test" else ())
    for pair in pairs:
        if isinstance(pair[1].spec, ArraySpec) or pair[1].spec.shape:  # A number has no memory.
            aliases.join(pair)
    written = aliases.written_by(instructions)
    return {
        "writes": tuple(n for n, value in enumerate(operands) if aliases.root(value) in written),
        "shares": tuple(aliases.groups([*operands, *results])),
        "observable": any(each.has_effects for each in instructions),
    }

"""Traces the functions given to control flow, and makes one instruction of their graphs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from mpishard.arrays.core.array import ShardedArray
from mpishard.executor.sites import user_site
from mpishard.graph.control.forms import Form, lifted, operand_for, varies
from mpishard.graph.ir.aliasing import AliasAnalysis, is_observable
from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.graph.trace.tracer import Tracer
from mpishard.graph.trace.trees import flatten, unflatten
from mpishard.layout.spec import ArraySpec
from mpishard.ops.core.bind import Primitive, bind


class UnlikeError(TypeError):
    """A loop's state changes in kind, or two branches' results differ in it."""


class Tree:
    """A loop's state or a branch's result: the leaves that vary, and all the rest."""

    def __init__(self, tracer: Tracer, tree: Any) -> None:
        self.whole = tree
        self._all, self._structure = flatten(tree)
        self.leaves = [lifted(tracer, each) for each in self._all if varies(each)]
        self.forms = list(map(Form.of, self.leaves))

    def holding(self, leaves: Sequence[Any]) -> Any:
        new = iter(leaves)
        return unflatten(self._structure, (next(new) if varies(x) else x for x in self._all))

    def joined(self, forms: Sequence[Form], other: Tree, what: str) -> list[Form]:
        """The forms that hold both these and the other's. `what` has a gap for each of the two."""

        def differ(first: str, second: str, advice: str) -> TypeError:
            return UnlikeError(f"{user_site()}: {what.format(first, second)}.\n{advice}")

        if self._structure != other._structure:
            raise differ(self._outline(), other._outline(), "Under jit both must be nested alike.")
        for a, b in zip(self._all, other._all):
            if varies(a) != varies(b) or not (varies(a) or a is b or a == b):
                raise differ(repr(a), repr(b), "Under jit only arrays and numbers can differ.")
        found = []
        for first, second in zip(forms, other.forms):
            if (form := first.joined(second)) is None:
                advice = "Under jit both need one shape and dtype: see astype, and ms.zeros_like."
                raise differ(str(first), str(second), advice)
            found.append(form)
        return found

    def _outline(self) -> str:
        return repr(unflatten(self._structure, ["*"] * len(self._all))).replace("'*'", "*")


class Inner:
    """A function's graph. It takes values of these forms, and then what the function captured."""

    def __init__(
        self, function: Callable[..., Any], forms: Sequence[Form] = (), like: Sequence[Any] = ()
    ) -> None:
        self.tracer = tracer = Tracer()
        self.graph = tracer.graph
        given = [form.shown(tracer.input(form.spec), x) for form, x in zip(forms, like)]
        with tracer.active():
            self.returned = Tree(tracer, function(*given))
            self.sources = [tracer.value_of(operand_for(x)) for x in self.returned.leaves]
            """The outputs as the function gave them, before any was made to fit."""

    def close(self, forms: Sequence[Form]) -> None:
        with self.tracer.active():
            for form, leaf in zip(forms, self.returned.leaves):
                self.graph.outputs.append(self.tracer.value_of(operand_for(form.fitted(leaf))))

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
        "observable": any(map(is_observable, instructions)),
    }

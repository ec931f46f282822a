"""Runs a loop of which the compiler lacks some functions: those in NumPy, and the rest compiled."""

from collections.abc import Callable, Sequence
from typing import Any

from mpishard.executor.memory.buffers import Array, Buffers
from mpishard.layout.box import Shape
from mpishard.ops.loops.loop import Input, Kernel, Loop, Node, Output


class MixedKernel:
    """What passes between its parts takes arrays as large as the box, so it is given strips."""

    def __init__(
        self,
        loop: Loop,
        buffers: Buffers,
        is_compilable: Callable[[Loop], bool],
        kernel_for: Callable[[Loop], Kernel],
    ) -> None:
        self._buffers, first = buffers, len(loop.inputs)
        self._known = known = [*loop.inputs, *(Input(node.dtype) for node in loop.nodes)]
        # Even parts are compiled, and odd ones are NumPy's. Each node joins the earliest that it can.
        levels = [0] * first
        for node in loop.nodes:
            alone, _ = self._part(loop, {len(levels): node}, [Output(len(levels), node.dtype)])
            level = max(levels[n] for n in node.operands)
            levels.append(level + (level % 2 == is_compilable(alone)))
        last = max(levels)
        readers = [(n, levels[at]) for at, x in enumerate(loop.nodes, first) for n in x.operands]
        readers += [(each.source, last) for each in loop.outputs]
        passed = sorted({n for n, level in readers if n >= first and level > levels[n]})
        self._parts: list[tuple[Kernel, list[int], list[int]]] = []
        for level in range(last + 1):
            nodes = {at: x for at, x in enumerate(loop.nodes, first) if levels[at] == level}
            made = [n for n in passed if levels[n] == level]
            outputs = loop.outputs if level == last else [Output(n, known[n].dtype) for n in made]
            if outputs:
                part, read = self._part(loop, nodes, outputs)
                self._parts.append((kernel_for(part), read, made))

    def __call__(self, shape: Shape, inputs: Sequence[Any], outputs: Sequence[Array]) -> None:
        values = dict(enumerate(inputs))
        for kernel, read, made in self._parts:
            values.update((n, self._buffers.empty(shape, self._known[n].dtype)) for n in made)
            kernel(shape, [values[n] for n in read], [values[n] for n in made] or outputs)

    def _part(
        self, loop: Loop, nodes: dict[int, Node], outputs: Sequence[Output]
    ) -> tuple[Loop, list[int]]:
        """The loop of these nodes, and the values that it reads."""
        used = [*(n for x in nodes.values() for n in x.operands), *(x.source for x in outputs)]
        read = [n for n in dict.fromkeys(used) if n not in nodes]
        new = {old: number for number, old in enumerate((*read, *nodes))}
        part = Loop(
            loop.ndim,
            tuple(self._known[n] for n in read),
            tuple(x._replace(operands=tuple(new[n] for n in x.operands)) for x in nodes.values()),
            tuple(each._replace(source=new[each.source]) for each in outputs),
        )
        return part, read

"""One eager call on operands that come in patches: a rank's own elements in place, and the rest."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mpishard.executor.context import Place
from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Shape
from mpishard.ops.core import Frame, guarded
from mpishard.ops.loops.tiles import tiles_of
from mpishard.ops.sharding.fetch import Fetch


def patchwise(
    call: Callable[[list[Any], list[Array]], None],
    fetches: Sequence[Fetch],
    frames: Sequence[Frame],
    shape: Shape,
    place: Place,
    may_raise: bool,
) -> Callable[[tuple[Any, ...]], Any]:
    """Without frames for results, the first operand is written. `shape` is that of its block."""
    buffers, numbers = place.buffers, iter(range(sum(len(each.boxes) for each in fetches)))
    tiles = tiles_of(shape, [{next(numbers): box for box in each.boxes} for each in fetches])

    def apart(elements: Any, out: Array) -> Any:
        """NumPy sees to an overlap within one call, but not from one tile to the next."""
        may_clash = isinstance(elements, buffers.xp.ndarray) and buffers.overlap(elements, out)
        return (
            elements.copy() if may_clash and not buffers.same_elements(elements, out) else elements
        )

    def compute(patches: list[Any], outs: list[Array]) -> None:
        for inputs, part in tiles:
            elements = [patches[n] if index is None else patches[n][index] for n, index in inputs]
            call(elements, outs if part is None else [each[part] for each in outs])

    def run(operands: tuple[Any, ...]) -> Any:
        results = [frame.new() for frame in frames]
        if not results:
            operands[0].before_write()
        outs, patches = [block.local for block in results or operands[:1]], list[Any]()
        for fetch, operand in zip(fetches, operands[not results :]):
            first, *others = fetch.patches(operand)
            patches += [
                apart(first, outs[0]) if fetch.shows_operand and not results else first,
                *others,
            ]
        guarded(place, may_raise, partial(compute, patches, outs))
        return results[0] if len(results) == 1 else tuple(results) or None

    return run

"""Sees through the views that only pick, shift, repeat or turn an array's elements."""

from collections.abc import Iterator

from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.layout.box import Shape
from mpishard.ops.loops.sweeps.sweep import Access
from mpishard.ops.shape.reshape import broadcast_p
from mpishard.ops.shape.views import slice_p, transpose_p


class Views:
    def __init__(self, graph: Graph) -> None:
        self._bases = {
            each.results[0]: access for each in graph.instructions if (access := access_of(each))
        }

    def ways(self, access: Access, shape: Shape) -> Iterator[Access]:
        """A loop's access, and then the same elements in each array that its field is a view of."""
        yield access
        while base := self._bases.get(access.field):
            own, whole = access.field.spec.shape, base.field.spec.shape
            wrapped = (d for d, x in enumerate(access.box(shape)) if x.start < 0 or x.stop > own[d])
            if any(d not in base.dims or whole[base.dims.index(d)] != own[d] for d in wrapped):
                return
            dims = tuple(None if d is None else access.dims[d] for d in base.dims)
            moved = base.moved(access.first)
            yield (access := moved._replace(dims=dims))

    def origin(self, value: Value) -> Access:
        """Its elements in the array that has their memory."""
        *_, last = self.ways(broadcast(value, value.spec.shape), value.spec.shape)
        return last

    def same_elements(self, a: Value, b: Value) -> bool:
        return a.spec.shape == b.spec.shape and self.origin(a) == self.origin(b)


def broadcast(value: Value, shape: Shape) -> Access:
    """How a loop over this shape reads it."""
    dims = enumerate(own := value.spec.shape, len(shape) - len(own))
    return Access(value, tuple(None if n == 1 else dim for dim, n in dims), (0,) * len(own))


def access_of(view: Instruction) -> Access | None:
    """How a loop over the view reads its operand."""
    if view.primitive not in (slice_p, transpose_p, broadcast_p):
        return None
    x, shape = view.operands[0], view.results[0].spec.shape
    dims, first = list(broadcast(x, shape).dims), [0] * len(x.spec.shape)
    if view.primitive is transpose_p:
        dims = list(map(view.parameters["axes"].index, range(len(shape))))
    elif view.primitive is slice_p:
        dims, first, count = [], [], 0
        for entry in view.parameters["index"]:
            if isinstance(entry, range) and entry.step != 1 and len(entry) != 1:
                return None
            if entry is not None:
                dims.append(None if isinstance(entry, int) else count)
                first.append(entry if isinstance(entry, int) else entry.start)
            count += not isinstance(entry, int)
    return Access(x, tuple(dims), tuple(first))

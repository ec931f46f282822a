"""On a GPU, joins a stencil that writes a temporary with the call that copies that back."""

from collections import Counter
from collections.abc import Container, Sequence
from functools import partial

from mpishard.ops.loops.calls import Call, Piece
from mpishard.ops.loops.codegen.cuda import CudaKernel
from mpishard.ops.loops.loop import Kernel

Work = list[tuple[Kernel, Piece]]


def written_back(work: Work, calls: Sequence[Call], temporaries: Container[int]) -> Work:
    """`work` has the calls' pieces. Each pair that can be joined becomes one pass over memory."""
    if len(work) != len(calls):
        return work
    uses = Counter(x.array for call in calls for x in (*call.inputs, *call.outputs))
    joined = list(work)
    for n in reversed(range(len(calls) - 1)):
        (kernel, (shape, inputs, outputs)), between = work[n], calls[n].outputs[0].array
        if isinstance(kernel, CudaKernel) and between in temporaries and uses[between] == 2:
            reach = _reach(calls[n], calls[n + 1])
            if reach is not None and kernel.can_work_in_place(reach, shape):
                piece = shape, inputs, [*work[n + 1][1][2], *outputs]
                joined[n : n + 2] = [(partial(kernel.in_place, reach), piece)]
    return joined


def _reach(stencil: Call, copy: Call) -> tuple[int, ...] | None:
    """How far along each dimension it reads beside what the copy writes. None if that is no copy."""
    (target, *others), in_order = copy.outputs, tuple(range(len(copy.shape)))
    if others or copy.loop.nodes or copy.loop.outputs[0][1:3] != (copy.loop.inputs[0].dtype, None):
        return None
    reads = [each for each in stencil.inputs if each.array == target.array]
    is_plain = all(each.dims == in_order for each in (target, *copy.inputs, *reads))
    if not is_plain or (stencil.shape, stencil.outputs) != (copy.shape, copy.inputs):
        return None
    return tuple(
        max((abs(each.first[dim] - target.first[dim]) for each in reads), default=0)
        for dim in in_order
    )

"""The native algorithm of a reduction, for the cases in which MPI gives NumPy's answer."""

from typing import Any

import numpy as np

from mpishard.executor.algorithms.native import GroupCall
from mpishard.executor.algorithms.stage import StagedRound
from mpishard.executor.communicator import Communicator
from mpishard.executor.memory.temporaries import NEGLIGIBLE_BYTES
from mpishard.executor.transport.interface import Bytes, Transport
from mpishard.layout.box import whole
from mpishard.layout.reductions import REDUCTIONS
from mpishard.planner.parts import Part
from mpishard.planner.reduce import Reduce


def mpi_operand(step: Reduce) -> tuple[np.dtype[Any], str] | None:
    """The type and operation with which MPI gives NumPy's answer, equal on all replicas; if any."""
    dtype, reduction = step.dtype, step.source.reduction
    name = REDUCTIONS[reduction].ufunc
    if not dtype.isnative:
        return None
    if dtype.kind == "b":
        on_bits = {
            "add": "bitwise_or",
            "maximum": "bitwise_or",
            "multiply": "bitwise_and",
            "minimum": "bitwise_and",
        }
        return np.dtype("u1"), on_bits.get(name, name)
    if dtype.kind in "iu":
        if reduction not in ("sum", "product"):
            # Some MPIs compare unsigned longs as signed.
            return None if reduction in ("max", "min") and dtype.kind == "u" else (dtype, name)
        # Unsigned arithmetic wraps by C's rules; but Open MPI saturates types narrower than this.
        return (np.dtype(f"u{dtype.itemsize}"), name) if dtype.itemsize >= 4 else None
    # MPI's max and min mishandle NaN, and it promises no two ranks or groups the same rounding.
    sums = (dtype.char in "fdFD" and name == "add") or (dtype.char in "fd" and name == "multiply")
    alone = not step.undivided and step.source.spare_axes == step.source.partial
    return (dtype, name) if sums and alone else None


class ReduceCall(GroupCall):
    """MPI's Reduce_scatter into the shares; or its Allreduce of whole blocks, where that is exact."""

    through_host = True  # Not every CUDA-aware MPI reduces on the GPU.

    def __init__(self, step: Reduce, part: Part, communicator: Communicator, entire: bool) -> None:
        super().__init__(step, part, communicator)
        operand, rank = mpi_operand(step), communicator.rank
        assert operand is not None
        self._operand, self._entire = operand, entire
        self._divisor = step.term_count if step.source.reduction == "average" else None
        if entire:
            self._sources = self._targets = [[whole(step.target.padded_shape(rank))]]
            self._largest = step.target.largest_block
            self._chunk_size = self.scratch_bytes // (2 * self.dtype.itemsize)
        else:
            self._targets = [[piece.target for piece in part.keeps]]
        if self.scratch_bytes > NEGLIGIBLE_BYTES and self._chunk_size > 1:
            # MPI takes up to twice the data for its partial results. Leave it half of the scratch.
            self._chunk_size //= 2
            self.scratch_bytes //= 2

    def _call(self, group: Transport, current: StagedRound, scratch: Bytes) -> None:
        dtype, name = self._operand
        counts = [data.size // dtype.itemsize for data, _ in current.outboxes]
        data = scratch[: sum(counts) * dtype.itemsize].view(dtype)
        into = current.inboxes[0][0].view(dtype)
        group.reduce(data, into, name, None if self._entire else counts)
        if self._divisor:
            with np.errstate(all="ignore"):
                into /= self._divisor

"""Chooses a step's algorithm, from facts that are equal on all ranks, so that all choose alike."""

import numpy as np

from mpishard.executor.algorithms.algorithm import Algorithm
from mpishard.executor.algorithms.all_terms import AllTerms
from mpishard.executor.algorithms.combining import Accumulating, ThenSpread
from mpishard.executor.algorithms.native import GroupCall, Sendrecv
from mpishard.executor.algorithms.native_reduce import ReduceCall, mpi_operand
from mpishard.executor.algorithms.pipelined import Pipelined, Posted
from mpishard.executor.communicator import Communicator
from mpishard.planner.parts import Part
from mpishard.planner.reduce import Reduce
from mpishard.planner.steps import Collective, Step

# MPI's collectives take log(n) messages for small pieces, where point to point takes n.
_LARGE_GROUP = 8
_SMALL_PIECE = 16 << 10


def algorithm_for(step: Step, communicator: Communicator, device: str) -> Algorithm:
    """This rank's part in a step."""
    native = _runs_natively(step, communicator, device)
    if isinstance(step, Reduce) and step.scratch_bytes:
        return _reduction(step, communicator, device, native)
    part = _part(step, communicator)
    if native:
        return (GroupCall if step.collective else Sendrecv)(step, part, communicator)
    return Pipelined(step, part, communicator, on_host=device == "cpu")


def adjoint_for(step: Step, communicator: Communicator, device: str) -> Algorithm:
    """A halo update backwards: each element goes back the way it came, and is added to its source."""
    part = _part(step, communicator).reversed()
    algorithm = (
        Sendrecv(step, part, communicator, adds=True)
        if _runs_natively(step, communicator, device)
        else Pipelined(step, part, communicator, adds=True, on_host=device == "cpu")
    )
    algorithm.op = "accumulate_halo"
    return algorithm


def posted_for(step: Step, communicator: Communicator, device: str) -> Posted:
    return Posted(step, _part(step, communicator), communicator)


def all_terms_for(step: Reduce, communicator: Communicator, device: str) -> AllTerms:
    # Its own way posts a message for each member at once, which suits only small groups.
    native = _runs_natively(step, communicator, device) or step.term_count > _LARGE_GROUP
    return AllTerms(step, communicator, native)


def _reduction(step: Reduce, communicator: Communicator, device: str, native: bool) -> Algorithm:
    by_mpi = native and step.collective is not None and mpi_operand(step) is not None
    if by_mpi and step.keeps_blocks and step.dtype.kind in "biu":
        return ReduceCall(step, _part(step, communicator), communicator, entire=True)
    if step.undivided:
        return all_terms_for(step, communicator, device)
    part = _part(step, communicator)
    first = (
        ReduceCall(step, part, communicator, entire=False)
        if by_mpi
        else Accumulating(step, part, communicator)
    )
    return (
        ThenSpread(step, first, algorithm_for(step.spread, communicator, device))
        if step.spread
        else first
    )


def _part(step: Step, communicator: Communicator) -> Part:
    return step.part(communicator.rank) if step.dtype.itemsize else Part()


def _runs_natively(step: Step, communicator: Communicator, device: str) -> bool:
    collective = step.collective
    if not step.scratch_bytes:  # Nothing travels.
        return False
    if communicator.algorithm or collective is None:
        return communicator.algorithm == "native"
    # Point to point, what several ranks of a node need would cross the network once for each.
    # A GPU gains more from keeping its own part, and from overlapping its copies.
    if (
        device == "cpu"
        and collective.name != "alltoall"
        and _shares_a_link(collective, communicator)
    ):
        return True
    small = collective.largest * step.dtype.itemsize <= _SMALL_PIECE
    return collective.group_size > _LARGE_GROUP and (small or collective.name == "bcast")


def _shares_a_link(collective: Collective, communicator: Communicator) -> bool:
    """Whether some group spans several nodes, and has several members on one of them."""
    groups = np.array(communicator.nodes)[collective.mesh._grouped(collective.axes)].T
    return any(1 < len(set(nodes)) < len(nodes) for nodes in groups.tolist())

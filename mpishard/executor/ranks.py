"""The running ranks: helpers for scripts, and meshes on them."""

import builtins
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, cast

from mpishard.executor.client import client
from mpishard.executor.consensus.agreement import check_equal
from mpishard.executor.context import current, place_of, placed
from mpishard.layout.mesh import Mesh, checked_mesh, checked_rank, filled_in, rank_list

T = TypeVar("T")


def rank() -> int:
    """This process's rank in the job."""
    return current().rank_and_count[0]


def rank_count() -> int:
    """The number of ranks in the job."""
    return current().rank_and_count[1]


def barrier() -> None:
    """Wait until all ranks have come here. A controller first runs what it has put off."""
    if remote := client():
        remote.flush()
    current().world.agree(lambda: None)


def bcast(value: T, root: int = 0) -> T:
    """The `root` rank's small Python value, on every rank. For arrays, see `shard`."""
    world = current().world
    if client():  # It speaks for every rank.
        checked_rank(root, world.size, "root")
        return value

    def offer() -> tuple[int, T | None]:
        return checked_rank(root, world.size, "root"), value if world.rank == root else None

    roots, values = zip(*world.agree(offer))
    check_equal(roots, "the root of bcast")
    return value if world.rank == root else cast(T, values[root])


def print(*values: object, mesh: Mesh | None = None, **options: Any) -> None:
    """Print on rank 0 alone. Every rank calls it, so its arguments may communicate."""
    if (rank() == 0) if mesh is None or client() else (place_of(mesh).rank == mesh.ranks[0]):
        builtins.print(*values, **{"flush": True, **options})


def make_mesh(
    shape: int | Sequence[int],
    names: str | Sequence[str],
    *,
    comm: Any = None,
    device: str = "cpu",
    ranks: Iterable[int] | None = None,
) -> Mesh:
    """A mesh on the running ranks. Called by all ranks of `comm`, by default the whole job.

    Each -1 in `shape` is filled in as evenly as possible, larger factors first. `ranks` lists the
    ranks to use, in mesh order; any others get empty blocks. `device` is "cpu" or "cuda".
    """
    place = current().place(comm, device)

    def described() -> Mesh:
        listed = None if ranks is None else rank_list(ranks)
        count = place.size if listed is None else len(listed)
        return Mesh(filled_in(shape, count), names, ranks=listed)._at(place)

    return check_equal(place.communicator.agree(described), "the mesh")._at(place)


def set_default_mesh(mesh: Mesh) -> None:
    """Use this mesh wherever no sharding is given. At first it is all ranks in a line."""
    current().chosen_mesh = placed(checked_mesh(mesh))

"""What a rank can find out about its surroundings, for `mpishard doctor`."""

import os
import shutil
import socket
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from mpishard.launch.launcher import THREAD_VARIABLES, usable_cores


class SharedMemory(TypedDict):
    total: int
    free: int
    stale_files: int
    stale_bytes: int


class Gpus(TypedDict):
    names: list[str]
    absence: str
    """Why there are none."""
    has_hardware: bool


class Rank(TypedDict):
    cores: list[int]
    threads: int
    gpus: Gpus
    single_copy: bool
    cuda_aware: bool


class Node(TypedDict):
    host: str
    shared_memory: SharedMemory | None
    ranks: list[Rank]


def survey() -> list[Node]:
    """Called by all ranks. Rank 0 gets the job's nodes, and the others an empty list."""
    from mpishard.executor.context import current
    from mpishard.executor.transport.mpi import WORLD, cuda_aware

    # isort: split
    from mpi4py import MPI  # Only now, or it would start without our checks of the launcher.

    cores = usable_cores()
    asked = [os.environ.get(name, "").split(",")[0] for name in THREAD_VARIABLES]
    mine = Rank(
        cores=cores,
        threads=max(int(count) if count.isdecimal() else len(cores) for count in asked),
        gpus=gpus(),
        single_copy=bool(current().world.neighbours),
        cuda_aware=cuda_aware(),
    )
    # Nodes are found through MPI: host names can be equal on different machines.
    same_node = WORLD.Split_type(MPI.COMM_TYPE_SHARED)
    ranks = same_node.gather(mine)
    same_node.Free()
    node = None
    if ranks:
        node = Node(host=socket.gethostname(), shared_memory=shared_memory(), ranks=ranks)
    return [each for each in WORLD.gather(node) or () if each]


def gpus() -> Gpus:
    names, absence = [], "CuPy finds no GPU"
    try:
        import cupy

        runtime = cupy.cuda.runtime
        for number in range(runtime.getDeviceCount()):
            names.append(runtime.getDeviceProperties(number)["name"].decode())
    except Exception as error:  # A broken CUDA installation can raise anything.
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        absence = "CuPy is not installed" if missing else f"CuPy says: {error}"
    return Gpus(names=names, absence=absence, has_hardware=any(Path("/dev").glob("nvidia[0-9]*")))


def shared_memory(folder: Path = Path("/dev/shm")) -> SharedMemory | None:
    """None on a system that has no such folder."""
    if not folder.is_dir():
        return None
    sizes = {}
    for path in folder.glob("mpich_shm_*"):
        with suppress(OSError):  # Its job may have just ended.
            status = path.stat()
            if status.st_uid == os.getuid():  # Whether another user's is in use cannot be seen.
                sizes[path.name] = status.st_blocks * 512
    stale = sizes.keys() - _mapped_names() if sizes else set()
    total, _, free = shutil.disk_usage(folder)
    return SharedMemory(
        total=total, free=free, stale_files=len(stale), stale_bytes=sum(sizes[n] for n in stale)
    )


def _mapped_names() -> set[str]:
    """The names of the files that running processes have in their memory."""
    names: set[str] = set()
    for process in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            lines = Path("/proc", process, "maps").read_text(errors="replace").splitlines()
            names.update(line.rpartition("/")[2] for line in lines)
    return names

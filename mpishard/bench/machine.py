"""What the running ranks run on."""

from __future__ import annotations

import os
import platform
import re
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import mpi4py
import numpy as np
from mpi4py import MPI

import mpishard as ms
from mpishard.bench.rig import Rig
from mpishard.launch.launcher import usable_cores


class Node(NamedTuple):
    ranks: list[int]
    cores: int
    """Those that any of its ranks may use."""


def nodes_of(comm: MPI.Intracomm) -> list[Node]:
    """The nodes, rank 0's first. Called by all ranks."""
    near = comm.Split_type(MPI.COMM_TYPE_SHARED, key=comm.rank)
    # A launcher may bind each rank to one core, so no rank's own count will do.
    node = Node(near.allgather(comm.rank), len(set().union(*near.allgather(usable_cores()))))
    near.Free()
    return [each for each in comm.allgather(node if comm.rank == node.ranks[0] else None) if each]


def placement(nodes: list[Node]) -> dict[str, Any]:
    return {
        "nodes": len(nodes),
        "ranks_per_node": max(len(node.ranks) for node in nodes),
        "oversubscribed": any(len(node.ranks) > node.cores for node in nodes),
    }


def hardware(rig: Rig, nodes: list[Node]) -> list[dict[str, Any]]:
    """An entry for each kind of node, with how many there are. Called by all ranks."""
    leads = any(node.ranks[0] == rig.comm.rank for node in nodes)
    found = [each for each in rig.comm.allgather(_this_node(rig) if leads else None) if each]
    kinds = [each for i, each in enumerate(found) if found.index(each) == i]
    return [{"nodes": found.count(kind), **kind} for kind in kinds]


def versions(rig: Rig) -> dict[str, str]:
    vendor, release = MPI.get_vendor()
    return {
        "mpishard": ms.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "mpi4py": mpi4py.__version__,
        "mpi": f"{vendor} {'.'.join(map(str, release))}",
    } | ({} if rig.on_host else {"cupy": getattr(rig.xp, "__version__", "unknown")})


def _this_node(rig: Rig) -> dict[str, Any]:
    return {
        "system": platform.platform(),
        "cpu": _cpu_name(),
        "cores": os.cpu_count(),
        # Rounded, since like nodes differ by a few pages.
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "gpus": [] if rig.on_host else _gpu_names(),
    }


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    named = info.exists() and re.search(r"model name\s*: (.+)", info.read_text())
    return named[1] if named else platform.processor() or platform.machine()


def _gpu_names() -> list[str]:
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True, timeout=30).splitlines()
    except (OSError, subprocess.SubprocessError):
        return []

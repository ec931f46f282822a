"""Judges what `mpishard doctor` found on the nodes, and says how to mend it."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from mpishard.executor.diagnostics.probes import Node, SharedMemory
from mpishard.planner.units import counted, size_text

_SMALL_SHARED_MEMORY = 256 << 20
_SHARED_MEMORY_FOR_A_RANK = 2 << 20  # MPICH takes about 1 MiB, and crashes if it cannot.
_MOST_LISTED = 4


class Finding(NamedTuple):
    topic: str
    text: str
    verdict: Literal["ok", "warn", "FAIL"] = "ok"
    """After a warning jobs still run, though perhaps slowly."""
    remedy: str = ""


def of_nodes(nodes: list[Node]) -> Iterator[Finding]:
    hosts = _some(f"{node['host']} with {counted(len(node['ranks']), 'rank')}" for node in nodes)
    yield Finding("nodes", f"{len(nodes)}: {hosts}")
    for judge in (_binding, _threads, _single_copy, _gpus, _cuda_awareness, _shared_memory):
        # Nodes are mostly alike, so each distinct finding is shown once.
        hosts_by_finding: dict[Finding, list[str]] = {}
        for node in nodes:
            hosts_by_finding.setdefault(judge(node), []).append(node["host"])
        for finding, names in hosts_by_finding.items():
            where = f" (on {_some(names)})" if len(hosts_by_finding) > 1 else ""
            yield finding._replace(text=finding.text + where)


def of_shared_memory(memory: SharedMemory | None, ranks: int) -> Finding:
    if memory is None:
        return Finding("/dev/shm", "not on this system")
    text = f"{size_text(memory['free'])} free of {size_text(memory['total'])}"
    remedies = []
    if memory["stale_files"]:
        files = counted(memory["stale_files"], "file")
        text += f"; aborted MPICH jobs left {files}, {size_text(memory['stale_bytes'])}"
        remedies.append(
            "While none of your jobs runs there: "
            "find /dev/shm -name 'mpich_shm_*' -user \"$(id -u)\" -delete"
        )
    full = memory["free"] < ranks * _SHARED_MEMORY_FOR_A_RANK
    if full:
        text += f", too little for {counted(ranks, 'rank')}"
        remedies.append("Make room: `ls -lS /dev/shm` shows what fills it.")
    if memory["total"] < _SMALL_SHARED_MEMORY:
        remedies.append(
            "It is small, and MPI crashes once it is full. Enlarge it: `docker run --shm-size=1g`,"
            "\nor as root `mount -o remount,size=1g /dev/shm`."
        )
    return Finding(
        "/dev/shm", text, "FAIL" if full else "warn" if remedies else "ok", "\n".join(remedies)
    )


def _shared_memory(node: Node) -> Finding:
    return of_shared_memory(node["shared_memory"], len(node["ranks"]))


def _binding(node: Node) -> Finding:
    sharers = Counter(tuple(rank["cores"]) for rank in node["ranks"])
    text = _some(f"{counted(count, 'rank')} on {_cores(cores)}" for cores, count in sharers.items())
    if any(count > len(cores) for cores, count in sharers.items()):
        remedy = "Ranks share cores, which is slow. Start fewer, or give the job more cores."
        return Finding("binding", text, "warn", remedy)
    return Finding("binding", text)


def _threads(node: Node) -> Finding:
    ranks = node["ranks"]
    most = max(rank["threads"] for rank in ranks)
    text = f"{most} for each rank"
    cores = {core for rank in ranks for core in rank["cores"]}
    room = max(1, min(len(cores) // len(ranks), *(len(rank["cores"]) for rank in ranks)))
    if most > room:
        remedy = (
            f"Set OMP_NUM_THREADS and the other *_NUM_THREADS to {room}, or unset them."
            "\nIn Slurm, --cpus-per-task gives each rank more cores."
        )
        return Finding("threads", f"{text}, which has {counted(room, 'core')}", "warn", remedy)
    return Finding("threads", text)


def _single_copy(node: Node) -> Finding:
    topic = "single copy"
    if len(node["ranks"]) == 1:
        return Finding(topic, "not tried, with one rank on the node")
    if all(rank["single_copy"] for rank in node["ranks"]):
        return Finding(topic, "allowed: ranks of a node read each other's blocks directly")
    if os.environ.get("MPISHARD_SINGLE_COPY", "").strip() == "0":
        return Finding(topic, "switched off by MPISHARD_SINGLE_COPY=0")
    remedy = (
        "Large reshards are faster with it. It needs Linux, `sysctl kernel.yama.ptrace_scope=0`,"
        "\nand in some containers `--cap-add=SYS_PTRACE`."
    )
    return Finding(topic, "not allowed, so all data goes through MPI", "warn", remedy)


def _gpus(node: Node) -> Finding:
    gpus = min((rank["gpus"] for rank in node["ranks"]), key=lambda seen: len(seen["names"]))
    if gpus["names"]:
        kinds = _some(f"{count} x {name}" for name, count in Counter(gpus["names"]).items())
        return Finding("GPUs", f"each rank sees {kinds}")
    if not gpus["has_hardware"]:
        return Finding("GPUs", f"none ({gpus['absence']})")
    remedy = (
        "For device='cuda': pip install cupy-cuda12x (or cupy-cuda13x), check nvidia-smi and"
        "\nCUDA_VISIBLE_DEVICES, and in Slurm ask for --gpus-per-node."
    )
    return Finding("GPUs", f"present, but not usable ({gpus['absence']})", "warn", remedy)


def _cuda_awareness(node: Node) -> Finding:
    topic = "CUDA-aware"
    aware = all(rank["cuda_aware"] for rank in node["ranks"])
    forced = os.environ.get("MPISHARD_CUDA_AWARE", "").strip()
    if forced == "1" and not aware:
        text = "taken to be, by MPISHARD_CUDA_AWARE=1, though the MPI does not say so"
        return Finding(topic, text, "warn", "If GPU jobs crash, unset MPISHARD_CUDA_AWARE.")
    if aware and forced != "0":
        return Finding(topic, "yes: the MPI is handed GPU memory")
    why = ", by MPISHARD_CUDA_AWARE=0" if forced == "0" else ""
    return Finding(topic, f"no{why}: GPU data would be staged through the host")


def _cores(cores: tuple[int, ...]) -> str:
    """As in `cores 0-3,8`."""
    firsts = [core for core in cores if core - 1 not in cores]
    lasts = [core for core in cores if core + 1 not in cores]
    runs = ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts))
    return f"core{'s' * (len(cores) > 1)} {runs}"


def _some(texts: Iterable[str]) -> str:
    every = list(texts)
    rest = len(every) - _MOST_LISTED
    return "; ".join(every[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")

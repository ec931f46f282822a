"""The program that `mpishard doctor` runs on every rank."""

import json

import mpishard as ms
from mpishard.errors import LaunchError
from mpishard.executor.diagnostics.probes import survey

MARK = "mpishard-doctor "
"""Tells our lines from whatever else the MPI prints."""


def main() -> None:
    try:
        nodes = survey()
    except LaunchError as error:  # Every rank says so, since they may not know their numbers.
        print(MARK + json.dumps({"error": str(error)}) + "\n", end="", flush=True)
        raise
    # Each result goes out at once, so that a later crash or hang does not take it along.
    _report(nodes=nodes)
    has_gpus = ms.bcast(all(rank["gpus"]["names"] for node in nodes for rank in node["ranks"]))
    devices = ["cpu", "cuda"] if has_gpus else ["cpu"]
    for device in devices:
        _reshard(device)
    _report(devices=devices)


def _reshard(device: str) -> None:
    import numpy as np

    # Large enough to leave the MPI's path for small messages, and uneven.
    whole = np.arange(1021 * 1031, dtype=np.int32).reshape(1021, 1031)
    mesh = ms.make_mesh((-1,), ("x",), device=device)
    columns = ms.shard(whole, ms.Sharding(mesh, "x", None)).reshard(ms.Sharding(mesh, None, "x"))
    if not np.array_equal(np.asarray(columns.gather()), whole):
        raise SystemExit(f"rank {ms.rank()} received wrong values in a reshard on {device}")
    ms.barrier()


def _report(**results: object) -> None:
    if ms.rank() == 0:
        print(MARK + json.dumps(results), flush=True)

"""Times a packed, compressed dataset's load and save beside xarray's. Start it with mpiexec."""

import argparse
import shutil
import time
import warnings
from functools import partial
from statistics import median

import numpy as np
import xarray as xr

import mpishard as ms
from mpishard.bench.files import folder_for
from mpishard.bench.rig import Rig
from mpishard.bench.targets import DATASET_TARGETS, FILE_MEMORY_TARGET
from mpishard.bench.timing import extra_memory
from mpishard.executor.context import current
from mpishard.planner.units import size_text, time_text

GRID = (256, 512)
PACKED = {"dtype": "i2", "scale_factor": 0.002, "add_offset": 270.0, "_FillValue": -32767}


def write(path, gib):
    """Four smooth fields with noise, in chunks of one MiB."""
    days, rng = int(gib * 2**30 / 8 / 4 / np.prod(GRID)), np.random.default_rng(0)
    smooth = 270 + 30 * np.outer(
        np.sin(np.linspace(0, 3, GRID[0])), np.cos(np.arange(GRID[1]) / 80)
    )
    fields = {
        name: (("time", "lat", "lon"), smooth + rng.normal(0, 0.1, (days, *GRID)))
        for name in "tuvq"
    }
    encoding = PACKED | {"zlib": True, "complevel": 4, "chunksizes": (4, *GRID)}
    dataset = xr.Dataset(fields, {"time": xr.date_range("2001", periods=days)})
    dataset.to_netcdf(path, encoding=dict.fromkeys(fields, encoding))


def alone(comm, action):
    """On rank 0, while the others sleep, so that xarray's threads have all cores."""
    start = time.perf_counter()
    result = None if comm.rank else action()
    seconds, request = time.perf_counter() - start, comm.Ibarrier()
    while not request.Test():
        time.sleep(0.05)
    return comm.bcast(seconds), result


def together(comm, action):
    """With the most memory that a rank needs beyond the blocks that the action makes."""
    current().place().buffers.pool.clear()
    comm.Barrier()
    start, results = time.perf_counter(), []
    peak = extra_memory(lambda: results.append(action()))
    comm.Barrier()
    seconds = time.perf_counter() - start
    blocks = sum(each.data.local.nbytes for each in (results[0] or {}).values())
    return seconds, results[0], max(comm.allgather(peak - blocks))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=1, help="the size of the decoded dataset")
    parser.add_argument("--split", default="time", help="time, lat or lon")
    parser.add_argument("--rounds", type=int, default=5)
    options, rig = parser.parse_args(), Rig()
    comm, folder = rig.comm, folder_for(rig)
    source, ours, theirs = (folder / name for name in ("in.nc", "ours.zarr", "theirs.zarr"))
    warnings.filterwarnings("ignore", "Consolidated metadata")
    alone(comm, lambda: write(source, options.gib))
    rows = {"load": [], "save": []}
    for _ in range(options.rounds):
        plain, whole = alone(comm, lambda: xr.load_dataset(source))
        seconds, sharded, memory = together(
            comm, lambda: ms.load_dataset(source, split=options.split)
        )
        rows["load"].append((plain, seconds, memory))
        plain, _ = alone(comm, partial(xr.Dataset.to_zarr, whole, theirs))
        seconds, _, memory = together(comm, partial(ms.save, ours, sharded))
        rows["save"].append((plain, seconds, memory))
        del whole, sharded
        alone(comm, lambda: xr.testing.assert_identical(*map(xr.load_dataset, (ours, theirs))))
        alone(comm, lambda: [shutil.rmtree(each) for each in (ours, theirs)])
    for work, runs in rows.items():
        plain, seconds, _ = map(median, zip(*runs))
        memory, target = max(run[2] for run in runs), DATASET_TARGETS[work]
        missed = seconds / plain > target or memory >= FILE_MEMORY_TARGET
        ms.print(
            f"{work} a dataset: xarray {time_text(plain)}, mpishard {time_text(seconds)}, ratio "
            f"{seconds / plain:.2f} (at most {target}), "
            f"extra memory {size_text(memory)}{' MISSED' * missed}"
        )


if __name__ == "__main__":
    main()

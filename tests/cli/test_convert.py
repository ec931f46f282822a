import os
import shutil
import signal
import subprocess
import sys
import time
from itertools import pairwise

import h5py
import numpy as np
import pytest
from support import jobs

MPISHARD = jobs.BIN / "mpishard"
# The largest resident size among all the processes of a command, ranks included.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10)
"""


def convert(folder, *arguments):
    return jobs.run(MPISHARD, "convert", *arguments, cwd=folder)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_file_with_an_odd_name(tmp_path):
    a, source, target = np.arange(35.0).reshape(5, 7), "-höhe [b] $x's.NPY", "a : b.hdf5"
    with (tmp_path / source).open("wb") as file:
        np.save(file, a)
    process = convert(tmp_path, "--name", "u", "-n", 2, "--", source, target)
    assert jobs.output(process) == f"Wrote {target}:\n  u: float64[5,7]\n"
    assert "100%" in process.stderr
    with h5py.File(tmp_path / target) as file:
        np.testing.assert_array_equal(file["u"], a)


@pytest.mark.slow
def test_bad_input_gets_one_message(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["u"] = file["v"] = np.ones(3)
    process = convert(tmp_path, "a.h5", "b.npy", "-n", 2)
    assert (process.returncode, process.stdout) == (1, "")
    assert process.stderr == (
        "Error: cannot convert 'a.h5': it holds several arrays.\n"
        "Pass one of these as --name: 'u', 'v'.\n"
    )


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_an_interruption_leaves_the_earlier_file(tmp_path, number):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("u", (1 << 16, 1 << 16), "u1", chunks=(1, 1 << 16))  # Never written.
    np.save(tmp_path / "b.npy", np.arange(3))
    command = [MPISHARD, "convert", "a.h5", "b.npy", "-n", "2"]
    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            wait_until(lambda: any(draft.stat().st_size for draft in tmp_path.glob(".*.part")))
        finally:
            os.killpg(process.pid, number)  # As a terminal does.
        stderr = process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert stderr.endswith("Error: interrupted. 'b.npy' is as it was.\n")
    assert sorted(os.listdir(tmp_path)) == ["a.h5", "b.npy"]
    np.testing.assert_array_equal(np.load(tmp_path / "b.npy"), np.arange(3))


@pytest.mark.slow
@pytest.mark.one_mpi
def test_memory_is_far_below_the_size_of_the_file(tmp_path):
    """Of 256 MiB in Fortran order, through every format. Most of the peak is the libraries."""
    shape, files = (8192, 4096), ["a.npy", "b.h5", "c.zarr", "d.nc", "e.npy"]
    a = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", float, shape, fortran_order=True)
    a[::97] = np.arange(shape[1])
    for source, target in pairwise(files):
        command = (MPISHARD, "convert", source, target, "-n", 2)
        peak = int(jobs.output(jobs.run(sys.executable, "-c", PEAK, *command, cwd=tmp_path)))
        assert 50 << 20 < peak < 160 << 20, target
    assert np.array_equal(np.load(tmp_path / "e.npy", mmap_mode="r"), a)
    shutil.rmtree(tmp_path)

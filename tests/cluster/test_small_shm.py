"""Blocks far larger than /dev/shm, of which Docker gives a container 64 MB."""

import sys

import pytest
from support import jobs

SMALL_SHM = 'mount -t tmpfs -o size=64m shm /dev/shm && exec "$@"'

JOB = """
    import shutil

    assert shutil.disk_usage("/dev/shm").total == 64 << 20
    mesh = ms.make_mesh((4,), ("x",))
    rows, columns, whole = ms.Sharding(mesh, "x"), ms.Sharding(mesh, None, "x"), ms.Sharding(mesh)
    shape = (8192, 4608)  # Each quarter is 72 MiB.

    def values(index):
        down, across = (np.arange(n, dtype=float)[part] for n, part in zip(shape, index))
        return down[:, None] * shape[1] + across

    x = ms.from_local(values(rows.index(shape, ms.rank())), rows)
    for target in (columns, whole):
        y = x.reshard(target)
        assert np.array_equal(y.local, values(y.index))

    # Floats: integers would go to MPICH's Allreduce, which crawls with more ranks than cores.
    term = x.local - x.local[0, 0]
    total = 4 * term + 6
    terms = ms.from_local(term + ms.rank(), ms.Sharding(mesh, partial="x"))
    for target in (rows, whole):
        y = terms.reshard(target)
        assert np.array_equal(y.local, total[y.index])
    ms.barrier()
    ms.print("all equal")
"""


@pytest.mark.parametrize(
    "settings",
    [{}, {"MPISHARD_SINGLE_COPY": "0"}, {"MPISHARD_ALGORITHM": "native"}],
    ids=["default", "messages", "native"],
)
def test_large_reshards_and_reductions(tmp_path, settings):
    process = jobs.run(
        *("unshare", "--mount", "sh", "-c", SMALL_SHM, "sh"),
        *(jobs.BIN / "mpiexec", "-n", 4, sys.executable, jobs.script(tmp_path, JOB)),
        timeout=120,
        **jobs.OPEN_MPI_SETTINGS | settings,
    )
    assert jobs.output(process) == "all equal\n"

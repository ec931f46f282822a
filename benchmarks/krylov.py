"""Times an iteration of `cg` for the 7-point Laplacian, over SciPy's in one process.

    mpishard run -n 2 benchmarks/krylov.py [SIDE]

The two take turns. While rank 0 runs SciPy, with all of its threads, the other ranks sleep.
"""

import os
import statistics
import subprocess
import sys
import time

import numpy as np
import scipy.sparse.linalg

SIDE = int(sys.argv[1]) if sys.argv[1:] else 160
ITERATIONS, TURNS, TARGET = 20, 7, 0.55


def laplacian(sparse):
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(SIDE, SIDE))
    total = line
    for size in (SIDE, SIDE**2):
        total = sparse.kron(total, sparse.eye_array(SIDE), "csr") + sparse.kron(
            sparse.eye_array(size), line, "csr"
        )
    return total


def turn(sparse, A, b):
    """The seconds of an iteration, and figures that tell whether the solution is right."""
    ticks = []
    x, _ = sparse.linalg.cg(
        A, b, rtol=0, maxiter=ITERATIONS + 1, callback=lambda x: ticks.append(time.perf_counter())
    )
    return (ticks[-1] - ticks[0]) / ITERATIONS, np.vdot(x, b), np.linalg.norm(b - A @ x)


def serve_scipy():
    A, b = laplacian(scipy.sparse), np.sin(np.arange(SIDE**3) ** 0.5)
    A.indices, A.indptr = A.indices.astype(np.int32), A.indptr.astype(np.int32)  # As ours are.
    for _ in sys.stdin:
        print(*turn(scipy.sparse, A, b), flush=True)


def main():
    from mpi4py import MPI

    import mpishard as ms
    from mpishard.planner.units import time_text

    began = time.perf_counter()
    A, b = laplacian(ms.sparse), np.sin(ms.arange(SIDE**3) ** 0.5)
    ms.print(f"{A}, made in {time_text(time.perf_counter() - began)}")
    if ms.rank() == 0:
        baseline = subprocess.Popen(
            [sys.executable, __file__, str(SIDE), "scipy"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={name: x for name, x in os.environ.items() if not name.endswith("_NUM_THREADS")},
            text=True,
        )
    ours, theirs = [], []
    for _ in range(TURNS):
        wanted = None
        if ms.rank() == 0:
            print(file=baseline.stdin, flush=True)
            wanted = [*map(float, baseline.stdout.readline().split())]
            time.sleep(0.2)  # Until the threads of its BLAS have stopped spinning.
        everybody = MPI.COMM_WORLD.Ibarrier()
        while not everybody.Test():
            time.sleep(0.02)
        found, wanted = turn(ms.sparse, A, b), ms.bcast(wanted)
        np.testing.assert_allclose(found[1:], wanted[1:], rtol=1e-9)
        ours.append(found[0])
        theirs.append(wanted[0])
    if ms.rank() == 0:
        baseline.communicate()
    ratios = np.divide(ours, theirs)
    ms.print(
        f"an iteration of cg, {SIDE}³: {time_text(statistics.median(ours))} on {ms.rank_count()} ranks, "
        f"{time_text(statistics.median(theirs))} in SciPy; ratio {np.median(ratios):.2f}, "
        f"from {ratios.min():.2f} to {ratios.max():.2f} (target {TARGET})"
    )


if sys.argv[2:] == ["scipy"]:
    serve_scipy()
else:
    main()

"""Times whole steps under jit on 2 ranks, each in turns with its rival. Run it on an idle machine."""

import argparse
import ctypes
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import steps

import mpishard as ms

HERE = Path(__file__).parent
C_FLAGS = "-O3", "-march=native", "-ffast-math", "-shared", "-fPIC"
THREADS_TARGET = 1.15


def repeated(step, count):
    def run(*fields):
        for _ in range(count):
            step(*fields)

    return run


def fields_of(rig, count, *shape):
    """Each has other elements, between 0.1 and 1."""
    found = [rig.random(shape, rig.split(0)) for _ in range(count)]
    for number, each in enumerate(found):
        each.local[...] = 0.1 + 0.9 * (each.local * (number + 1) % 1)
    return found


def jacobi(rig, n=4096, count=16):
    from mpishard.bench.stencils import Rows

    (u,), rows = fields_of(rig, 1, n, n), Rows(rig.comm)
    block = rows.copy_of(u)
    plain = repeated(lambda: (rows.exchange(block), steps.jacobi(block)), count)
    ours = partial(ms.jit(repeated(steps.jacobi, count)), u)
    ours(), plain()
    np.testing.assert_array_equal(u.local, rows.own(block))
    return ours, plain


def one_by_one(rig, step, count, *shape):
    together, apart = fields_of(rig, count, *shape), fields_of(rig, count, *shape)
    ours = partial(ms.jit(repeated(step, 16)), *together)
    single = partial(repeated(ms.jit(step), 16), *apart)
    ours(), single()
    np.testing.assert_array_equal(together[0].local, apart[0].local)
    return ours, single


def beside_c(rig, name):
    function = getattr(steps, name)
    arrays = fields_of(rig, function.__code__.co_argcount, 32768, 512)
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/loops.so"
        # It is linked without -ffast-math, which would flush subnormals for the whole process.
        subprocess.run(["gcc", *C_FLAGS, "-c", HERE / "loops.c", "-o", f"{library}.o"], check=True)
        subprocess.run(["gcc", "-shared", f"{library}.o", "-o", library, "-lm"], check=True)
        in_c = ctypes.CDLL(library)[name]
    blocks = [*(each.local for each in arrays), np.ones(arrays[0].local.shape)]
    pointers = [ctypes.c_void_p(each.ctypes.data) for each in blocks]
    ours = partial(ms.jit(function), *arrays)

    def c():
        in_c(ctypes.c_long(blocks[-1].size), *pointers)

    c()
    np.testing.assert_allclose(ours().local, blocks[-1], 1e-9, 1e-12)
    return ours, c


def masked_mean(rig):
    (x,) = fields_of(rig, 1, 4096, 4096)
    ours, eager = partial(ms.jit(steps.masked_mean), x), partial(steps.masked_mean, x)
    np.testing.assert_allclose(ours(), eager(), 1e-12)
    return ours, eager


def masked_update(rig):
    a, b = fields_of(rig, 2, 2048, 2048)
    c, z, other = a + 1j * b, b - 1j * a, b - 1j * a
    ours, eager = partial(ms.jit(steps.masked_update), z, c), partial(steps.masked_update, other, c)
    ours(), eager()
    np.testing.assert_allclose(z.local, other.local, 1e-14)
    return ours, eager


def euler(rig, n=2048):
    from mpi4py import MPI

    fields = [1 + 0.1 * each for each in fields_of(rig, 4, n, n)]
    fields[3] += 3
    blocks = np.pad([each.local for each in fields], ((0, 0), (2, 2), (0, 0)))
    outgoing, incoming = np.empty((2, 4, 2, n))

    def plain():
        for edge, ghosts, to in (np.s_[2:4], np.s_[-2:], -1), (np.s_[-4:-2], np.s_[:2], 1):
            outgoing[...] = blocks[:, edge]
            rig.shift(to, outgoing, incoming)()
            blocks[:, ghosts] = incoming
        steps.euler(*blocks, lambda fastest: rig.comm.allreduce(fastest, MPI.MAX))

    ours = partial(ms.jit(lambda *given: steps.euler(*given)), *fields)
    ours(), plain()
    np.testing.assert_array_equal(fields[3].local, blocks[3, 2:-2])
    return ours, plain


CASES = {  # What it is, what it is timed over, and the target.
    "jacobi": ("16 Jacobi steps, 4096²", "mpi4py + NumPy", 0.11, jacobi),
    "heat": (
        "16 steps of heat, 256³",
        "single compiled steps",
        0.8,
        lambda rig: one_by_one(rig, steps.heat, 1, 256, 256, 256),
    ),
    "fdtd": (
        "16 steps of FDTD, 3000²",
        "single compiled steps",
        0.8,
        lambda rig: one_by_one(rig, steps.fdtd, 3, 3000, 3000),
    ),
    "reaction": ("exp, log and tanh", "C", 1.3, partial(beside_c, name="reaction")),
    "distance": ("sin and cos", "C", 1.3, partial(beside_c, name="distance")),
    "phase": ("a complex phase", "C", 1.3, partial(beside_c, name="phase")),
    "softmax": ("softmax of rows", "C", 1.3, partial(beside_c, name="softmax")),
    "mean": ("a masked mean", "eager", 0.6, masked_mean),
    "update": ("a masked complex update", "eager", 0.6, masked_update),
    "euler": ("a finite-volume Euler step, 2048²", "mpi4py + NumPy", 0.12, euler),
    "latency": (
        "100 Jacobi steps, 512², 1 ms between two hosts",
        "mpi4py + NumPy",
        0.4,
        partial(jacobi, n=512, count=100),
    ),
}


def measure(name, with_rival):
    """On every rank."""
    from mpishard.bench.rig import Rig
    from mpishard.bench.timing import round_robin

    ours, rival = CASES[name][-1](rig := Rig())
    calls = {"ours": ours, "rival": rival} if with_rival else {"ours": ours}
    ms.print(json.dumps(round_robin(rig, calls, "ours", 2)))


def seconds(name, ranks, *options):
    start = [sys.executable, "-m", "mpishard", "run", "-n", str(ranks)]
    if name == "latency":
        start = [HERE.parent / "two_hosts.sh", "1ms", "1", sys.executable]
    settings = os.environ | {"OMP_NUM_THREADS": str(2 // ranks), "VIRTUAL_ENV": sys.prefix}
    command = [*start, __file__, name, "--on-ranks", *options]
    return json.loads(subprocess.check_output(command, env=settings).splitlines()[-1])


def verdict(ratio, target):
    return f"{ratio:5.2f} (at most {target}){' MISSED' * (ratio > target)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(CASES)}; by default, all")
    parser.add_argument("--no-threads", action="store_true", help="leave out 1 rank with 2 threads")
    for hidden in "--on-ranks", "--alone":
        parser.add_argument(hidden, action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.on_ranks:
        measure(*options.names, not options.alone)
        return
    for name in options.names or CASES:
        title, rival, target, _ = CASES[name]
        if name == "latency" and os.geteuid():
            print(f"{title}: not run, since the hosts need root")
            continue
        found = seconds(name, 2)
        ours, ratio = found["ours"], found["ours"] / found["rival"]
        print(
            f"{title:48}{1000 * ours:7.1f} ms, over {rival:22}{verdict(ratio, target)}", flush=True
        )
        if name != "latency" and not options.no_threads:
            ratio = seconds(name, 1, "--alone")["ours"] / seconds(name, 2, "--alone")["ours"]
            print(f"{'':60}2 threads over 2 ranks    {verdict(ratio, THREADS_TARGET)}", flush=True)


if __name__ == "__main__":
    main()

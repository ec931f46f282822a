"""Ranks that part ways get an error under default settings, and sound programs do not."""

import re
import textwrap

import numpy as np
import pytest
from support import jobs

import mpishard as ms

PRELUDE = """
import time
from concurrent.futures import ThreadPoolExecutor
rank = ms.rank()
rows, whole = (ms.Sharding(ms.make_mesh(-1, "x"), *axes) for axes in ("x", ""))
x, y = ms.full(100, 1.0, sharding=rows), ms.full(100, 7.0, sharding=rows)
own = np.random.default_rng(rank)
"""
FAULTS = {
    "a set's order": "[each.mean() for each in [x, y][:: 1 - 2 * (rank % 2)]]",
    "a sum on one rank": "(rank == 0 and x.sum()), y.sum()",
    "a permutation": "x[own.permutation(100)].gather()",
    "weights": "ms.shard(own.random(100)).sum()",
    "one element": "p = np.zeros(10**5); p[1 + rank] = 1; ms.shard(p).sum()",
    "one of a view": "p = np.ones((99, 999), 'f4'); p[1, 1] += rank; (ms.zeros(99) + p.T).sum()",
    "filled copies": "p = x.copy(), x.copy(); p[0].local[:] = 2; p[rank % 2].sum()",
    "the clock": "(x * (time.time() + rank * 1e-6)).sum()",
    "a fallback": "(x + x if rank else x * 2).sum()",
    "a shape": "ms.zeros(10 + rank).sum()",
    "a lone write": "r = ms.zeros(5, sharding=whole); rank or r.__setitem__(3, 1); r.gather()",
    "blocks": "ms.shard_map(lambda block: block.sum() + rank, rows, whole)(x)",
    "replicas": "ms.from_local(np.full(3, rank), whole)",
    "a file": "ms.save(folder + '/x.npy', x + rank)",
    "a checkpoint": "[y.__iadd__(1) for _ in range(2 + rank)]; ms.Checkpoints(folder).save(1, y)",
    "a traced number": "ms.jit(lambda x, k: x * k)(x, 1.0 + rank).sum()",
    "a captured number": "ms.jit(lambda x: (x * rank).sum())(x)",
    "traced operands": "f = ms.jit(lambda x, y, k: x - y if k else y - x); f(x, y, True); "
    "f(x, y, rank > 0).sum()",
    "traced results": "f = ms.jit(lambda x, k: [x + 1, x + 2][k]); f(x, 0); f(x, rank % 2).sum()",
    "a traced body": "f = ms.jit(lambda x, k: ms.fori_loop(0, 3, lambda i, x: x + 1 if k else "
    "x * 1, x)); f(x, True); f(x, rank > 0).sum()",
    "a traced seed": "rng = ms.random.default_rng(rank); ms.jit(lambda: rng.random(9))().sum()",
    "traced draws": "rng = ms.random.default_rng(0); f = ms.jit(lambda: rng.random(9)); "
    "[f(), f()][rank % 2].sum()",
    "a recorded number": "ms.jit(lambda x: (x[1:] + x[:-1] * own.random()).sum())(x)",
}
SOUND = """
if rank == 0:
    repr(x), x.local.sum(), np.asarray(ms_whole[1:]), ms_whole[0], str(ms_whole)
x.local[...] = rank
z = x + 1 if rank else 0
if not rank:
    z = x + 1
assert z.max() == ms.rank_count()
assert ms.jit(lambda x, mine: (x * 2, mine.sum()))(z, own.random(3))[0].min() == 2
plain = np.random.default_rng(0).random((300, 300))
rounded = np.asfortranarray(np.nextafter(plain, 2)) if rank else plain
assert ms.shard(rounded).max() < 1
arrays = [ms.full(9, float(n), sharding=rows) for n in range(12)]
"""


def run(text, **names):
    names |= {"np": np, "ms": ms}
    exec(PRELUDE + "ms_whole = ms.ones(4, sharding=whole)\n" + text, names)
    return names


@pytest.mark.spmd(2, 3, 4)
@pytest.mark.parametrize("fault", FAULTS)
def test_they_get_an_error_with_the_line_and_the_causes(fault, folder):
    with pytest.raises(ms.MismatchError, match=r"(?s)<string>:\d+.*unseeded generator"):
        run(FAULTS[fault] + "; ms.barrier()", folder=str(folder))
    assert ms.arange(5).sum() == 10  # It also waits until rank 0 has removed any draft.
    assert not [path for path in folder.rglob("*") if path.is_file() and path.suffix == ".npy"]


@pytest.mark.spmd(2, 3, 4)
def test_sound_programs_are_left_alone():
    assert run(SOUND)["arrays"][5].sum() == 45


def test_the_comparison_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("MPISHARD_CHECK", "0")
    assert ms.simulate(lambda: (ms.zeros(2) + ms.rank()).sum(), ranks=2) == [1, 1]


def job(tmp_path, text, ranks=2, **settings):
    return jobs.mpiexec(ranks, jobs.script(tmp_path, PRELUDE + textwrap.dedent(text)), **settings)


@pytest.mark.parametrize(
    ("other", "doing"), [("pass", "finished"), ("ms.barrier()", r".*job.py:\d+: barrier")]
)
def test_a_wait_that_cannot_end_ends_the_job(tmp_path, other, doing):
    process = job(tmp_path, f"if rank == 0:\n    x.sum()\nelse:\n    {other}", 3, timeout=20)
    assert process.returncode != 0
    assert re.search(r"rank 0: .*job.py:\d+: all_reduce", process.stderr)
    assert re.search(rf"ranks? [12, ]+: {doing}", process.stderr)


def test_a_slow_rank_and_threads_get_right_sums_or_an_error(tmp_path):
    text = """
        time.sleep(3 * rank)
        assert x.sum() == 100
        arrays = [ms.full(9, float(n), sharding=rows) for n in range(40)]

        def total(x):
            try:
                return x.sum()
            except ms.MismatchError:
                return None

        for n, found in enumerate(ThreadPoolExecutor(4).map(total, arrays[:8])):
            assert found in (None, 9 * n)
    """
    jobs.output(job(tmp_path, text))


def test_groups_are_independent(tmp_path):
    text = """
        from mpi4py import MPI
        mesh = ms.make_mesh(-1, "x", comm=MPI.COMM_WORLD.Split(rank // 2))
        ms.set_default_mesh(mesh)
        for _ in range(1 + rank // 2):
            total = ms.random.default_rng().random(9).sum() + ms.random.rand(9).sum()
        ms.print(f"{total}\\n", end="", mesh=mesh)
    """
    totals = jobs.output(job(tmp_path, text, 4)).split()
    assert len(set(totals)) == len(totals) == 2


def test_run_gives_all_ranks_one_order_of_a_set(tmp_path):
    text = "order = list(set('abcdefghijklmnop')); assert ms.bcast(order) == order"
    jobs.output(jobs.run(jobs.BIN / "mpishard", "run", "-n", 2, jobs.script(tmp_path, text)))


@pytest.mark.slow
@pytest.mark.parametrize("attempt", range(5))
def test_an_interrupt_saves_one_state_or_none(tmp_path, attempt):
    text = f"""
        import os, signal, threading
        threading.Timer(0.3 + 0.001 * {attempt} * rank, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            while True:
                x += 1
                x.sum()
        except KeyboardInterrupt:
            ms.save({str(tmp_path / "x.npy")!r}, x)
    """
    process = job(tmp_path, text, timeout=20)
    if process.returncode:
        assert "MismatchError" in process.stderr or "KeyboardInterrupt" in process.stderr
        assert not (tmp_path / "x.npy").exists()
    else:
        assert np.ptp(np.load(tmp_path / "x.npy")) == 0


@pytest.mark.spmd(2, algorithms=[""])
@pytest.mark.parametrize("early", [False, True])
def test_a_write_through_local_outdates_a_reshaped_copy(early):
    x = ms.zeros((4, 4), sharding=ms.Sharding(ms.make_mesh(-1, "x"), None, "x"))
    view = x.local if early else None
    flat = x.reshape(-1)
    assert (x.local.sum(), flat.sum()) == (0, 0)
    (view if early else x.local)[...] = 1
    with pytest.raises(ms.ShardingError, match="out of date"):
        flat.sum()
    assert x.sum() == 16

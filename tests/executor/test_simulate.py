import sys
import time

import numpy as np
import pytest
from support import jobs

import mpishard as ms
from mpishard.executor.transport.threads import ThreadTransport


def test_results_come_in_rank_order():
    results = ms.simulate(lambda: (ms.rank(), ms.rank_count(), ms.zeros(1).mesh.comm), ranks=3)
    assert results == [(0, 3, None), (1, 3, None), (2, 3, None)]


def test_a_ranks_exception_is_raised_while_the_others_wait():
    def program():
        x = ms.zeros(8)
        if ms.rank() == 2:
            raise KeyError("mine")
        x.gather()

    with pytest.raises(KeyError, match=r"(?s)mine.*rank 2 of 4"):
        ms.simulate(program, ranks=4)


@pytest.mark.parametrize("other", [lambda x: None, lambda x: ms.barrier(), lambda x: x.gather(0)])
def test_a_deadlock_names_the_line(other):
    def program():
        x = ms.zeros(8)
        return x.gather() if ms.rank() == 0 else other(x)

    with pytest.raises(ms.MismatchError, match=r"(?s)deadlock.*rank 0: .*test_simulate\.py:\d+"):
        ms.simulate(program, ranks=2)


def test_an_exchange_that_only_one_rank_starts():
    def program():
        x = ms.zeros(8, sharding=ms.Sharding(ms.make_mesh((-1,), ("x",)), "x", halo=1))
        return ms.rank() or x.start_halo()

    with pytest.raises(ms.MismatchError, match="rank 0 began an exchange"):
        ms.simulate(program, ranks=2)


def test_slowness_is_not_deadlock():
    def program():
        time.sleep(0.3 * ms.rank())
        return ms.ones(4).gather().sum()

    assert ms.simulate(program, ranks=2) == [4, 4]


def test_what_a_simulation_made_stays_in_it():
    x, _ = ms.simulate(lambda: ms.ones(4), ranks=2)
    assert x.local.tolist() == [1, 1]
    with pytest.raises(ms.MismatchError, match="has ended"):
        x.gather()
    with pytest.raises(ms.ShardingError, match="made for other ranks"):
        ms.simulate(lambda: ms.zeros(4, sharding=x.sharding), ranks=2)


@pytest.mark.parametrize(
    ("setting", "count", "per_node", "wanted"),
    [
        ("native", 4, 4, {"alltoall", "allgather", "bcast", "sendrecv"}),
        ("pipelined", 16, 2, set()),
        ("", 4, 4, set()),
        ("", 4, 1, set()),
        ("", 4, 2, {"allgather", "bcast"}),
        ("", 16, 16, {"alltoall", "allgather", "bcast"}),
    ],
)
def test_which_algorithm_runs(monkeypatch, setting, count, per_node, wanted):
    monkeypatch.setattr(
        ThreadTransport, "nodes", lambda self: [r // per_node for r in range(count)]
    )
    called = set()
    for name in ("alltoall", "allgather", "bcast", "sendrecv"):

        def spy(*arguments, name=name, original=getattr(ThreadTransport, name)):  # noqa: B008
            called.add(name)
            return original(*arguments)

        monkeypatch.setattr(ThreadTransport, name, spy)
    monkeypatch.setenv("MPISHARD_ALGORITHM", setting)
    a = np.arange(400).reshape(20, 20)

    def program():
        mesh = ms.make_mesh((-1,), ("x",))
        x = ms.shard(a, ms.Sharding(mesh), root=0).reshard(ms.Sharding(mesh, "x"))
        x = x.reshard(ms.Sharding(mesh, None, "x", halo=1))
        x.update_halo()
        return x.gather()

    assert all(np.array_equal(found, a) for found in ms.simulate(program, count))
    assert called == wanted


def test_an_unknown_algorithm(monkeypatch):
    monkeypatch.setenv("MPISHARD_ALGORITHM", "fast")
    with pytest.raises(ms.LaunchError, match="native, pipelined"):
        ms.simulate(lambda: ms.zeros(3), ranks=2)


def test_importing_planning_and_simulating_start_nothing(tmp_path):
    text = """
        import sys
        ms.simulate(lambda: ms.ones(4).gather(), ranks=2)
        print(sorted({"mpi4py", "cupy", "click", "rich"} & set(sys.modules)))
    """
    assert jobs.output(jobs.run(sys.executable, jobs.script(tmp_path, text))) == "[]\n"

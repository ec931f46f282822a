"""A client gets what a rank would get. One service of three ranks serves all of these tests."""

import datetime
import json
import os
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import scipy.special
from matplotlib.figure import Figure
from support import draw, jobs  # noqa: F401  # With jobs, each MPI runs these.
from support.chains import check_chain
from support.differential import assert_matches, check
from support.programs import PROGRAMS
from support.programs import check as check_program
from support.service import eventually, ranks_under, serving
from support.versions import has_numpy

import mpishard as ms
from mpishard.executor.context import contexts
from mpishard.launch import signals
from mpishard.service.remote import Remote
from mpishard.service.wire import Wire

A = np.arange(35.0).reshape(7, 5)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    path = tmp_path_factory.mktemp("service") / "connection.json"
    with serving(path, 3) as process:
        yield path, process


@pytest.fixture(autouse=True)
def connection(service):
    with ms.connect(service[0]) as connection:
        yield connection


def on_ranks(function):
    return ms.simulate(function, ranks=3)[0]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy warns of empty slices.
def test_chains_of_operations_give_numpys_answer():
    for case in range(8 * draw.ROUNDS):
        check_chain(np.random.default_rng([99, case]))


@pytest.mark.slow
@pytest.mark.parametrize("path", PROGRAMS[::4], ids=lambda path: path.stem)
def test_programs(path):
    check_program(path)


def test_values_of_many_kinds():
    rng = np.random.default_rng(0)
    records = np.array([(1, 2.5, b"a"), (3, 4.5, b"bc")], [("a", ">i2"), ("b", "f4"), ("c", "S2")])
    check(rng, lambda x: (x[["c", "a"]]["a"], x[1]), records)
    check(rng, lambda x: x[::-1] - x.min(), np.arange(4).astype("M8[D]"))
    upper = np.strings.upper if has_numpy("2.3.0") else np.copy  # Before, NumPy does not ask us.
    check(rng, lambda x: (upper(x), x == "é"), np.array(["é", "", "b c"]))
    check(rng, lambda x: (x * 1j, x + np.inf, scipy.special.erf(x), x.T @ A), A)
    check(rng, lambda x: (x.sum(), x + A[:0]), A[:0])
    with pytest.raises(ValueError, match="read-only"):
        ms.shard(records)[0]["a"] = 1


def test_comparisons_with_pythons_objects():
    def program():
        days = ms.shard(np.arange(3).astype("M8[D]"))
        found = [
            days > datetime.date(1970, 1, 2),
            days.astype("M8[s]") > datetime.datetime(1970, 1, 2, 3),
            days - days[0] > datetime.timedelta(1),
            np.equal(ms.arange(3), None),
        ]
        return [each.gather() for each in found]

    assert_matches(program(), on_ranks(program))


def test_a_single_element_is_never_stale():
    x = ms.shard(A)
    element = x[6, 4, ...]
    x[6, 4] = -1
    assert (element.item(), x[6, 4], x[0, 1]) == (-1, -1, 1)


def test_threads_share_the_connection():
    x = ms.shard(A)
    with ThreadPoolExecutor(4) as threads:
        assert_matches(
            list(threads.map(lambda n: (x + n).sum(), range(40))),
            [(A + n).sum() for n in range(40)],
        )


def test_functions_and_arrays_from_before_and_after(service, connection):
    make, double = ms.jit(lambda: ms.ones(6)), ms.jit(lambda u: u * 2)
    remote = make()
    connection.close()
    local = make()
    assert_matches(local, np.ones(6))
    with pytest.raises(ConnectionError, match="has been closed"):
        remote.gather()
    with pytest.raises(ms.ShardingError, match="made for other ranks"):
        double(remote)
    with ms.connect(service[0]):
        assert "rank 0 holds" in repr(local)
        assert_matches(make() + ms.shard(local.gather()), np.full(6, 2.0))
        with pytest.raises(ms.ShardingError, match=r"made before ms\.connect"):
            local + 1


def test_plain_arrays_are_written_too():
    x, total, argument = ms.shard(A), np.ones(5), np.ones(5)
    total += x.sum(0)
    ms.jit(lambda plain, x: np.add(plain, x.sum(0), out=plain))(argument, x)
    assert_matches([total, argument], [1 + A.sum(0)] * 2)


@pytest.mark.filterwarnings("default::RuntimeWarning")  # As errors, they let nothing wait.
def test_a_recorded_step_is_one_request(monkeypatch):
    settings, x, wanted, verbs = {"rate": 0.5}, ms.shard(A), A.copy(), []

    def step(u):
        u[1:] += settings["rate"] * u[:-1]
        return u[::2]

    compiled, converse = ms.jit(step), Remote._converse
    for _ in range(2):  # The first call is traced, which shows that the function is not pure.
        found, *_ = compiled(x), step(wanted), ms.barrier()
    monkeypatch.setattr(
        Remote, "_converse", lambda *a: (verbs.append(a[1]["verb"]), converse(*a))[1]
    )
    settings["rate"] = 0.25
    found = compiled(x)
    ms.barrier()
    assert verbs == ["run"]
    assert_matches([found, x], [step(wanted), wanted])


def test_a_replicated_array_can_be_plotted():
    (line,) = Figure().subplots().plot(ms.shard(A).sum(0).reshard(ms.Sharding(ms.zeros(1).mesh)))
    assert_matches(line.get_xydata()[:, 1], A.sum(0))


def test_layouts_and_the_helpers_of_scripts(capsys):
    mesh = ms.make_mesh((2,), ("x",), ranks=[2, 1])
    x = ms.shard(A, ms.Sharding(mesh, None, "x", halo=1), root=2)
    x.start_halo("wrap").wait()
    whole = x.reshard(ms.Sharding(ms.make_mesh((-1,), ("x",))))
    assert_matches([x.gather(root=1), np.asarray(whole), x.copy()], [A] * 3)
    ms.barrier()
    ms.print(ms.rank(), ms.rank_count(), ms.bcast("text", root=2), whole[0])
    assert capsys.readouterr().out == f"0 3 text {A[0]}\n"
    assert "held by the service" in repr(x)


def test_jit_with_loops_draws_and_callbacks():
    def program():
        rng, seen, x = ms.random.default_rng(5), [], ms.shard(A)

        @ms.jit
        def step(u, view, dt):
            def body(i, total):
                ms.callback(lambda u, i: seen.append((i, u.sum())), u, i)
                u[1:] += dt * u[:-1] * rng.random(view.shape)
                return total + view.sum()

            with np.errstate(divide="ignore"):
                return ms.fori_loop(0, 3, body, 0.0), 1 / (u[:2] * 0)

        results = [step(x, x[:-1], dt) for dt in (0.5, 0.25)]
        return [(total, part.gather()) for total, part in results], x.gather(), seen, rng.random()

    assert_matches(program(), on_ranks(program), rtol=1e-14)


def test_a_saved_program_runs():
    x = ms.shard(A)
    text = ms.jit(lambda u: (u[1:] - u[:-1]).sum(0)).lower(x).to_json()
    assert_matches(ms.Program.from_json(text)(x), np.diff(A, axis=0).sum(0))


@pytest.mark.parametrize("name", ["a.npy", "a.zarr", "a.h5", "a.nc"])
def test_files(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ms.save(name, ms.shard(A))
    assert [each.shape for each in ms.file_info(tmp_path / name).values()] == [A.shape]
    assert_matches(ms.load([name, name]), np.vstack([A, A]))
    assert_matches(ms.load(name, index=np.s_[1::2, ...]), A[1::2])
    with pytest.raises(FileNotFoundError, match="missing"):
        ms.load(f"missing-{name}")


def test_file_info_lists_what_cannot_be_loaded(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["names"] = ["a", "bc"]
    assert ms.file_info(tmp_path / "a.h5")["names"].dtype.kind == "T"


def test_a_working_folder_that_is_made_anew(tmp_path, monkeypatch):
    for _ in range(2):
        (folder := tmp_path / "out").mkdir()
        monkeypatch.chdir(folder)
        ms.save("a.npy", A)
        (folder / "a.npy").unlink()
        folder.rmdir()


def test_sigusr1_to_the_service_or_to_the_client(service, connection, tmp_path, request):
    usual = signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # Else later tests would have got it.
    request.addfinalizer(lambda: signal.signal(signal.SIGUSR1, usual))
    with signals.listening():
        checkpoints = ms.Checkpoints(tmp_path)
        service[1].send_signal(signal.SIGUSR1)
        eventually(checkpoints.requested)
    connection.close()
    with ms.connect(service[0]), signals.listening():
        checkpoints = ms.Checkpoints(tmp_path)
        assert not checkpoints.requested()
        signal.raise_signal(signal.SIGUSR1)
        assert checkpoints.requested()


def test_checkpoints(tmp_path):
    checkpoints, rng = ms.Checkpoints(tmp_path), ms.random.default_rng(0)
    assert checkpoints.restore() is None
    checkpoints.save(4, {"u": ms.shard(A), "more": [0.5, A[0], "text"], "rng": rng})
    step, state = checkpoints.restore()
    assert_matches([step, state["u"], state["more"]], [4, A, [0.5, A[0], "text"]])
    assert state["rng"].random() == rng.random()
    assert not checkpoints.requested()


def test_the_checking_mode_in_the_client(monkeypatch):
    monkeypatch.setenv("MPISHARD_CHECK", "1")
    step, x = ms.jit(lambda u: u[1:] - u[:-1]), ms.shard(A)
    assert_matches([step(x), step(x)], [np.diff(A, axis=0)] * 2)


def test_the_profile(tmp_path):
    def program():
        x = ms.shard(A)
        with ms.profile() as steps:
            x.reshard(ms.Sharding(x.mesh, None, "x"))
        x.gather()
        steps.save(tmp_path / "trace.json")
        entries = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        traced = [(each["tid"], each["args"]) for each in entries if each["ph"] == "X"]
        return [(each.op, each.bytes_received, each.site) for each in steps.events], traced

    assert program() == on_ranks(program)


def test_mistakes_raise_as_usual_and_lose_nothing():
    x = ms.shard(A)

    def strict():
        with np.errstate(divide="raise"):
            return 1 / x

    vast = np.broadcast_to(ms.ones((3, 1)), (3, 1 << 45))
    one_rank = ms.Sharding(ms.make_mesh((1,), ("x",), ranks=[1]))
    mistakes = [
        (MemoryError, lambda: vast.reshard(one_rank)),
        (ValueError, lambda: x + A.T),
        (IndexError, lambda: x[ms.shard(np.array([0, 0, 7]))]),
        (TypeError, lambda: x << 1),
        (np.linalg.LinAlgError, lambda: np.linalg.inv(x[:5] * 0)),
        (ms.ShardingError, lambda: x.reshard(ms.Sharding(x.mesh, None, None, "x"))),
        (MemoryError, lambda: ms.empty(1 << 50)),
        (FloatingPointError, strict),
        (ZeroDivisionError, lambda: ms.jit(lambda u: ms.callback(lambda _: 1 / 0, u))(x)),
    ]
    for kind, mistake in mistakes:
        with pytest.raises(kind):
            mistake()
    assert_matches(x, A)


def test_a_warning_from_any_rank_names_the_clients_line():
    x = ms.shard(A[::-1])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        np.log(x)
    assert [(each.category, each.filename) for each in caught] == [(RuntimeWarning, __file__)]


def test_what_needs_a_rank_says_so():
    x = ms.shard(A)
    for call in (
        lambda: x.local,
        lambda: x.padded,
        lambda: x.index,
        lambda: ms.from_local(A, x.sharding),
        lambda: ms.shard_map(np.exp, x.sharding, x.sharding)(x),
        lambda: ms.jit(ms.shard_map(np.exp, x.sharding, x.sharding))(x),
        lambda: ms.collectives.all_reduce(A, x.mesh, "x"),
        lambda: ms.make_mesh((3,), ("x",), comm=object()),
    ):
        with pytest.raises(ms.ShardingError, match="needs to be on a rank"):
            call()


def test_too_much_is_not_gathered():
    with pytest.raises(ms.ShardingError, match="limit is 16 GiB"):
        np.broadcast_to(ms.ones((3, 1)), (3, 1 << 30)).gather()


def test_ctrl_c_loses_nothing():
    x, large = ms.shard(A), np.arange(1e6)
    endless = ms.jit(lambda u: ms.while_loop(lambda v: v.min() >= 0, abs, u))
    busy = [lambda: x + 1, lambda: ms.shard(large).gather(), lambda: endless(x)]
    for turn in range(12):
        timer = threading.Timer(0.01 + turn * 0.007, os.kill, [os.getpid(), signal.SIGINT])
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            timer.start()
            while True:
                busy[turn % 3]()
        assert_matches(x + turn, A + turn)


@pytest.fixture
def alone_on_the_wire(connection):
    """Keeps the thread that tidies up off the wire."""
    with contexts[-1].link.lock:
        yield


def test_ctrl_c_within_any_message_leaves_no_program_half_run(alone_on_the_wire, monkeypatch):
    x, receive = ms.ones(3), Wire.receive

    @ms.jit
    def step(u):
        ms.print(u.sum())
        return u + 1

    def interrupted(wire):
        reply = receive(wire)
        replies.append(reply.fields)
        if len(replies) == turn:
            signal.raise_signal(signal.SIGINT)
        return reply

    step(x)
    monkeypatch.setattr(Wire, "receive", interrupted)
    for turn in (1, 2, 3):
        replies = []
        with pytest.raises(KeyboardInterrupt):
            step(x)
        assert x.sum() == 3
        assert turn == 3 or any("Abandoned" in str(each.get("error")) for each in replies)


def test_another_signals_exception_loses_nothing(alone_on_the_wire, monkeypatch):
    def alarm(wire):
        monkeypatch.undo()
        raise TimeoutError("too slow")

    x = ms.shard(A)
    monkeypatch.setattr(Wire, "wait", alarm)
    with pytest.raises(TimeoutError, match="too slow"):
        x + 1
    assert_matches(x, A)


def test_dropped_arrays_are_freed_and_so_are_those_of_a_client_that_has_gone(service, connection):
    ranks = ranks_under(service[1].pid)
    assert len(ranks) == 3

    def extra_mib():
        return (sum(each.memory_info().rss for each in ranks) - before) >> 20

    before = 0
    before = extra_mib() << 20
    x, y = ms.ones(15 << 20), ms.ones(15 << 20)
    assert extra_mib() > 200
    del x
    eventually(lambda: extra_mib() < 160)
    connection.close()
    eventually(lambda: extra_mib() < 40)
    with pytest.raises(ConnectionError, match="has been closed"):
        y + 1


def test_a_second_client_is_told_to_wait(service, connection):
    x = ms.shard(A)
    with pytest.raises(ConnectionError, match="busy"):
        ms.connect(service[0])
    assert_matches(x, A)
    connection.close()
    with ms.connect(service[0]):
        assert ms.ones(4).sum() == 4
        with pytest.raises(ConnectionError, match="has been closed"):
            x.sum()

"""A test marked `spmd` is a program that every rank runs, under each algorithm.

Plain pytest runs it in `simulate` on 1, 2, 3, 4 and 6 ranks. With `--with-mpi`, under mpiexec, it runs
on the real ranks; test_real_mpi.py starts those runs. The other tests of a module that imports
`jobs` are marked `jobs`, which is what `make test-openmpi` selects.

    @pytest.mark.spmd(2, 3)             only on these rank counts
    @pytest.mark.spmd(algorithms=[""])  only under these algorithms, where "" is mpishard's own choice
    @pytest.mark.spmd(real=False)       only in `simulate`

A test's own marker replaces that of its module as a whole.
"""

import gc
import os
import signal
import time
from types import SimpleNamespace

import pytest
from support import device, jobs

import mpishard as ms
from mpishard.executor.context import current

ALGORITHMS = ("pipelined", "native")
RANK_COUNTS = (1, 2, 3, 4, 6)
CROWDED_COUNTS = (3, 4, 6)  # More ranks than a small machine has cores, so these jobs are slow.


def on_real_ranks(config):
    return config.getoption("--with-mpi")


def spmd(*counts, algorithms=ALGORITHMS, real=True):
    """The marker's signature, so that a misspelt option is an error."""
    return SimpleNamespace(counts=counts, algorithms=algorithms, real=real)


def spmd_options(node):
    marker = node.get_closest_marker("spmd")
    return marker and spmd(*marker.args, **marker.kwargs)


def pytest_addoption(parser):
    parser.addoption(
        "--share-cases",
        action="store_true",
        help="deal each spmd test's cases out among the real jobs of 3, 4 and 6 ranks",
    )
    parser.addoption("--on-device", action="store_true", help="make every mesh on the GPU")
    parser.addoption("--real-gpu", action="store_true", help="use CuPy in place of its stand-in")


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's `&` has it ignored.
    os.environ["MPISHARD_CACHE_DIR"] = str(jobs.ROOT / "build" / "kernels")  # Not the user's own.
    if hasattr(config, "workerinput"):  # Under xdist, every job competes with another test.
        os.environ.update(jobs.SHARED_CORES)
    config.addinivalue_line("markers", "host: it needs host memory, so --on-device skips it")
    if config.getoption("--on-device"):
        config.pluginmanager.register(device.OnDevice(config.getoption("--real-gpu")))
    if on_real_ranks(config):
        from mpi4py import MPI

        config.pluginmanager.register(KeepInStep(MPI.COMM_WORLD.Dup()))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules and the tests live to the end, so Python's collector need never look at them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_generate_tests(metafunc):
    options = spmd_options(metafunc.definition)
    if options:
        real = on_real_ranks(metafunc.config)
        counts = [ms.rank_count()] if real else options.counts or RANK_COUNTS
        cases = [
            pytest.param(count, name, id=f"{count}ranks-{name or 'default'}")
            for count in counts
            for name in options.algorithms[: None if count > 1 else 1]  # On one, nothing travels.
        ]
        metafunc.parametrize(("ranks", "algorithm"), cases, indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        options = spmd_options(item)
        if options and on_real_ranks(config):
            if options.real and (not options.counts or ms.rank_count() in options.counts):
                item.add_marker(pytest.mark.mpi)
            else:
                item.add_marker(pytest.mark.skip(reason="not for these real ranks"))
        runs_on_ranks = options or item.get_closest_marker("mpi")
        if not runs_on_ranks and getattr(item.module, "jobs", None) is jobs:
            item.add_marker(pytest.mark.jobs)
    if on_real_ranks(config) and config.getoption("--share-cases"):
        others = set(left_to_other_jobs(items, ms.rank_count()))
        config.hook.pytest_deselected(items=list(others))
        items[:] = [item for item in items if item not in others]


def left_to_other_jobs(items, count):
    """Every test keeps a case in each crowded job, and every case runs in at least one of them."""
    tests = {}
    for item in filter(spmd_options, items):
        tests.setdefault(item.function, []).append(item)
    for number, cases in enumerate(tests.values()):
        counts = [n for n in spmd_options(cases[0]).counts or RANK_COUNTS if n in CROWDED_COUNTS]
        if count in counts:
            hands = min(len(counts), len(cases))
            mine = (counts.index(count) + number) % hands  # So that no job has one algorithm only.
            yield from (case for n, case in enumerate(cases) if n % hands != mine)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not pyfuncitem.get_closest_marker("spmd") or on_real_ranks(pyfuncitem.config):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    ms.simulate(lambda: pyfuncitem.obj(**arguments), ranks=pyfuncitem.funcargs["ranks"])
    return True


@pytest.fixture(autouse=True)
def ranks(request):
    return getattr(request, "param", None)


@pytest.fixture(autouse=True)
def algorithm(request, monkeypatch):
    name = getattr(request, "param", None)
    if on_real_ranks(request.config):  # An earlier test may have made an array on one rank alone.
        current().world.made[:] = [0] * len(current().world.made)
    if name is not None:
        monkeypatch.setenv("MPISHARD_ALGORITHM", name)
        if on_real_ranks(request.config):
            # The setting is read once per communicator, so change it where it is kept.
            monkeypatch.setattr(current().world, "algorithm", name or None)
            current().world._routines.clear()
            current().world.prepared.clear()
            for key in list(current().world._subgroups):
                current().world._evict(key)
    return name


@pytest.fixture
def checking_mode(request, monkeypatch):
    monkeypatch.setenv("MPISHARD_CHECK", "1")
    if on_real_ranks(request.config):  # The setting has been read already.
        monkeypatch.setattr(current().world, "checks", True)
        monkeypatch.setattr(current(), "interpreter", None)
        current().world.prepared.clear()


@pytest.fixture
def folder(request, tmp_path):
    """An empty folder that all ranks share."""
    return ms.bcast(tmp_path) if on_real_ranks(request.config) else tmp_path


class KeepInStep:
    """When one rank fails a test and leaves the others waiting, shows why and ends the job."""

    def __init__(self, comm):
        self.comm = comm

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        everyone_here, started = self.comm.Ibarrier(), time.monotonic()
        while not everyone_here.Test():
            time.sleep(0.0005)
            if report.failed and time.monotonic() - started > 5:
                item.config.pluginmanager.getplugin("capturemanager").suspend_global_capture()
                os.write(
                    2, f"rank {self.comm.rank}, {item.nodeid}:\n{report.longreprtext}\n".encode()
                )
                time.sleep(0.2)
                self.comm.Abort(1)
        return report

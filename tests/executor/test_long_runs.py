"""Nothing grows without bound, and no cache keeps an array alive."""

import gc
import json
import os
import weakref

import pytest
from support import jobs

import mpishard as ms
from mpishard.executor import communicator, in_flight
from mpishard.executor.context import current
from mpishard.ops.loops.codegen import compiler, disk
from mpishard.ops.loops.codegen.emitter import Emitter

ROUNDS = 100


@pytest.mark.slow
def test_ever_new_work_leaves_memory_and_handles_level(tmp_path):
    text = f"""
        from mpishard.executor import communicator
        from support import long_run

        communicator._MOST_PREPARED = communicator._MOST_ROUTINES = 16  # So that they fill up early.
        long_run.main({ROUNDS})
    """
    paths = os.pathsep.join(map(str, (jobs.ROOT, jobs.ROOT / "tests")))
    job = jobs.mpiexec(2, jobs.script(tmp_path, text), timeout=120, PYTHONPATH=paths)
    kinds = json.loads(jobs.output(job))
    assert len(kinds) == 6
    for kind, grown in kinds.items():
        assert grown.pop("bytes") < 2 << 20, kind
        assert grown.pop("objects") < 5 * ROUNDS, kind
        assert max(grown.values()) < ROUNDS // 10, (kind, grown)


@pytest.mark.mpi
def test_a_compiled_function_goes_with_the_object_that_it_refers_to():
    class Model:
        def __init__(self):
            self.u = ms.ones(8)
            self.step = ms.jit(lambda: self.u + 1)

    model = Model()
    model.step()
    elements = weakref.ref(model.u.padded)
    del model
    gc.collect()
    assert elements() is None


@pytest.mark.mpi
def test_programs_for_arguments_that_are_gone_are_dropped():
    apply, x = ms.jit(lambda f, x: f(x)), ms.ones(8)
    for _ in range(5):
        apply(lambda x: x + 1, x)
    assert len(apply._programs) == 1


@pytest.mark.mpi
def test_freeing_a_communicator_ends_its_exchanges_and_keeps_no_memory():
    comm = current().world.comm.Dup()
    mesh = ms.make_mesh((-1,), ("x",), comm=comm)
    x = ms.ones(comm.size << 17, sharding=ms.Sharding(mesh, "x", halo=1))
    x.start_halo("wrap")
    comm.Free()
    assert x.padded.all()
    del x
    assert not mesh._place.buffers.pool._idle


@pytest.mark.spmd(2, algorithms=[""])
def test_forgotten_exchanges_do_not_pile_up():
    sharding = ms.Sharding(ms.make_mesh((-1,), ("x",)), "x", halo=1)
    elements = []
    for _ in range(in_flight.MOST_IN_FLIGHT + 3):
        x = ms.ones(8, sharding=sharding)
        exchange = x.start_halo("wrap")
        elements.append(weakref.ref(x.padded))
    exchange.wait()
    assert [each() for each in elements[:3]] == [None] * 3


def test_steps_with_many_peers_fill_the_caches_sooner(monkeypatch):
    monkeypatch.setattr(communicator, "_MOST_MESSAGES", 20)

    def kept():
        mesh = ms.make_mesh((-1,), ("x",))
        for n in range(4, 14):
            ms.ones((n, n), sharding=ms.Sharding(mesh, "x")).reshard(ms.Sharding(mesh, None, "x"))
        return len(current().world._routines)

    assert ms.simulate(kept, 2)[0] >= 10
    assert ms.simulate(kept, 4)[0] <= 3


def test_machine_code_that_nothing_refers_to_is_freed():
    emit = Emitter()
    emit.ret(emit.word(emit.table, 0))
    library = weakref.ref(compiler.code_for(emit.module).library)
    gc.collect()
    assert library() is None


def test_the_disk_cache_keeps_its_newest_entries_and_other_files(monkeypatch, tmp_path):
    monkeypatch.setenv("MPISHARD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(disk, "MOST_ENTRIES", 4)
    notes, draft = tmp_path / "my.kernel", tmp_path / f"{'a' * 64}.00.part"
    for path in notes, draft:
        path.touch()
        os.utime(path, (0, 0))
    for n in range(1, 21):
        disk.write(str(n), b"code")
        os.utime(disk._path(str(n)), (n, n))
        assert len(list(tmp_path.iterdir())) <= 5
    assert [disk.read(key) for key in ("1", "19", "20")] == [None, b"code", b"code"]
    assert (notes.exists(), draft.exists()) == (True, False)

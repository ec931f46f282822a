import os
import tracemalloc
from functools import partial

import numpy as np
import pytest
from support import draw, jobs

import mpishard as ms
from mpishard.executor.context import current
from mpishard.executor.transport import peer_memory


def peak_of(action):
    current().place().buffers.drop_scratch()  # Forget the scratch of earlier tests.
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


each_algorithm = pytest.mark.parametrize("algorithm", ["pipelined", "native"], indirect=True)
BOOKKEEPING = 300_000
COLUMNS = {"axes": (None, "x")}
KINDS = {
    "transpose": (COLUMNS, {"axes": ("x",)}),
    "gather": (COLUMNS, {}),
    "all_reduce": ({"partial": "x"}, {}),
    "reduce_scatter": ({"partial": "x", "reduction": "max"}, COLUMNS),
    "uneven": (COLUMNS | {"cuts": {1: 701}}, COLUMNS | {"halo": 2}),
    "halo": (COLUMNS, COLUMNS | {"halo": (0, 150)}),
}


@pytest.mark.mpi
@each_algorithm
@pytest.mark.parametrize("kind", KINDS)
def test_a_reshard_stays_within_its_scratch(kind):
    mesh, shape = ms.make_mesh((-1,), ("x",)), (901, 701)

    def sharding(axes=(), **options):
        return ms.Sharding(mesh, *axes, **options)

    source, target = (sharding(**each) for each in KINDS[kind])
    x, out = ms.ones(shape, sharding=source), ms.zeros(shape, sharding=target)
    for limit in (None, 1 << 20):
        promised = ms.plan(shape, float, source, target, max_scratch=limit).cost.scratch_bytes
        peak = peak_of(partial(x.reshard, target, out=out, max_scratch=limit))
        assert peak < promised + BOOKKEEPING
    assert out.local.all()


@pytest.mark.mpi
@each_algorithm
@pytest.mark.parametrize("mode", ["wrap", "reflect", "edge"])
def test_wide_halos_stay_within_their_scratch(mode):
    rows = ms.Sharding(ms.make_mesh((-1,), ("x",)), "x", halo=(1, 200))
    whole = np.arange(1000.0 * 300).reshape(1000, 300)
    x = ms.shard(whole, rows)
    promised = ms.plan(x.shape, float, rows, rows, boundary=mode).cost.scratch_bytes
    assert peak_of(lambda: x.update_halo(mode)) < promised + BOOKKEEPING
    padded = np.pad(whole, ((0, 0), (200, 200)), mode)
    np.testing.assert_array_equal(x.padded[1:-1], padded[x.index[0]])
    total = sum(current().world.agree(x.padded.sum))
    assert peak_of(lambda: x.accumulate_halo(mode)) < promised + BOOKKEEPING
    assert x.sum() == total


def test_a_native_reduction_leaves_room_for_mpis_own_buffers(tmp_path):
    text = """
        import resource
        mesh = ms.make_mesh((-1,), ("x",))
        terms, target = ms.Sharding(mesh, partial="x"), ms.Sharding(mesh)
        ms.ones(9, int, sharding=terms).reshard(target)
        x, out = ms.zeros(4 << 20, int, sharding=terms), ms.ones(4 << 20, int, sharding=target)
        x.local[...] = 1
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        x.reshard(target, out=out, max_scratch=8 << 20)
        ms.print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """
    settings = {"MPISHARD_ALGORITHM": "native", "NUMPY_MADVISE_HUGEPAGE": "0"}
    assert int(jobs.output(jobs.mpiexec(2, jobs.script(tmp_path, text), **settings))) < 9 << 10


@pytest.mark.mpi
def test_kept_tasks_do_not_hold_outgrown_scratch():
    mesh = ms.make_mesh((-1,), ("x",))
    rows, columns = ms.Sharding(mesh, "x"), ms.Sharding(mesh, None, "x")
    pairs = [[ms.ones((n, n), sharding=s) for s in (rows, columns)] for n in range(400, 600, 10)]
    assert peak_of(lambda: [x.reshard(columns, out=y) for x, y in pairs]) < 5 << 20


@pytest.mark.mpi
def test_interleaved_fields_are_not_copied():
    rows = ms.Sharding(ms.make_mesh((-1,), ("x",)), "x")
    fields = np.zeros((500, 500, 2))
    x, y = (ms.from_local(fields[..., n], rows) for n in (0, 1))
    assert not x._base.place.buffers.overlap(x.local, y.local)


@pytest.mark.mpi
def test_files_pass_through_bounded_memory(folder):
    columns = ms.Sharding(ms.make_mesh((-1,), ("x",)), None, "x")
    x = ms.ones((4000, 2000), sharding=columns)
    assert peak_of(lambda: ms.save(folder / "a.npy", x)) < 10 << 20
    assert peak_of(lambda: ms.load(folder / "a.npy", columns)) < x.local.nbytes + (10 << 20)


@pytest.mark.skipif(
    not peer_memory.can_read(peer_memory.calling_card()), reason="needs process_vm_readv"
)
def test_reading_strided_memory(monkeypatch):
    monkeypatch.setattr(peer_memory, "_MOST_BYTES", 200)
    rng = np.random.default_rng(0)
    for _ in range(100):
        a = draw.array(rng, draw.shape(rng, least=1))
        source, into = draw.strided(rng, a), draw.strided(rng, np.zeros_like(a))
        peer_memory.read(os.getpid(), source.ctypes.data, source.strides, into)
        np.testing.assert_array_equal(into, a)
    assert not peer_memory.can_read(peer_memory.calling_card()._replace(token=b"another process"))


@pytest.mark.slow
def test_a_message_beyond_two_gibibytes(tmp_path):
    text = """
        import os
        from mpi4py import MPI

        size = 2**31 + 4099
        marks = {0: 1, 2**30 + 1: 2, 2**31 - 1: 3, 2**31: 4, size - 1: 5}
        elements, nothing = np.zeros(size, "u1"), np.zeros(0, "u1")
        for settings in {}, {"MPISHARD_SINGLE_COPY": "0"}, {"MPISHARD_ALGORITHM": "native"}:
            os.environ.update(settings)  # A new communicator reads them anew.
            comm = MPI.COMM_WORLD.Dup()
            x, y = (
                ms.from_local(
                    elements if ms.rank() == rank else nothing,
                    ms.Sharding(ms.make_mesh((1,), ("x",), comm=comm, ranks=[rank])),
                    shape=(size,),
                )
                for rank in (0, 1)
            )
            elements[list(marks)] = 9 if ms.rank() else list(marks.values())
            x.reshard(y.sharding, out=y)
            if ms.rank() == 1:
                print(elements[list(marks)], np.count_nonzero(elements))
    """
    assert jobs.output(jobs.mpiexec(2, jobs.script(tmp_path, text))) == "[1 2 3 4 5] 5\n" * 3

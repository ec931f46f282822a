"""On the device, everything gives what it gives on the host, which the other tests hold to NumPy."""

import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import draw, fake_cupy
from support.oracle import assert_close, assert_same

import mpishard as ms
from mpishard import Sharding, collectives
from mpishard.executor.transport.threads import ThreadTransport

some_ranks = pytest.mark.spmd(1, 2, 3, 4)


def assert_as_on_host(cupy, program, seeds):
    """`program(rng, mesh)` yields blocks. On the device it runs on a stream of the user's own."""
    for seed in seeds:
        host, device = (ms.make_mesh((-1, -1), ("x", "y"), device=name) for name in ("cpu", "cuda"))
        wanted = [
            None if each is None else each.copy()
            for each in program(np.random.default_rng(seed), host)
        ]
        with cupy.cuda.Stream(non_blocking=True):
            for block, on_host in zip(
                program(np.random.default_rng(seed), device), wanted, strict=True
            ):
                assert isinstance(block, type(None) if on_host is None else cupy.ndarray)
                if on_host is not None:
                    assert_close(block.get(), on_host)


def busy(x):
    """With a kernel of the user's still queued, which whatever comes next has to wait for."""
    x.local += x.local
    return x


def seeds(count):
    """Each rank count draws other cases."""
    return range(count * ms.rank_count(), count * (ms.rank_count() + 1))


@some_ranks
def test_reshards_halos_and_files(cupy, folder):
    def program(rng, mesh):
        shape = draw.shape(rng, least=1)[:3]
        a = draw.array(rng, shape, draw.pick(rng, ["i1", "f4", "c16"]))
        modes = [draw.pick(rng, draw.MODES) for _ in shape]
        x = ms.shard(a, draw.sharding(rng, mesh, shape), root=draw.pick(rng, [None, 0]))
        for limit in (None, 131 * a.itemsize + 1):
            x = busy(x).reshard(draw.sharding(rng, mesh, shape, halo=True), max_scratch=limit)
            yield x.local
        busy(x).update_halo(modes, 5)
        yield x.padded
        busy(x).start_halo(modes, 6).wait()
        yield x.padded
        x.accumulate_halo(modes)
        yield x.padded
        ms.save(folder / "x.npy", busy(x))
        yield ms.load(folder / "x.npy", x.sharding).local
        yield ms.full(shape, 3, a.dtype, sharding=x.sharding).local

    assert_as_on_host(cupy, program, seeds(3))


@some_ranks
def test_reductions(cupy):
    def program(rng, mesh):
        reduction, dtype = draw.reduction(rng)
        dtype = np.dtype("i8" if dtype == "m8[s]" else dtype).newbyteorder("=")
        shape = draw.pick(rng, [(), (3,), (50, 41), (50, 41)])
        term = draw.term(np.random.default_rng(ms.rank()), shape, dtype)
        x = ms.from_local(term, Sharding(mesh, partial=("x", "y"), reduction=reduction))
        for target in (Sharding(mesh), draw.sharding(rng, mesh, shape, False, ["y"], reduction)):
            yield x.reshard(target, max_scratch=draw.pick(rng, [None, 999])).local

    assert_as_on_host(cupy, program, seeds(6))


@some_ranks
@pytest.mark.parametrize("width", [2, 500])
def test_collectives(cupy, width):
    def program(rng, mesh):
        axes, rank = ("y", "x"), ms.rank()
        block = np.arange(12.0 * width).reshape(12, width) + rank
        block = cupy.asarray(block) + 0 if mesh.device == "cuda" else block
        for name in sorted(set(collectives.__all__) - {"shift", "exchange", "send", "recv"}):
            yield getattr(collectives, name)(block, mesh, axes)
        yield collectives.shift(block, mesh, axes, "x", rotate=True)
        yield collectives.exchange(block, mesh, axes, np.arange(12) % mesh.size)
        collectives.send(block, mesh, "x", mesh.shape[0] - 1 - mesh.coords[0])
        yield collectives.recv(block, mesh, "x", mesh.shape[0] - 1 - mesh.coords[0])

    assert_as_on_host(cupy, program, [0])


@pytest.mark.spmd(2)
def test_many_rounds_repeated(cupy):
    mesh, a = (
        ms.make_mesh((2,), ("x",), device="cuda"),
        np.arange(1400.0 * 1500).reshape(1400, 1500),
    )
    x, out = ms.shard(a, Sharding(mesh, "x")), ms.empty(a.shape, sharding=Sharding(mesh, None, "x"))
    for factor in (2, 4):
        assert np.array_equal(
            busy(x).reshard(out.sharding, out=out).local.get(), factor * a[out.index]
        )


@pytest.mark.spmd(2)
def test_steps_on_different_streams_do_not_share_unfinished_scratch(cupy):
    mesh, a = ms.make_mesh((2,), ("x",), device="cuda"), np.arange(16.0).reshape(4, 4)
    rows, results = Sharding(mesh, "x", halo=(1, 0)), []
    for n in range(8):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            x = ms.shard(a + n, rows)
            if n % 4 == 0:
                found, wanted = x.reshard(Sharding(mesh)).local, a + n
            elif n % 4 == 1:
                found, wanted = collectives.all_reduce(a + n, mesh, "x"), 2 * (a + n)
            else:
                x.update_halo("wrap") if n % 4 == 2 else x.start_halo("wrap").wait()
                found, wanted = (
                    x.padded,
                    np.pad(a + n, [(1, 1), (0, 0)], "wrap")[2 * ms.rank() :][:4],
                )
            results.append((stream, found, wanted))
    for stream, found, wanted in results:
        with stream:
            assert_same(found.get(), wanted)


@pytest.mark.spmd(1, 2)
def test_an_exchange_may_be_awaited_on_another_stream(cupy):
    halo = Sharding(ms.make_mesh((-1,), ("x",), device="cuda"), "x", halo=1)
    with cupy.cuda.Stream(non_blocking=True):
        x = ms.ones((4, 4), sharding=halo)
        exchange = x.start_halo("wrap")
    exchange.wait()
    assert x.padded.get().all()


@pytest.mark.spmd(2, algorithms=["pipelined"])
def test_values_may_come_from_either_side(cupy):
    halo = Sharding(ms.make_mesh((-1,), ("x",), device="cuda"), "x", halo=1)
    two = collectives.all_reduce(1.0, halo.mesh, "x")
    x = ms.full(4, two, sharding=halo)
    x.update_halo("constant", two)
    assert_same(x.padded.get(), np.full(4, 2.0))
    x.local = np.arange(2.0)
    assert x.gather().tolist() == [0, 1, 0, 1]
    interface = x.padded.__cuda_array_interface__
    frozen = SimpleNamespace(
        __cuda_array_interface__=interface | {"data": (interface["data"][0], True)}
    )
    with pytest.raises(ms.ShardingError, match="read-only"):
        ms.from_local(frozen, halo, padded=True).update_halo()


def test_across_nodes_only_blocks_visit_the_gpu_and_own_parts_stay(monkeypatch):
    fake_cupy.install(monkeypatch)
    monkeypatch.setattr(ThreadTransport, "nodes", lambda self: [0, 0, 2, 2])
    sizes, allocate = [], fake_cupy.empty
    monkeypatch.setattr(
        fake_cupy, "empty", lambda *a: sizes.append(allocate(*a).size) or allocate(*a)
    )

    def program():
        rows = Sharding(ms.make_mesh((-1,), ("x",), device="cuda"), "x")
        x = ms.shard(np.ones((400, 10)), rows, root=0)
        ms.barrier()
        assert max(sizes) == x.local.size
        ms.barrier()
        collectives.reduce_scatter(x.local, rows.mesh, "x")
        assert fake_cupy.counts()["bytes_to_host"] == x.local.nbytes * 3 // 4

    ms.simulate(program, ranks=4)


@pytest.mark.spmd(2, algorithms=["pipelined"])
def test_only_what_travels_leaves_the_device(cupy, real_gpu):
    if real_gpu:
        pytest.skip("only the stand-in counts")
    mesh = ms.make_mesh((2,), ("x",), device="cuda")
    x, before = ms.ones((8, 8), sharding=Sharding(mesh, "x")), fake_cupy.counts()["bytes_to_host"]
    x.reshard(Sharding(mesh, None, "x"))
    aware = os.environ["MPISHARD_CUDA_AWARE"] == "1"
    assert fake_cupy.counts()["bytes_to_host"] - before == (0 if aware else 4 * 4 * 8)


@pytest.mark.spmd(2)
def test_blocks_come_and_go_without_a_copy(cupy):
    host, device = (ms.make_mesh((-1,), ("x",), device=name) for name in ("cpu", "cuda"))
    block = cupy.asarray(np.arange(6.0).reshape(2, 3) + 6 * ms.rank(), blocking=True)
    by_interface = SimpleNamespace(__cuda_array_interface__=block.__cuda_array_interface__)
    methods = {name: getattr(block, name) for name in ("__dlpack__", "__dlpack_device__")}
    by_dlpack = type("Tensor", (), {name: staticmethod(each) for name, each in methods.items()})()
    whole = np.arange(12.0).reshape(4, 3)
    for foreign in (block, by_interface, by_dlpack):
        x = ms.from_local(foreign, Sharding(device, "x"))
        assert cupy.from_dlpack(x.local).data.ptr == block.data.ptr
        assert x.local.__cuda_array_interface__["data"][0] == block.data.ptr
        assert_same(x.gather(), whole)
        assert_same(ms.from_local(foreign, Sharding(host, "x")).gather(), whole)
    there = x.reshard(Sharding(host, None, "x"))
    assert_same(there.local, whole[there.index])
    assert_same(there.reshard(Sharding(device)).local.get(), whole)


@pytest.mark.spmd(4, algorithms=["pipelined"])
def test_the_ranks_of_a_node_take_the_gpus_in_turn(cupy):
    ms.make_mesh((-1,), ("x",), device="cuda")
    assert cupy.cuda.runtime.getDevice() == ms.rank() % cupy.cuda.runtime.getDeviceCount()


@pytest.mark.spmd(2, algorithms=["pipelined"])
@pytest.mark.parametrize("dtype", [">f8", "U3", "M8[s]"])
def test_a_dtype_that_no_gpu_holds(cupy, dtype):
    rows = Sharding(ms.make_mesh((-1,), ("x",), device="cuda"), "x")
    a = np.zeros(1, dtype)
    for make in (
        lambda: ms.shard(a, rows),
        lambda: ms.shard(a).reshard(rows),
        lambda: collectives.all_gather(a, rows.mesh, "x"),
    ):
        with pytest.raises(ms.ShardingError, match="a GPU cannot hold"):
            make()


@pytest.mark.mpi
def test_the_benchmarks_agree_with_their_baselines(cupy):
    from mpishard.bench.cases import CASES

    for case in CASES.values():
        contest = case.prepare(24, device="cuda")
        contest.mpishard(), contest.plain(), contest.floor()
        assert contest.agrees()


def test_what_is_missing_is_named(monkeypatch):
    def program():
        ms.make_mesh((-1,), ("x",), device="cuda")

    fake_cupy.install(monkeypatch)
    monkeypatch.setattr(fake_cupy, "gpu_count", 0)
    with pytest.raises(ms.LaunchError, match=r"(?s)needs a GPU.*nvidia-smi"):
        ms.simulate(program, ranks=2)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ms.LaunchError, match="pip install cupy-cuda12x"):
        ms.simulate(program, ranks=2)


def test_the_stand_in_is_strict():
    a = fake_cupy.ones(3)
    with pytest.raises(TypeError, match="Implicit conversion"):
        np.asarray(a)
    with pytest.raises(TypeError, match="host array was mixed"):
        a[...] = np.ones(3)
    seen = a.get(out=np.zeros(3), blocking=False)
    assert not seen.any()
    fake_cupy.cuda.get_current_stream().synchronize()
    assert seen.all()

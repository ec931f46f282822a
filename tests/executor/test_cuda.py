import sys

import numpy as np
import pytest
from support import draw, fake_cupy
from support.oracle import assert_same

import mpishard as ms


@pytest.fixture
def cupy(monkeypatch):
    fake_cupy.install(monkeypatch)
    return fake_cupy


@pytest.mark.spmd(1, 3, 4)
def test_the_device_gives_what_the_host_gives(cupy, ranks, folder):
    rng = np.random.default_rng(ranks)
    for _ in range(10):
        shape = draw.shape(rng, least=1)[:3]
        a, modes = draw.array(rng, shape, "f4"), [draw.pick(rng, draw.MODES) for _ in shape]
        seed, found = rng.integers(1 << 30), []
        for device in ("cpu", "cuda"):
            same = np.random.default_rng(seed)
            mesh = ms.make_mesh((-1, -1), ("x", "y"), device=device)
            x = ms.shard(a, draw.sharding(same, mesh, shape), root=draw.pick(same, [None, 0]))
            x = x.reshard(draw.sharding(same, mesh, shape, halo=True), max_scratch=128)
            x.update_halo(modes, 5)
            x.start_halo(modes, 6).wait()
            padded = x.padded.get() if device == "cuda" else x.padded.copy()
            x.accumulate_halo(modes)
            ms.save(folder / "x.npy", ms.from_local(x.local, x.sharding))
            found.append((padded, ms.load(folder / "x.npy", x.sharding).gather()))
        assert isinstance(x.local, cupy.ndarray)
        for on_device, on_host in zip(*found[::-1]):
            assert_same(on_device, on_host)


@pytest.mark.spmd(2)
def test_arrays_move_between_host_and_device(cupy):
    host, device = (ms.make_mesh((-1,), ("x",), device=name) for name in ("cpu", "cuda"))
    a = np.arange(12.0).reshape(3, 4)
    x = ms.shard(cupy.asarray(a), ms.Sharding(host, "x")).reshard(ms.Sharding(device, None, "x"))
    assert_same(x.local.get(), a[x.index])
    assert_same(x.reshard(ms.Sharding(host)).local, a)


def test_cuda_without_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ms.LaunchError, match="pip install cupy-cuda12x"):
        ms.simulate(lambda: ms.make_mesh((-1,), ("x",), device="cuda"), ranks=2)

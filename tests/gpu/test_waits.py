"""A repeated step keeps the device's queue full. Only the stand-in counts."""

import numpy as np
import pytest
from support import fake_cupy

import mpishard as ms
from mpishard.executor.memory import uploads

X = np.linspace(0, 1, 12)
DT = np.float64(0.1)


@pytest.fixture
def counting(cupy, real_gpu):
    if real_gpu:
        pytest.skip("only the stand-in counts")


pytestmark = pytest.mark.usefixtures("counting")


def on_device(a, **options):
    return ms.shard(a, ms.Sharding(ms.make_mesh((-1,), ("x",), device="cuda"), "x", **options))


def counted(action, warmed=True):
    if warmed:
        action()
    before = fake_cupy.counts()
    action()
    return fake_cupy.counts() - before


def local_step(u):
    u += DT * np.sin(u) * X - np.array(0.5)
    u[:, 0], u[:, -1] = 1, np.float32(2)
    u[u > 3] = 0
    u[...] = np.where(X > 0.5, np.clip(u, -DT, 2), u % 0.3) @ np.eye(12)
    u[:, 1:] = np.diff(u) + np.gradient(u, DT, axis=1)[:, 1:]


def stencil_step(u):
    u[1:-1, 1:-1] += DT * X[1:-1] * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    u[0] = X


@pytest.mark.spmd(1, 2, algorithms=[""])
@pytest.mark.parametrize("wrap", [lambda step: step, ms.jit], ids=["eager", "jit"])
def test_a_step_waits_only_for_its_messages(wrap):
    u, local, stencil = on_device(np.ones((8, 12))), wrap(local_step), wrap(stencil_step)
    assert counted(lambda: local(u)).keys() == {"launches"}
    if ms.rank_count() == 1:
        assert counted(lambda: stencil(u)).keys() == {"launches"}
    else:
        with ms.profile() as steps:
            stencil(u)
        # Before MPI gets the memory, and before another step may.
        assert 0 < counted(lambda: stencil(u))["waits"] <= 2 * len(steps.events)


@pytest.mark.spmd(1, algorithms=[""], real=False)
def test_numbers_are_arguments():
    u = on_device(np.ones(8))
    assert counted(lambda: u * DT + np.array(2.0)) == {"launches": 2}
    assert counted(lambda: u - u.mean())["waits"] == 1


@pytest.mark.spmd(1, 2, algorithms=[""], real=False)
def test_a_sparse_product_waits_only_for_its_messages():
    x = on_device(np.ones(8))
    matrix = ms.sparse.csr_array(on_device(np.eye(8) + np.eye(8, k=1)))
    assert counted(lambda: matrix @ x)["waits"] <= 2 * (ms.rank_count() - 1)


@pytest.mark.spmd(1, algorithms=[""], real=False)
def test_a_plain_array_is_uploaded_again_only_if_it_has_changed(monkeypatch):
    u, a = on_device(np.zeros(5000)), np.zeros(5000)
    assert not counted(lambda: u + a)["uploads"]
    before = u + a
    a[1] = 1
    assert counted(lambda: u + a, warmed=False)["uploads"] == 1
    assert (before[1], (u + a)[1]) == (0, 1)
    monkeypatch.setattr(uploads, "MOST_BYTES", a.nbytes)
    assert counted(lambda: u + a + -a)["uploads"] == 2


@pytest.mark.spmd(1, algorithms=[""], real=False)
def test_a_convolution_takes_few_kernels():
    images, weights = on_device(np.ones((1, 1, 512, 512))), np.ones((1, 1, 3, 3))
    found = counted(lambda: ms.lax.conv_general_dilated(images, weights, (1, 1), "SAME"))
    assert found["launches"] < 12

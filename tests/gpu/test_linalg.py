import numpy as np
import pytest

import mpishard as ms
from mpishard.arrays.linalg import large


def results(a, b):
    gram = a.T @ a
    q, r = np.linalg.qr(a)
    yield from (gram, q @ r, np.einsum("ij,ij->i", a, a), np.outer(b, b), np.kron(gram, gram))
    yield from (np.linalg.solve(gram, a.T), np.linalg.cholesky(gram), np.linalg.eigvalsh(gram))
    yield from (
        np.linalg.lstsq(a, b)[0],
        np.linalg.norm(a, axis=0),
        np.linalg.matrix_power(gram, 0),
    )


@pytest.mark.spmd(3, algorithms=[""], real=False)
def test_linear_algebra_on_the_device(ranks, cupy):
    rng, rows = (
        np.random.default_rng(0),
        ms.Sharding(ms.make_mesh((-1,), ("x",), device="cuda"), "x"),
    )
    a, b = rng.random((14, 3)), rng.random(14)
    x, y = ms.shard(a, rows), ms.shard(b, rows)
    for found, wanted in zip(results(x, y), results(a, b)):
        assert isinstance(found.local, cupy.ndarray)
        np.testing.assert_allclose(found.gather(), wanted, 1e-9, strict=True)
    with pytest.raises(np.linalg.LinAlgError):
        np.linalg.inv(x[:3] * 0)


def in_panels(a):
    (w, z), (u, s, vh) = np.linalg.eigh(a), np.linalg.svd(a)
    yield from (np.linalg.solve(a, a[:, :3] + 1), np.linalg.inv(a), np.linalg.cholesky(a))
    yield from (*np.linalg.qr(a), w, z * w @ z.conj().T, s, u * s @ vh)


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_panels_on_the_device(cupy, monkeypatch):
    monkeypatch.setattr(large, "LARGEST_WHOLE", 0)
    real, imaginary = np.random.default_rng(0).standard_normal((2, 33, 20))
    a = (real + 1j * imaginary) @ (real - 1j * imaginary).T + np.eye(33)
    x = ms.shard(a, ms.Sharding(ms.make_mesh((-1,), ("x",), device="cuda"), "x"))
    for found, wanted in zip(in_panels(x), in_panels(a), strict=True):
        assert isinstance(found.local, cupy.ndarray)
        np.testing.assert_allclose(found.gather(), wanted, 1e-9, 1e-11, strict=True)
    np.testing.assert_allclose(np.linalg.slogdet(x), np.linalg.slogdet(a))
    for function in (np.linalg.inv, np.linalg.cholesky):
        with pytest.raises(np.linalg.LinAlgError):
            function(x * 0)

"""Sparse matrices in an unchanged script, and in a client."""

import sys

import pytest
from support import jobs
from support.controller import unchanged

PRODUCTS = """
    import numpy as np
    import scipy.sparse as sp
    import mpishard as ms

    x = np.linspace(0, 1, 120)
    A = sp.diags_array([-1.0, 9, -2], offsets=[-1, 0, 1], shape=(120, 120), format="csr")
    for _ in range(2):
        np.testing.assert_allclose(A @ x + x @ A, (A + A.T).toarray() @ x)
        A.data *= 1.5
        x += 1
    B, dense = ms.sparse.csr_array(A), A.toarray()

    def check(found, wanted):
        assert type(found) is type(x) and isinstance(x, ms.ShardedArray)
        np.testing.assert_allclose(found, wanted, atol=1e-5)
        print("right")

    check(B @ x, dense @ x)
    check(x @ B, x @ dense)
"""
SOLVERS = """
    from mpishard.sparse import linalg

    shifted = linalg.LinearOperator(B.shape, lambda v: B @ v + x * v)
    check(linalg.bicgstab(B, x, rtol=1e-7)[0], np.linalg.solve(dense, x))
    check(linalg.gmres(shifted, x, rtol=1e-7)[0], np.linalg.solve(dense + np.diag(x), x))
    check(B.diagonal(), dense.diagonal())
    check(B.sum(0), dense.sum(0))
    check(B.toarray(), dense)
    check(linalg.cg(B.T @ B, [1.0] * 120, rtol=1e-9)[0], np.linalg.solve(dense.T @ dense, x**0))
    assert type(linalg.eigsh(B + B.T, 1, tol=0.1)[1]) is type(x)

    def doubled(v):
        found = np.zeros(3)
        found[:] = 2 * v
        return found

    small, _ = linalg.cg(linalg.LinearOperator((3, 3), doubled), np.ones(3))
    assert np.allclose(small, 0.5, 1e-14, 0) and not isinstance(small, ms.ShardedArray)
"""


@pytest.mark.one_mpi
@pytest.mark.parametrize(
    ("text", "count"),
    [(PRODUCTS, 2), pytest.param(PRODUCTS + SOLVERS, 8, marks=pytest.mark.slow)],
    ids=["products", "solvers"],
)
def test_an_unchanged_script(text, count, tmp_path):
    assert jobs.output(unchanged(2, jobs.script(tmp_path, text), least=100)) == "right\n" * count


@pytest.mark.slow
@pytest.mark.one_mpi
def test_a_client(tmp_path):
    text = """
        import numpy as np
        import mpishard as ms
        from mpishard import sparse

        with ms.connect(ranks=2):
            line = sparse.diags_array([-1.0, 3, -1], offsets=[-1, 0, 1], shape=(3, 3))
            A, b = sparse.kron(line, line.T @ line), ms.arange(9.0)
            dense = A.gather().toarray()
            x, info = sparse.linalg.cg(A, b, rtol=1e-12, M=sparse.diags_array(1 / A.diagonal()))
            np.testing.assert_allclose(dense @ x.gather(), b.gather(), atol=1e-8)
            w, v = sparse.linalg.eigsh(A, 2)
            np.testing.assert_allclose(w, np.linalg.eigvalsh(dense)[-2:])
            print(info, v.shape)
    """
    assert jobs.output(jobs.run(sys.executable, jobs.script(tmp_path, text))) == "0 (9, 2)\n"

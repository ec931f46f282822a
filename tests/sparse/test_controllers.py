"""Sparse matrices in an unchanged script, and in a client."""

import sys

import pytest
from support import jobs
from support.controller import unchanged, with_python

SCIPY_ALONE = """
    import numpy as np
    import scipy.sparse as sp
    import scipy.sparse.linalg

    x = np.linspace(0, 1, 200)
    A = sp.diags_array([-1.0, 4, -2], offsets=[-1, 0, 1], shape=(200, 200), format="csr")
    for _ in range(3):
        x += 0.1 * (A @ x) - 0.1 * (x @ A)
        A.data *= 1.5
    X = sp.csr_matrix(A) * np.outer(x, [1, 2])
    print(f"{x.sum():.9f} {X.sum():.9f} {sp.linalg.gmres(A, x)[0].sum():.9f}")
"""
WITH_OURS = """
    import mpishard as ms

    B = ms.sparse.csr_array(A) + ms.sparse.diags_array(x)
    shifted = ms.sparse.linalg.LinearOperator(B.shape, lambda v: B @ v + x * v)
    dense = A.toarray() + np.diag(x)
    for found, wanted in [
        (B @ x, dense @ x),
        (x @ B, x @ dense),
        (ms.sparse.linalg.bicgstab(B, x, rtol=1e-12)[0], np.linalg.solve(dense, x)),
        (ms.sparse.linalg.gmres(shifted, x, rtol=1e-12)[0], np.linalg.solve(dense + np.diag(x), x)),
    ]:
        assert type(found) is type(x)
        np.testing.assert_allclose(found, wanted, atol=1e-9)
"""


@pytest.mark.one_mpi
def test_an_unchanged_script(tmp_path):
    wanted = jobs.output(with_python(jobs.script(tmp_path, SCIPY_ALONE)))
    script = jobs.script(tmp_path, SCIPY_ALONE + WITH_OURS)
    assert jobs.output(unchanged(2, script, least=100)) == wanted


@pytest.mark.slow
@pytest.mark.one_mpi
def test_a_client(tmp_path):
    text = """
        import numpy as np
        import mpishard as ms
        from mpishard import sparse

        with ms.connect(ranks=3):
            line = sparse.diags_array([-1.0, 3, -1], offsets=[-1, 0, 1], shape=(6, 6))
            A, b = sparse.kron(line, line.T @ line), ms.arange(36.0)
            dense = A.gather().toarray()
            x, info = sparse.linalg.cg(A, b, rtol=1e-12, M=sparse.diags_array(1 / A.diagonal()))
            np.testing.assert_allclose(dense @ x.gather(), b.gather(), atol=1e-8)
            w, v = sparse.linalg.eigsh(A, 2)
            np.testing.assert_allclose(w, np.linalg.eigvalsh(dense)[-2:])
            print(info, v.shape)
    """
    assert jobs.output(jobs.run(sys.executable, jobs.script(tmp_path, text))) == "0 (36, 2)\n"

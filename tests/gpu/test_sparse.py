import numpy as np
import pytest
import scipy.sparse as sp
from support.sparse import assert_same, laplacian

import mpishard as ms


@pytest.mark.spmd(2, algorithms=[""])
def test_sparse_products_and_solvers_on_the_device(cupy):
    rows = ms.Sharding(ms.make_mesh((-1,), ("x",), device="cuda"), "x")
    a, b = laplacian(sp, 3, 3), np.arange(9.0)
    A = ms.sparse.csr_array(a, sharding=rows)
    assert_same((A + A.T) @ np.outer(b, [1, 1j]), 2 * a @ np.outer(b, [1, 1j]))
    M = ms.sparse.diags_array(1 / A.diagonal())
    for solve in (ms.sparse.linalg.cg, ms.sparse.linalg.gmres):
        x, _ = solve(A, b, rtol=1e-12, M=M)
        assert isinstance(x.local, cupy.ndarray)
        np.testing.assert_allclose(a @ x.gather(), b, atol=1e-10)
    np.testing.assert_allclose(ms.sparse.linalg.eigsh(A, 1)[0], 4 + 8**0.5)
    with pytest.raises(TypeError, match="astype"):
        A.astype(int) @ np.arange(9)

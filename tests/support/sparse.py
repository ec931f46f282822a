"""Sparse matrices and layouts for the tests, and the comparison with SciPy."""

import numpy as np
import scipy.sparse as sp

import mpishard as ms


def random_matrix(shape, dtype=float, seed=0, density=0.3):
    """Its entries are small whole numbers, so that every sum is exact."""
    rng = np.random.default_rng(seed)
    real, imag = rng.integers(1, 6, (2, *shape))
    values = real + 1j * imag if np.dtype(dtype).kind == "c" else real
    return sp.csr_array((values * (rng.random(shape) < density)).astype(dtype))


def laplacian(sparse, m, n):
    """The 5-point one, from SciPy's functions or from ours."""
    a, b = (sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(k, k)) for k in (m, n))
    return sparse.kron(a, sparse.eye_array(n), "csr") + sparse.kron(sparse.eye_array(m), b, "csr")


def uneven(length):
    """From two ranks on, the first has nothing."""
    count = ms.rank_count()
    inner = [length * n**2 // (count - 1) ** 2 for n in range(count - 1)]
    return ms.Sharding(ms.make_mesh((-1,), ("x",)), "x", cuts={0: (0, *inner, length)})


def layouts(length):
    """Uneven, over two axes in reverse, with replicas, and on some of the ranks."""
    grid = ms.make_mesh((-1, -1), ("x", "y"))
    ranks = list(range(ms.rank_count()))[::-2]
    some = ms.make_mesh((len(ranks),), ("x",), ranks=ranks)
    return [
        uneven(length),
        ms.Sharding(grid, ("y", "x")),
        ms.Sharding(grid, "y"),
        ms.Sharding(some, "x"),
    ]


def assert_same(found, wanted):
    """Exactly, for a sparse or a dense result."""
    assert isinstance(found, ms.sparse.csr_array if sp.issparse(wanted) else ms.ShardedArray)
    found = found.gather()
    if sp.issparse(wanted):
        found, wanted = found.toarray(), wanted.toarray()
    np.testing.assert_array_equal(found, wanted, strict=True)

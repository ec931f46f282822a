import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as scipys
from support.sparse import assert_same, laplacian, layouts, random_matrix, uneven

import mpishard as ms
from mpishard.sparse import csr_array, linalg
from mpishard.sparse.linalg import LinearOperator, eigsh

NAMES = "cg", "bicgstab", "gmres"
once = pytest.mark.spmd(2, algorithms=[""], real=False)


def system(name, dtype=float, m=5, n=4):
    """Hermitian for cg, and else with a drift. Its diagonal varies, so Jacobi's method helps."""
    rng, size = np.random.default_rng(0), m * n
    drift = sp.eye_array(size, k=1) * (0.3j if np.dtype(dtype).kind == "c" else 0.3)
    a = laplacian(sp, m, n) + sp.diags_array(rng.random(size) ** 4 * 9) + drift
    a = a + drift.T.conj() if name == "cg" else a
    return a.tocsr().astype(dtype), rng.random(size).astype(dtype)


def compare(name, a, b, A=None, slack=1, **options):
    """With SciPy's solution, `info` and number of iterations."""
    options = {"rtol": 1e-9} | ({"callback_type": "pr_norm"} if name == "gmres" else {}) | options
    ours, theirs = [], []
    x, info = getattr(linalg, name)(a if A is None else A, b, callback=ours.append, **options)
    wanted, expected = getattr(scipys, name)(a, b, callback=theirs.append, **options)
    assert info == expected
    assert abs(len(ours) - len(theirs)) <= slack
    np.testing.assert_allclose(x.gather(), wanted, atol=100 * options["rtol"], strict=True)
    return x


@pytest.mark.spmd(algorithms=[""])
def test_conjugate_gradients():
    a, b = system("cg")
    assert compare("cg", a, b, csr_array(a, sharding=uneven(20))).sharding == uneven(20)


@pytest.mark.spmd(2, algorithms=[""])
@pytest.mark.parametrize("name", NAMES)
def test_complex_with_a_preconditioner_and_a_guess(name):
    a, b = system(name, np.complex64)
    compare(name, a, b, M=sp.diags_array(1 / a.diagonal()), x0=b, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.spmd(1, 3, 4, 6, algorithms=[""], real=False)
@pytest.mark.parametrize("name", NAMES)
def test_longer_solves_in_other_layouts(name, ranks):
    a, b = system(name, complex if ranks % 2 else float, 9, 8)
    compare(name, a, b, csr_array(a, sharding=layouts(72)[ranks % 4]), slack=2)


@pytest.mark.slow
@pytest.mark.spmd(2, algorithms=[""], real=False)
@pytest.mark.parametrize("name", ["cg", "bicgstab"])
def test_blocks_that_are_large_enough_for_compiled_loops(name):
    a, b = system(name, complex if name == "bicgstab" else float, 400, 340)
    compare(name, a + 90 * sp.eye_array(len(b)), b)


@pytest.mark.spmd(1, algorithms=[""], real=False)
@pytest.mark.parametrize("name", NAMES)
def test_how_a_solve_can_end(name):
    a, b = system(name)
    solve, A = getattr(linalg, name), csr_array(a)
    compare(name, a, b, A, maxiter=2, slack=0, **{"restart": 3} if name == "gmres" else {})
    compare(name, a, 0 * b, A, x0=b)
    compare(name, a, b[:, None], A, atol=9.0, slack=0)
    compare(name, sp.eye_array(20), np.arange(20), slack=0)
    assert solve(A, b * np.nan)[1] == 200
    assert solve(0 * A, b)[1] != 0
    x, info = solve(A, b * 1e-30, x0="Mb", rtol=1e-9)
    assert info == 0
    np.testing.assert_allclose(a @ x.gather(), b * 1e-30, rtol=1e-6)


@pytest.mark.spmd(1, algorithms=[""], real=False)
@pytest.mark.slow
def test_the_restarts_and_callbacks_of_gmres():
    a, b = system("gmres")
    M = sp.diags_array(np.geomspace(1, 0.01, 20))
    compare("gmres", a, b, M=M, restart=8, rtol=1e-3)
    compare("gmres", a, b, restart=3, callback_type="x", rtol=1e-4, slack=0)
    compare("gmres", a, b, restart=3, callback_type="legacy", maxiter=5, slack=0)


@once
@pytest.mark.parametrize("name", NAMES)
def test_a_stencil_that_reuses_its_result_and_arguments_that_stay(name):
    out, b = ms.zeros(12), ms.arange(12.0)

    def stencil(x):
        out[...] = 4 * x
        out[1:] -= x[:-1]
        out[:-1] -= x[1:]
        return out

    identity = LinearOperator((12, 12), lambda x: x)
    x, info = getattr(linalg, name)(LinearOperator((12, 12), stencil), b, b, rtol=1e-10, M=identity)
    assert info == 0
    np.testing.assert_allclose(stencil(x).gather(), np.arange(12), atol=1e-8)
    assert_same(b, np.arange(12.0))


@pytest.mark.mpi
def test_one_rank_alone_solves_on_its_own_communicator():
    from mpi4py import MPI

    if ms.rank() == 0:
        a, b = system("cg", m=2, n=3)
        own = ms.shard(b, ms.Sharding(ms.make_mesh((1,), ("x",), comm=MPI.COMM_SELF), "x"))
        x, _ = linalg.cg(a, own, rtol=1e-12, M=sp.eye_array(6))
        np.testing.assert_allclose(a @ x.gather(), b)
        np.testing.assert_allclose(eigsh(a, 1, v0=own)[0], np.linalg.eigvalsh(a.toarray())[-1])


@once
def test_the_algebra_of_operators():
    class Doubling(LinearOperator):
        def __init__(self):
            super().__init__(float, (4, 4))

        def _matvec(self, x):
            return 2 * x

        _rmatvec = _matvec

    a, x = random_matrix((4, 3), complex, density=0.7), np.arange(6.0).reshape(3, 2)
    A, dense = csr_array(a), a.toarray()
    B = 1j * (Doubling() @ A) - A + LinearOperator((4, 3), matmat=A.dot, rmatmat=A.T.conj().dot) / 2
    dense = 2j * dense - dense / 2
    assert (B.shape, B.dtype) == ((4, 3), complex)
    assert_same(B @ x, dense @ x)
    assert_same((A.T @ B)(x[:, :1]), a.T @ dense @ x[:, :1])
    assert_same(B.H @ np.arange(4), dense.conj().T @ np.arange(4))
    assert_same(ms.arange(4) @ B, np.arange(4) @ dense)


def check_eigenpairs(a, A=None, M=None, atol=1e-9, **options):
    w, v = eigsh(a if A is None else A, M=M, **options)
    wanted = np.sort(scipys.eigsh(a.tocsc(), M=M, return_eigenvectors=False, **options))
    np.testing.assert_allclose(w, wanted, atol=atol, strict=True)
    v = v.gather()
    weighted = v if M is None else M @ v
    np.testing.assert_allclose(a @ v, weighted * w, atol=atol)
    if options.get("mode") != "buckling":
        np.testing.assert_allclose(v.conj().T @ weighted, np.eye(len(w)), atol=atol)


@pytest.mark.spmd(2, algorithms=[""])
def test_eigenpairs():
    a, _ = system("cg", np.complex64)
    check_eigenpairs(a, csr_array(a, sharding=uneven(20)), k=2, ncv=9, atol=1e-4)


@pytest.mark.slow
@pytest.mark.spmd(1, algorithms=[""], real=False)
@pytest.mark.parametrize(
    "options",
    [
        *({"which": which} for which in ("LM", "SM", "LA", "SA", "BE")),
        {"M": sp.diags_array(np.linspace(1, 2, 30)).tocsc()},
        {"sigma": 0.4},
        {"sigma": 0.4, "mode": "cayley", "M": sp.diags_array(np.linspace(1, 2, 30)).tocsc()},
        {"sigma": 0.4, "mode": "buckling"},
    ],
)
def test_each_kind_of_eigenproblem(options):
    a, _ = system("cg", m=6, n=5)
    check_eigenpairs(a - 3 * sp.eye_array(30) if "which" in options else a, k=3, **options)


@pytest.mark.slow
@pytest.mark.spmd(3, algorithms=[""], real=False)
def test_repeated_eigenvalues_with_no_more_products_than_arpack():
    a, counts, v0 = laplacian(sp, 12, 12), [], np.random.default_rng(0).random(144)
    for module, A in ((scipys, a), (linalg, csr_array(a))):
        calls = []
        counted = module.LinearOperator(a.shape, lambda x: calls.append(1) or A @ x, dtype=float)
        w = module.eigsh(counted, 4, which="SA", v0=v0, return_eigenvectors=False)
        np.testing.assert_allclose(np.sort(w), np.linalg.eigvalsh(a.toarray())[:4])
        counts.append(len(calls))
    assert counts[1] <= counts[0] + 5


@once
def test_eigenpairs_where_the_krylov_space_ends_early():
    w, v = eigsh(ms.sparse.diags_array([1.0, 1, 3, 3, 3, 0]), 4)
    np.testing.assert_allclose(w, [1, 3, 3, 3])
    np.testing.assert_allclose((v.T @ v).gather(), np.eye(4), atol=1e-14)


@once
def test_bad_input_raises_on_every_rank():
    a, b = system("cg")
    A, short = csr_array(a), LinearOperator((20, 20), lambda x: x[1:], dtype=float)
    for error, text, call in [
        (ValueError, "square", lambda: linalg.cg(np.ones((20, 3)), b)),
        (ValueError, "ravel", lambda: linalg.cg(A, b.reshape(4, 5))),
        (ValueError, "M must have", lambda: linalg.cg(A, b, M=np.eye(3))),
        (ValueError, "diags_array", lambda: linalg.cg(A, b, M=b)),
        (TypeError, "complex b", lambda: linalg.cg(A, b, M=1j * A)),
        (TypeError, "LinearOperator", lambda: linalg.cg(lambda x: x, b)),
        (TypeError, "SciPy's", lambda: linalg.cg(scipys.aslinearoperator(a), b)),
        (ValueError, "tolerances", lambda: linalg.bicgstab(A, b, atol=None)),
        (ValueError, "must give the shape", lambda: linalg.gmres(short, b)),
        (ValueError, "callback_type", lambda: linalg.gmres(A, b, callback_type="r")),
        (NotImplementedError, "rmatvec", lambda: short.H @ b),
        (ValueError, "k must be", lambda: eigsh(A, 20)),
        (ValueError, "length 0", lambda: eigsh(A, v0=0 * b)),
        (ValueError, "go with sigma", lambda: eigsh(A, OPinv=A)),
        (np.linalg.LinAlgError, "NaN", lambda: eigsh(A * np.nan)),
        (np.linalg.LinAlgError, "Give OPinv", lambda: eigsh(np.eye(3), 1, sigma=1)),
        (scipys.ArpackNoConvergence, "0 of 2", lambda: eigsh(A, 2, ncv=4, maxiter=1)),
    ]:
        with pytest.raises(error, match=text):
            call()


@once
@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e-25), ("f4", 1e22), ("f8", 1e-170)])
def test_eigenvalues_whose_squares_leave_the_range(dtype, scale):
    a = laplacian(sp, 3, 2)
    found = eigsh((a * scale).astype(dtype), 2, return_eigenvectors=False)
    np.testing.assert_allclose(found / scale, np.linalg.eigvalsh(a.toarray())[-2:], rtol=1e-5)


@once
@pytest.mark.slow
def test_a_shift_next_to_a_singular_matrix():
    a = sp.csgraph.laplacian(sp.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(40, 40)))
    wanted = np.linalg.eigvalsh(a.toarray())[:3]
    np.testing.assert_allclose(eigsh(a, 3, sigma=-1e-9)[0], wanted, atol=1e-7)


@once
def test_the_type_of_an_operator_with_large_factors():
    assert LinearOperator((4, 4), lambda v: 1000 * v).dtype == int
    assert linalg.aslinearoperator(np.eye(4, dtype="f4")).dtype == "f4"

"""The factorisations in panels, with the limits lowered so that small matrices take that way."""

from functools import partial

import numpy as np
import pytest
from support import draw
from support.controller import unchanged
from support.differential import assert_matches, check, peak, scattered
from support.jobs import output

import mpishard as ms
from mpishard import linalg as la
from mpishard.arrays.linalg import factors, large

EPS = np.finfo(float).eps
DTYPES = ["i8", "f4", "f8", "f8", ">f8", "c8", "c16", "c16"]
simulated = pytest.mark.spmd(algorithms=[""], real=False)
on_two = pytest.mark.spmd(2, algorithms=[""], real=False)
on_three = pytest.mark.spmd(3, algorithms=[""], real=False)


@pytest.fixture(autouse=True)
def in_panels(monkeypatch):
    monkeypatch.setattr(large, "LARGEST_WHOLE", 0)
    monkeypatch.setattr(factors, "REPLICATION_LIMIT", 0)


def matrix(rng, shape, dtype):
    real, imaginary = 5 * rng.standard_normal((2, *shape))
    return np.array(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def positive(a):
    return a @ np.conj(a).mT + 9 * np.eye(a.shape[-1], dtype=a.dtype)


def eigh(a, UPLO="L"):
    """What does not depend on the phases of the vectors."""
    w, v = la.eigh(a, UPLO)
    return w, v * w[..., None, :] @ np.conj(v).mT + 1


def svd(a, **options):
    u, s, vh = la.svd(a, **options)
    k = s.shape[-1]
    return s, u[..., :k] * s[..., None, :] @ vh[..., :k, :], np.conj(u).mT @ u, vh @ np.conj(vh).mT


# m is longer than n, and b and k are anything.
ROUTINES = [
    *[
        (la.solve, each)
        for each in ("nn n", "nn nk", "2nn nk", "nn bnk", "1nn bnk", "mn m", "nn m")
    ],
    *[(f, each) for f in (la.inv, la.det, la.slogdet) for each in ("nn", "2nn", "mn")],
    (lambda a: la.cholesky(positive(a)), "nn"),
    (lambda a: la.cholesky(np.triu(positive(a)), upper=True), "nn"),
    (lambda a: la.cholesky(-positive(a)), "nn"),
    (lambda a: la.slogdet(a * 0), "nn"),
    (lambda a: la.inv(a * 0), "nn"),
    *[(partial(eigh, UPLO=UPLO), "nn") for UPLO in "LUX"],
    *[(la.eigvalsh, each) for each in ("nn", "2nn", "nm")],
    *[
        (partial(la.qr, mode=mode), each)
        for mode in ("reduced", "r", "complete", "raw")
        for each in ("mn", "nm")
    ],
    *[(partial(svd, full_matrices=f), each) for f in (False, True) for each in ("mn", "nm")],
    (la.qr, "2mn"),
    (svd, "2nm"),
    (lambda a: svd(a + np.conj(a).T, hermitian=True), "nn"),
    *[(f, each) for f in (la.svdvals, la.pinv, la.cond) for each in ("mn", "nm")],
    (lambda a: (la.matrix_rank(a), la.cond(a * 0), la.cond(a, -2), la.norm(a, 2)), "nn"),
    *[(la.lstsq, each) for each in ("mn m", "nm nk", "nn n")],
]


def compare(rng, routines, lengths):
    for function, shapes in routines:
        n, dtype = draw.pick(rng, lengths), draw.pick(rng, DTYPES)
        drawn = {"n": n, "m": n + 3, "b": draw.pick(rng, [0, 2]), "k": draw.pick(rng, [0, 1, 7])}
        arrays = [matrix(rng, [int(drawn.get(n, n)) for n in w], dtype) for w in shapes.split()]
        check(rng, function, *arrays, rtol=1e-3 if dtype in ("f4", "c8") else 1e-9)


@simulated
def test_routines_are_numpys(ranks):
    share = ROUTINES[[1, 2, 3, 4, 6].index(ranks) :: 5] if draw.ROUNDS == 1 else ROUTINES
    compare(np.random.default_rng(ranks), share * (draw.ROUNDS // 5 + 1), [2, 5, 9])


@pytest.mark.slow
@pytest.mark.spmd(1, 2, algorithms=[""], real=False)
def test_routines_are_numpys_in_wider_panels(ranks):
    compare(np.random.default_rng(ranks), ROUTINES, [1, 37, 50])


def with_spectrum(rng, values, dtype="f8"):
    q = np.linalg.qr(matrix(rng, [len(values)] * 2, dtype))[0]
    return q * values @ q.conj().T


def hard_matrices(n):
    rng, beside = np.random.default_rng(n), np.eye(n, k=1) + np.eye(n, k=-1)
    wilkinson = np.diag(abs(np.arange(n) % 11 - 5.0))
    glue = np.where(np.arange(n - 1) % 11 == 10, 1e-9, 1)
    return {
        "graded": with_spectrum(rng, np.logspace(0, -18, n), "c16"),
        "repeated": with_spectrum(rng, np.arange(n) % 3 - 1.0),
        "clustered": with_spectrum(rng, 1 + 1e-14 * np.arange(n)),
        "glued": wilkinson + np.diag(glue, 1) + np.diag(glue, -1),
        "laplacian": 2 * np.eye(n) - beside,
        "hilbert": 1 / (1 + np.add.outer(np.arange(n), np.arange(n))),
        "ones": np.ones((n, n)),
        "identity": np.eye(n),
        "zero": np.zeros((n, n)),
        "huge": with_spectrum(rng, rng.random(n)) * 1e200,
        "tiny": with_spectrum(rng, rng.random(n)) * 1e-200,
    }


def errors(a, x):
    """Residuals and losses of orthogonality, for the factors of `x`, which holds `a`."""
    found = [*la.eigh(x), *la.svd(x), *la.qr(x)]
    w, z, u, s, vh, q, r = (each if x is a else each.gather() for each in found)
    assert (np.diff(w) >= 0).all()
    assert (np.diff(s, append=0) <= 0).all()
    residuals = a @ z - z * w, u * s @ vh - a, q @ r - a
    losses = [each.conj().T @ each - np.eye(len(a)) for each in (z, u, vh, q)]
    return np.array([la.norm(e, 2) for e in (*(e / (s[0] or 1) for e in residuals), *losses)])


def assert_as_accurate_as_lapack(name, n):
    a = hard_matrices(n)[name]
    np.testing.assert_array_less(errors(a, ms.shard(a)), 4 * np.maximum(errors(a, a), 8 * EPS))


@pytest.mark.spmd(2, algorithms=[""])
@pytest.mark.parametrize("name", ["graded", "repeated", "glued", "zero"])
def test_hard_spectra_are_as_accurate_as_lapacks(name):
    assert_as_accurate_as_lapack(name, 35)


@pytest.mark.slow
@on_three
@pytest.mark.parametrize("name", hard_matrices(2))
def test_longer_hard_spectra_are_as_accurate_as_lapacks(name):
    assert_as_accurate_as_lapack(name, 125)


@pytest.mark.spmd(3, algorithms=[""])
def test_ill_conditioned_systems_have_lapacks_residuals():
    rng = np.random.default_rng(0)
    definite = with_spectrum(rng, np.logspace(0, -13, 50), "c16")
    factor = la.cholesky(scattered(rng, definite)).gather()
    assert la.norm(factor @ factor.conj().T - definite, 2) < 4 * EPS
    a, b = definite * (1 - np.eye(50))[::-1] * np.logspace(0, -13, 50), rng.random(50)
    ours, lapacks = la.solve(scattered(rng, a), b).gather(), la.solve(a, b)
    backward = [la.norm(a @ x - b) / la.norm(x) for x in (ours, lapacks)]
    assert backward[0] < 4 * max(backward[1], EPS * la.norm(a, 2))
    swap = np.eye(50)[::-1]
    assert_matches(la.solve(ms.shard(swap), b), b[::-1])
    assert la.det(ms.shard(swap)) == -1


@pytest.mark.spmd(2)
def test_every_rank_learns_of_a_bad_matrix_and_goes_on():
    a = np.eye(6)
    a[5, 5] = 0
    for function in (la.cholesky, la.inv, partial(la.solve, b=a[0])):
        with pytest.raises(la.LinAlgError, match=r"Singular|not positive definite"):
            function(ms.shard(a))
    for a[4, 3] in (np.nan, np.inf):
        for function in (la.eigh, la.eigvalsh, la.svd, la.svdvals):
            with pytest.raises(la.LinAlgError, match="NaN or an infinity"):
                function(ms.shard(a))
    a[4, 3], a[5, 5] = np.nan, 1
    with np.errstate(all="raise"):
        assert np.isnan(la.solve(ms.shard(a), a[0]).gather()).any()
    assert_matches(la.cholesky(ms.shard(a.T)), np.eye(6))
    assert_matches(la.eigvalsh(ms.shard(a), "U"), np.ones(6))


@on_two
def test_solve_and_cholesky_need_three_blocks():
    a = ms.shard(np.eye(1024) + 1)
    block = a.local.nbytes
    la.solve(a[:9, :9], a[0, :9])  # SciPy's import does not count.
    assert peak(lambda: la.solve(a, a[0])) < 2 * block
    assert peak(lambda: la.cholesky(a)) < 3 * block


def all_of_them(a):
    solved = la.solve(a, a[0]), la.inv(a), la.cholesky(a)
    return *solved, *la.slogdet(a), *la.qr(a), *eigh(a), *svd(a)


@on_two
def test_a_saved_program_runs_them_and_lists_what_a_profile_shows():
    a = positive(matrix(np.random.default_rng(0), (7, 7), "c16"))
    lowered = ms.jit(all_of_them).lower(x := ms.shard(a))
    program = ms.Program.from_json(lowered.to_json())
    with ms.profile() as profile:
        found = program(x)
    assert [event.op for event in profile.events] == [step.op for step in program.collectives]
    assert_matches(found, all_of_them(a), 1e-9)


@pytest.mark.slow
def test_a_script_leaves_a_large_matrix_on_the_ranks(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import numpy as np\n"
        "import mpishard as ms\n"
        "a = np.ones((3000, 3000)) + np.eye(3000)\n"
        "with ms.profile() as profile:\n"
        "    x, factor = np.linalg.solve(a, a[7]), np.linalg.cholesky(a)\n"
        "print(x.argmax(), round(factor[0, 0] ** 2), [e.op for e in profile.events].count('exchange'))\n"
    )
    assert output(unchanged(2, script)).split() == ["7", "2", "2"]


@on_two
def test_a_stack_too_short_for_the_ranks_and_an_infinite_pivot():
    stack = ms.shard(np.eye(4)[None], ms.Sharding(ms.make_mesh((-1,), ("x",)), "x"))
    assert large.is_large(stack)
    assert_matches(la.cholesky(4 * stack), 2 * np.eye(4)[None])
    assert la.det(ms.shard(np.diag([1, 2, -np.inf]))) == -np.inf

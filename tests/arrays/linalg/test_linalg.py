from functools import partial

import numpy as np
import pytest
from support import draw
from support.differential import assert_matches, check, peak, received, scattered
from support.versions import has_numpy

import mpishard as ms
from mpishard import linalg as la
from mpishard.arrays.linalg import factors

MIB = 1 << 20
DTYPES = ["i8", "f4", "f8", "f8", ">f8", "c8", "c16"]
ORDS = [None, "fro", "nuc", np.inf, -np.inf, 0, 1, -1, 2, -2, 3, 0.5]
simulated = pytest.mark.spmd(algorithms=[""], real=False)
on_four = pytest.mark.spmd(4, algorithms=[""], real=False)


def svd(a, **options):
    """What does not depend on the signs of singular vectors."""
    found = la.svd(a, **options)
    k = found.S.shape[-1]
    return found.S, found.U[..., :k] * found.S[..., None, :] @ found.Vh[..., :k, :], found.U * 0


def positive(a):
    return a @ np.conj(a).mT + np.eye(a.shape[-1], dtype=a.dtype)


def deficient(a):
    return a[:, :1] @ a[:1].astype("c16" if a.dtype.kind == "c" else "f8")


# m is long, n short, and b and k anything.
ROUTINES = [
    *[(la.solve, each) for each in ("nn n", "nn nk", "bnn nk", "nn bnk", "bnn n", "mn m", "nn m")],
    (lambda a, b: la.solve(a * 0, b), "bnn n"),
    *[(f, each) for f in (la.inv, la.det, la.slogdet) for each in ("nn", "bnn", "mn")],
    (lambda a: la.slogdet(a).logabsdet, "nn"),
    (la.inv, "n"),
    (lambda a: la.cholesky(positive(a)), "bnn"),
    (lambda a: la.cholesky(positive(a), upper=True), "nn"),
    (lambda a: la.cholesky(-positive(a)), "nn"),
    (lambda a: la.eigh(a, "U").eigenvectors, "bnn"),
    (la.eigvalsh, "nn"),
    *[(f, each) for f in (la.eig, la.eigvals) for each in ("22", "bnn")],
    *[
        (partial(la.qr, mode=mode), each)
        for mode in ("reduced", "r", "complete")
        for each in ("mn", "nm", "bmn")
    ],
    (partial(la.qr, mode="raw"), "mn"),
    *[(partial(svd, full_matrices=f), each) for f in (0, 1) for each in ("mn", "nm", "bnm")],
    (partial(svd, hermitian=True), "nn"),
    *[
        (f, each)
        for f in (la.svdvals, la.pinv, la.matrix_rank, la.cond)
        for each in ("mn", "nm", "bmn", "n")
    ],
    (partial(la.cond, p=1), "bnn"),
    (partial(la.cond, p="fro"), "mn"),
    (lambda a: la.matrix_rank(deficient(a), rtol=1e-9), "m3"),
    (lambda a: la.matrix_rank(a, [20.1, 1e-3]), "2mn"),
    (lambda a: la.pinv(deficient(a), rtol=1e-9), "m3"),
    *[(la.lstsq, each) for each in ("mn m", "mn mk", "nm n", "nn nk", "mn n")],
    (lambda a, b: la.lstsq(deficient(a), b, 1e-9), "m3 m"),
    (lambda x, y: np.polyfit(x, y, 2), "m m"),
    (lambda x, y: np.polyfit(x, y, 1, full=True), "m m2"),
    (lambda x, y, w: np.polyfit(x, y, 1, w=abs(w) + 1, cov=True), "m m m"),
    (lambda x, y: np.polyfit(x, y, 1, cov="unscaled"), "m m2"),
    (lambda x, y: np.polyfit(x, y, 1), "m n"),
    (la.tensorsolve, "236 23"),
    (partial(la.tensorsolve, axes=(0,)), "623 23"),
    (la.tensorinv, "2332"),
]


def matrix(rng, shape, dtype):
    real, imaginary = 30 * rng.standard_normal((2, *shape))
    return np.array(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


@simulated
def test_routines_are_numpys(ranks):
    rng = np.random.default_rng(ranks)
    share = ROUTINES[[1, 2, 3, 4, 6].index(ranks) :: 5]
    for function, shapes in share if draw.ROUNDS == 1 else ROUTINES * (draw.ROUNDS // 5 + 1):
        choices = {"m": [8, 11, 23], "n": [0, 1, 2, 3, 3, 4, 4], "b": [0, 1, 3, 5], "k": [1, 2, 7]}
        drawn = {name: draw.pick(rng, lengths) for name, lengths in choices.items()}
        dtype = draw.pick(rng, DTYPES)
        arrays = [matrix(rng, [int(drawn.get(n, n)) for n in w], dtype) for w in shapes.split()]
        check(rng, function, *arrays, rtol=1e-3 if dtype in ("f4", "c8") else 1e-9)


@simulated
def test_norms_are_numpys(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(6 * draw.ROUNDS):
        shape = [draw.pick(rng, [1, 2, 3, 5, 7]) for _ in range(draw.pick(rng, [0, 1, 2, 2, 3, 3]))]
        options = {"ord": draw.pick(rng, ORDS), "keepdims": bool(rng.integers(2))}
        function = draw.pick(rng, [la.norm, la.norm, la.vector_norm, la.matrix_norm])
        if function is not la.matrix_norm:
            options["axis"] = draw.pick(rng, [None, None, 0, -1, (1, 0), (0, -1)])
        a = matrix(rng, shape, draw.pick(rng, DTYPES))
        check(rng, partial(function, **options), a, rtol=1e-5 if a.dtype.char in "fF" else 1e-12)


@pytest.mark.spmd(3, 6, algorithms=[""])
def test_a_tree_of_triangles_gives_lapacks_factors(ranks, monkeypatch):
    if ms.make_mesh((-1,), ("x",)).comm is not None or ms.rank() == 0:
        monkeypatch.setattr(factors, "_STACK_BYTES", 0)
    ms.barrier()
    rng = np.random.default_rng(ranks)
    for shape in [(40, 3), (17, 5)] * draw.ROUNDS:
        a = matrix(rng, shape, draw.pick(rng, ["f8", "c16"]))
        for x in (ms.shard(a), scattered(rng, a)):
            assert_matches(la.qr(x), la.qr(a), 1e-12)


@on_four
def test_q_is_orthogonal_however_ill_conditioned_the_matrix(ranks):
    for a in (np.vander(np.linspace(0, 1, 50), 20), np.zeros((9, 4)), np.ones((30, 4))):
        q, r = (each.gather() for each in la.qr(ms.shard(a)))
        np.testing.assert_allclose(q.T @ q, np.eye(len(r)), atol=1e-14)
        np.testing.assert_allclose(q @ r, a, atol=1e-13)


@on_four
def test_a_tall_matrix_stays_where_it_is(ranks):
    t = ms.shard(np.broadcast_to(np.eye(16), (1 << 13, 16, 16)).reshape(-1, 16))
    found = []
    blocks = 3.2 + 2 * has_numpy("2.5.0")  # Since then, tracemalloc sees LAPACK's two copies too.
    assert peak(lambda: found.append(received(lambda: found.append(la.qr(t))))) < blocks * 4 * MIB
    (q, _), moved = found
    assert q.sharding == t.sharding
    assert moved <= 4 * 16 * 16 * 8
    short = t[::17]
    assert received(lambda: la.lstsq(short, short[:, 0])) < 6 * 16 * 16 * 8
    assert received(lambda: la.svd(short.T, full_matrices=False)) < 6 * 16 * 16 * 8
    assert peak(lambda: la.norm(t)) < MIB / 4


@on_four
def test_stacks_and_right_hand_sides_stay_split(ranks):
    mesh = ms.make_mesh((-1,), ("x",))
    stack = ms.shard(np.broadcast_to(np.eye(3), (40, 3, 3)), ms.Sharding(mesh, "x"))
    sides = ms.ones((4, 1000), sharding=ms.Sharding(mesh, None, "x"))
    a = ms.shard(np.eye(4), ms.Sharding(mesh, "x"))
    assert received(lambda: la.eigh(stack)) == 0
    assert 0 < received(lambda: la.solve(a, sides)) < a.nbytes
    assert la.solve(a, sides).sharding == sides.sharding
    stack[37] = 0
    with pytest.raises(la.LinAlgError):
        la.inv(stack)


@on_four
def test_what_is_too_large_to_replicate_raises(ranks):
    square, thin = ms.empty((4000, 4000)), ms.empty((4000, 2))
    for name, call in [
        ("eig", lambda: la.eig(square[None])),
        ("cond", lambda: la.cond(square, 1)),
        ("qr", lambda: la.qr(ms.empty((60000, 200)), "complete")),
        ("svd.*\n.*full_matrices=False", lambda: la.svd(thin)),
    ]:
        with pytest.raises(TypeError, match=f"numpy.linalg.{name}"):
            call()


def test_the_module_has_numpys_names():
    assert la.__all__ == sorted(np.linalg.__all__)

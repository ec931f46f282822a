import operator

import numpy as np
import pytest
from support import draw
from support.differential import assert_matches, check, peak, received
from support.versions import calls_deprecated

import mpishard as ms
from mpishard.ops.linalg import panels

MIB = 1 << 20
DTYPES = ["?", "i1", "u2", ">i4", "i8", "f4", "f8", "f8", ">f8", "c8", "c16"]
simulated = pytest.mark.spmd(algorithms=[""], real=False)
on_four = pytest.mark.spmd(4, algorithms=[""], real=False)


def into(function, shape):
    """The function with out=, which is the last array."""
    return lambda *arrays: function(*arrays[:-1], out=arrays[-1]) is arrays[-1], shape


# Each letter is a drawn length, and a digit is that length.
PRODUCTS = [
    *[
        (operator.matmul, shapes)
        for shapes in (
            "ik kj",
            "k kj",
            "ik k",
            "k k",
            "bik kj",
            "ik bkj",
            "b1ik ckj",
            "ik lj",
            " k",
        )
    ],
    (operator.imatmul, "ik kk"),
    (lambda a: a.T @ a, "ik"),
    (lambda a: np.ones((3, len(a)), "f4") @ a, "ik"),
    (lambda a: a @ ([1] * a.shape[1]), "ik"),
    (lambda a, b: np.matmul(a, b, dtype="c16"), "ik kj"),
    (lambda a, b: np.matmul(a, b, axes=[(2, 0), (0, 1), (0, 2)]), "kbi kj"),
    into(np.matmul, "ik kj ij"),
    into(np.dot, "ik kj ij"),
    *[(np.dot, shapes) for shapes in ("ik kj", "bik ckj", "k k", " ij", "k bkj", "1 k")],
    (lambda a, b: a.dot(b), "ik k"),
    *[(np.vdot, shapes) for shapes in ("k k", "ij ij", "ij ji", " ")],
    *[(np.inner, shapes) for shapes in ("ik jk", "k k", "i ")],
    *[(np.outer, shapes) for shapes in ("i j", "ik j")],
    *[(np.linalg.outer, shapes) for shapes in ("i j", "ik j")],
    *[(np.tensordot, shapes) for shapes in ("ikl klj", "kl kl")],
    (lambda a, b: np.tensordot(a, b, ([2, 0], [0, -1])), "lik kjl"),
    (lambda a, b: np.linalg.tensordot(a, b, axes=0), "i jk"),
    (np.vecdot, "bik 1k"),
    (lambda a, b: np.vecdot(a, b, axis=0, keepdims=True), "ki k"),
    (lambda a, b: np.linalg.vecdot(a, b, axis=-2), "bki ki"),
    *([(np.matvec, "bik k"), (np.vecmat, "bk kj")] if hasattr(np, "matvec") else []),
    *[(np.kron, shapes) for shapes in ("ij kl", "i jk", " i")],
    *[(np.cross, shapes) for shapes in ("i3 i3", "3 3", "i13 j3", "i4 i4")],
    (lambda a, b: np.cross(a, b, 0, 1, 0), "3i i3"),
    (lambda a, b: np.linalg.cross(a, b, axis=0), "3i 3i"),
    *[
        (lambda *chain: np.linalg.multi_dot(chain), shapes)
        for shapes in ("ij jk kl", "i ij jk k", "ij jk k", "ij jk")
    ],
    *[(lambda a, n=n: np.linalg.matrix_power(a, n), "bii") for n in (0, 1, 5)],
    (lambda a: np.linalg.matrix_power(a, 2), "ij"),
    (lambda a, b: np.einsum(a, [30, ..., 1], b, [1, 2]), "ibk kj"),
    (lambda a, b: np.einsum(a, [0, 1], b, [1, 2], [2, 0]), "ik kj"),
    (lambda a, b: np.einsum("ik,k", a, b, dtype="c16"), "ik k"),
    (lambda a, b, c: np.einsum("ij,jk,kl", a, b, c, optimize=True), "ij jk kl"),
    (lambda a, b, c: np.einsum_path("ij,jk,kl", a, b, c)[0][1:] == [(0, 1)], "ij jk kl"),
    into(lambda *arrays, out: np.einsum("ik,kj", *arrays, out=out), "ik kj ij"),
    (lambda a: np.einsum("ij->ji", a).__setitem__(slice(1), 1), "ij"),
    *[
        (lambda *arrays, text=text: np.einsum(text, *arrays), shapes)
        for text, shapes in [
            ("ii", "ii"),
            ("iij->ji", "iij"),
            ("ii", "ij"),
            ("...k, ...k", "b1k ik"),
            ("Ba...->...a", "ijkl"),
            ("ik,kj->ij", "i1 kj"),
            ("ik,kj->il", "ik kj"),
            ("ik,kj", "ik lj"),
        ]
    ],
]


def numbers(rng, shape, dtype):
    """Small whole numbers, of which sums and products are exact in any order."""
    real, imaginary = rng.integers(-2, 3, (2, *shape))
    return np.array(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def operands(rng, shapes, lengths=(0, 1, 2, 3, 3, 4, 5, 5, 7, 7)):
    drawn = {name: draw.pick(rng, lengths) for name in "bcijkl"}
    dtypes = [draw.pick(rng, DTYPES)] * 3 + [draw.pick(rng, DTYPES)]
    return [
        numbers(rng, [int(drawn.get(name, name)) for name in word], draw.pick(rng, dtypes))
        for word in shapes.split(" ")
    ]


def check_some_einsum(rng, **options):
    count = draw.pick(rng, [1, 2, 2, 2, 3])
    words = ["".join(rng.permutation(list("bijkl"))[: rng.integers(4)]) for _ in range(count)]
    result = "".join(name for name in rng.permutation(sorted({*"".join(words)})) if rng.integers(3))
    text = f"{','.join(words)}->{result}"
    arrays = operands(rng, " ".join(words), **options)
    check(rng, lambda *each: np.einsum(text, *each), *arrays)


@simulated
@calls_deprecated("numpy.dot received")
def test_products_are_numpys(ranks):
    rng = np.random.default_rng(ranks)
    share = PRODUCTS[[1, 2, 3, 4, 6].index(ranks) :: 5]
    for function, shapes in share if draw.ROUNDS == 1 else PRODUCTS * (draw.ROUNDS // 5 + 1):
        check(rng, function, *operands(rng, shapes), rtol=1e-12)


@pytest.mark.spmd(2, 3, algorithms=[""])
def test_any_einsum_is_numpys(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(10 * draw.ROUNDS):
        check_some_einsum(rng)


@pytest.mark.spmd(4, 6, algorithms=[""])
def test_panels_change_no_value(ranks, monkeypatch):
    if ms.make_mesh((-1,), ("x",)).comm is not None or ms.rank() == 0:
        monkeypatch.setattr(panels, "_SMALL_RESULT", 0)
        monkeypatch.setattr(panels, "_LEAST_PANEL", 1)
    ms.barrier()
    rng = np.random.default_rng(ranks)
    for _ in range(2 * draw.ROUNDS):
        shapes = draw.pick(rng, ["ik kj", "ik kj", "bik 1kj"])
        check(rng, np.matmul, *operands(rng, shapes, lengths=(7, 8, 9)))
        check_some_einsum(rng, lengths=(1, 6, 7, 8))


def steps_of(action):
    with ms.profile() as profile:
        action()
    return [event.op for event in profile.events]


@on_four
def test_only_small_operands_move(ranks):
    rows = ms.Sharding(ms.make_mesh((-1,), ("x",)), "x")
    t, v, centres = (ms.ones(shape, sharding=rows) for shape in [(1 << 17, 16), (16,), (8, 16)])
    assert 0 < received(lambda: t.T @ t) <= 3 * 16 * 16 * 8
    assert 0 < received(lambda: t @ v) < v.nbytes
    assert 0 < received(lambda: t @ centres.T) < centres.nbytes
    assert (t @ v).sharding == (t @ centres.T).sharding == rows
    assert received(lambda: np.einsum("ij,ij->i", t, t)) == 0


@on_four
def test_a_tensor_parallel_network_reduces_once(ranks):
    mesh, rng = ms.make_mesh((-1,), ("x",)), np.random.default_rng(0)
    x, a, b = (numbers(rng, shape, "f8") for shape in [(64, 32), (32, 128), (128, 32)])
    w1, w2 = ms.shard(a, ms.Sharding(mesh, None, "x")), ms.shard(b, ms.Sharding(mesh, "x"))
    for batch in (x, ms.shard(x, ms.Sharding(mesh))):
        assert steps_of(lambda: np.maximum(batch @ w1, 0) @ w2) == ["all_reduce"]
    assert_matches(np.maximum(x @ w1, 0) @ w2, np.maximum(x @ a, 0) @ b)


@on_four
@pytest.mark.parametrize("layouts", ["rows rows", "tiles tiles", "columns rows"])
def test_a_large_product_needs_two_blocks_beyond_its_result(ranks, layouts):
    mesh, n = ms.make_mesh((2, 2), ("x", "y")), 1448
    axes = {"rows": [("x", "y")], "columns": [None, ("x", "y")], "tiles": ["x", "y"]}
    a, b = (ms.ones((n, n), sharding=ms.Sharding(mesh, *axes[each])) for each in layouts.split())
    products = []
    assert peak(lambda: products.append(a @ b)) < 3.1 * 4 * MIB
    assert products[0].local.size == n * n // 4
    assert (products[0].local == n).all()


@pytest.mark.spmd(2, algorithms=[""], real=False)
@pytest.mark.parametrize("shapes", [[(3, 4), (4, 5), (5,)], [(4,), (4, 5), (5, 6)]], ids=str)
def test_a_chain_of_bools_and_numbers_is_multiplied_in_numpys_order(shapes):
    for dtypes in ("d??", "??d"):
        chain = map(np.ones, shapes, dtypes)
        check(np.random.default_rng(0), lambda *each: np.linalg.multi_dot(each), *chain)

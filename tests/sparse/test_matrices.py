import numpy as np
import pytest
import scipy.sparse as sp
from support.sparse import assert_same, laplacian, layouts, random_matrix, uneven

import mpishard as ms
from mpishard.sparse import csr_array, diags_array, eye_array, kron

once = pytest.mark.spmd(3, algorithms=[""], real=False)


@pytest.mark.spmd
def test_a_product_has_scipys_bits():
    rng = np.random.default_rng(0)
    a, x = random_matrix((13, 13)) * rng.random((13, 13)), rng.random((13, 2))
    A = csr_array(a, sharding=uneven(13))
    assert (A.shape, A.dtype, A.nnz, A.sharding) == (a.shape, a.dtype, a.nnz, uneven(13))
    assert_same(A @ ms.shard(x[:, 0]), a.tocsr() @ x[:, 0])
    assert_same(A @ x, a.tocsr() @ x)


def check_layouts(shape, dtype, other):
    a = random_matrix(shape, dtype)
    x, y = (random_matrix((n, 3), other, density=1).toarray() for n in shape[::-1])
    for sharding in layouts(shape[0]):
        A = csr_array(a, sharding=sharding)
        assert_same(A @ ms.shard(x, ms.Sharding(sharding.mesh, None, "x")), a @ x)
        assert_same(ms.shard(y[:, 0], ms.Sharding(sharding.mesh, halo=1)) @ A, y[:, 0] @ a)
        assert_same(A.toarray(), a.toarray())


@pytest.mark.spmd(4, algorithms=[""])
def test_a_rectangular_matrix_in_every_layout():
    check_layouts((7, 11), np.complex64, np.float32)


@pytest.mark.slow
@pytest.mark.spmd(1, 2, 3, 6, algorithms=[""], real=False)
@pytest.mark.parametrize(
    ("shape", "dtype", "other"), [((9, 2), "f4", "c16"), ((0, 4), "f8", "i1"), ((5, 5), "i2", "?")]
)
def test_other_shapes_and_types_in_every_layout(shape, dtype, other):
    check_layouts(shape, dtype, other)


@pytest.mark.spmd(1, 2, 6, algorithms=[""])
def test_duplicates_add_up_wherever_they_lie():
    rng = np.random.default_rng(0)
    values, rows, columns = rng.integers(0, [[9], [5], [7]], (3, 60))
    wanted = sp.csr_array((values, (rows, columns)))
    first, _, replicas, _ = layouts(60)
    A = csr_array((ms.shard(values, first), (ms.shard(rows, replicas), columns)))
    assert_same(A, wanted)
    assert A.nnz == wanted.nnz


@once
def test_the_other_ways_to_make_one():
    a = random_matrix((5, 7))
    for given in (a.toarray(), ms.shard(a.toarray()), sp.csc_matrix(a), csr_array(a)):
        assert_same(csr_array(given), a)
    assert_same(csr_array((a.data, a.indices, ms.shard(a.indptr)), a.shape, "f4"), a.astype("f4"))
    assert_same(csr_array((2, 3)) @ [1, 2, 3], np.zeros(2))
    assert (csr_array(a).gather(root=1) is None) == (ms.rank() != 1)


EXPRESSIONS = [
    lambda A, B: A + B,
    lambda A, B: 2 * A.T - B.T.conj() / 4,
    lambda A, B: sum([A, abs(-A)]).astype("f4"),
    lambda A, B: A.T @ B,
    lambda A, B: (A - A).T @ B,
    lambda A, B: random_matrix((2, 5)) @ B,
    lambda A, B: A - random_matrix((5, 7), "u1"),
    lambda A, B: np.arange(7) * A * np.arange(5)[:, None] * np.float32(2),
    lambda A, B: np.ones((5, 7)) - A,
    lambda A, B: np.ones((2, 5)) @ B,
    lambda A, B: A.sum(0) * A.sum() + A.sum(axis=-1) @ A,
    lambda A, B: np.concatenate([B.diagonal(k) for k in (0, 3, -2, 9, -6)]),
]


def check_expressions(sharding):
    a, b = random_matrix((5, 7), density=0.5), random_matrix((5, 7), complex, seed=1)
    A, B = csr_array(a, sharding=sharding), csr_array(b)
    for expression in EXPRESSIONS:
        assert_same(expression(A, B), expression(a, b))
    assert ((A - A).nnz, (A + B).nnz) == (0, (a + b).nnz)


@pytest.mark.spmd(2, algorithms=[""])
def test_arithmetic():
    check_expressions(uneven(5))


@pytest.mark.slow
@pytest.mark.spmd(1, 3, 4, 6, algorithms=[""], real=False)
def test_arithmetic_in_other_layouts(ranks):
    check_expressions(layouts(5)[ranks % 4])


@pytest.mark.spmd(4, algorithms=[""])
def test_matrices_from_their_structure():
    v, a = np.arange(1.0, 7), random_matrix((3, 4), "c8")
    assert_same(diags_array(ms.shard(v), offsets=-1), sp.diags_array(v, offsets=-1))
    options = {"offsets": [0, 2, -3], "shape": (4, 6), "dtype": "f4"}
    assert_same(diags_array([v, 2, [5]], **options), sp.diags_array([v, [2], [5]], **options))
    assert_same(eye_array(3, 5, k=3, dtype=int), sp.eye_array(3, 5, k=3, dtype=int))
    assert_same(kron(a, v.reshape(2, 3), sharding=uneven(6)), sp.kron(a, v.reshape(2, 3)))
    A, wanted = laplacian(ms.sparse, 5, 3), laplacian(sp, 5, 3)
    assert_same(A, wanted)
    assert A.nnz == wanted.nnz


@pytest.mark.spmd(4, algorithms=[""])
def test_only_what_a_rank_needs_travels():
    line = diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(100, 100))
    with ms.profile() as building:
        A = kron(line, eye_array(50))
    assert sum(each.bytes_received for each in building.events) < A.nnz
    x, neighbours = ms.arange(5000.0), 1 if ms.rank() in (0, 3) else 2
    with ms.profile() as profile:
        A @ x
    assert [(e.op, e.bytes_received) for e in profile.events] == [("exchange", neighbours * 400)]
    corner = csr_array(([1.0], ([0], [4999])), shape=(5000, 5000))
    with ms.profile() as profile:
        corner @ x
    assert [each.bytes_received for each in profile.events] == [0 if ms.rank() else 8]


@pytest.mark.filterwarnings("default::RuntimeWarning")  # As errors, they let nothing wait.
@once
def test_under_jit():
    a, x = random_matrix((7, 7)), np.arange(7.0)
    A = csr_array(a)
    assert_same(
        ms.jit(lambda x: (2 * csr_array(a) + A).T @ (x + 1))(ms.shard(x)), 3 * a.T @ (x + 1)
    )
    program = ms.jit(lambda x: A @ (A @ x + 1)).lower(ms.shard(x))
    assert [step.op for step in program.collectives] == ["exchange"] * 2
    assert_same(program(ms.shard(x)), a @ (a @ x + 1))


@once
def test_bad_input_raises_on_every_rank():
    A, index = eye_array(4), ms.arange(4)
    for error, text, call in [
        (ValueError, "lies in column 3", lambda: csr_array((index, (index, index)), (4, 3))),
        (ValueError, "lies in row -1", lambda: csr_array((index, (index - 1, index)), (4, 4))),
        (ValueError, "hold integers", lambda: csr_array((index, (index / 1, index)))),
        (ValueError, "of one shape", lambda: csr_array((index[1:], (index, index)))),
        (ValueError, "two dimensions", lambda: csr_array(index)),
        (ValueError, "has the shape", lambda: csr_array(A, (5, 5))),
        (
            ValueError,
            "by rows alone",
            lambda: eye_array(4, sharding=ms.Sharding(A.mesh, None, "x")),
        ),
        (TypeError, "cannot hold float16", lambda: A.astype("f2")),
        (ValueError, "do not fit", lambda: A @ np.ones(3)),
        (ValueError, "cannot be added", lambda: A + eye_array(3)),
        (ValueError, "cannot be scaled", lambda: A * np.ones(3)),
        (NotImplementedError, "would fill it", lambda: A + 1),
        (TypeError, "Write @", lambda: A * A),
        (ValueError, "has 4 elements", lambda: diags_array([1, 2], shape=(4, 4))),
        (ValueError, "of its own", lambda: diags_array([1, 2], offsets=[0, 0], shape=(4, 4))),
        (ValueError, "no diagonal", lambda: eye_array(4, k=5)),
        (ValueError, "always 'csr'", lambda: kron(A, A, "dia")),
    ]:
        with pytest.raises(error, match=text):
            call()


@once
def test_scipys_other_members():
    a = random_matrix((5, 4), complex).tocsr()
    A = csr_array(a, copy=True)
    for member in (lambda m: m.real, lambda m: m.imag, lambda m: m.conjugate().multiply(2)):
        assert_same(member(A).todense(), member(a).todense())
    np.testing.assert_allclose([A.trace(1), A.mean()], [a.trace(1), a.mean()])
    np.testing.assert_allclose(A.mean(0).gather(), a.mean(0))
    with pytest.raises(ms.ShardingError, match=r"ms\.sparse\.csr_array"):
        ms.ones(5) @ a

import operator

import numpy as np
import pytest
from support import draw
from support.differential import assert_matches, check
from support.versions import mixes_times_and_integers

import mpishard as ms

UFUNCS = sorted(
    {each for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature},
    key=lambda ufunc: ufunc.__name__,
)
NUMBERS = ["?", "i1", "u2", "i8", "f2", "f4", "f8", ">f8", "c16", "m8[s]"]


def operands(rng, count):
    shape = draw.shape(rng)
    shapes = [
        tuple(1 if rng.random() < 0.2 else n for n in shape[draw.pick(rng, [0, 0, 1]) :])
        for _ in range(count)
    ]
    return shape, [draw.array(rng, each, draw.pick(rng, NUMBERS)) for each in shapes]


@pytest.mark.spmd(algorithms=[""], real=False)
@mixes_times_and_integers
def test_every_ufunc(ranks):
    rng = np.random.default_rng(ranks)
    for ufunc in UFUNCS[ranks % 2 :: 2] * draw.ROUNDS:
        check(rng, ufunc, *operands(rng, ufunc.nin)[1], rtol=1e-14)


@pytest.mark.spmd
@mixes_times_and_integers
def test_out_where_and_dtype(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(6 * draw.ROUNDS):
        shape, (a, b) = operands(rng, 2)
        out, mask = draw.array(rng, shape, "f8"), draw.array(rng, shape[1:], "?")
        check(rng, lambda a, b, o, m: np.add(a, b, out=o, where=m) is o, a, b, out, mask)
        check(rng, lambda a, o: np.multiply(a, b, o, dtype="f4"), a, out)
        check(rng, lambda a, o: np.divmod(a, 7, out=(None, o)), out + 1, out)
        check(rng, np.subtract.outer, a, mask)


@pytest.mark.spmd(algorithms=[""])
@mixes_times_and_integers
def test_operators_with_numbers_and_plain_arrays(ranks):
    rng = np.random.default_rng(ranks)
    names = (
        "add sub mul truediv floordiv mod pow lshift and_ xor lt ge eq ne iadd itruediv ipow ior"
    )
    for name in names.split() * draw.ROUNDS:
        apply, (_, (a, b)) = getattr(operator, name), operands(rng, 2)
        other = draw.pick(
            rng, [2, -1, 0.5, 300, True, np.float32(3), b, b.real.astype(int).tolist()]
        )
        check(rng, lambda x: apply(x, other), a, rtol=1e-14)
        if not name.startswith("i"):
            check(rng, lambda x: apply(other, x), a, rtol=1e-14)


@pytest.mark.spmd(algorithms=[""])
def test_a_result_lies_as_its_first_split_operand_does():
    mesh = ms.make_mesh((-1, -1), ("x", "y"))
    tiles, rows = ms.Sharding(mesh, "x", "y", halo=1, cuts="ceil"), ms.Sharding(mesh, ("y", "x"))
    a, b, c = (ms.ones((7, 5), sharding=each) for each in (tiles, rows, ms.Sharding(mesh)))
    assert [(c + a + b).sharding, (b * a).sharding, (a[0] + b).sharding] == [tiles, rows, rows]
    assert np.add(a, a, out=b).sharding == rows


@pytest.mark.spmd(algorithms=[""])
def test_a_partial_array_is_reduced_before_it_is_read(ranks):
    x = ms.from_local(np.ones(1), ms.Sharding(ms.make_mesh((-1,), ("x",)), partial="x"))
    assert_matches(x + 10, np.array([ranks + 10.0]))
    assert x[0] == ranks
    for write in (lambda: operator.iadd(x, 1), lambda: operator.setitem(x, 0, 1)):
        with pytest.raises(ms.ShardingError, match="partial"):
            write()


@pytest.mark.spmd(algorithms=[""])
@pytest.mark.host
def test_an_error_in_one_block_is_raised_on_every_rank():
    x = ms.shard(np.arange(12))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        1 / x
    with pytest.raises(ValueError, match="negative integer powers"):
        2 ** (x - 1)
    assert x[5] == 5


@pytest.mark.spmd(3, algorithms=[""], real=False)
@pytest.mark.parametrize("order", "CF")
def test_results_lie_in_memory_in_the_order_asked_for(order):
    def in_memory(x):
        results = [
            np.add(x.T, 1, order=order),
            *np.divmod(x, 2, order=order),
            np.matmul(x, x.T[::-1], order=order),
            np.einsum("ij,j->ij", x, x[0], order=order),
        ]
        return [each.ravel("K") for each in results]

    check(np.random.default_rng(0), in_memory, np.arange(12).reshape(4, 3))


@pytest.mark.spmd(1, 2, algorithms=[""])
@pytest.mark.host
def test_slices_of_long_rows_leave_numpys_settings_alone():
    a = np.arange(300 * 402.0).reshape(300, 402)
    x, size = ms.shard(a, ms.Sharding(ms.make_mesh((-1,), ("x",)), "x")), np.getbufsize()
    for u in (a, x):
        u[1:-1, 1:-1] += u[2:, :-2] * u[:-2, 2:] - u[0, 2:]
        u[:, 1:] = u[:, 1:] + u[:, :-1]
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
            1 / u[:, :-1]
    assert np.array_equal(x.gather(), a)
    assert np.getbufsize() == size

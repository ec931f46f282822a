import numpy as np
import pytest
from support import draw
from support.differential import check, received

import mpishard as ms
from mpishard.arrays.numpy import sets


@pytest.fixture(autouse=True)
def few_are_many(monkeypatch):
    monkeypatch.setattr(sets, "REPLICATED_UP_TO", 64)


@pytest.mark.spmd(algorithms=[""], real=False)
def test_unique_equals_numpys(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(3 * draw.ROUNDS):
        a = draw.keys(rng, draw.lanes(rng), draw.pick(rng, [*draw.DTYPES, "f8", "f8", "c8"]))
        index, inverse, counts, equal_nan = (rng.random(4) < 0.5).tolist()
        axis = draw.pick(rng, [None, None, 0, -1])
        # Without return_index, NumPy numbers distinct NaNs in no particular order.
        index |= inverse and not np.array_equal(a, a)
        counts |= a.dtype.kind in "mM"  # Without any flag, NumPy 2.4 takes all NaTs as one.
        check(rng, lambda x: np.unique(x, index, inverse, counts, axis, equal_nan=equal_nan), a)


@pytest.mark.spmd(1, 2, 3, algorithms=[""], real=False)
def test_set_operations_equal_numpys(ranks):
    rng = np.random.default_rng(ranks)
    operations = [
        lambda x, y: np.intersect1d(x, y, return_indices=True),
        np.intersect1d,
        np.union1d,
        np.setdiff1d,
        np.setxor1d,
    ]
    for turn in range(2 * draw.ROUNDS):
        dtypes = draw.pick(rng, [("f8", "f4"), ("i1", "u2"), ("U2", "U3")])
        a, b = (draw.keys(rng, draw.lanes(rng), dtype) for dtype in dtypes)
        check(rng, operations[(2 * ranks + turn) % len(operations)], a, b)


@pytest.mark.spmd(2, algorithms=[""])
def test_each_nan_is_a_value_of_its_own_in_the_array_api(ranks):
    rng = np.random.default_rng(0)
    a = rng.choice([np.nan, 1, 2], (5, 4))
    check(rng, lambda x: (np.unique_all(x), np.unique_counts(x).counts), a)
    check(rng, lambda x: np.setdiff1d([[9, 2, 5]], x, assume_unique=True), a)


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_few_distinct_values_move_almost_nothing_and_reach_every_rank(ranks):
    columns = ms.Sharding(ms.make_mesh((-1,), ("x",)), None, "x")
    x, found = ms.zeros((1024, 2048), sharding=columns), []
    x[::4] = 7
    assert received(lambda: found.extend(np.unique(x, return_counts=True))) < x.nbytes / 200
    assert np.array(found).tolist() == [[0, 7], [x.size * 0.75, x.size * 0.25]]

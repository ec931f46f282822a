"""Selections by a mask keep NumPy's meaning under jit, or raise."""

import numpy as np
import pytest
from support.differential import assert_matches, check, scattered

import mpishard as ms

pytestmark = pytest.mark.spmd(2, algorithms=[""], real=False)


def assignments(u, v):
    m = v > 0
    u[v < -1] = 0
    u[m] *= 2
    v[m] = u[m] + 1
    u[m] += np.where(u[m] > 0, np.log(v[m] ** 2 + 1), 3).astype("f4")
    u[v > 1] = np.clip(u[v > 1], -1, v[v > 1])


def a_selection_is_a_copy(u, v):
    m = v > 0
    earlier = u[m]
    u += 1
    earlier -= 5
    v[m] = earlier * u[m]


def rows_and_columns(u, v):
    u[v[:, 0] > 0] *= np.arange(5)
    columns = v[0] > 0
    v[:, columns] = -u[:, columns]


def reductions(u, v):
    m, rows = v > 0, v[:, 0] > 0
    wholes = u[m].sum(), u[m].mean(), np.std(u[m]), u[m].max(), np.count_nonzero(u[m] > 1)
    return *wholes, u[rows].mean(axis=0), np.min(u[rows], 0), u[:, v[0] > 0].sum(-1)


def plain_masks(u, v):
    m = np.arange(35).reshape(7, 5) % 3 == 0
    u[m] = np.sort(v[m])
    return v[m[:, 0]], v[:, m[1]]


def listed_values(u, v):
    u[v > 0] = np.arange(np.count_nonzero(V > 0))
    u[v[:, 0] > 0] = np.arange(np.count_nonzero(V[:, 0] > 0))[:, None]


def pieces(u, v):
    return np.piecewise(v, [v > 0, v < -1], [np.sqrt, 2, np.negative])


U, V = np.random.default_rng(1).standard_normal((2, 7, 5))
V[0, 0] = 1
FUNCTIONS = [assignments, a_selection_is_a_copy, rows_and_columns, reductions]
FUNCTIONS += [plain_masks, listed_values, pieces]


@pytest.mark.spmd(4, algorithms=[""], real=False)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_masks_give_numpys_answer(ranks, function):
    def either(u, v):
        return (ms.jit(function) if isinstance(u, ms.ShardedArray) else function)(u, v)

    check(np.random.default_rng(ranks), either, U, V, rtol=1e-13)


def test_elements_that_are_not_selected_cause_no_complaint():
    def function(u, n):
        u[u > 0] = 1 / np.log(u[u > 0] + 1)
        m = n >= 0
        n[m] = 2 ** n[m]

    plain = [np.arange(-3.0, 4), np.arange(-3, 4)]
    arrays = list(map(ms.shard, plain))
    with np.errstate(all="raise"):
        function(*plain), ms.jit(function)(*arrays)
    assert_matches(arrays, plain, 1e-14)


def changed_mask(u):
    m = u > 0
    chosen = u[m]
    m[0] = ~m[0]
    u[m] = chosen


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda u: u[u > 0], TypeError, "depends on the data"),
        (lambda u: len(u[u > 0]), TypeError, r"test_masks.py:\d+.*depends on the data"),
        (lambda u: np.cumsum(u[u > 0]), TypeError, "depends on the data"),
        (lambda u: (u[u > 0] + u[0]).sum(), TypeError, "depends on the data"),
        (lambda u: u[u > 9].max(), ValueError, "selects nothing"),
        (lambda u: u.__setitem__(u > 0, [1, 2]), ValueError, "2 values"),
        (changed_mask, ValueError, "same mask"),
    ],
)
def test_other_uses_are_refused_by_lower_and_recorded_by_jit(ranks, function, error, words):
    x = scattered(np.random.default_rng(ranks), U)
    with pytest.raises(error, match=words):
        ms.Program.from_json(ms.jit(function).lower(x).to_json())(x)
    check(np.random.default_rng(ranks), lambda u: ms.jit(function)(u), U)


def test_a_write_to_a_plain_array_is_never_lost():
    def accumulate(x):
        total = np.zeros(5)
        total += x.sum(0)

    for function in (accumulate, lambda x: ms.from_local(V, ms.Sharding(x.mesh))):
        with pytest.raises(TypeError, match=r"test_masks.py:\d+.*under jit"):
            ms.jit(function).lower(ms.shard(U))

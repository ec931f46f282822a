"""A recorded `x[mask]` that is reduced or written back is a predicate, and else what it is eagerly."""

import numpy as np
import pytest
from support.controller import as_controller, plain, set_limit
from support.differential import assert_matches, check

import mpishard as ms
from mpishard.arrays.indexing import deferred
from mpishard.numpy.calls import fresh
from mpishard.ops.indexing.masks import compress_p

U, V = np.random.default_rng(1).standard_normal((2, 7, 5))


def written_back(u, v):
    m, rows = v > 0, v[:, 0] > 0
    u[m] = np.log(v[m]) * u[m] ** 2 - 1 / np.sqrt(v[m])
    v[m] += abs(u[m])
    u[rows] *= np.arange(5)
    u[rows, 1] = -v[rows, 2]
    u[m] = np.where(u[m] > v[m], u[m], 3)


def reduced(u, v):
    m = v > 0
    return u[m].mean(), np.max(u[m] + v[m]), (u[u < 0] ** 2).sum(), u[m].std(), np.any(u[m] > 9)


def needing_lengths(u, v):
    m, other, count = v > 0, (v > 0)[::-1].copy(), int((V > 0).sum())
    u[m] = u[m] * np.arange(count)
    v[m] += np.linspace(0, 1, count)
    u[m] += u[other]
    u[m] = np.divmod(v[m], 2)[0] + u[m]
    v[m] = u[m] @ v[m]
    return (u[m] * v[other]).sum(), (u[m] - u[m].mean()).max(), np.frexp(u[m])[1].sum()


def failing(u, v):
    m, found = v > 0, []
    for action in (
        lambda: u[v > 99].max(),
        lambda: (u[m] + np.ones(2)).sum(),
        lambda: (u[m] & v[m]).sum(),
        lambda: (u[m] + v[v > 1]).sum(),
    ):
        with pytest.raises((TypeError, ValueError)) as caught:
            action()
        found.append(np.array(issubclass(caught.type, ValueError)))
    return found


FUNCTIONS = [written_back, reduced, needing_lengths, failing]


@pytest.fixture(autouse=True)
def _all_are_large(monkeypatch):
    monkeypatch.setattr(deferred, "WORTH_COMPILING", 0)


def recorded(function):
    calls = []
    return ms.jit(lambda u, v: calls.append(1) or function(u, v))


@pytest.mark.spmd(1, 4, algorithms=[""], real=False)
@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("function", FUNCTIONS)
def test_under_jit(ranks, function):
    def either(u, v):
        return (recorded(function) if isinstance(u, ms.ShardedArray) else function)(u, v)

    for seed in range(3):
        check(np.random.default_rng([ranks, seed]), either, U, V, rtol=1e-12)


@pytest.mark.spmd(2, algorithms=[""], real=False)
@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("least", [0, 30])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_in_a_script(monkeypatch, function, least):
    def script():
        ours, theirs = [fresh(U.copy()), fresh(V.copy())], [U.copy(), V.copy()]
        assert_matches(plain(function(*ours) or ()), plain(function(*theirs) or ()), 1e-12)
        assert_matches(plain(ours), theirs, 1e-12)

    set_limit(monkeypatch, least)
    as_controller(script)


@pytest.mark.spmd(1, algorithms=[""], real=False)
@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("function", [written_back, reduced])
def test_nothing_is_selected_and_nothing_warns(monkeypatch, recwarn, function):
    monkeypatch.setattr(compress_p, "planner", lambda *_, **__: pytest.fail("it selects"))
    recorded(function)(ms.array(U), ms.array(V))
    assert not recwarn.list


@pytest.mark.spmd(2, algorithms=[""], real=False)
@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("least", [0, 30])
def test_other_libraries_containers_take_it(monkeypatch, least):
    import pandas as pd

    def filled(u):
        m = u > 0
        own, masked, series = np.zeros(35), np.ma.zeros(35), pd.Series(np.zeros(35))
        own[m] = u[m]
        masked[m] = u[m] * 2
        series[m] = np.sqrt(u[m])
        return own, masked.data, series.to_numpy(), (pd.Series(own[m]) * u[m]).sum()

    def script():
        assert_matches(plain(filled(fresh(U.flatten()))), filled(U.flatten()), 1e-14)

    set_limit(monkeypatch, least)
    as_controller(script)

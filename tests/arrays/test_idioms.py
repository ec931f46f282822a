"""Short phrases from users' programs."""

import math

import numpy as np
import pytest
from support.differential import assert_matches, check, received
from support.versions import has_numpy

import mpishard as ms
from mpishard.ops.sharding.partition import REPLICATION_LIMIT

pytestmark = pytest.mark.spmd(1, 4, algorithms=[""], real=False)


def test_r_and_c_join_as_numpy_does():
    rng = np.random.default_rng(ms.rank_count())
    for join in [
        lambda a, v: ms.r_[0, v, 1.5],
        lambda a, v: ms.r_[v > 2, False],
        lambda a, v: ms.r_[1:4, v, [7, 8], 0:1:3j],
        lambda a, v: ms.r_[300, v.astype("i1")],
        lambda a, v: ms.r_[v],
        lambda a, v: ms.r_[a, v],
        lambda a, v: ms.r_["1", a, a],
        lambda a, v: ms.r_["0,2", v, a.T],
        lambda a, v: ms.r_["2,3,1", v, v],
        lambda a, v: ms.c_[np.ones(5), a, v, :5],
        lambda a, v: ms.c_["0", v, v],
    ]:
        check(rng, join, np.arange(15).reshape(5, 3), np.arange(5, dtype="f4"))
    assert type(ms.r_[1, 2]) is np.ndarray


def test_vectorize_maps_a_function_over_each_block():
    rng = np.random.default_rng(ms.rank_count())
    for function in [
        lambda a, v: ms.vectorize(math.erf)(a),
        lambda a, v: ms.vectorize(lambda p, q: p if p > q else 0.5)(a, q=v),
        lambda a, v: ms.vectorize(divmod)(7, v + 1),
        lambda a, v: ms.vectorize(otypes="f")(max)(v, a),
        lambda a, v: ms.vectorize(np.polyval, excluded=[0])([1, 2], a),
        lambda a, v: ms.vectorize(math.log)(a),
        lambda a, v: ms.vectorize(abs)(a[:0]),
        lambda a, v: ms.vectorize(abs, [int])(a[:0]),
    ]:
        check(rng, function, np.arange(15).reshape(5, 3)[::-1], np.arange(3.0))
    x = ms.ones((8, 8))
    assert received(lambda: ms.vectorize(max, "d")(np.ones(8), x)) == 0
    with pytest.raises(TypeError, match="text"):
        ms.vectorize(str)(x)


def test_calendars_and_letters():
    rng = np.random.default_rng(ms.rank_count())
    upper = np.strings.upper if has_numpy("2.3.0") else np.copy  # Before, NumPy does not ask us.
    closed = np.busdaycalendar("1111110", ["2024-01-01"])
    for function in [
        lambda d: np.datetime_as_string(d, unit="M"),
        lambda d: upper(np.strings.add("day ", d.astype(str))),
        lambda d: np.is_busday(d, holidays=["2024-01-01"]),
        lambda d: np.busday_count("2023-06-01", d, busdaycal=closed),
        lambda d: np.busday_offset(d, 2, roll="forward"),
        lambda d: np.busday_offset(d, 2),  # One rank has the Sunday.
    ]:
        check(rng, function, np.datetime64("2024-01-01") + np.arange(0, 12, 3).astype("m8[D]"))


def test_bits():
    rng = np.random.default_rng(ms.rank_count())
    for function in [
        lambda a: np.packbits(a > 99),
        lambda a: np.packbits(a % 3, 0, bitorder="little"),
        lambda a: np.packbits(a / 2),
        lambda a: np.unpackbits(a),
        lambda a: np.unpackbits(a, 0, count=-3, bitorder="little"),
        lambda a: np.unpackbits(a, 1, count=27),
    ]:
        check(rng, function, rng.integers(256, size=(11, 3), dtype="u1"))


def test_a_fitted_polynomial_can_be_differentiated():
    x = ms.linspace(0, 1, 9)
    assert_matches(np.polyder(np.polyfit(x, 3 * x**2 + x, 2)), np.array([6.0, 1]), rtol=1e-9)


def test_a_write_to_a_single_record_is_not_lost():
    table = ms.zeros(6, [("mass", float)])
    with pytest.raises(ValueError, match="read-only"):
        table[3]["mass"] = 1


def test_what_cannot_dispatch_names_the_way_out():
    labels = ms.arange(8) % 3
    with pytest.raises(TypeError, match=r"ms\.asarray\(plain\)"):
        np.eye(3)[labels]
    with pytest.raises(TypeError, match=r"ms\.r_"):
        np.r_[0, labels]


def test_a_small_result_becomes_a_list():
    x = ms.arange(12).reshape(6, 2)
    assert x[1:4].tolist() == [[2, 3], [4, 5], [6, 7]]
    assert x[5].tolist() == [10, 11]
    assert x[5, 1, ...].tolist() == 11
    with pytest.raises(TypeError, match="gather"):
        ms.empty(REPLICATION_LIMIT + 1, "u1").tolist()

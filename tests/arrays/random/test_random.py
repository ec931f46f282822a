import json

import numpy as np
import pytest
from support import draw
from support.differential import assert_matches, peak, received, scattered

import mpishard as ms
from mpishard.ops.creation.sequences import STRIP_ELEMENTS

pytestmark = pytest.mark.spmd(algorithms=[""], real=False)
alone = pytest.mark.spmd(1, algorithms=[""], real=False)
MIB = 1 << 20
CASES = [
    *(("random",), ("standard_normal",), ("standard_exponential",), ("standard_cauchy",)),
    *(("uniform", -2, 5), ("normal", 3, 2), ("lognormal", 1, 0.5), ("exponential", 3)),
    *(("laplace", 1, 2), ("logistic", 1, 2), ("gumbel", 1, 2), ("rayleigh", 2), ("weibull", 2)),
    *(("pareto", 3), ("triangular", 0, 1, 4), ("gamma", 0.4, 2), ("standard_gamma", 1.2)),
    *(("beta", 0.1, 3), ("chisquare", 3), ("standard_t", 4), ("geometric", 0.2)),
    *(("poisson", 3), ("poisson", 10), ("poisson", 1e12), ("binomial", 12, 0.7)),
    *(
        ("binomial", 25, 0.45),
        ("binomial", 10**9, 0.9),
        ("integers", -3, 4),
        ("integers", -(2**63), 2**62),
    ),
]


def on_one_rank(action):
    """The same call where nothing is split."""
    return ms.bcast(None if ms.rank() else ms.simulate(lambda: action().gather(), 1)[0])


def test_values_ignore_the_layout(monkeypatch):
    monkeypatch.setitem(STRIP_ELEMENTS, "cpu", 17)
    rng = np.random.default_rng(ms.rank_count())
    for name, *parameters in CASES[ms.rank_count() % 5 :: 5] * draw.ROUNDS:
        shape = draw.shape(rng)[:3]
        if parameters and rng.random() < 0.7:
            parameters[0] = parameters[0] * rng.integers(1, 3, shape[rng.integers(2) :]) ** (
                name != "integers"
            )
        wanted = on_one_rank(
            lambda: getattr(ms.random.default_rng(5), name)(*parameters, size=shape)
        )
        sharding = draw.sharding(rng, draw.mesh(rng, ms.rank_count()), shape, halo=True)
        given = [scattered(rng, each) if rng.random() < 0.5 else each for each in parameters]
        found = getattr(ms.random.default_rng(5), name)(*given, size=shape, sharding=sharding)
        assert found.sharding == sharding
        assert_matches(found, wanted)


@alone
def test_distributions_are_numpys():
    ours, theirs, count = ms.random.default_rng(1), np.random.default_rng(1), 20_000 * draw.ROUNDS
    for name, *parameters in CASES:
        found = np.sort(getattr(ours, name)(*parameters, size=count).gather())
        wanted = np.sort(getattr(theirs, name)(*parameters, size=count))
        assert found.dtype == wanted.dtype
        below = (np.searchsorted(each, wanted, "right") for each in (found, wanted))
        distance = np.abs(np.subtract(*below)).max() / count
        assert distance < 2.2 * np.sqrt(2 / count), (name, parameters)  # Kolmogorov's, at 1e-4.


@alone
def test_calls_seeds_children_and_neighbours_are_independent():
    first, count = ms.random.default_rng(0), 40_000
    generators = [first, first, ms.random.default_rng(1), *first.spawn(2), *first.spawn(1)]
    rows = [each.standard_normal(count).gather() for each in generators]
    rows += [np.roll(rows[0], shift) for shift in (1, 2, 256)] + [rows[0] ** 2 - 1]
    assert np.abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 4.5 / np.sqrt(count)
    assert abs(np.var(rows[:6]) - 1) < 0.012
    assert abs(np.mean(np.power(rows[:6], 4)) - 3) < 0.08
    words = first.integers(2**64, size=count, dtype="u8").gather()
    assert np.abs(np.unpackbits(words.view("u1")).reshape(-1, 64).mean(axis=0) - 0.5).max() < 0.011


@pytest.mark.spmd(1, 3, algorithms=[""])
def test_the_stream_is_pinned_and_can_be_resumed():
    rng = ms.random.default_rng(2024)
    assert rng.random(2).gather().tolist() == [0.04810344749212969, 0.49735670593595804]
    state = json.loads(json.dumps(rng.state))
    assert rng.integers(1000, size=4).gather().tolist() == [894, 857, 562, 586]
    assert rng.normal() == pytest.approx(0.8220197686966119, rel=1e-14)
    other = ms.random.default_rng()
    assert ms.bcast(value := other.random()) == value != ms.random.default_rng().random()
    other.state = state
    assert other.integers(1000, size=4).gather().tolist() == [894, 857, 562, 586]
    ms.random.seed(2024)
    assert ms.random.rand(2).gather().tolist() == [0.04810344749212969, 0.49735670593595804]


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_types_bounds_and_errors_are_numpys():
    for call in [
        *(lambda g: g.random(), lambda g: g.random((), "f4"), lambda g: g.random(2, "i4")),
        *(lambda g: g.integers(5), lambda g: g.poisson(), lambda g: g.normal([1, 2], 0)),
        *(lambda g: g.integers(3, 3), lambda g: g.integers(257, dtype="u1")),
        *(lambda g: g.integers(-1, 3, dtype="u1"), lambda g: g.integers([1, 5], [2, 5])),
        *(
            lambda g: g.integers([256], dtype="u1"),
            lambda g: g.integers([256], dtype="u1", endpoint=True),
        ),
        *(
            lambda g: g.normal(0, -1, 0),
            lambda g: g.normal([1, 2], size=3),
            lambda g: g.uniform(0, np.inf),
        ),
        *(lambda g: g.gamma(np.nan), lambda g: g.poisson(np.nan), lambda g: g.binomial(3, 2)),
        *(
            lambda g: g.choice(3),
            lambda g: g.choice([1.5, 2]),
            lambda g: g.choice(np.ones((2, 3)), axis=1),
        ),
        *(lambda g: g.choice(3, 4, False), lambda g: g.choice(0), lambda g: g.choice(0, 0)),
        *(lambda g: g.choice(2, p=[0.5, 0.6]), lambda g: g.choice(2, 2, False, [1, 0])),
        lambda g: g.multivariate_normal([0, 0], [[1, 2], [2, 1]], check_valid="raise"),
    ]:
        try:
            wanted = call(np.random.default_rng(0))
        except Exception as error:
            with pytest.raises(type(error)):
                call(ms.random.default_rng(0))
            continue
        found = call(ms.random.default_rng(0))
        found = found.gather() if isinstance(found, ms.ShardedArray) else found
        assert (type(found), np.shape(found), np.result_type(found)) == (
            type(wanted),
            np.shape(wanted),
            np.result_type(wanted),
        )
    rng = ms.random.default_rng(0)
    assert set(rng.integers(-128, 127, 5000, "i1", endpoint=True).gather()) == set(range(-128, 128))
    assert set(rng.integers(2, size=50, dtype=bool).gather()) == {False, True}
    with pytest.raises(ValueError, match="scale < 0"):
        rng.normal(0, ms.array([1, -1]))
    with pytest.raises(TypeError, match=r"Generator\.zipf"):
        rng.zipf(2)


@pytest.mark.spmd(3, algorithms=[""], real=False)
def test_choices_and_permutations():
    p, a = np.array([0.5, 0, 0.125, 0.375]), np.arange(24).reshape(8, 3)

    def chosen(place):
        rng = ms.random.default_rng(3)
        rng.shuffle(shuffled := place(a.copy()))
        return [
            *(rng.choice(4, 4000, p=place(p)), rng.choice(4, 3, False, place(p))),
            *(rng.choice(place(a), (2, 3), False), rng.permutation(30), ms.array(shuffled)),
        ]

    found = [each.gather() for each in chosen(ms.array)]
    wanted = ms.bcast(
        None if ms.rank() else ms.simulate(lambda: [x.gather() for x in chosen(np.array)], 1)[0]
    )
    assert_matches(found, wanted)
    weighted, distinct, rows, order, shuffled = found
    assert np.abs(np.bincount(weighted) / 4000 - p).max() < 0.03
    assert sorted(distinct) == [0, 2, 3]
    assert rows.shape == (2, 3, 3)
    assert len(set(rows.flat)) == 18
    assert sorted(order) == list(range(30)) != list(order)
    assert sorted(shuffled.tolist()) == a.tolist() != shuffled.tolist()
    cov = [[2, 1], [1, 1]]
    points = ms.random.default_rng(0).multivariate_normal([5, -5], cov, 8000).gather()
    np.testing.assert_allclose([points.mean(axis=0), *np.cov(points.T)], [[5, -5], *cov], atol=0.1)


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_a_draw_moves_nothing_and_needs_little_beyond_its_block():
    columns = ms.Sharding(ms.make_mesh((4,), ("x",)), None, "x")
    rng = ms.random.default_rng(0)
    assert received(lambda: rng.random((2048, 1024), sharding=columns)) == 0
    assert peak(lambda: rng.normal(size=(2048, 1024), sharding=columns)) < 5.5 * MIB

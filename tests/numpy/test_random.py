"""`mpishard.numpy.random` against `numpy.random`: the values, and the state afterwards."""

# ruff: noqa: NPY002
import copy
import pickle

import numpy as np
import pytest
from support import fake_cupy
from support.controller import set_limit

import mpishard as ms
from mpishard.graph.record.recorder import recorded
from mpishard.numpy import random as ours
from mpishard.numpy.calls import fresh
from mpishard.numpy.random import routing
from mpishard.numpy.views import View
from mpishard.ops.core import Block
from mpishard.ops.random import aligning, rescaling, states, streams
from mpishard.ops.random.methods import GENERATOR, LEGACY

LARGE = 40
ARGUMENTS = {
    "beta": (0.5, 0.7),
    "binomial": (100, 0.4),
    "chisquare": (3,),
    "choice": (7,),
    "dirichlet": ([1, 2, 0.5],),
    "f": (3, 4),
    "gamma": (2.5, 2),
    "geometric": (0.2,),
    "hypergeometric": (20, 30, 15),
    "integers": (-3, 1000),
    "logseries": (0.6,),
    "multinomial": (20, [0.2, 0.3, 0.5]),
    "multivariate_hypergeometric": ([5, 9, 7], 6),
    "multivariate_normal": ([1, 2], [[4, 0.3], [0.3, 1]]),
    "negative_binomial": (4, 0.3),
    "noncentral_chisquare": (3, 2),
    "noncentral_f": (3, 4, 2),
    "normal": (1, 2.5),
    "pareto": (3,),
    "poisson": (14.5,),
    "power": (3,),
    "randint": (-3, 1000),
    "standard_gamma": (0.5,),
    "standard_t": (4,),
    "triangular": (0, 1, 3),
    "uniform": (-2, 5),
    "vonmises": (0, 2),
    "wald": (1, 2),
    "weibull": (2,),
    "zipf": (2,),
}
KINDS = [("Generator", "PCG64"), ("RandomState", "MT19937")]
OTHER_KINDS = [("Generator", bits) for bits in ("PCG64DXSM", "Philox", "MT19937", "SFC64")]
OTHER_KINDS += [("RandomState", "PCG64")]


def spmd(*counts):
    return pytest.mark.spmd(*counts, algorithms=[""], real=False)


@pytest.fixture(autouse=True)
def _low_limit(monkeypatch):
    set_limit(monkeypatch, LARGE)


@pytest.fixture
def on_ranks_only(monkeypatch):
    monkeypatch.setattr(routing, "on_controller", None)


@pytest.fixture
def at_once_only(monkeypatch, on_ranks_only):
    monkeypatch.setattr(streams, "_drawn_in_turn", None)
    monkeypatch.setattr(aligning, "SHORTEST_RUN", 1)


@pytest.fixture
def cupy(monkeypatch):
    fake_cupy.install(monkeypatch)


class Pair:
    """Our generator and NumPy's, each with half a word and a gaussian in store."""

    def __init__(self, kind="Generator", bits="PCG64"):
        self.ours, self.numpys = (getattr(m, kind)(getattr(m, bits)(5)) for m in (ours, np.random))
        self.legacy = kind == "RandomState"
        for each in (self.ours, self.numpys):
            each.standard_normal(), each.bytes(4)

    def check(self, name, *arguments, **keywords):
        """Our method gets the large arrays as a script has them."""
        mine, named = list(map(held, arguments)), {k: held(v) for k, v in keywords.items()}
        try:
            expected = getattr(self.numpys, name)(*arguments, **keywords)
        except Exception as error:
            with pytest.raises(type(error)):
                getattr(self.ours, name)(*mine, **named)
        else:
            found = getattr(self.ours, name)(*mine, **named)
            assert_same(found, expected, name)
            if "out" in named:
                assert found is named["out"]
        for pair in zip([*mine, *named.values()], [*arguments, *keywords.values()]):
            if isinstance(pair[0], View):
                assert_same(*pair, name)
        assert (states.packed(self.ours) == states.packed(self.numpys)).all(), name


def held(x):
    return fresh(x.copy()) if isinstance(x, np.ndarray) else x


def assert_same(found, expected, name=""):
    if isinstance(expected, np.ndarray):
        assert isinstance(found, View) == (expected.size >= LARGE), name
        found = np.asarray(found)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), name
        assert found.tobytes() == expected.tobytes(), name
    else:
        assert (type(found), found) == (type(expected), expected), name


def methods(pair):
    return (LEGACY if pair.legacy else GENERATOR).items()


@spmd(1, 3)
@pytest.mark.parametrize("kind", KINDS)
def test_every_method_by_size(kind, on_ranks_only):
    pair = Pair(*kind)
    for name, _ in methods(pair):
        if name != "multivariate_normal":
            pair.check(name, *ARGUMENTS.get(name, ()), size=(2, 23))


@spmd(2)
@pytest.mark.parametrize("kind", KINDS)
def test_every_method_by_parameters(kind, on_ranks_only):
    pair = Pair(*kind)
    for name, method in methods(pair):
        if method.broadcasts and method.names:
            first, *others = ARGUMENTS.get(name, (2.0,))
            pair.check(name, np.full((9, 5), first), *others)


@pytest.mark.parametrize("kind", KINDS)
def test_small_draws_are_numpys(kind):
    pair = Pair(*kind)
    for name, _ in methods(pair):
        for size in (None, (), 0, 3, (2, 2), [2], np.int64(2), -1, 2.5, (-7, -7)):
            pair.check(name, *ARGUMENTS.get(name, ()), size=size)


@spmd(2)
@pytest.mark.parametrize("kind", KINDS)
def test_every_distribution_falls_into_step(kind, at_once_only):
    pair = Pair(*kind)
    for name, method in methods(pair):
        if not method.gives_rows:
            pair.check(name, *ARGUMENTS.get(name, ()), size=12_001)


@spmd(2, 3, 4, 6)
def test_runs_are_aligned_on_any_ranks(at_once_only):
    for kind in KINDS:
        pair = Pair(*kind)
        pair.check("normal", size=30_001)
        pair.check("poisson", 0.001, size=(2, 30_001))


@spmd(2)
@pytest.mark.parametrize("kind", KINDS)
def test_a_varying_location_or_scale_holds_no_rank_up(kind, at_once_only):
    pair, field = Pair(*kind), np.linspace(0, 3, 12_000, dtype="f").reshape(-1, 4)
    if not rescaling.rounds_twice(pair.legacy):
        return
    pair.check("exponential", field)
    pair.check("uniform", -field, [3, 4, 5, 6])
    pair.check("normal", field, 0.3)


@spmd(3)
@pytest.mark.parametrize("kind", [KINDS[0], *OTHER_KINDS])
def test_bit_generators(kind, monkeypatch):
    monkeypatch.setattr(aligning, "SHORTEST_RUN", 1)
    pair = Pair(*kind)
    for size in (41, 42, 15_001):
        for name in ("random", "standard_normal"):
            pair.check(name, size)
            if not pair.legacy:
                pair.check(name, size, np.float32)


@spmd(3)
def test_a_wrong_estimate_costs_only_time(monkeypatch):
    monkeypatch.setattr(aligning, "_pace", lambda *_: aligning.Pace(2.5, 0.0, 1))
    Pair().check("normal", size=60_000)


@spmd(3)
@pytest.mark.parametrize("kind", KINDS)
def test_integers_that_share_words(kind, monkeypatch, on_ranks_only):
    monkeypatch.setattr(aligning, "SHORTEST_RUN", 1)
    pair = Pair(*kind)
    name = "randint" if pair.legacy else "integers"
    bounds = [(bool, 0, 2), (bool, 1, 2), ("i1", -128, 128), ("i1", -100, 71), ("u1", 3, 4)]
    bounds += [("i2", -9, 30_000), ("u2", 0, 1 << 16), ("i4", 0, 3), ("u8", 5, 1 << 64)]
    for dtype, low, high in bounds:
        for size in (43, 12_001):
            pair.check(name, low, high, size, dtype)
    if not pair.legacy:
        pair.check(name, 100, size=50, dtype="u1", endpoint=True)


@pytest.mark.parametrize("bits", sorted(states.JUMPING))
def test_skipping(bits):
    for count in (0, 1, 2, 3, 4, 5, 9, 312, 624, 624 * 2048, 1_100_003):
        for dtype in map(np.dtype, "fd"):
            pair = Pair("Generator", bits)
            states.skip_uniforms(pair.ours.bit_generator, count, dtype)
            pair.numpys.random(count, dtype)
            pair.check("random")


@spmd(1, 2, 4)
def test_parameters_and_out():
    pair, field = Pair(), np.arange(60.0).reshape(12, 5)
    pair.check("uniform", [0, 1], [5, 9], (30, 2))
    pair.check("uniform", field, 100)
    pair.check("normal", np.arange(9)[:, None], np.arange(9))
    pair.check("normal", field, field[0], (2, 12, 5))
    pair.check("integers", field.astype(int) + 1, dtype=np.int8)
    pair.check("multivariate_normal", *ARGUMENTS["multivariate_normal"], 30)
    pair.check("normal", size=(9, 200))
    pair.check("multinomial", np.arange(50), [0.5, 0.5])
    pair.check("multivariate_hypergeometric", [5, 9], 6, 50, method="count")
    pair.check("random", out=np.zeros((7, 9)))
    pair.check("standard_gamma", field, out=np.zeros((12, 5), "f"), dtype="f")
    pair.check("standard_exponential", 50, method="inv")


@spmd(2)
def test_a_refused_draw_takes_nothing_from_the_stream():
    pair = Pair()
    pair.check("normal", 0, -1, 50)
    pair.check("poisson", np.arange(48.0, -2, -1))
    pair.check("uniform", 0, np.inf, 50)
    pair.check("normal", 0, np.linspace(9, -1, 40_000))
    pair.check("normal", np.zeros(50), size=51)
    pair.check("integers", 300, size=50, dtype="u1")
    pair.check("random", out=np.zeros(50, "f"))
    pair.check("random", 50, int)
    pair.check("choice", 3, 50, p=[0.5, 0.5, 0.5])
    pair.check("choice", [], 50)


@spmd(3)
@pytest.mark.parametrize("kind", KINDS)
def test_choosing(kind):
    pair, line, table = Pair(*kind), np.arange(50.0), np.arange(90).reshape(30, 3)
    for x in (line, table):
        pair.check("shuffle", x)
        pair.check("permutation", x)
        for size in (None, (), 3, (7, 8)):
            pair.check("choice", x, size)
    pair.check("permutation", 50)
    pair.check("choice", [-1, 1], (7, 8))
    pair.check("choice", ["up", "down"], 50, p=[0.1, 0.9])
    pair.check("choice", line, 45, replace=False, p=line / line.sum())
    pair.check("choice", line, 45, p=line / line.sum())
    if not pair.legacy:
        pair.check("shuffle", table, 1)
        pair.check("choice", table, 50, axis=1)
        pair.check("permuted", table, axis=1)
        pair.check("permuted", table, out=np.zeros_like(table))


@spmd(1)
def test_the_functions_share_numpys_global_generator():
    def script(random):
        random.seed(3)
        found = [random.rand(), random.randn(7, 7), np.random.randn(), random.rand(50)]
        return [*found, random.randint(9, size=50), random.sample(3), np.random.get_state()[2]]

    for found, expected in zip(script(ours), script(np.random)):
        assert_same(found, expected)


@spmd(2)
def test_generators_stay_numpys():
    rng = ours.default_rng(1)
    assert isinstance(rng, np.random.Generator)
    assert isinstance(np.random.RandomState(), ours.RandomState)
    assert ours.default_rng(rng) is rng
    assert isinstance(rng.spawn(1)[0].random(50), View)
    assert pickle.dumps(ours.default_rng(1)) == pickle.dumps(np.random.default_rng(1))
    for source in (rng, Pair(*KINDS[1]).ours):
        twin = copy.deepcopy(source)
        assert_same(twin.normal(size=50), np.asarray(source.normal(size=50)))
    names = {}
    exec("from mpishard.numpy.random import *", names)
    assert names.keys() >= set(np.random.__all__)


def test_a_library_gets_plain_arrays():
    call = compile("rng.normal(size=50)", "/site-packages/library.py", "eval")
    assert type(eval(call, {"rng": ours.default_rng(1)})) is np.ndarray


@spmd(2)
@pytest.mark.filterwarnings("default")  # Nothing waits while a warning would raise.
def test_a_uniform_draw_can_wait():
    def loop(rng):
        found = [rng.uniform(0.0, high, 50) for high in (1.0, 2.0, 3.0)]
        return found, [type(each.resolved()._value) for each in found]

    found, kinds = recorded(loop, (ours.default_rng(1),), {})
    assert Block not in kinds
    rng = np.random.default_rng(1)
    for high, each in enumerate(found, 1):
        assert_same(each, rng.uniform(0, high, 50))


@spmd(2)
def test_a_gpu_mesh_draws_on_the_host(cupy):
    pair = Pair()
    ms.set_default_mesh(ms.make_mesh((-1,), ("x",), device="cuda"))
    pair.check("uniform", [0, 1], 5, (30, 2))
    pair.check("normal", size=40_000)
    pair.check("binomial", np.arange(50), 0.5)


@pytest.mark.jobs
def test_through_a_service():
    with ms.connect(ranks=2):
        for kind in KINDS:
            pair = Pair(*kind)
            pair.check("uniform", 1, 2, 50)
            pair.check("normal", size=40_000)
            pair.check("poisson", np.arange(50.0))
            pair.check("poisson", -np.arange(50.0))
            pair.check("choice", [3, 4], 50, p=[0.3, 0.7])

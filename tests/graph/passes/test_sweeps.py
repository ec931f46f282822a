"""Whole steps have few kernels and few messages, store only their results, and keep NumPy's bits."""

import runpy
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.differential import assert_matches, peak
from support.loops import SIZES, pretend

import mpishard as ms
from mpishard.executor.threads import thread_count
from mpishard.ops.loops.codegen.compiled import Table

steps = SimpleNamespace(**runpy.run_path(Path(__file__).parents[3] / "benchmarks/physics/steps.py"))
CX, CY = np.array([0, 0, 1, 1, 1, 0, -1, -1, -1]), np.array([0, 1, 1, 0, -1, -1, -1, 0, 1])
WEIGHTS = np.array([4 / 9] + [1 / 9, 1 / 36] * 4)


def lattice_boltzmann(f):
    for i in range(9):
        f[..., i] = np.roll(f[..., i], (CX[i], CY[i]), (0, 1))
    rho = f.sum(2)
    ux, uy = (f * CX).sum(2) / rho, (f * CY).sum(2) / rho
    resting = np.zeros_like(f)
    for i in range(9):
        cu = CX[i] * ux + CY[i] * uy
        resting[..., i] = rho * WEIGHTS[i] * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (ux**2 + uy**2))
    f += (resting - f) / 0.8


def long_formula(a, b):
    terms = [a, b]
    for n in range(250):
        terms.append(np.tanh(terms[-1] * 0.5 + terms[n // 2]) - b)
    return terms[-1], terms[100]


def flux(h, u):
    f = h * u
    return f[2:] - f[:-2]


def forces(x):
    d = x[:, :1] - x[:, 0]
    return (d * (d**2 + 0.1) ** -1.5).sum(1)


def padded(u):
    wide = np.pad(u, 1, "edge")
    return wide[2:, 1:-1] + wide[:-2, 1:-1] + wide[1:-1, 2:] + wide[1:-1, :-2]


def four(step):
    return lambda *fields: [step(*fields) for _ in range(4)] and None


HALO, PLANE = ["update_halo"], (70, 67)
PLANS = {  # The arguments' shapes, the kernels, the collectives, and the arrays that are made.
    "euler": (steps.euler, [PLANE] * 4, 2, ["all_reduce", *HALO], 1),
    "lattice_boltzmann": (lattice_boltzmann, [(*PLANE, 9)], 1, HALO, 0),
    "long_formula": (long_formula, [PLANE] * 2, 1, [], 2),
    "flux": (flux, [PLANE] * 2, 1, HALO, 1),
    "softmax": (steps.softmax, [PLANE], 1, [], 1),
    "forces": (forces, [PLANE], 1, ["all_gather"], 0),
    "padded": (padded, [PLANE], 1, HALO, 1),
    "masked_update": (steps.masked_update, [PLANE] * 2, 1, [], 0),
    "jacobi": (four(steps.jacobi), [PLANE], 1, HALO, 0),
    "heat": (four(steps.heat), [(40, 13, 14)], 1, HALO, 0),
    "fdtd": (four(steps.fdtd), [PLANE] * 3, 1, HALO, 0),
}


def fields(shapes):
    plain = [0.5 + 0.1 * np.random.default_rng(n).random(x) for n, x in enumerate(shapes)]
    plain[-1] += 3 * (len(plain) == 4)  # The energy.
    return plain, [ms.shard(a) for a in plain]


@pytest.mark.spmd(3, algorithms=[""], real=False)
@pytest.mark.parametrize("size", SIZES[::2])
@pytest.mark.parametrize("name", PLANS)
def test_plans(monkeypatch, name, size):
    pretend(monkeypatch, size)
    function, shapes, kernels, collectives, made = PLANS[name]
    plain, arrays = fields(shapes)
    program = ms.jit(function).lower(*arrays)
    assert (len(program.kernels), [x.op for x in program.collectives]) == (kernels, collectives)
    results = [value.spec.shape for each in program.kernels for value in each.results]
    assert sum(len(shape) > 1 for shape in results) == made
    assert program.cost.messages <= 2 * len(collectives)
    rtol = 1e-13 * (name in ("lattice_boltzmann", "long_formula", "softmax", "forces"))
    found, wanted = program(*arrays), function(*plain)
    assert_matches(arrays, plain, rtol)
    if wanted is not None:
        assert_matches(found, wanted, rtol)


def halos_of(action):
    with ms.profile() as profile:
        action()
    return sum(each.op == "update_halo" for each in profile.events)


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_loops_take_several_steps_for_each_halo():
    def functional(i, u):
        new = u.copy()
        new[1:-1] = (u[2:] + u[:-2]) / 2 + i
        new[0] = new[1]
        return new

    def in_python(u):
        for _ in range(100):
            steps.jacobi(u)

    (a,), (u,) = fields([(600, 230)])
    looped = ms.jit(lambda u, count: ms.fori_loop(0, count, functional, u))
    assert halos_of(lambda: u.__setitem__(..., looped(u, 37))) <= 4
    assert halos_of(lambda: ms.jit(in_python)(u)) <= 8
    a = ms.fori_loop(0, 37, functional, a)
    in_python(a)
    assert_matches(u, a)


@pytest.mark.spmd(1, algorithms=[""], real=False)
def test_outer_differences_are_never_stored():
    x, compiled = ms.shard(np.random.default_rng(0).random((3000, 2))), ms.jit(forces)
    compiled(x)
    assert peak(lambda: compiled(x)) < 3000**2 * 8 / 100


@pytest.mark.spmd(2, 3, algorithms=[""])
def test_a_constant_moves_once_until_it_is_written():
    def moved(action):
        with ms.profile() as profile:
            found = action()
        assert_matches(found, a * k[:, None] + k[0], 1e-15)
        return bool(profile.bytes_received)

    a, k = np.arange(42.0).reshape(6, 7), np.arange(6.0)
    x = ms.shard(a, ms.Sharding(ms.make_mesh((-1,), ("x",)), None, "x"))
    factors = ms.shard(k, ms.Sharding(x.mesh, "x"))
    step = ms.jit(lambda x, factors, first: x * factors[:, None] + first)

    def run():
        return step(x, factors, float(k[0]))

    assert [moved(run), moved(run)] == [True, False]
    factors[1:] += 1
    k[1:] += 1
    assert [moved(run), moved(run)] == [True, False]
    kept = factors.local if ms.rank() == 0 else np.zeros(1)
    for _ in range(2):
        kept[0] = k[0] = k[0] + 5
        assert moved(run)
    del kept
    assert [moved(run), moved(run)] == [True, False]


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_a_spectrum_stays_where_the_transform_left_it():
    def step(u, k):
        spectrum = np.fft.rfft2(u)
        for _ in range(3):
            spectrum = np.exp(-k) * (spectrum - np.fft.rfft2(np.fft.irfft2(k * spectrum) ** 2))
        return np.fft.irfft2(spectrum)

    plain, arrays = fields([(256, 256), (256, 129)])
    program = ms.jit(step).lower(*arrays)
    assert len(program.collectives) <= 8 + 2  # The transforms, and the constants.
    assert_matches(program(*arrays), step(*plain), 1e-11)


@pytest.mark.spmd(1, algorithms=[""], real=False)
def test_a_rank_uses_its_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    threads, run = set(), Table.run
    monkeypatch.setattr(Table, "run", lambda x: threads.add(threading.current_thread()) or run(x))
    plain, arrays = fields([(1000, 400)] * 4)
    ms.jit(steps.euler)(*arrays), steps.euler(*plain)
    assert_matches(arrays, plain)
    assert len(threads) >= 3


@pytest.mark.parametrize(
    ("own", "launcher", "threads"), [(8, 8, 2), (2, 8, 2), (1, 8, 1), (4, 64, 4)]
)
def test_four_ranks_share_the_cores_of_their_node(monkeypatch, own, launcher, threads):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: set(range(launcher if pid else own)))
    assert thread_count(SimpleNamespace(nodes=[0] * 4 + [1] * 4, rank=0)) == threads


@pytest.mark.spmd(2, algorithms=[""], real=False)
@pytest.mark.filterwarnings("default")
def test_a_recorded_step_is_not_cut_within_its_short_loops():
    (_, arrays), calls = fields([(600, 230)] * 4), []
    step = ms.jit(lambda: calls.append(steps.euler(*arrays)))
    assert halos_of(step) == 1


@pytest.mark.spmd(1, algorithms=[""], real=False)
def test_what_a_sweep_would_slow_down_stays_out_of_it():
    _, (row, table) = fields([(40,), (50, 40)])
    assert len(ms.jit(lambda v, b: np.exp(v) * b).lower(row, table).kernels) == 2
    assert not ms.jit(lambda b: np.pad(b, 2, "edge")).lower(table).kernels


@pytest.mark.spmd(2, algorithms=[""], real=False)
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("share", [0, 0.02, 0.6])
def test_elements_that_a_mask_leaves_out_are_skipped_and_cause_no_error(monkeypatch, size, share):
    def step(x, y, counts, mask, zero):
        x[mask] /= mask.sum()
        y[mask] = np.log(y[mask]) * (-2.0) ** np.rint(x[mask])
        x[1:][mask[1:]] = x[:-1][mask[1:]] + 1
        counts[mask] //= zero
        return np.sqrt(x[mask]).sum(0), y[mask].sum()

    pretend(monkeypatch, size)
    (x, y), _ = fields([PLANE] * 2)
    mask = np.random.default_rng(1).random(PLANE) < share
    plain = [x, np.where(mask, y, -1).astype("f4"), np.ones(PLANE, "i2"), mask]
    arrays, compiled = list(map(ms.shard, plain)), ms.jit(step)
    assert_matches(compiled(*arrays, int(share > 0)), step(*plain, int(share > 0)), 1e-5)
    assert_matches(arrays, plain, 1e-6)

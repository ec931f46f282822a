"""Programs as JSON: what goes round, and what is refused."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from support.differential import assert_matches

import mpishard as ms

SAMPLE = Path(__file__).parents[2] / "samples" / "program-v1.json"
A = np.random.default_rng(0).random((6, 4)) + 0.5
ROWS = np.array([4, 0, 4])

OPERATIONS = [
    lambda x: np.where(x > 1, np.sin(x) * 2j, -np.inf).astype(np.complex64).real,
    lambda x: (x[::-1, None, 1:3].T + np.float32(2), x.reshape(3, 8), x.view(np.int32)),
    lambda x: (x.std(0), x.mean(), np.nanmax(x, 1), x.argmax(), np.cumsum(x, 0, np.float32)),
    lambda x: (np.clip(x, 1, None), np.round(x, 2), np.isclose(x, 1), np.nan_to_num(x)),
    lambda x: (x.T @ x, np.linalg.inv(x[:4]), np.linalg.solve(x[:4], A[0]), np.linalg.norm(x)),
    lambda x: (np.fft.irfft2(np.fft.rfft2(x)), np.fft.fft(x[:, 0])),
    lambda x: (np.sort(x, 0), np.argsort(x, None), np.median(x), np.searchsorted([0.7, 1], x)),
    lambda x: (np.roll(x, 1, 0), np.pad(x, 1, "edge"), np.concatenate([x, A]), np.tril(x)),
    lambda x: (x[ROWS], np.take(x, ROWS + 5, 0, mode="wrap"), np.repeat(x, 2, 0)),
    lambda x: (np.gradient(x, axis=0), np.trapezoid(x), np.average(x, 0, x)),
    lambda x: (np.eye(4, like=x) + np.arange(4, like=x), np.convolve(x[:, 0], [1, 2])),
    lambda x: (np.histogram(x, 3, (0, 2))[0], np.interp(x, [0, 2], [1, 5]), np.isin(x, A[0])),
    lambda x: ms.while_loop(lambda y: y.max() < 9, lambda y: y * x, x),
    lambda x: ms.cond(x.sum() < 0, np.sin, np.cos, x),
]


def sample(u, v, dt, *, mode="wrap"):
    u[1:-1] += dt * (u[:-2] + u[2:]) * np.arange(4.0)
    v = ms.fori_loop(0, 2, lambda i, w: w * 0.5 + i, v)
    return {"sum": u.sum() + v.mean(), "parts": [np.pad(v, 1, mode), u]}


def reloaded(function, *arguments, **keywords):
    return ms.Program.from_json(ms.jit(function).lower(*arguments, **keywords).to_json())


@pytest.mark.spmd(2, algorithms=[""], real=False)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_operations_go_round(operation):
    x = ms.shard(A)
    assert_matches(reloaded(operation, x)(x), operation(A), rtol=1e-6)


@dataclass
class State:
    u: object
    t: float


@pytest.mark.spmd(3, algorithms=[""], real=False)
def test_a_loaded_program_is_called_as_its_function_was():
    def step(state, count, weights):
        weights *= 2
        return State(state.u[: count + 1], state.t**2), state.u @ weights, weights, "done"

    x, weights = ms.shard(A), np.ones(4)
    program = reloaded(step, State(x, 0.5), 2, weights)
    state, product, same, word = program(State(x, 3.0), 2, weights)
    assert (type(state), state.t, word) == (State, 9.0, "done")
    assert same is weights
    assert_matches([product, weights], [A.sum(1) * 2, np.full(4, 2.0)], rtol=1e-14)
    state.u[...] = 0
    assert not x[:3].any()
    inlined = ms.jit(lambda x, t, weights: program(State(x, t), 2, weights)[0].t + x)
    assert_matches(inlined(x, 2.0, weights), x.gather() + 4)
    with pytest.raises(ms.ShardingError, match=r"with 3 for a number that is a size.*given 4"):
        program(State(x, 3.0), 3, weights)


@pytest.mark.spmd(2, algorithms=[""])
def test_the_first_version_loads_and_runs():
    program, u, a = ms.Program.from_json(SAMPLE.read_text()), ms.shard(A), A.copy()
    for dt in (0.1, 0.25):
        found, wanted = program(u, ms.shard(A), dt, mode="wrap"), sample(a, A, dt)
        assert found["parts"][1] is u
        assert_matches([found["sum"], *found["parts"]], [wanted["sum"], *wanted["parts"]], 1e-14)


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_arguments_that_do_not_fit_are_refused():
    program, u, v = ms.Program.from_json(SAMPLE.read_text()), ms.shard(A), ms.shard(A)
    columns = v.reshard(ms.Sharding(v.mesh, None, "x"))
    for arguments, mode, message in [
        ((u, v), "wrap", "tuple of 3.*tuple of 2"),
        ((u, [v], 0.1), "wrap", r"arguments\[1\].*a list"),
        ((u, v[1:], 0.1), "wrap", r"float64\[6,4\].*float64\[5,4\]"),
        ((u, columns, 0.1), "wrap", r"\(x, -\).*\(-, x\)"),
        ((u, v, 1j), "wrap", "float.*complex"),
        ((u, v, 0.1), "edge", "'wrap'.*'edge'"),
        ((u, u, 0.1), "wrap", "share"),
    ]:
        with pytest.raises(ms.ShardingError, match=message):
            program(*arguments, mode=mode)
    assert_matches(u, A)


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_what_cannot_be_saved_says_so(tmp_path):
    x, other, rng = ms.shard(A), ms.shard(A), ms.random.default_rng(0)
    for function, message in [
        (lambda x: ms.callback(print, x.sum()), "Python function"),
        (lambda x: ms.shard_map(np.sin, x.sharding, x.sharding)(x), "Python function"),
        (lambda x: scipy.special.erf(x), "Python function erf"),
        (lambda x: x + other, "captured"),
        (lambda x: rng.normal(x), "random generator"),
    ]:
        with pytest.raises(ms.ShardingError, match=message):
            ms.jit(function).lower(x).to_json()


def first(fields, primitive):
    return next(each for each in fields["graph"]["instructions"] if each["primitive"] == primitive)


def appended(primitive, **parameters):
    made = {"primitive": primitive, "operands": [0], "parameters": parameters, "results": []}
    return lambda f: f["graph"]["instructions"].append(made)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: f.update(version=2), "upgrade"),
        (lambda f: f.update(format="other"), "format"),
        (lambda f: f.pop("graph"), "'graph' is missing"),
        (lambda f: f.update(ranks=10**9), "limit"),
        (lambda f: f["graph"]["inputs"][0].update(shape=[10**12] * 2), "limit"),
        (lambda f: f["graph"]["inputs"][0].update(dtype="|O"), "object"),
        (lambda f: f["graph"]["outputs"].append(-1), "value -1"),
        (lambda f: f["graph"]["constants"].append("text"), "neither"),
        (lambda f: first(f, "slice").update(operands=[99]), "value 99"),
        (lambda f: first(f, "slice")["results"][0].update(shape=[6, 4]), "is said to give"),
        (lambda f: first(f, "slice")["parameters"].update(extra=1), "extra"),
        (lambda f: first(f, "fori_loop")["parameters"].update(extra=1), "extra"),
        (lambda f: first(f, "fori_loop").update(operands=[2, 2, 2]), "does not fit"),
        (lambda f: first(f, "update")["parameters"].update(function={"function": "eval"}), "eval"),
        (lambda f: first(f, "update")["parameters"].update(options=[["out", 1]]), "option 'out'"),
        (appended("fused"), "holds the primitive fused"),
        (appended("save", path="x.npy"), "writes a file"),
        (appended("complain", message="1", error="eval"), "unknown error 'eval'"),
        (appended("dense", routine="test", options=[]), "unknown routine 'test'"),
    ],
)
def test_a_spoilt_text_is_refused(spoil, message):
    fields = json.loads(SAMPLE.read_text())
    spoil(fields)
    with pytest.raises(ms.ShardingError, match=f"(?s)cannot read a program.*{message}"):
        ms.Program.from_json(json.dumps(fields))

import numpy as np
import pytest
from support import draw
from support.differential import assert_matches, scattered
from support.graphs import Counted

import mpishard as ms

pytestmark = pytest.mark.spmd(3, algorithms=[""], real=False)
A = np.arange(25.0).reshape(5, 5) % 7


def accumulates(x, y, n):
    def body(i, state):
        count, total = state
        total += (x * i).sum()
        return count + 1, total

    return ms.fori_loop(0, 3, body, (0, 0.0))


def changes_layout(x, y, n):
    state = {"u": x + 0, "t": 0, "name": "u", "nothing": None}
    return ms.fori_loop(1, n, lambda i, s: {**s, "u": y + s["u"].T, "t": s["t"] + 0.5}, state)["u"]


def writes_what_it_captured(x, y, n):
    before = y * 2

    def body(i, _):
        y[1:] += y[:-1] + i

    ms.fori_loop(0, n, body, None)
    return before, y * 2


def swaps(x, y, n):
    def body(i, state):
        old, new = state
        new[1:] = old[:-1] + 1
        return new, old

    z = x * 2
    old, new = ms.fori_loop(0, n, body, (x + 0, z))
    first = z + 1
    old += 5
    return first, z + 1, new


def returns_its_input(x, y, n):
    ms.fori_loop(0, n, lambda i, u: u, x)[0] = -1


def writes_through_a_turning_view(x, y, n):
    def body(i, u):
        u[0] += 1
        return u.T[::-1]

    ms.fori_loop(0, n, body, x)


def carries_what_it_captured(x, y, n):
    def body(i, u):
        u[1:] = x[:-1] * 2 + x[1:]
        return u

    return ms.fori_loop(0, n, body, x) + 0


def indexes(x, y, n):
    return ms.fori_loop(0, n, lambda i, total: total + x[i], y[0] * 0)


def slices_at_run_time(x, y, n):
    def body(i, total):
        return total + ms.lax.dynamic_slice(x, (i, 0), (1, 5)).sum()

    return ms.fori_loop(0, (x > 5).sum(), body, x[0, 0])


def converges(x, y, n):
    steps, u = ms.while_loop(lambda s: s[1].max() > 1, lambda s: (s[0] + 1, s[1] / 2), (0, x))
    return steps, u + 0


def nests(x, y, n):
    bump = ms.jit(lambda u, k: u.__iadd__(k))

    def outer(i, u):
        u = ms.fori_loop(0, i, lambda j, v: bump(v, i * j + n), u)
        return ms.cond(i % 2 == 0, lambda v: v - y, lambda v: v, u)

    return ms.fori_loop(0, 4, outer, x * 1)


def chooses_an_alias(x, y, n):
    z = x * 2
    chosen, k = ms.cond(x.sum() > 30 * n, lambda: (x, 1), lambda: (z, y.max()))
    chosen += 1
    return z * 1, k * y.min()


def changes_its_containers(x, y, n):
    def halve(state):
        state["u"][0] = state["u"][0] / 2
        return state

    def body(i, state):
        state["t"] += i
        return ms.cond(i > 0, halve, lambda state: state, state)

    state = {"u": [x], "t": 0}
    ms.fori_loop(0, n, body, state)
    return state["u"][0] + state["t"]


def swaps_containers(x, y, n):
    first, second = ms.fori_loop(0, n, lambda i, pair: pair[::-1], ([x], [y]))
    return first[0] - 2 * second[0]


def keeps_a_scalar(x, y, n):
    def body(i, total):
        total += y.max()
        return total

    return (first := x.sum()), ms.fori_loop(0, n, body, first)


@pytest.mark.parametrize(
    "program",
    [
        accumulates,
        changes_layout,
        writes_what_it_captured,
        swaps,
        returns_its_input,
        writes_through_a_turning_view,
        carries_what_it_captured,
        indexes,
        slices_at_run_time,
        converges,
        nests,
        chooses_an_alias,
        changes_its_containers,
        swaps_containers,
        keeps_a_scalar,
    ],
)
def test_control_flow_means_what_it_means_in_python(program):
    rng = np.random.default_rng(len(program.__name__))
    for _ in range(draw.ROUNDS):
        plain, compiled = [A.copy(), A.T + 1], ms.jit(program)
        arrays = [scattered(rng, a) for a in plain]
        for n in (0, 3):
            found, wanted = compiled(*arrays, n), program(*plain, n)
            assert_matches(found, wanted)
            assert_matches(arrays, plain)


def test_a_loop_is_traced_once_whatever_its_trip_count():
    run = Counted(lambda x, n: ms.fori_loop(0, n, lambda i, u: u + i, x))
    for n in (2, 20):
        assert_matches(run(ms.shard(A), n), A + sum(range(n)))
    assert run.runs == 1
    assert "fori_loop" in str(run.lower(ms.shard(A), 20))


def test_a_program_does_not_grow_with_its_loop_and_can_be_saved():
    def halved(count):
        def body(i, u):
            return ms.cond(i % 2, lambda: u / 2 + 1, lambda: u)

        return ms.jit(lambda x: ms.fori_loop(0, count, body, x)).lower(ms.shard(A))

    assert len(str(halved(4)).splitlines()) == len(str(halved(4000)).splitlines())
    assert_matches(ms.Program.from_json(halved(4).to_json())(ms.shard(A)), A / 4 + 1.5)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda x: ms.fori_loop(0, 2, lambda i, u: u[1:], x), r"float64\[5,5\].*float64\[4,5\]"),
        (lambda x: ms.while_loop(np.any, lambda u: u > 0, x), "float64.*bool"),
        (lambda x: ms.fori_loop(0, 2, lambda i, u: (u, u), x), "nested"),
        (lambda x: ms.cond(x.any(), lambda: "a", lambda: "b"), "'a'.*'b'"),
        (lambda x: ms.cond(x > 0, lambda: x, lambda: x), "single"),
        (lambda x: ms.fori_loop(0, x.sum(), lambda i, u: u, x), "integer"),
        (lambda x: ms.fori_loop(0, x.argmax(), lambda i, u: u[i:], x), "dynamic_slice"),
    ],
)
def test_what_cannot_be_compiled_is_refused_with_the_users_line(program, message):
    with pytest.raises(TypeError, match=f"(?s)test_control.py.*{message}"):
        ms.jit(program).lower(ms.shard(A))


@pytest.mark.spmd(2, algorithms=[""])
def test_callbacks_run_in_order_at_every_call():
    seen = []

    def note(*values):
        seen.append(values)

    def program(x):
        def body(i, u):
            ms.callback(note, i, [u.sum()])
            return u + 1

        ms.callback(note, x)
        ms.fori_loop(0, 2, body, x)
        x[0] = 0
        ms.callback(note, x)

    compiled, wanted = ms.jit(program), A.copy()
    wanted[0] = 0
    for run in (program, compiled, compiled):
        run(ms.shard(A))
        assert_matches(seen, [(A,), (0, [A.sum()]), (1, [A.sum() + 25]), (wanted,)])
        seen.clear()

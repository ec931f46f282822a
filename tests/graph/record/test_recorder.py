"""Under jit, a function gives what it gives without, whatever it reads, changes or looks at."""

import collections
import dataclasses
import enum
import functools
import random
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray
from support.differential import assert_matches
from support.graphs import Counted

import mpishard as ms
from mpishard.executor.context import current
from mpishard.graph.record import exposure
from mpishard.graph.record.sequences import Known

pytestmark = pytest.mark.spmd(1, 2, 3, algorithms=[""])
A = np.arange(35.0).reshape(7, 5)


class Defaulted:
    dt = 1.0


class Slotted:
    __slots__ = ("dt",)


def holders():
    """Pairs of a function that reads a number, and one that changes it."""
    table, wind, module = {"dt": 1.0}, np.ones(5), types.ModuleType("config")
    deep, defaulted, slotted = types.SimpleNamespace(grid=Defaulted()), Defaulted(), Slotted()
    slotted.dt = module.dt = 1.0
    names = {"dt": 1.0}
    exec("def helper(): return dt", names)
    yield lambda: table["dt"], lambda dt: table.update(dt=dt)
    yield lambda: wind, wind.fill
    yield lambda: deep.grid.dt, lambda dt: setattr(deep.grid, "dt", dt)
    yield names["helper"], lambda dt: names.update(dt=dt)
    function, reloaded = (lambda: 0), (lambda dt=1.0: dt)
    function.dt, bound = 1.0, functools.partial(lambda dt=1.0: dt)
    yield bound, lambda dt: dt == 1 or bound.keywords.update(dt=dt)
    yield reloaded, lambda dt: setattr(reloaded, "__defaults__", (dt,))
    yield function, lambda dt: setattr(function, "__code__", eval(f"lambda: {dt}").__code__)

    class Pair(collections.namedtuple("Pair", "dt")):
        def __new__(cls):
            return super().__new__(cls, table["dt"])

    yield lambda: Pair().dt, lambda dt: table.update(dt=dt)
    for each in (module, defaulted, slotted, function):
        yield lambda each=each: each.dt, lambda dt, each=each: setattr(each, "dt", dt)


def programs():
    """How many the recorder has compiled on this rank."""
    return sum(len(x._programs) for x in current().world.prepared.get(Known, {}).values())


def test_what_it_reads_may_change():
    x = ms.shard(A)
    for read, change in holders():
        step = ms.jit(lambda x, read=read: x * read() + 1)
        for dt in (1.0, 2.0, 2.0, 3.0, 4.0, 5.0):
            change(dt)
            assert_matches(step(x), A * dt + 1)


def test_what_an_argument_leads_to_may_change():
    class Kind(enum.StrEnum):
        ION = "ion"
        dt = property(lambda self: species.dt)

    @dataclasses.dataclass
    class Settings:
        dt: float = dataclasses.field(default=1.0, init=False)

    x, species = ms.shard(A), Defaulted()
    by_key = ms.jit(lambda fields: sum(key.dt * x for key, x in fields.items()))
    by_attribute = ms.jit(lambda x, holder: x * holder.dt)
    for dt in (1.0, 2.0):
        species.dt = Settings.dt = dt
        found = by_key({species: x}), by_attribute(x, Kind.ION), by_attribute(x, Settings())
        assert_matches(list(found), [A * dt] * 3)


def test_a_comparison_of_numbers_is_a_real_flag():
    assert_matches(ms.jit(lambda x, t: x * 2 if (t > 0) is True else x)(ms.shard(A), 1), A * 2)


def test_what_it_changes_is_changed_at_each_call():
    def run(decorate, make):
        state = {"t": 0, "old": make(A.copy()), "new": make(-A)}
        history, dice, rng, plain = [], random.Random(0), np.random.default_rng(0), np.zeros(5)

        @decorate
        def step():
            state["t"] += 1
            plain[...] = rng.random(5)
            state["new"][1:] += state["old"][:-1] * plain + dice.random()
            plain[...] = 9  # After the line above has read it.
            state["old"], state["new"] = state["new"], state["old"]
            history.append(state["old"] * state["t"])

        for _ in range(4):
            step()
        return [state["old"], state["new"], *history]

    assert_matches(run(ms.jit, ms.shard), run(lambda f: f, np.array))


def test_it_may_look_at_values():
    def step(u, energy):
        dt = min(0.5, 2 / float(u.max()))
        energy[1] = (u * u).sum()
        if u[1, 1] > 3:
            u *= dt
        return np.bincount(u.astype(int).ravel()), np.unique(u + 1), u[u > 1]

    found, wanted = (ms.shard(A), np.zeros(2)), (A.copy(), np.zeros(2))
    assert_matches([*ms.jit(step)(*found), *found], [*step(*wanted), *wanted])


def test_equal_arguments_of_other_units_have_their_own_results():
    add, days = ms.jit(lambda x, step: x + step), np.arange(4).astype("M8[D]")
    for step in (np.timedelta64(1, "D"), np.timedelta64(24, "h")):
        assert_matches(add(ms.shard(days), step), days + step)


def test_any_object_may_be_returned():
    labelled = ms.jit(lambda x: xarray.DataArray(x * 2 + 1, dims=("y", "x")))(ms.shard(A))
    assert_matches(labelled.data, A * 2 + 1)


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (lambda x: x.missing, AttributeError),
        (lambda x: x[ms.shard([99])], IndexError),
        (lambda x: x.astype("i1") + 300, OverflowError),
        (np.errstate(divide="raise")(lambda x: 1 / (x - 1)), FloatingPointError),
    ],
)
def test_an_error_comes_once_and_at_its_own_line(fault, error):
    x, runs = ms.shard(A), []

    @ms.jit
    def step(x):
        runs.append(1)
        x += 1
        fault(x)
        x += 1

    with pytest.raises(error):
        step(x)
    assert runs == [1]
    assert_matches(x, A + 1)


@pytest.mark.spmd(1, algorithms=[""], real=False)
def test_a_warning_that_is_an_error_can_be_caught_inside():
    @ms.jit
    def step(x):
        with warnings.catch_warnings(action="error"):
            try:
                return 1 / x
            except RuntimeWarning:
                return x

    assert_matches(step(ms.shard(A)), A)


@pytest.mark.spmd(1, algorithms=[""], real=False)
def test_each_call_warns_under_its_own_filters(recwarn):
    @ms.jit
    def step(x):
        loud = 1 / x + 1
        with warnings.catch_warnings(action="error"):
            x = x * 1
        with warnings.catch_warnings(action="ignore"):
            quiet = np.log(x) + 1
        with warnings.catch_warnings(record=True) as caught:
            counted = np.sqrt(x - 1) + 1
        return len(caught), loud, quiet, counted

    assert step(ms.shard(A))[0] == 1
    assert ["divide" in str(each.message) for each in recwarn] == [True]
    recwarn.clear()


@pytest.mark.parametrize("how", ["list", "array", "result", "flag"])
def test_one_rank_may_keep_the_log(how):
    rank = ms.rank()

    def listed(u, t, log):
        u[1:] += u[:-1]
        peak = u.max()
        if rank == 0:
            log.append(peak)

    def stored(u, t, log):
        u[1:] += u[:-1]
        peak = u.max()
        if log is not None:
            log[t] = peak

    def returned(u, t, log):
        u[1:] += u[:-1]
        peak = u.max()
        return None if ms.rank() else peak

    def flagged(u, t, log):
        u[1:] += u[:-1]
        peak = u.max()
        return float(peak) if log else None

    def run(decorate, u):
        step, log = {
            "list": (listed, []),
            "array": (stored, None if rank else np.zeros(3)),
            "result": (returned, None),
            "flag": (flagged, rank == 0),
        }[how]
        step = decorate(step)
        return repr([[step(u, t, log) for t in range(3)], log, u.sum()])

    assert run(ms.jit, ms.shard(A)) == run(lambda f: f, A.copy())


def test_only_a_pure_function_is_skipped():
    rate, table, x = 2.0, [2.0], ms.shard(A)

    def helper(x):
        return np.sqrt(x).max(0) * rate

    pure, impure = Counted(lambda x: helper(x) + 1), Counted(lambda x: helper(x) + table[0])
    for rate in (2.0, 2.0, 2.0, 3.0, 3.0):
        assert_matches([pure(x), impure(x)], [np.sqrt(A).max(0) * rate + n for n in (1, 2)])
    assert (pure.traces, pure.recordings, impure.traces, impure.recordings) == (2, 0, 0, 5)


def test_a_recorded_stencil_is_one_exchange(ranks):
    settings = {"weight": 0.5}

    def step(u):
        u[1:-1] = settings["weight"] * (u[:-2] + u[2:])

    u, wanted = ms.shard(A, ms.Sharding(ms.make_mesh(-1, "x"), "x")), A.copy()
    with ms.profile() as profile:
        ms.jit(step)(u)
    step(wanted)
    assert [event.op for event in profile.events] == ["update_halo"] * (ranks > 1)
    assert_matches(u, wanted)


def test_a_long_loop_and_a_moving_index_take_a_few_programs():
    source = np.random.default_rng(0).random(600)

    def run(u):
        for t, value in enumerate(source):
            u[1:-1] = 0.5 * (u[:-2] + u[2:]) + value * t
        for t in range(100):
            u[:, t % 5] = 0.5 * u[:, t % 5 - 1] + source[t]

    u, wanted, before = ms.shard(A, ms.Sharding(ms.make_mesh(-1, "x"), "x")), A.copy(), programs()
    ms.jit(run)(u), run(wanted)
    assert_matches(u, wanted, rtol=1e-12)
    assert 0 < programs() - before <= 8


@pytest.mark.parametrize("least_bytes", [0, 1 << 19])
@pytest.mark.parametrize("how", ["before", "inside", "wrapped", "converted"])
def test_plain_views_of_a_block_see_each_call_in_its_turn(how, least_bytes, monkeypatch):
    monkeypatch.setattr(exposure, "_LEAST_BYTES", least_bytes)

    def run(decorate):
        whole = ms.Sharding(ms.make_mesh(-1, "x"))
        held = {"view": np.ones((2, 3))}
        x = (
            ms.from_local(held["view"], whole)
            if how == "wrapped"
            else ms.ones((2, 3), sharding=whole)
        )
        if how in ("before", "converted"):
            held["view"] = (x.local if how == "before" else np.asarray(x))[:, 1:]

        @decorate
        def step(x):
            view = x.local if how == "inside" else held.pop("view")
            early = x * 2 + 1
            view += 1
            x *= 3
            return early, view.copy()

        return [np.asarray(each) for each in step(x)]

    assert_matches(run(ms.jit), run(lambda f: f))


def test_a_view_out_of_the_functions_reach_stops_no_compiling(monkeypatch):
    monkeypatch.setattr(exposure, "_LEAST_BYTES", 0)
    x, table, before = ms.ones(11), [2], programs()
    view = x.local
    ms.jit(lambda x: x.__iadd__(x * table[0] + 1))(x)
    assert programs() == before + 1
    assert (view == 4).all()


def test_one_rank_may_look_alone():
    def step(u, whole):
        for turn in range(5):
            u[1:] += u[:-1] * 0.5
            whole += 1
            if ms.rank() == turn % 3:
                assert np.asarray(whole[1:])[0] == turn + 1
                repr(u * 1 if ms.rank_count() == 1 else u)
        return u.sum()

    wanted = step(A.copy(), np.zeros(3))
    whole = ms.zeros(3, sharding=ms.Sharding(ms.make_mesh(-1, "x")))
    assert ms.jit(step)(ms.shard(A), whole) == wanted


def test_the_ranks_may_keep_different_arrays_alive():
    kept = []

    def step(u):
        middle = u[1:] + u[:-1]
        kept.append(middle if ms.rank() == 0 else None)
        return middle[1:] * middle[:-1]

    assert_matches(ms.jit(step)(ms.shard(A)), step(A))


@pytest.mark.spmd(1, algorithms=[""], real=False)
def test_another_thread_waits_for_what_is_pending():
    @ms.jit
    def step(x):
        top = x[:2]
        x += 1
        with ThreadPoolExecutor(1) as pool:
            return list(pool.map(np.negative, [top, x * 2]))

    assert_matches(step(ms.shard(A)), [-(A + 1)[:2], -2 * (A + 1)])

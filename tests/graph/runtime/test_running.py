"""The runner names the user's lines, lets go of memory, and keeps calls apart."""

import inspect
import sys
import time
import types
import weakref
from itertools import pairwise

import numpy as np
import pytest

import mpishard as ms
from mpishard.executor import communicator
from mpishard.graph.ir.graph import Graph, Instruction, Value
from mpishard.graph.runtime import purity
from mpishard.graph.runtime.executable import Executable
from mpishard.ops.core import spec_of
from mpishard.ops.creation.basic import from_local_p
from mpishard.ops.loops import choice
from mpishard.ops.loops.elementwise import elementwise_p, update_p

pytestmark = pytest.mark.spmd(2, algorithms=[""], real=False)


def line_of(function, offset):
    return f"{__file__}:{inspect.getsourcelines(function)[1] + offset}"


def test_events_and_errors_name_the_operations_own_line():
    def step(x, y):
        total = x.sum()
        return total**y

    compiled, x = ms.jit(step), ms.arange(4)
    with ms.profile() as profile:
        compiled(x, x)
    assert [event.site for event in profile.events] == [line_of(step, 1)]
    with pytest.raises(ValueError, match="negative") as caught:
        compiled(x, x - 1)
    assert line_of(step, 2) in caught.value.__notes__[-1]


def test_errstate_is_that_of_each_call():
    compiled, x = ms.jit(lambda x: 1 / x), ms.arange(4.0)
    with np.errstate(divide="ignore"):
        assert compiled(x).gather()[0] == np.inf
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        compiled(x)


def test_the_first_callers_errstate_does_not_hide_the_functions_own():
    compiled, x = ms.jit(np.errstate(divide="ignore")(lambda x: 1 / x)), ms.arange(4.0)
    for action in ("ignore", "raise"):
        with np.errstate(divide=action):
            assert compiled(x).gather()[0] == np.inf


def test_a_value_ends_with_its_last_use():
    made, alive = [], []

    def probe(elements):
        if elements.size:
            alive.append(sum(each() is not None for each in made))
        found = elements + 1
        made.append(weakref.ref(found))
        return found

    x = ms.zeros(4)._base
    values = [Value(x.spec) for _ in range(5)]
    calls = [
        Instruction(elementwise_p, (a,), {"function": probe}, (b,)) for a, b in pairwise(values)
    ]
    run = Executable(Graph(values[:1], {}, calls, values[-1:]))
    run([x])
    run([x])
    assert alive == [0, 1, 1, 1] * 2
    assert not any(each() is not None for each in made)


@pytest.mark.parametrize("writes", [False, True])
def test_no_write_to_a_constant_reaches_the_next_call(writes):
    spec = ms.zeros(3, sharding=ms.Sharding(ms.zeros(3).mesh))._base.spec
    plain, wrapped, copy = Value(spec_of(np.ones(3))), Value(spec), Value(spec)
    how = {"spec": spec, "padded": False, "writable": True}
    calls = [Instruction(from_local_p, (plain,), how, (wrapped,))]
    if writes:
        calls += [
            Instruction(elementwise_p, (wrapped,), {"function": np.positive}, (copy,)),
            Instruction(update_p, (wrapped, copy), {"function": np.negative}, ()),
        ]
    run = Executable(Graph([], {plain: np.ones(3)}, calls, [copy if writes else wrapped]))
    run([])[0].local[...] = 7
    assert run([])[0].local.tolist() == [1, 1, 1]


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_a_compiled_function_outlives_its_subgroups():
    rows = ms.Sharding(ms.make_mesh((2, 2), ("x", "y")), "x")
    x, at = (
        ms.asarray(np.array(elements), sharding=rows) for elements in ([5, 6, 7, 8], [3, 2, 1, 0])
    )
    compiled = ms.jit(lambda x, at: x[at])
    compiled(x, at)
    for number in range(communicator._MOST_SUBGROUPS):
        x._base.place.communicator.subgroup(ms.Mesh((2, 2), ("x", f"y{number}")), (0,))
    assert compiled(x, at).gather().tolist() == [8, 7, 6, 5]


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_errstate_inside_the_function():
    def inverse(x, action):
        with np.errstate(divide=action):
            return 1 / x

    x = ms.arange(4.0)
    np.testing.assert_array_equal(ms.jit(inverse)(x, "ignore").gather(), [np.inf, 1, 1 / 2, 1 / 3])
    with pytest.raises(TypeError, match="around the call"):
        ms.jit(inverse).lower(x, "raise")
    with pytest.raises(FloatingPointError):
        ms.jit(inverse)(x, "raise")


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_a_function_in_another_module_is_traced_and_watched():
    helpers = types.ModuleType("helpers")
    exec("rate = 2\ndef scale(x): return rate * x", vars(helpers))

    def function(x):
        return helpers.scale(x) + helpers.rate

    (reads := purity.Reads()).prove(function)
    compiled, x = ms.jit(function), ms.ones(3)
    assert compiled(x).sum() == 12
    helpers.rate = 3
    assert compiled(x).sum() == 18
    assert not reads.are_unchanged()
    helpers.scale = np.negative
    assert compiled(x).sum() == 6
    exec("def scale(x, *, by=2): return by * x", vars(helpers))
    assert (fresh := ms.jit(function))(x).sum() == 15
    helpers.scale.__kwdefaults__ = {"by": 1}
    assert fresh(x).sum() == 12
    text = "{0.rate}"
    for impure in (
        lambda: time.time(),
        lambda: np.random.default_rng(),
        lambda: sys.argv,
        lambda: text.format(helpers),
    ):
        with pytest.raises(purity.Unproven):
            purity.Reads().prove(impure)


@pytest.mark.spmd(1, algorithms=[""], real=False)
@pytest.mark.parametrize(("function", "is_compiled"), [(np.sqrt, True), (np.tanh, False)])
def test_a_small_block_is_compiled_late_and_only_if_no_bit_changes(
    monkeypatch, function, is_compiled
):
    monkeypatch.setattr(choice, "_ONE_COMPILATION", 50_000)
    monkeypatch.setattr(choice, "_LOADING_THE_COMPILER", 0)
    chosen, kernels, a = [], choice.Kernels, np.linspace(1, 2, 2000)
    monkeypatch.setattr(
        choice,
        "Kernels",
        lambda buffers, is_compiled: chosen.append(is_compiled) or kernels(buffers, is_compiled),
    )

    step, x = ms.jit(lambda x: function(x * 3 + 1) / 7), ms.shard(a)
    for _ in range(9):
        np.testing.assert_array_equal(step(x).gather(), function(a * 3 + 1) / 7)
    assert not chosen[0]
    assert any(chosen) == is_compiled

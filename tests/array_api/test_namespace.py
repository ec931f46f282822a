import copy
import pickle

import numpy as np
import pytest
from support import fake_cupy
from support.controller import as_controller, set_limit
from support.differential import assert_matches, scattered

import mpishard as ms
import mpishard.array_api as xp
import mpishard.numpy as script_np
from mpishard.array_api.devices import SMALL

pytestmark = pytest.mark.spmd(algorithms=[""])

TABLE = np.array([[3.0, -1, 4], [1, 5, -9], [2, 6, 5], [3, 5, 8], [-9, 7, 4]])


def written(xp, x):
    total, x = xp.asarray(xp.sum(x)), xp.asarray(x, copy=True)
    alias = total
    total += 1
    row = x[1, :]
    row *= total
    x[x < 0] = xp.min(x)
    x[0, 0] = alias
    return x


CALLS = [
    written,
    lambda xp, x: 2 ** xp.abs(x) - np.float64(3) * x / xp.max(x),
    lambda xp, x: np.ones(3) + x,
    lambda xp, x: (xp.std(x, correction=1), xp.count_nonzero(x), xp.any(x > 7), x[2, 1]),
    lambda xp, x: x[xp.argmax(x[:, 0]), ...],
    lambda xp, x: xp.take(x, xp.asarray([4, 0]), axis=0),
    lambda xp, x: xp.unique_counts(x),
    lambda xp, x: xp.concat([x, xp.ones_like(x), xp.eye(2, 3), xp.full((1, 3), x[0, 1])]),
    lambda xp, x: xp.asarray([x[0, 0], xp.mean(x)]),
    lambda xp, x: xp.meshgrid(x[:, 0], xp.linspace(0, 1, 4), xp.arange(1.0, 3.0)),
    lambda xp, x: xp.linalg.solve(x.T @ x, x.mT[:, 0]),
    lambda xp, x: xp.linalg.slogdet(x[:3, :]),
    lambda xp, x: xp.fft.rfft(x, axis=0) * xp.fft.rfftfreq(5)[:, None],
    lambda xp, x: xp.astype(xp.clip(x, min=0), xp.uint8) << 1,
]


def assert_wraps(found, wanted):
    if isinstance(wanted, tuple):
        assert getattr(found, "_fields", None) == getattr(wanted, "_fields", None)
        for pair in zip(found, wanted, strict=True):
            assert_wraps(*pair)
    else:
        assert type(found) is xp.Array
        assert_matches(ms.asarray(found), np.asarray(wanted), rtol=1e-12)


def test_results_are_numpys_and_are_all_arrays():
    rng = np.random.default_rng(0)
    for function in CALLS:
        assert_wraps(function(xp, xp.asarray(scattered(rng, TABLE))), function(np, TABLE))


def test_where_the_standard_differs_from_numpy():
    x = xp.asarray(ms.shard(np.array([2, 0, 2, 1, 0], np.uint8)))
    assert_wraps(xp.sort(x, descending=True), np.array([2, 2, 1, 0, 0], np.uint8))
    assert_wraps(xp.argsort(x, descending=True), np.array([0, 2, 3, 1, 4]))
    assert_wraps(xp.clip(x, xp.ones(5, dtype=xp.int64)), np.array([2, 1, 2, 1, 1], np.uint8))
    assert_wraps(xp.linalg.eigvals(xp.eye(2, dtype=xp.float32)), np.ones(2, np.complex64))
    assert_wraps(xp.fft.fftfreq(3, dtype=xp.float32), np.fft.fftfreq(3).astype(np.float32))
    assert (xp.iinfo(x).max, xp.result_type(x, xp.int8)) == (255, np.int16)
    assert repr(xp.finfo(xp.ones(1, dtype=xp.complex64)).eps) == repr(2.0**-23)


def test_wrapping_and_unwrapping_copy_nothing():
    x = ms.shard(TABLE)
    y = xp.asarray(x)
    assert ms.asarray(y) is x
    assert xp.asarray(y) is xp.astype(y, y.dtype, copy=False) is y.to_device(y.device) is y
    assert y.__array_namespace__(api_version="2024.12") is xp
    assert not hasattr(x, "__array_namespace__")
    kept = copy.deepcopy(y)
    y += 1
    assert_matches(x, TABLE + 1)
    assert_wraps(kept, TABLE)


def test_small_arrays_are_replicated_and_others_split():
    for make in (xp.zeros, xp.arange, lambda n: xp.asarray(np.ones(n))):
        assert not any(ms.asarray(make(SMALL)).sharding.axes)
        assert any(ms.asarray(make(SMALL + 1)).sharding.axes)
    line = xp.arange(SMALL // 2)
    assert any(ms.asarray(xp.meshgrid(line, line[:3])[0]).sharding.axes)


def test_only_a_small_array_is_gathered_for_another_library():
    small, large = xp.asarray(ms.shard(TABLE)), xp.zeros(SMALL + 1)
    for found in (np.asarray(small), np.from_dlpack(small)):
        assert_matches(found, TABLE)
    assert_wraps(pickle.loads(pickle.dumps(small)), TABLE)
    for refused in (np.asarray, pickle.dumps):
        with pytest.raises(TypeError, match=r"ms.asarray\(x\).gather\(\)"):
            refused(large)
    if ms.rank_count() > 1:
        with pytest.raises(BufferError, match="DLPack was asked"):
            np.from_dlpack(large)


def test_dlpack_shares_the_memory_of_a_rank_that_has_it_all():
    x = ms.zeros(SMALL + 1, sharding=ms.Sharding(xp.zeros(1).device.mesh))
    assert np.shares_memory(np.from_dlpack(xp.asarray(x), copy=False), x.local)
    assert_wraps(xp.from_dlpack(TABLE), TABLE)
    with pytest.raises(BufferError, match="copy=False"):
        xp.from_dlpack(TABLE, copy=False)


def test_a_device_is_that_of_all_ranks_wherever_an_array_lies():
    x = xp.asarray(ms.shard(TABLE))
    info = xp.__array_namespace_info__()
    assert {x.device, x[4, :].device, xp.ones(2, device="cpu").device} == set(info.devices())
    assert info.dtypes(kind="real floating") == {"float32": xp.float32, "float64": xp.float64}
    with pytest.raises(ValueError, match="device='tpu' is not understood"):
        xp.zeros(2, device="tpu")
    with pytest.raises(ValueError, match="not known"):
        x.__array_namespace__(api_version="2019.12")


def test_special_has_scipys_ufuncs():
    from scipy import special

    x = xp.asarray(ms.shard(TABLE))
    assert_wraps(xp.special.erf(x), special.erf(TABLE))
    assert_wraps(xp.special.xlogy(x[0, 0], 2.0), special.xlogy(3.0, 2.0))
    assert not hasattr(xp.special, "logsumexp")


@pytest.mark.spmd(3, algorithms=[""], real=False)
def test_under_jit():
    for function in CALLS[:4]:

        def compiled(x):
            found = function(xp, xp.asarray(x))
            return ms.asarray(found[0] if isinstance(found, tuple) else found)

        x = ms.shard(TABLE)
        assert_matches(ms.jit(compiled)(x), compiled(x).gather(), rtol=1e-12)


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_results_stay_on_the_gpu(gpu):
    x = xp.asarray(TABLE, device="cuda")
    assert x.device != xp.asarray(TABLE).device
    for found in (xp.sum(x), x * 2, xp.zeros_like(x), xp.ones(2, device=x.device)):
        assert found.device == x.device
    assert_matches(np.asarray(x), TABLE)
    assert ms.asarray(x.to_device("cpu")).mesh.device == "cpu"


@pytest.fixture
def gpu(monkeypatch):
    fake_cupy.install(monkeypatch)


@pytest.fixture
def small_arrays_are_large(monkeypatch):
    set_limit(monkeypatch, 10)


@pytest.mark.spmd(3, algorithms=[""], real=False)
def test_through_a_controller(small_arrays_are_large):
    def script():
        for function in CALLS:
            for x in (ms.shard(TABLE), script_np.array(TABLE)):
                assert_wraps(function(xp, xp.asarray(x)), function(np, TABLE))
        assert_matches(np.from_dlpack(xp.asarray(TABLE)), TABLE)
        doubled = script_np.asarray(2 * xp.asarray(x))
        assert type(doubled) is type(x)
        assert_matches(np.array(doubled), 2 * TABLE)

    as_controller(script)


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_views_follow_a_scripts_array_when_it_moves(small_arrays_are_large):
    def script():
        x = script_np.array(TABLE)
        y = xp.asarray(x)
        turned, rows = y.T, y[1:3, :]
        x.form.storage.split_along(1)
        x[1, 1] = 100
        rows += 1
        assert float(turned[1, 1]) == float(y[1, 1]) == x[1, 1] == 101

    as_controller(script)

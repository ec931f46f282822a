"""Runs one function on NumPy arrays and on sharded ones, and compares all that can be seen.

With CHECK_UNDER_JIT=traced or recorded in the environment, the sharded side runs that way under jit.
With CHECK_AS_SCRIPT=1, it runs through a controller, which shards as MPISHARD_MIN_ELEMENTS says.
"""

import os
import tracemalloc

import numpy as np
import pytest

import mpishard as ms
from mpishard.executor.client import client
from mpishard.executor.memory.buffers import to_host
from mpishard.graph.record.recorder import recorded
from mpishard.graph.runtime.purity import Reads
from mpishard.numpy.calls import fresh
from support import device, draw
from support.controller import as_controller
from support.controller import plain as plain_copy


def scattered(rng, a, ranks=None):
    """The array in a random layout: any mesh and cuts, perhaps a halo, perhaps a view."""
    mesh = draw.mesh(rng, ranks or ms.rank_count())
    a = np.asarray(a)
    if a.ndim and rng.random() < 0.15:
        flipped = a[::-1].T
        return ms.shard(flipped, draw.sharding(rng, mesh, flipped.shape)).T[::-1]
    return ms.shard(a, draw.sharding(rng, mesh, a.shape, halo=rng.random() < 0.15))


def assert_matches(found, wanted, rtol=None):
    """Types, shapes, dtypes and values. Floats must be equal too, unless `rtol` is given."""
    if isinstance(wanted, tuple | list):
        assert isinstance(found, tuple if isinstance(wanted, tuple) else list)
        assert len(found) == len(wanted)
        for pair in zip(found, wanted):
            assert_matches(*pair, rtol)
        return
    if isinstance(found, ms.ShardedArray):
        assert isinstance(wanted, np.ndarray), f"NumPy gives a {type(wanted)}"
        x, found = found, found.gather()
        if x.mesh.coords is not None and not (x.sharding.partial or client()):  # Replicas agree.
            np.testing.assert_array_equal(to_host(x.local), found[(*x.index, ...)], strict=True)
    assert type(found) is type(wanted)
    rtol = rtol or device.rounding
    if rtol and np.asarray(wanted).dtype.kind in "fc":
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0) if np.ndim(wanted) else 1
        rtol = max(rtol, 64 * float(np.finfo(np.asarray(wanted).dtype).eps))
        np.testing.assert_allclose(found, wanted, rtol, rtol * float(scale), strict=True)
    else:
        np.testing.assert_array_equal(found, wanted, strict=True)


class _Trusting(ms.jit):
    """Traces whatever can be traced. The tests' functions are pure, though few provably."""

    def _prove(self, *call):
        return Reads()


def _recording(function):
    return lambda *arrays: recorded(function, arrays, {})


_JITS = {None: lambda function: function, "traced": _Trusting, "recorded": _recording}


def check(rng, function, *arrays, rtol=None):
    """`function(*arrays)` gives the same, raises the same, and leaves the same in its arguments."""
    if os.environ.get("CHECK_AS_SCRIPT"):
        as_controller(lambda: _check_as_script(function, arrays, rtol))
        return
    ours = _JITS[os.environ.get("CHECK_UNDER_JIT")](function)
    plain = [np.array(a) for a in arrays]
    if any(device.held(a.dtype) != a.dtype for a in plain):
        return
    sharded = [scattered(rng, a) for a in plain]
    try:
        try:
            with np.errstate(all="ignore"):
                wanted = function(*plain)
        except Exception as error:
            if isinstance(error, Warning):
                raise
            _assert_raises(error, ours, sharded)
            return
        with np.errstate(all="ignore"):
            assert_matches(ours(*sharded), wanted, rtol)
        assert_matches(sharded, plain, rtol)

    except Exception as error:
        if device.is_refusal(error):
            return
        error.add_note(f"operands: {[(x.shape, x.dtype.str, x.sharding) for x in sharded]}")
        raise


def _check_as_script(function, arrays, rtol):
    own, theirs = [fresh(np.array(a)) for a in arrays], [np.array(a) for a in arrays]
    with np.errstate(all="ignore"):
        try:
            wanted = function(*theirs)
        except Exception as error:
            if isinstance(error, Warning):
                raise
            _assert_raises(error, function, own)
            return
        assert_matches(plain_copy(function(*own)), plain_copy(wanted), rtol)
    assert_matches(plain_copy(own), theirs, rtol)


def _assert_raises(wanted, function, arrays):
    kind = next(
        kind for kind in type(wanted).__mro__ if not kind.__name__.startswith(("_", "UFunc"))
    )
    try:
        function(*arrays)
    except kind:
        return
    except Exception as error:
        error.add_note(f"NumPy raises {wanted!r}")
        raise
    raise AssertionError(f"NumPy raises {wanted!r}")


def received(action):
    """The most bytes that any rank receives."""
    with ms.profile() as steps:
        action()
    return max(ms.bcast(steps.bytes_received, root) for root in range(ms.rank_count()))


def peak(action):
    """The most memory that a rank adds. Simulated ranks share a process, so there it is the mean."""
    if device.is_default:
        pytest.skip("only host memory is traced")
    mesh = ms.make_mesh((-1,), ("x",))
    mesh._place.buffers.pool.clear()
    mesh._place.buffers.drop_scratch()
    traces = mesh.comm is not None or mesh.rank == 0
    ms.barrier()
    if traces:
        tracemalloc.start()
    ms.barrier()
    try:
        action()
        ms.barrier()
        most = tracemalloc.get_traced_memory()[1] if traces else 0
    finally:
        if traces:
            tracemalloc.stop()
    most = max(ms.bcast(most, root) for root in range(mesh.size))
    return most if mesh.comm is not None else most / mesh.size

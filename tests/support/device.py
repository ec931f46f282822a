"""Under `--on-device`, tests that name no device have their arrays on the GPU."""

import numpy as np
import pytest

import mpishard as ms
from mpishard.executor.context import Context
from mpishard.executor.memory.buffers import to_host
from mpishard.executor.memory.gpus import use_own_gpu
from mpishard.layout.mesh import line

is_default = False
rounding = None
"""The least tolerance for floats. A real GPU has its own math library, and contracts a * b + c."""

_REFUSALS = "a GPU cannot hold", "not supported on a GPU", "CuPy has no", "a GPU multiplies"
_SUBSTITUTES = {"m": "i8", "M": "i8", "S": "u1", "U": "i4", "V": "i2", "f": "f8", "c": "c16"}


def held(dtype):
    """The dtype, or one in its place that the default device can hold."""
    dtype = np.dtype(dtype)
    if not is_default:
        return dtype
    is_plain = dtype.char in "?bBhHiIlLqQefdFD"
    return dtype.newbyteorder("=") if is_plain else np.dtype(_SUBSTITUTES.get(dtype.kind, "i8"))


def seen(block):
    return to_host(block) if is_default and hasattr(block, "__cuda_array_interface__") else block


def is_refusal(error):
    """Whether mpishard has said that a GPU cannot do this."""
    refuses = is_default and isinstance(error, TypeError | ms.ShardingError)
    return refuses and any(words in str(error) for words in _REFUSALS)


def _default_mesh(context):
    return context.chosen_mesh or line(context.world.size)._at(context.place(device="cuda"))


class OnDevice:
    """The plugin. The tests in tests/gpu choose their devices themselves."""

    def __init__(self, is_real):
        self._is_real = is_real

    def pytest_sessionstart(self):
        if self._is_real:
            try:
                use_own_gpu(0, whole_job=True)
            except ms.LaunchError as error:
                pytest.exit(str(error))

    @pytest.fixture(autouse=True)
    def on_the_device(self, request, monkeypatch):
        if request.path.parent.name == "gpu":
            return
        if request.node.get_closest_marker("host"):
            pytest.skip("it needs host memory")
        if not self._is_real:
            from support import fake_cupy

            fake_cupy.install(monkeypatch)
        monkeypatch.setitem(globals(), "is_default", True)
        monkeypatch.setitem(globals(), "rounding", 1e-14 if self._is_real else None)
        monkeypatch.setitem(ms.make_mesh.__kwdefaults__, "device", "cuda")
        monkeypatch.setattr(Context, "default_mesh", property(_default_mesh))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self):
        try:
            return (yield)
        except Exception as error:
            if is_refusal(error):
                pytest.skip(str(error).splitlines()[0])
            raise

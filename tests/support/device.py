"""Under `--on-device`, tests that name no device have their arrays on the GPU."""

import numpy as np
import pytest

import mpishard as ms
from mpishard.executor.context import Context
from mpishard.executor.memory.buffers import to_host
from mpishard.layout.mesh import line

is_default = False
rounding = None
"""The least tolerance for floats. A real GPU has its own math library, and contracts a * b + c."""

_REFUSALS = "a GPU cannot hold", "not supported on a GPU", "CuPy has no"
_SUBSTITUTES = {"m": "i8", "M": "i8", "S": "u1", "U": "i4", "V": "i2", "f": "f8", "c": "c16"}


def held(dtype):
    """The dtype, or one in its place that the default device can hold."""
    dtype = np.dtype(dtype)
    if not is_default:
        return dtype
    is_plain = dtype.char in "?bBhHiIlLqQefdFD"
    return dtype.newbyteorder("=") if is_plain else np.dtype(_SUBSTITUTES.get(dtype.kind, "i8"))


def seen(block):
    return to_host(block) if is_default else block


def is_refusal(error):
    """Whether mpishard has said that a GPU cannot do this."""
    refuses = is_default and isinstance(error, TypeError | ms.ShardingError)
    return refuses and any(words in str(error) for words in _REFUSALS)


class OnDevice:
    """The plugin."""

    def __init__(self, is_real):
        global is_default, rounding
        is_default, rounding = True, 1e-14 if is_real else None
        self._patches = patches = pytest.MonkeyPatch()
        if not is_real:
            from support import fake_cupy

            fake_cupy.install(patches)

        def default_mesh(context):
            place = context.place(device="cuda")
            return context.chosen_mesh or line(context.world.size)._at(place)

        patches.setitem(ms.make_mesh.__kwdefaults__, "device", "cuda")
        patches.setattr(Context, "default_mesh", property(default_mesh))

    def pytest_unconfigure(self):
        self._patches.undo()

    def pytest_runtest_setup(self, item):
        if item.get_closest_marker("host"):
            pytest.skip("it is about host memory")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self):
        try:
            return (yield)
        except Exception as error:
            if is_refusal(error):
                pytest.skip(str(error).splitlines()[0])
            raise

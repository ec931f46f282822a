from contextvars import Context

import numpy as np
from numpy._core import umath

from mpishard.ops.core import ERRSTATE
from mpishard.ops.core.numpy_internals import addresses_of


def test_errstate_is_unset_until_somebody_sets_it():
    def look():
        before = ERRSTATE.get(None)
        with np.errstate(over="raise"):
            return before, ERRSTATE.get(None) is None

    assert Context().run(look) == (None, False)


def test_an_address_follows_the_header():
    arrays = [np.ones(3), np.ones((4, 4))[1:, ::-1], np.ones(())]
    assert addresses_of(arrays) == [each.ctypes.data for each in arrays]


def test_the_inner_ufuncs_are_where_they_were():
    assert all(isinstance(getattr(umath, name), np.ufunc) for name in ("clip", "find", "count"))

"""SciPy's special functions, as the ufuncs that an elementwise call can take."""

from functools import cache
from importlib import import_module
from inspect import unwrap

import numpy as np


@cache
def scipy_ufuncs() -> dict[str, np.ufunc]:
    """By their public names. Under SCIPY_ARRAY_API=1, many of those are only wrappers."""
    public = {name: unwrap(each) for name, each in vars(import_module("scipy.special")).items()}
    return {name: each for name, each in public.items() if type(each) is np.ufunc}

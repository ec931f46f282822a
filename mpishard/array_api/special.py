"""The ufuncs of `scipy.special`. SciPy looks here before it would convert an array to NumPy's."""

from importlib import import_module
from inspect import unwrap
from typing import Any

import numpy as np

from mpishard.array_api.array import adapted


def __getattr__(name: str) -> Any:
    if name.startswith("_") or (ufunc := _ufunc(name)) is None:
        raise AttributeError(
            f"{__name__} has the ufuncs of scipy.special, and {name!r} is not one of them.\n"
            f"Other functions take these arrays if SciPy supports that, with SCIPY_ARRAY_API=1."
        )
    globals()[name] = function = adapted(ufunc)
    return function


def __dir__() -> list[str]:
    return [name for name in import_module("scipy.special").__all__ if _ufunc(name)]


def _ufunc(name: str) -> np.ufunc | None:
    # With SCIPY_ARRAY_API=1 the public name is a wrapper, which would only lead back here.
    public: Any = getattr(import_module("scipy.special"), name, None)
    found = unwrap(public)
    return found if isinstance(found, np.ufunc) and not found.signature else None

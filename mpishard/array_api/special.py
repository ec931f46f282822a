"""The ufuncs of `scipy.special`. SciPy looks here before it would convert an array to NumPy's."""

from typing import Any

from mpishard.array_api.wrapper import adapted
from mpishard.ops.loops.special import scipy_ufuncs


def __getattr__(name: str) -> Any:
    if name.startswith("_") or name not in __dir__():
        raise AttributeError(
            f"{__name__} has the elementwise ufuncs of scipy.special, and {name!r} is not one.\n"
            "Call SciPy's own function, with SCIPY_ARRAY_API=1 in the environment."
        )
    globals()[name] = function = adapted(scipy_ufuncs()[name])
    return function


def __dir__() -> list[str]:
    return [name for name, ufunc in scipy_ufuncs().items() if not ufunc.signature]

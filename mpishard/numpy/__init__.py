"""NumPy, with its large arrays split over the ranks. `mpishard run --numpy` gives it to a script.

Most names are NumPy's very own, which find a large array among their arguments by themselves.
"""

from importlib import import_module as _import_module
from typing import Any as _Any

import numpy as _numpy

from mpishard.numpy.array_type import ndarray as _ndarray
from mpishard.numpy.makers import NAMES as _NAMES
from mpishard.numpy.script.rewriting import rewrite_notebook_cells as _rewrite_notebook_cells

__all__ = list(_numpy.__all__)
globals().update({name: value for name, value in vars(_numpy).items() if name in __all__} | _NAMES)
ndarray = _ndarray
globals().pop("random", None)
_rewrite_notebook_cells()


def __getattr__(name: str) -> _Any:
    ours = name == "random"  # NumPy too loads it on first use.
    globals()[name] = found = (
        _import_module(f"{__name__}.random") if ours else getattr(_numpy, name)
    )
    return found


def __dir__() -> list[str]:
    return dir(_numpy)

"""NumPy and CuPy arrays split over MPI ranks. The public names are listed in `api`.

Every other public name of NumPy's is here too, so `import mpishard as np` works.
"""

import typing as _typing
from importlib import import_module as _import_module

from mpishard.launch import abort as _abort

__version__ = "0.2.0"

if _typing.TYPE_CHECKING:
    from mpishard.api import *  # noqa: F403

    def __getattr__(name: str) -> _typing.Any: ...
else:
    # Loaded on first use, so that the command's launcher and a job that fails early start at once.

    def __getattr__(name: str) -> object:
        api, numpy = _import_module("mpishard.api"), _import_module("numpy")
        globals().update({each: getattr(api, each) for each in ("__all__", *api.__all__)})
        if name not in globals():
            if name.startswith("_") or name not in numpy.__all__:
                raise AttributeError(f"module 'mpishard' has no attribute {name!r}")
            globals()[name] = getattr(
                numpy, name
            )  # Its functions find sharded arrays by themselves.
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__"]


_abort.at_clean_exit.append(
    lambda: _import_module("mpishard.executor.transport.deadlocks").linger()
)
_abort.watch_if_launched()

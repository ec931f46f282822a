"""Installs the hooks as soon as both mpishard and xarray are loaded, in whichever order."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def activate() -> None:
    if sys.modules.get("xarray"):
        _install()
    else:
        sys.meta_path.insert(0, _Finder())


def _install() -> None:
    for name in ("applying", "grouping", "missing", "opening", "selecting"):
        import_module(f"{__package__}.{name}")


class _Finder:
    """Leaves the search for xarray to the other finders, and adds a step to its loading."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != "xarray":
            return None
        for finder in sys.meta_path:
            if finder is not self and (spec := finder.find_spec(name, path, target)):
                spec.loader = spec.loader and _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _install()

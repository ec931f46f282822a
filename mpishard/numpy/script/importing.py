"""Has the user's own modules rewritten as the script is. Installed packages keep the real NumPy."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType

from mpishard.numpy.origins import is_installed
from mpishard.numpy.script.rewriting import compiled


class Finder(MetaPathFinder):
    def __init__(self, packages: Collection[str]) -> None:
        """`packages` count as the user's own, though they are installed."""
        self._packages = tuple(f"{name}." for name in packages)
        self._sought: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self._sought:  # Another finder that asks all others, as this one does.
            return None
        self._sought.add(name)
        try:
            others = (each for each in sys.meta_path if hasattr(each, "find_spec"))
            spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        finally:
            self._sought.discard(name)
        is_source = spec and spec.origin and type(spec.loader) is SourceFileLoader
        if (
            spec
            and is_source
            and (f"{name}.".startswith(self._packages) or not is_installed(spec.origin or ""))
        ):
            spec.loader = _Loader(name, spec.origin or "")
        return spec


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """It neither reads nor writes `__pycache__`, which plain `python` uses too."""
        return compiled(self.get_data(self.path), self.path)

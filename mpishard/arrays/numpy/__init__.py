"""NumPy's functions, written once over the primitives. Importing a module registers its own."""

from importlib import import_module
from pkgutil import iter_modules

# Public too, so a package of their own.
from mpishard.arrays.creation import alike, converting, grids, matrices, ranges  # noqa: F401

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

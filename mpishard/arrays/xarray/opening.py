"""Keeps the sharded variables that an engine has opened as they are."""

from typing import Any

from mpishard.arrays.xarray.internals import replaces


@replaces("protect")
def _unprotected(original: Any, dataset: Any, cache: bool) -> None:
    """xarray's wrapper for lazy variables would hide them from the hooks, and gather on assignment."""

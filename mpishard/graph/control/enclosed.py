"""Tells whether a body has changed the Python state around it, which its graph would not repeat."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import BuiltinMethodType, FunctionType
from typing import Any

import numpy as np

from mpishard.graph.trace.trees import flatten


@contextmanager
def watching(function: Any, on_change: Callable[[], None]) -> Iterator[None]:
    seen: dict[int, Any] = {}  # Keeps the objects alive, so that their ids stay theirs.
    before = list(_state(function, seen))
    try:
        yield
    finally:
        if list(_state(function, {})) != before:
            on_change()


def _state(tree: Any, seen: dict[int, Any]) -> Iterator[Any]:
    leaves, structure = flatten(tree)
    yield structure
    for leaf in leaves:
        yield id(leaf)
        if id(leaf) in seen:
            continue
        seen[id(leaf)] = leaf
        if isinstance(leaf, np.ndarray):
            yield leaf.tobytes()
        elif isinstance(leaf, Iterator):
            yield object()  # Nothing shows how far it has come.
        else:
            for part in _parts(leaf):
                yield from _state(part, seen)


def _parts(leaf: Any) -> Iterator[Any]:
    kind = type(leaf)
    if kind is FunctionType:
        yield leaf.__defaults__, leaf.__kwdefaults__
        for cell in leaf.__closure__ or ():
            with suppress(ValueError):  # The name is not bound yet.
                yield cell.cell_contents
    elif kind is partial:
        yield leaf.func, leaf.args, leaf.keywords
    elif kind is BuiltinMethodType:
        yield leaf.__self__
    elif kind is set:
        yield list(leaf)

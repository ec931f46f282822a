"""Takes nested tuples, lists, dicts, named tuples and dataclasses apart, and puts them together."""

from collections import OrderedDict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import fields, is_dataclass
from functools import lru_cache
from typing import Any, TypeAlias

Structure: TypeAlias = "tuple[type, tuple[Any, ...] | None, tuple[Structure, ...]] | None"
"""A container's type, its keys and its children's structures. None is a leaf. It is hashable."""

_remembered: Callable[[Callable[[type], Any]], Callable[[type], Any]] = lru_cache(maxsize=256)


def flatten(
    tree: Any, mutable: list[Any] | None = None, whole: Container[int] = ()
) -> tuple[list[Any], Structure]:
    """The leaves, and how they are nested. Containers whose `id` is in `whole` count as leaves.

    The containers that can be changed are appended to `mutable`.
    """
    leaves: list[Any] = []
    return leaves, _walk(tree, leaves, [] if mutable is None else mutable, whole)


def flatten_call(
    arguments: tuple[Any, ...], keywords: dict[str, Any], mutable: list[Any]
) -> tuple[list[Any], Structure]:
    """The leaves of `(arguments, keywords)`. A call of leaves alone is quick, and has no structure."""
    if keywords or any(map(_is_container, map(type, arguments))):
        return flatten((arguments, keywords), mutable)
    return list(arguments), None


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves))


def contents(container: Any) -> dict[Any, Any]:
    """What a list, a dict or a dataclass holds, by position, key or name."""
    if isinstance(container, list):
        return dict(enumerate(container))
    if isinstance(container, dict):
        return dict(container)
    found = dict(getattr(container, "__dict__", ()))
    for name in _slots(type(container)):
        if hasattr(container, name):
            found[name] = getattr(container, name)
    return found


def refill(container: Any, items: dict[Any, Any]) -> None:
    """Give a list, a dict or a dataclass these `contents`."""
    if isinstance(container, list):
        container[:] = items.values()
    elif isinstance(container, dict):
        container.clear()
        container.update(items)
    else:
        for name in contents(container).keys() - items.keys():
            object.__delattr__(container, name)
        for name, value in items.items():
            object.__setattr__(container, name, value)


def _walk(tree: Any, leaves: list[Any], mutable: list[Any], whole: Container[int]) -> Structure:
    kind, keys = type(tree), None
    if not _is_container(kind) or id(tree) in whole:
        leaves.append(tree)
        return None
    if not isinstance(tree, tuple):
        mutable.append(tree)
        if kind is not list:
            items = tree if kind is dict else contents(tree)
            keys, tree = tuple(items), items.values()
    parts: list[Structure] = []
    for child in tree:  # Each call of a compiled function comes here, so leaves get no call.
        if _is_container(type(child)):
            parts.append(_walk(child, leaves, mutable, whole))
        else:
            leaves.append(child)
            parts.append(None)
    return kind, keys, tuple(parts)


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, parts = structure
    children = [next(leaves) if part is None else _build(part, leaves) for part in parts]
    if keys is None:
        return children if kind is list else tuple.__new__(kind, children)
    # A dataclass is not initialised again: `__post_init__` has already had its say.
    container = kind() if issubclass(kind, dict) else object.__new__(kind)
    refill(container, dict(zip(keys, children)))
    return container


@_remembered
def _is_container(kind: type) -> bool:
    if kind.__module__.startswith("mpishard."):  # Such as an ArraySpec, which is one thing.
        return False
    named = issubclass(kind, tuple) and hasattr(kind, "_fields")
    return kind in (tuple, list, dict, OrderedDict) or named or is_dataclass(kind)


@_remembered
def _slots(kind: type) -> tuple[str, ...]:
    has_slots = is_dataclass(kind) and hasattr(kind, "__slots__")
    return tuple(field.name for field in fields(kind)) if has_slots else ()


def has_attributes(leaf: Any) -> bool:
    """Whether it is an object of the user's that can hold state."""
    module = type(leaf).__module__
    return not module.startswith("mpishard.") and type(getattr(leaf, "__dict__", None)) is dict

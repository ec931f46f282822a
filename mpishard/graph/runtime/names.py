"""Tells when a function's globals, closure or attributes are rebound, so that jit traces again."""

import dis
import inspect
import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType
from typing import Any
from weakref import ref
from zlib import crc32

import numpy as np

from mpishard.graph.trace.guards import exactly, is_number
from mpishard.graph.trace.trees import has_attributes

_UNBOUND = object()
_GENERATORS = np.random.Generator | np.random.RandomState


class Names:
    """What a function's global and closure names are bound to, and its arguments' attributes."""

    def __init__(self, function: Any, leaves: Sequence[Any]) -> None:
        objects = list(leaves)
        while isinstance(function, partial) or inspect.ismethod(function):
            objects.append(getattr(function, "__self__", None))
            function = function.func if isinstance(function, partial) else function.__func__
        readers: list[tuple[str, Callable[[], Any]]] = []
        for each in {function, inspect.unwrap(function)} if inspect.isfunction(function) else ():
            if not inspect.isfunction(each):
                continue
            readers += _readers(each)
            attributes = _names_in(each.__code__)[1]
            for owner in filter(has_attributes, objects):
                names = _through_methods(type(owner), attributes) & vars(owner).keys()
                readers += [(name, partial(_attribute, _held(owner), name)) for name in names]
        self._module = getattr(function, "__module__", None)
        self._names = [name for name, _ in readers]
        self._bindings = [(read, _held(read())) for _, read in readers]

    def snapshot(self, leaves: Sequence[Any]) -> list[tuple[str, Any]]:
        """What a trace could change, and a replay would not."""
        bound = [(name, read()) for name, (read, _) in zip(self._names, self._bindings)]
        bound += [("an argument", leaf) for leaf in leaves if isinstance(leaf, _GENERATORS)]
        helpers = {x for _, x in bound if inspect.isfunction(x)}
        for _, value in bound:  # It grows as the functions that are called turn up.
            if inspect.isfunction(value) and value.__module__ == self._module:
                inner = [(name, read()) for name, read in _readers(value)]
                bound += [(n, x) for n, x in inner if not (inspect.isfunction(x) and x in helpers)]
                helpers.update(x for _, x in inner if inspect.isfunction(x))
        shared = ("numpy.random", pickle.dumps(np.random.get_state()))  # noqa: NPY002
        return [shared, *((name, _state(value)) for name, value in bound)]

    def are_unchanged(self) -> bool:
        for read, held in self._bindings:
            now, then = read(), held()
            if now is not then and not (is_number(now) and exactly(now) == exactly(then)):
                return False
        return True


def _readers(function: FunctionType) -> list[tuple[str, Callable[[], Any]]]:
    """For each of its global and closure names."""
    names, _ = _names_in(function.__code__)
    cells = zip(function.__code__.co_freevars, function.__closure__ or ())
    return [
        *((name, partial(function.__globals__.get, name, _UNBOUND)) for name in names),
        *((name, partial(_content, cell)) for name, cell in cells),
    ]


def _state(value: Any) -> Any:
    if isinstance(value, _GENERATORS):
        return pickle.dumps(value)
    if type(value) is np.ndarray:
        return id(value), crc32(value.tobytes())
    return exactly(value) if is_number(value) else id(value)


def _through_methods(kind: type, attributes: set[str]) -> set[str]:
    """Those, and the attributes that the methods and properties among them name."""
    found, new = set(), set(attributes)
    while new:
        found.add(name := new.pop())
        member = inspect.getattr_static(kind, name, None)
        member = member.fget if isinstance(member, property) else member
        if callable(member) and inspect.isfunction(method := inspect.unwrap(member)):
            new |= _names_in(method.__code__)[1] - found
    return found


@lru_cache(maxsize=256)
def _names_in(code: CodeType) -> tuple[set[str], set[str]]:
    found = [(each.opname, each.argval) for each in _instructions(code)]
    return (
        {name for operation, name in found if operation == "LOAD_GLOBAL"},
        {name for operation, name in found if operation in ("LOAD_ATTR", "LOAD_METHOD")},
    )


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNBOUND


def _attribute(owner: Callable[[], Any], name: str) -> Any:
    return getattr(owner(), "__dict__", {}).get(name, _UNBOUND)


def _held(value: Any) -> Callable[[], Any]:
    """Gives the value back, and does not keep it alive if that can be helped."""
    if not type(value).__weakrefoffset__:
        return lambda: value
    weak = ref(value)
    return lambda: _held if (alive := weak()) is None else alive  # Dead is not None.

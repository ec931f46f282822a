"""Proves that a function changes nothing, and reads only its arguments and what can be watched.

Whatever is not known to be harmless fails the proof, and the function is then recorded at each call.
"""

import builtins
import collections
import dataclasses
import dis
import re
import reprlib
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import fields, is_dataclass, make_dataclass
from functools import cache, lru_cache, partial
from importlib import import_module
from itertools import pairwise
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple
from weakref import ref

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.random.generator import Generator
from mpishard.graph.trace.guards import exactly, is_number
from mpishard.graph.trace.signature import is_plain_array
from mpishard.graph.trace.trees import Structure, flatten
from mpishard.layout.mesh import Mesh
from mpishard.layout.sharding import Sharding

_IMPURE_CODES = frozenset(
    [
        "STORE_GLOBAL",
        "DELETE_GLOBAL",
        "STORE_ATTR",
        "DELETE_ATTR",
        "IMPORT_NAME",
        "LOAD_BUILD_CLASS",
        "LOAD_NAME",
        "PUSH_EXC_INFO",
        "MATCH_CLASS",
    ]
)
"""With PUSH_EXC_INFO go `try` and `with`, which must see an error at its own line."""
_IMPURE_ATTRIBUTES = ("_", "comm", "ctypes", "dump", "tofile", "gi_")
_OWN_ATTRIBUTES = frozenset({"rank", "coords", "index", "local", "padded"})
"""They differ between ranks, which might then trace different programs."""
_FORMATTING = frozenset({"format", "format_map"})
"""They read attributes that only a string names."""
_BUILTINS = (
    "abs all any bool complex dict divmod enumerate float int len list map max min pow range "
    "reversed round slice sorted sum zip ValueError TypeError"
)
_LIBRARIES = {"math", "numpy", "numpy.fft", "numpy.linalg", "numpy.strings", "numpy.lib.scimath"}
_LIBRARIES |= {"mpishard", "mpishard.fft", "mpishard.linalg", "mpishard.lax"}
_IMPURE_MEMBERS = re.compile(
    # Files, settings, memory, the clock and the rank; what runs a function on blocks; what tells a
    # traced value apart
    r"_|save|load|genfrom|from(?!function)|memmap|file_info|Checkpoints|Program|connect|simulate"
    r"|[gs]et(_|err|buf)|errstate|printoptions|info|show_|test|profile|make_mesh|barrier|bcast|jit"
    r"|shard_map|callback|apply_along|vectorize|array(2|_repr|_str)|isscalar|iterable|.*_memory"
    r"|datetime64|rank$"
)
_CONSTANTS = range | np.dtype | Mesh | Sharding | type(...)
_GENERATED = {
    *vars(NamedTuple("Bare", [])),
    *vars(make_dataclass("Bare", [], frozen=True, slots=True)),
}
_GENERATED |= {
    "__dict__",
    "__weakref__",
    "__firstlineno__",
    "__static_attributes__",
    "__annotate_func__",
    "__annotations_cache__",
    "__annotations__",
    "__orig_bases__",
}
_GENERATORS = {"<string>", collections.__file__, dataclasses.__file__, reprlib.__file__}
"""The files that generated methods claim to be from."""
_MISSING = object()


class Unproven(Exception):
    """Never reaches the user."""


class Reads:
    """All that a function reads beyond its arguments. It keeps no array alive."""

    def __init__(self) -> None:
        self._watched: list[tuple[Callable[[], Any], Callable[[], Any]]] = []

    def prove(self, function: Any) -> list[Any]:
        """The data that it reads. Raises `Unproven`, unless it is pure for arguments that are data."""
        waiting, seen, attributes, data = [function], dict[int, Any](), set[str](), []
        taken = set[tuple[ModuleType, str]]()
        while waiting:
            if is_data(value := waiting.pop()):
                data.append(value)
            if id(value) not in seen:
                seen[id(value)] = value
                waiting += self._parts(value, attributes)
            if not waiting:  # Any attribute that is named anywhere may be taken of any module.
                modules = [each for each in seen.values() if isinstance(each, ModuleType)]
                named = [(x, name) for x in modules for name in sorted(attributes & {*dir(x)})]
                waiting = [x for each in named if each not in taken for x in self._member(*each)]
                taken.update(named)
        if attributes & _FORMATTING and not all(map(_is_trusted, modules)):
            raise Unproven
        functions = (x for x in seen.values() if callable(x) and not isinstance(x, type))
        if any(not attributes.isdisjoint(getattr(x, "__dict__", ())) for x in functions):
            raise Unproven  # It keeps state on a function, as in `step.dt`.
        return data

    def are_unchanged(self) -> bool:
        for read, held in self._watched:
            now, then = read(), held()
            if now is not then and not (is_number(now) and exactly(now) == exactly(then)):
                return False
        return True

    def _member(self, module: ModuleType, name: str) -> list[Any]:
        if not _is_trusted(module):
            return [self._watch(partial(vars(module).get, name, _MISSING))]
        return [] if (member := getattr(module, name)) is None else [member]

    def _parts(self, value: Any, attributes: set[str]) -> Iterable[Any]:
        """What else must be pure, for this to be."""
        if type(value) is tuple or (isinstance(value, tuple) and is_bare((type(value), None, ()))):
            return value
        if type(value) is partial:
            keywords = value.keywords
            self._watch(keywords.__len__)
            return (
                value.func,
                *value.args,
                *(self._watch(partial(keywords.get, k)) for k in keywords),
            )
        if _is_trusted(value) or (type(value) is ModuleType and "__getattr__" not in vars(value)):
            return ()
        if getattr(type(value), "__module__", "").startswith("mpishard.graph.jit."):
            return (value.__wrapped__,)
        if type(value) is not FunctionType:
            raise Unproven
        names, used = _names_in(value.__code__)
        attributes |= used
        # A notebook's autoreload replaces these.
        for part in ("__code__", "__defaults__", "__kwdefaults__"):
            self._watched.append((partial(getattr, value, part), _held(getattr(value, part))))
        found = [self._watch(partial(value.__globals__.get, name, _MISSING)) for name in names]
        found = [
            getattr(builtins, name, x) if x is _MISSING else x for name, x in zip(names, found)
        ]
        found += [self._watch(partial(_content, cell)) for cell in value.__closure__ or ()]
        named = value.__kwdefaults__ or {}
        defaults = [
            *(value.__defaults__ or ()),
            *(self._watch(partial(named.get, x)) for x in named),
        ]
        return *found, *(each for each in defaults if each is not None)

    def _watch(self, read: Callable[[], Any]) -> Any:
        value = read()
        if type(value) is tuple and any(type(each) is ShardedArray for each in flatten(value)[0]):
            raise Unproven  # It could not be watched without keeping them alive.
        self._watched.append((read, _held(value)))
        return value


def is_data(value: Any) -> bool:
    """Whether a program's key or inputs say all about it."""
    if type(value) is slice:
        return all(x is None or is_number(x) for x in (value.start, value.stop, value.step))
    constant = value is None or isinstance(value, _CONSTANTS) or is_number(value)
    return constant or type(value) in (str, ShardedArray) or is_plain_array(value)


def _is_trusted(value: Any) -> bool:
    """A plain array is not, since it may be refilled. Nor is None, which other ranks have for it."""
    if isinstance(value, ModuleType):
        return value.__name__ in _LIBRARIES
    if is_data(value):
        return value is not None and not is_plain_array(value)
    if isinstance(value, type) and issubclass(value, tuple):
        return is_bare((value, None, ()))
    return type(value) is Generator or id(value) in _pure_members()


@cache
def _pure_members() -> dict[int, Any]:
    """The libraries' functions and classes that touch no file, setting or memory, by their ids."""
    members = [getattr(builtins, name) for name in _BUILTINS.split()]
    for library in map(import_module, _LIBRARIES):
        names = getattr(library, "__all__", None) or dir(library)
        members += [getattr(library, x) for x in names if not _IMPURE_MEMBERS.match(x)]
    return {id(each): each for each in members if not isinstance(each, dict | ModuleType)}


def is_bare(structure: Structure) -> bool:
    """Whether its containers have nothing but their fields, or items under strings."""
    if structure is None:
        return True
    kind, keys, parts = structure
    names = (
        [each.name for each in fields(kind)] if is_dataclass(kind) else getattr(kind, "_fields", ())
    )
    # Another key may have state, and a field that the instance lacks is read from its class.
    if keys is not None and not ({*map(type, keys)} <= {str} and {*names} <= {*keys}):
        return False
    own = (x for x in kind.__mro__ if x.__module__ not in ("builtins", "collections"))
    members = (each for x in own for each in vars(x).items())
    return all(_is_generated(*each, names) for each in members) and all(map(is_bare, parts))


def _is_generated(name: str, member: Any, field_names: Container[str]) -> bool:
    code = getattr(getattr(member, "__func__", member), "__code__", None)
    if code and not name.startswith("__annotate") and code.co_filename not in _GENERATORS:
        return False
    return name in _GENERATED or name in field_names


@lru_cache(maxsize=256)
def _names_in(code: CodeType) -> tuple[list[str], set[str]]:
    """The global names and the attributes that it reads."""
    names, attributes = dict[str, None](), set[str]()
    for before, each in pairwise(_instructions(code)):
        if each.opname == "LOAD_GLOBAL":
            names[each.argval] = None
        elif each.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            attributes.add(each.argval)
        elif (
            each.opname in _IMPURE_CODES
            or (each.opname in ("STORE_DEREF", "DELETE_DEREF") and each.argval in code.co_freevars)
            or (each.opname == "IS_OP" and (before.opname, before.argval) != ("LOAD_CONST", None))
        ):
            raise Unproven
    if attributes & _OWN_ATTRIBUTES or any(x.startswith(_IMPURE_ATTRIBUTES) for x in attributes):
        raise Unproven
    return list(names), attributes


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _held(value: Any) -> Callable[[], Any]:
    """Gives the value back, and does not keep it alive if that can be helped."""
    if not type(value).__weakrefoffset__:
        return lambda: value
    weak = ref(value)
    return lambda: _held if (alive := weak()) is None else alive  # Dead is not None.

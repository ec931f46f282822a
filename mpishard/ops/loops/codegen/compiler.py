"""Compiles generated source with Numba, or loads it from the disk. Importing this imports Numba."""

import ctypes
import sys
from functools import cache
from hashlib import sha256
from pathlib import Path
from pkgutil import get_data
from typing import Any, NamedTuple

import llvmlite
import numba
from numba.core import compiler_lock, registry, types

from mpishard.ops.loops.codegen import disk, intrinsics

_numba: Any = numba
_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)


class Code(NamedTuple):
    run: Any
    address: int
    library: Any
    """Owns the machine code."""


def code_for(source: str) -> Code:
    with compiler_lock.global_compiler_lock:  # Simulated ranks wait for the first of them.
        return _code_for(source)


@cache  # Numba never frees code, so loading it a second time would only add to it.
def _code_for(source: str) -> Code:
    codegen = registry.cpu_target.target_context.codegen()
    key = f"{_versions()} {codegen.magic_tuple()}\n{source}"
    if entry := disk.read(key):
        symbol, length, rest = entry.split(b"\n", 2)
        name, parts = symbol.decode(), (rest[: int(length)], rest[int(length) :])
        library = codegen.unserialize_library((name, "object", parts))
    else:
        function = _compile(source, f"kernel_{sha256(source.encode()).hexdigest()[:32]}")
        name, library = function.native_name, function._library
        _, _, (machine_code, bitcode) = library.serialize_using_object_code()
        disk.write(key, f"{name}\n{len(machine_code)}\n".encode() + machine_code + bitcode)
    address = library.get_pointer_to_function(name)
    return Code(_PROTOTYPE(address), address, library)


def _compile(source: str, name: str) -> Any:
    """The name must be unique, since code from the disk shares its symbols' space with new code."""
    scope: dict[str, Any] = {"__name__": __name__}
    exec(source, scope)
    function = scope["kernel"]
    function.__name__ = function.__qualname__ = name
    scope |= intrinsics.namespace(function.__code__.co_names)
    word: Any = types.int64
    return _numba.cfunc(word(word), error_model="numpy", no_rewrites=True, _nrt=False)(function)


@cache
def _versions() -> str:
    """All else that the machine code depends on, which includes the text of two modules."""
    texts = (get_data(__package__, Path(file).name) for file in (__file__, intrinsics.__file__))
    return str((sys.version, _numba.__version__, llvmlite.__version__, *texts))

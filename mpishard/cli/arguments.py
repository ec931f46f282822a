"""Meshes, shapes, shardings and sizes as people type them."""

import ast
import re
from math import isfinite, prod
from typing import Any

import numpy as np

from mpishard.errors import ShardingError, listing
from mpishard.layout.box import Shape
from mpishard.layout.mesh import Mesh, describe
from mpishard.layout.sharding import Sharding

_MOST_RANKS = 1 << 20
_XLA = re.compile(r"^\s*\{|\bdevices\s*=|\{\s*(replicated|maximal|manual|unknown|unreduced)\b")
_MLIR = re.compile(r"@|\bsplit_axes\b")
_SIZE = re.compile(r"(\d{0,20}\.?\d{1,20}(?:e\d\d?)?) *(?:([kmgt])(i?))?(b?)")
_NOTHING = ("-", "_", "None", "none", "")
_BETWEEN_ENTRIES = re.compile(r",(?![^()]*\))")  # A comma outside parentheses.


def read_mesh(text: str) -> Mesh:
    if _MLIR.search(text):
        mesh = Mesh.from_mlir(text)
    elif "=" in text:
        entries = re.sub(r"\s*=\s*", "=", _unwrapped(text)).replace(",", " ").split()
        axes = [re.fullmatch(r"([^=+()]+)=(\d{1,18})", entry) for entry in entries]
        if not all(axes):
            raise _unreadable(text, "a mesh", "a name and a size for each axis, as in x=2,y=4")
        mesh = Mesh([int(a[2]) for a in axes if a], [a[1] for a in axes if a])
    else:
        sizes = _lengths(text)
        if not sizes or len(sizes) > 4:
            raise _unreadable(text, "a mesh", "x=2,y=4, or up to four sizes such as 2x4")
        mesh = Mesh(sizes, tuple("xyzw"[: len(sizes)]))
    if mesh.size > _MOST_RANKS:
        raise ShardingError(
            f"the mesh {describe(mesh)} has {mesh.size} ranks.\nGive at most {_MOST_RANKS}."
        )
    return mesh


def read_shape(text: str) -> Shape:
    shape = _lengths(text)
    if shape is None:
        raise _unreadable(text, "a shape", "whole numbers, as in 4096,4096 or 4096x4096")
    if len(shape) > 32 or prod(filter(None, shape)) >= 1 << 63:
        raise ShardingError(
            f"the shape ({listing(shape)}) is too large for an array.\n"
            "Give at most 32 dimensions, and fewer than 2**63 elements."
        )
    return shape


def read_dtype(text: str) -> np.dtype[Any]:
    try:
        return np.dtype(text.strip())
    except (TypeError, ValueError, SyntaxError):
        wanted = "NumPy's name for it or for one of its size, such as float16, float32 or int64"
        raise _unreadable(text, "a dtype", wanted) from None


def read_sharding(text: str, mesh: Mesh) -> Sharding:
    if _XLA.search(text):
        return Sharding.from_hlo(text, mesh)
    if _MLIR.search(text):
        return Sharding.from_mlir(text, mesh)
    entries = _BETWEEN_ENTRIES.split(_unwrapped(text))
    if not entries[-1].strip():
        entries.pop()
    axes = [read_axes(entry, mesh) for entry in entries]
    return Sharding(mesh, *axes)


def read_axes(text: str, mesh: Mesh) -> tuple[str, ...]:
    """Mesh axes, as `x+y`, `x,y` or `('x', 'y')`."""
    words = (word.strip().strip("'\"") for word in re.split("[+,]", text.strip().strip("()")))
    names = tuple(word for word in words if word in mesh.names or word not in _NOTHING)
    for name in names:
        if name not in mesh.names:
            raise ShardingError(
                f"{name!r} is not an axis of the mesh {describe(mesh)}.\n"
                f"Use {listing(mesh.names)}, with commas between dimensions, + between the axes of "
                "one dimension, and - for a dimension that is not split."
            )
    return names


def read_halo(text: str) -> Any:
    try:
        return ast.literal_eval(text.strip())
    except (TypeError, ValueError, SyntaxError):
        wanted = "one width, or an entry for each dimension, as in 1,0 or '1,(0,2)'"
        raise _unreadable(text, "a halo", wanted) from None


def read_boundary(text: str) -> str | list[str | None] | None:
    words = (word.strip().strip("'\"") for word in _unwrapped(text).split(","))
    modes = [None if word in _NOTHING else word for word in words]
    return modes[0] if len(modes) == 1 else modes


def read_bytes(text: str) -> int:
    found = _SIZE.fullmatch(text.strip().lower().replace("_", ""))
    if not found:
        raise _unreadable(text, "a size", "bytes, or a number with a unit such as 4MiB or 500kB")
    number, prefix, binary, unit = found.groups()
    base = 1000 if unit and not binary else 1024
    return int(float(number) * base ** " kmgt".index(prefix or " "))


def read_number(text: str) -> float:
    try:
        if isfinite(number := float(text)) and number >= 0:
            return number
    except ValueError:
        pass
    raise _unreadable(text, "a number", "one that is not negative, without a unit, such as 2.5")


def _lengths(text: str) -> Shape | None:
    inner = _unwrapped(text).removesuffix(",").strip()
    words = re.split(r"\s*[,xX*\N{MULTIPLICATION SIGN}]\s*|\s+", inner) if inner else []
    # A leading zero is a thousands separator at work, as in 1,000.
    if all(re.fullmatch(r"0|[1-9](_?[0-9]){0,30}", word) for word in words):
        return tuple(map(int, words))
    return None


def _unwrapped(text: str) -> str:
    """The text without the brackets around all of it."""
    found = re.fullmatch(r"\(((?:[^()]|\([^()]*\))*)\)|\[([^][]*)\]", text.strip())
    return (found[1] or found[2] or "" if found else text).strip()


def _unreadable(text: str, what: str, wanted: str) -> ShardingError:
    return ShardingError(f"cannot read {text!r} as {what}.\nGive {wanted}.")

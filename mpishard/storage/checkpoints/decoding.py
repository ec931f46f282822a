"""Makes the state that `encoding` wrote down, with its arrays laid out as the caller wishes."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

import mpishard.codec as codec
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.creation import shard
from mpishard.arrays.core.scripts import returned
from mpishard.arrays.random.generator import Generator
from mpishard.errors import ShardingError, listing
from mpishard.executor.context import place_of, placed
from mpishard.layout.mesh import Mesh
from mpishard.layout.sharding import Sharding, default_sharding
from mpishard.layout.splits import everybody
from mpishard.storage.checkpoints.encoding import BIT_GENERATORS
from mpishard.storage.checkpoints.folder import array_path
from mpishard.storage.files import load

_DICTS = {"dict": dict, "OrderedDict": OrderedDict}


def leaves(wishes: Any, where: str = "shardings") -> Iterator[tuple[str, Any]]:
    if isinstance(wishes, dict | list | tuple):
        for key, wish in _entries(wishes).items():
            yield from leaves(wish, f"{where}[{key!r}]")
    elif wishes is not None:
        yield where, wishes


class Decoder:
    """Arrays for which there is no wish go on `mesh`."""

    def __init__(self, save: str, mesh: Mesh, shardings: Iterable[Sharding]) -> None:
        self._save, self._mesh = save, mesh
        meshes = (mesh, *(each.mesh for each in shardings))
        self._gpus = next((each for each in map(placed, meshes) if each.device == "cuda"), None)

    def value(
        self, node: Any, wish: Any = None, where: str = "state", shared: Sharding | None = None
    ) -> Any:
        """`wish` is what `restore` was given at this place, and `shared` a sharding given above it."""
        if isinstance(node, list):
            return list(self._items(dict(enumerate(node)), wish, where, shared).values())
        match list(node.items()) if isinstance(node, dict) else None:
            case [("tuple", list(items))]:
                return tuple(self.value(items, wish, where, shared))
            case [("dict" | "OrderedDict" as kind, list(pairs))]:
                nodes = {self.value(key): item for key, item in pairs}
                return _DICTS[kind](self._items(nodes, wish, where, shared))
            case [("sharded" | "numpy" | "cupy" | "scalar" as tag, dict(fields))]:
                try:
                    return self._array(tag, fields, wish, shared)
                except ShardingError as error:
                    raise ShardingError(f"cannot restore {where}: {error}") from None
        found = self._leaf(node) if isinstance(node, dict) else node
        if wish is not None:
            raise ShardingError(
                f"restore was given a sharding for {where}, but {self._save!r} has no array there: "
                f"it has {found!r:.100}.\nLeave that sharding out."
            )
        return found

    def _items(
        self, nodes: dict[Any, Any], wish: Any, where: str, shared: Sharding | None
    ) -> dict[Any, Any]:
        if isinstance(wish, Sharding):
            wish, shared = None, wish
        wishes = _entries(wish or {})
        if unknown := [key for key in wishes if key not in nodes]:
            raise ShardingError(
                f"restore was given a sharding for {where}[{unknown[0]!r}], which is not in "
                f"{self._save!r}. There, {where} has: {listing(map(repr, nodes), 30) or 'nothing'}."
                "\nNest the shardings as the state was nested."
            )
        return {
            key: self.value(node, wishes.get(key), f"{where}[{key!r}]", shared)
            for key, node in nodes.items()
        }

    def _array(self, tag: str, fields: dict[str, Any], wish: Any, shared: Sharding | None) -> Any:
        shape = tuple(fields["shape"])
        if wish is None and tag == "sharded":
            x = self._sharded(fields, shared or default_sharding(self._mesh, shape))
            return x if shared else returned(x)
        if wish is not None:
            return self._sharded(fields, wish)
        if tag == "cupy" and self._gpus is not None:
            return self._sharded(fields, Sharding(everybody(self._gpus))).local
        if "file" in fields:
            return self._sharded(fields, default_sharding(on_host(self._mesh), shape)).gather()
        elements = codec.read_array(fields)
        return elements[()] if tag == "scalar" else elements

    def _sharded(self, fields: dict[str, Any], sharding: Sharding) -> ShardedArray:
        if "file" in fields:
            return load(array_path(self._save, int(fields["file"])), sharding)
        return shard(self._array("numpy", fields, None, None), sharding)

    def _leaf(self, node: dict[str, Any]) -> Any:
        match list(node.items()):
            case [("mpishard_generator", state)]:
                generator = Generator(0)
                generator.state = self.value(state)
                return generator
            case [("numpy_generator", fields)]:
                return _numpy_generator(**self.value(fields))
        return codec.read_leaf(node)


def on_host(mesh: Mesh) -> Mesh:
    """Plain arrays pass through here, since a GPU does not take every dtype."""
    return mesh._at(place_of(mesh).on("cpu"))


def _entries(container: Any) -> dict[Any, Any]:
    return container if isinstance(container, dict) else dict(enumerate(container))


def _numpy_generator(state: dict[str, Any], seed: dict[str, Any] | None) -> np.random.Generator:
    bits = BIT_GENERATORS[state["bit_generator"]](seed and np.random.SeedSequence(**seed))
    bits.state = state
    return np.random.Generator(bits)

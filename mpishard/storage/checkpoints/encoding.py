"""Nested state as JSON, with its larger arrays set aside. Leaves are as `codec` spells them."""

from collections import OrderedDict
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpishard.codec as codec
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.random.generator import Generator
from mpishard.executor.memory.buffers import to_host
from mpishard.planner.printing import array_text

MAX_DEPTH = 64
MAX_INLINE_BYTES = 4096
BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}
_STOOD_FOR = ShardedArray, np.ndarray, np.random.Generator
"""An unchanged script has subclasses of these, which add nothing that could be lost."""
_EXTENDED_BYTES = 10  # Of x86's long double. The rest is padding.


class Encoded:
    """It never raises for what the state holds, since that may be so on one rank alone."""

    def __init__(self, state: Any) -> None:
        self.arrays: list[ShardedArray | NDArray[Any]] = []
        """Those that get a file each."""
        self.facts: list[tuple[str, str]] = []
        """Each place in the state, and what must be equal there on all ranks."""
        self.refusal: str | None = None
        self.tree = self._node(state, "state", ())

    def _node(self, value: Any, where: str, around: tuple[int, ...]) -> Any:
        kind = type(value)
        if kind.__module__.startswith("mpishard.numpy") or hasattr(kind, "stands_for_ndarray"):
            kind = next((each for each in _STOOD_FOR if each in kind.__mro__), kind)
        if id(value) in around or len(around) > MAX_DEPTH:
            return self._refuse(
                where, f"it contains itself, or lies over {MAX_DEPTH} levels deep.\nFlatten it."
            )
        inside = (*around, id(value))
        if kind in (list, tuple):
            self.facts.append((where, f"a {kind.__name__} of length {len(value)}"))
            items = [self._node(item, f"{where}[{n}]", inside) for n, item in enumerate(value)]
            return items if kind is list else {"tuple": items}
        if kind in (dict, OrderedDict):
            self.facts.append((where, f"a {kind.__name__} with the keys {list(value)}"))
            pairs = [
                [
                    self._node(key, f"a key of {where}", inside),
                    self._node(item, f"{where}[{key!r}]", inside),
                ]
                for key, item in value.items()
            ]
            return {kind.__name__: pairs}
        if kind is Generator:
            return {"mpishard_generator": self._node(value.state, f"{where}.state", inside)}
        if kind is np.random.Generator and type(value.bit_generator) in BIT_GENERATORS.values():
            bits = value.bit_generator
            # The seed is there for the sake of `spawn`.
            fields = {"state": bits.state, "seed": getattr(bits.seed_seq, "state", None)}
            return {"numpy_generator": self._node(fields, f"{where}.bit_generator", inside)}
        if kind is ShardedArray:
            self.facts.append(
                (where, f"{array_text(value.shape, value.dtype)} by {value.sharding}")
            )
            return self._array("sharded", value._as_sharded(), where)
        if kind is np.ndarray or isinstance(value, np.generic):
            return self._array(
                "numpy" if kind is np.ndarray else "scalar", np.asarray(value), where
            )
        if hasattr(kind, "__cuda_array_interface__"):
            return self._array("cupy", to_host(value), where)
        if value is None or kind in (bool, int, float, complex, str, bytes):
            node = codec.leaf(value)
            self.facts.append((where, repr(node if kind is int else value)))
            return node
        return self._refuse(
            where,
            f"it is of type {kind.__qualname__}, which could not be restored as it is.\nUse dicts, "
            "lists, tuples, arrays, numbers, strings, bytes, None and random generators: as in "
            "vars(x), x._asdict(), list(x), str(x) or np.asarray(x).",
        )

    def _array(self, tag: str, array: ShardedArray | NDArray[Any], where: str) -> Any:
        dtype = array.dtype
        if dtype.hasobject:
            return self._refuse(
                where,
                f"its elements, of dtype {dtype}, are pointers to objects.\n"
                "Convert it to a dtype of fixed size, as in a.astype('U20'), or to a list.",
            )
        fields = codec.array_fields(array.shape, dtype)
        if isinstance(fields["dtype"], dict):  # No .npy file could hold it.
            return self._refuse(
                where,
                f"the fields of its dtype {dtype} overlap or are out of order.\n"
                "Pass it through numpy.lib.recfunctions.repack_fields.",
            )
        if not isinstance(array, ShardedArray):
            data = _bytes_of(array)
            shown = (
                repr(array[()]) if tag == "scalar" else f"{tag} {array_text(array.shape, dtype)}"
            )
            self.facts.append((where, f"{shown} with checksum {sha256(data).hexdigest()[:32]}"))
            if tag == "scalar" or len(data) <= MAX_INLINE_BYTES:
                return {tag: codec.array_fields(array.shape, dtype, data)}
        self.arrays.append(array)
        return {tag: fields | {"file": len(self.arrays) - 1}}

    def _refuse(self, where: str, reason: str) -> Any:
        self.refusal = self.refusal or f"cannot save {where}: {reason}"


def _bytes_of(array: NDArray[Any]) -> memoryview:
    """In C order, and with zeros for padding, in which equal values may differ."""
    elements = np.ascontiguousarray(array).reshape(-1)
    if not elements.nbytes:
        return memoryview(b"")
    data = elements.view(np.uint8)
    if elements.dtype.names or elements.dtype.char in "gG":
        data = data.reshape(elements.size, -1) * _significant(elements.dtype)
    return data.reshape(-1).data


def _significant(dtype: np.dtype[Any]) -> NDArray[np.bool_]:
    """Which bytes of an element are part of its value."""
    mask = np.full(dtype.itemsize, not dtype.names)
    if dtype.subdtype:
        return np.resize(_significant(dtype.base), dtype.itemsize)
    for kind, offset, *_ in (dtype.fields or {}).values():
        mask[offset : offset + kind.itemsize] |= _significant(kind)
    if dtype.char in "gG" and dtype.isnative and np.finfo(dtype).nmant == 63:
        mask.reshape(-1, np.dtype("g").itemsize)[:, _EXTENDED_BYTES:] = False
    return mask

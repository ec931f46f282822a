"""The CF conventions' packing and fill values, with xarray's values and dtypes, in any format."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.storage.formats.interface import Refusal

MARKS = ("_FillValue", "missing_value")
SCALING = ("scale_factor", "add_offset")
KEYS = (*MARKS, *SCALING, "_Unsigned")
_PIECE = 1 << 15  # Elements. The passes over so many stay in the cache.


class Packing:
    """How an array's stored elements and its values become each other."""

    def __init__(self, stored: np.dtype[Any], attrs: Mapping[str, Any]) -> None:
        self.stored = self.dtype = stored
        is_bool = stored.kind in "iu" and str(attrs.get("dtype")) == "bool"
        keys = (*KEYS, *["dtype"] * is_bool) if stored.kind in "iufc" else ()
        self.own = {key: attrs[key] for key in keys if key in attrs}
        """The attributes that describe the packing."""
        self.attrs = {key: value for key, value in attrs.items() if key not in keys}
        """Those that still apply to the values."""
        self.scale, self.offset = (_number(self.own, key) for key in SCALING)
        self.scales = self.scale is not None or self.offset is not None
        kind = {"true": "u", "false": "i"}.get(str(self.own.get("_Unsigned")))
        self._signed = stored  # With the sign that is meant.
        if kind and stored.kind in "iu" and kind != stored.kind:
            self._signed = self.dtype = np.dtype(f"{kind}{stored.itemsize}")
        fills, others = ([x for x in np.ravel(self.own.get(key, ())) if x == x] for key in MARKS)
        if self._signed is not stored:
            fills = [stored.type(x).astype(self._signed) if holds(stored, x) else x for x in fills]
        self._marks = [x for x in (*fills, *others) if holds(self._signed, x)]
        if self.scales:
            keeps_precision = stored.kind == "f" and set(MARKS) & set(attrs) and not fills + others
            self.dtype = stored.newbyteorder("=") if keeps_precision else self._unpacked_dtype()
        elif is_bool:
            self.dtype = np.dtype(bool)
        elif fills + others and stored.kind in "iu":
            self.dtype = np.dtype("f4" if stored.itemsize <= 2 else "f8")
        self.applies = bool(self.scales or self._marks or self.dtype != stored)

    def decoded(self, stored: Array) -> Array:
        """May write into its argument."""
        if not self.applies:
            return stored
        stored = stored.astype(self._signed, copy=False)
        values = stored.astype(self.dtype, copy=not stored.flags.writeable)
        for mark in self._marks:
            np.copyto(values, np.nan, "unsafe", where=stored == mark)
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values

    def encoded(self, values: Array, exact: bool = False) -> Array:
        """Raises `OverflowError` for what would not come back.

        Scaled values are rounded, and so are floats to narrower ones unless `exact`.
        """
        if values.dtype == self.stored and not self.applies:
            return values
        stored, flat = np.empty(values.shape, self.stored), values.reshape(-1)
        for start in range(0, flat.size, _PIECE):
            piece = slice(start, start + _PIECE)
            stored.reshape(-1)[piece] = self._encoded(flat[piece], exact)
        return stored

    def _encoded(self, values: Array, exact: bool) -> Array:
        given, missing = values, values != values
        if self.scales:
            values = np.subtract(values, self.offset or 0, dtype="f8")
            values /= 1 if self.scale is None else self.scale
        if self._signed.kind in "fc":
            with np.errstate(over="ignore"):
                stored = values.astype(self._signed)
            wrong = (
                stored != values
                if exact and not self.scales
                else np.isinf(stored) > np.isinf(values)
            )
        else:
            with np.errstate(invalid="ignore"):
                values = np.rint(values, out=values) if self.scales else values
                stored = values.astype(self._signed)
            wrong = stored != values
            for mark in self._marks:
                wrong |= stored == mark
        if self._marks:
            np.copyto(stored, self._signed.type(self._marks[0]), where=missing)
        if self._marks or self._signed.kind in "fc":
            wrong &= ~missing
        if wrong.any():
            raise OverflowError(f"{given[wrong][0]} does not fit into {self}")
        return stored

    def portable(self, as_json: bool) -> Packing | None:
        """The same with attributes that any file can hold, if those give the same values."""
        own = dict(self.own)
        for key in set(MARKS) & own.keys():
            marks = [x for x in np.ravel(own.pop(key)) if holds(self.stored, x)]
            if marks:
                own[key] = np.array(marks, self.stored.newbyteorder("=")).squeeze()[()]
        if as_json:  # It has no float32.
            own |= {key: float(np.ravel(own[key])[0]) for key in SCALING if key in own}
        found = Packing(self.stored, own)
        is_weak = as_json or float in (type(self.scale), type(self.offset))
        rounds_otherwise = is_weak and self.scales and self.dtype != "f8"
        is_same = found.dtype == self.dtype and set(found._marks) == set(self._marks)
        return found if is_same and not rounds_otherwise else None

    def __str__(self) -> str:
        own = ", ".join(f"{key} {value}" for key, value in self.own.items())
        return f"{self.stored.name} with {own}" if own else self.stored.name

    def _unpacked_dtype(self) -> np.dtype[Any]:
        if self.stored.kind == "c":
            return self.stored.newbyteorder("=")
        kinds = [np.asarray(each).dtype for each in (self.scale, self.offset) if each is not None]
        if (
            self.offset is None
            and {kinds[0].kind, self.stored.kind} <= {"i", "u"}
            and not self._marks
        ):
            return np.result_type(self._signed, *kinds)
        single = all(each == "f4" for each in kinds)
        if self.offset is not None and (self.scale is None or self.stored.str[1:] in ("i4", "u4")):
            single = False
        return np.dtype("f4" if single else "f8")


def holds(dtype: np.dtype[Any], mark: Any) -> bool:
    """Whether an element can have this value. Casting 1e20 to int16 would make a mark of 0."""
    if np.asarray(mark).dtype.kind not in "biufc":
        return False
    if dtype.kind in "iu":
        return bool(np.iinfo(dtype).min <= mark <= np.iinfo(dtype).max and mark == int(mark))
    with np.errstate(over="ignore"):
        return bool(mark != mark or np.asarray(mark).astype(dtype) == np.asarray(mark))


def _number(attrs: Mapping[str, Any], key: str) -> Any:
    if key not in attrs:
        return None
    value = attrs[key]
    if np.size(value) != 1 or np.asarray(value).dtype.kind not in "iuf":
        raise Refusal(
            f"its {key} is {value!r:.100}, and not one number.\n"
            "Pass decode=False for the stored values."
        )
    return np.ravel(value)[0] if np.ndim(value) else value

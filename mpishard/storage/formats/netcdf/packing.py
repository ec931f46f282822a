"""netCDF's packing and fill values, decoded to the values and dtypes that xarray gives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from mpishard.executor.memory.buffers import Array

_KEYS = ("_FillValue", "missing_value", "_Unsigned", "scale_factor", "add_offset")


class Packing:
    def __init__(self, stored: np.dtype[Any], attrs: Mapping[str, Any]) -> None:
        self.attrs = {key: value for key, value in attrs.items() if key not in _KEYS}
        """The attributes that still apply to the decoded values."""
        self._stored = self.dtype = stored = stored.newbyteorder("=")
        self._marks: list[Any] = []
        self._scale = self._offset = None
        if stored.kind not in "iuf":
            return
        kind = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")))
        if kind and stored.kind in "iu":
            self._stored = self.dtype = np.dtype(f"{kind}{stored.itemsize}")
        fills = np.asarray(attrs.get("_FillValue", ()), stored).view(self._stored)
        marks = (*np.ravel(fills), *np.ravel(attrs.get("missing_value", ())))
        self._marks = [mark for mark in marks if not isinstance(mark, str) and not np.isnan(mark)]
        self._scale, self._offset = (
            np.ravel(attrs[key])[0] if key in attrs else None for key in _KEYS[3:]
        )
        if self._scale is not None or self._offset is not None:
            # A float with NaN for its fill value keeps its precision.
            masked = "_FillValue" in attrs or "missing_value" in attrs
            if self._marks or not masked or stored.kind != "f":
                self.dtype = self._unpacked_dtype()
        elif self._marks and stored.kind != "f":
            self.dtype = np.dtype("f4" if stored.itemsize <= 2 else "f8")
        elif str(attrs.get("dtype")) == "bool":
            self.dtype = np.dtype(self.attrs.pop("dtype"))

    def decoded(self, stored: Array) -> Array:
        stored = stored.astype(self._stored, copy=False)
        elements = stored.astype(self.dtype, copy=False)
        for mark in self._marks:
            elements[stored == mark] = np.nan
        if self._scale is not None:
            elements *= self._scale
        if self._offset is not None:
            elements += self._offset
        return elements

    def _unpacked_dtype(self) -> np.dtype[Any]:
        single = all(each is None or each.dtype == "f4" for each in (self._scale, self._offset))
        if self._offset is not None and (self._scale is None or self._stored in ("i4", "u4")):
            single = False
        return np.dtype("f4" if single else "f8")

"""Calendars, the case of letters, and packed bits."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mpishard.arrays.core.arguments import flat_unless_axis, stretched_for
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import scalar_if_0d, sharded
from mpishard.arrays.core.dispatch import implements
from mpishard.arrays.core.elementwise import delivered, elementwise
from mpishard.arrays.rearranging import as_sizes

for _name in ("capitalize", "lower", "swapcase", "title", "upper"):
    implements(getattr(np.strings, _name))(partial(elementwise, getattr(np.strings, _name)))


@implements(np.datetime_as_string)
def datetime_as_string(
    arr: ShardedArray, unit: Any = None, timezone: Any = "naive", casting: str = "same_kind"
) -> Any:
    options = {"unit": unit, "timezone": timezone, "casting": casting}
    return scalar_if_0d(elementwise(np.datetime_as_string, arr, **options))


@implements(np.is_busday)
def is_busday(dates: Any, *calendar: Any, **named: Any) -> Any:
    return _by_calendar(np.is_busday, [dates], {}, *calendar, **named)


@implements(np.busday_count)
def busday_count(begindates: Any, enddates: Any, *calendar: Any, **named: Any) -> Any:
    return _by_calendar(np.busday_count, [begindates, _days(enddates)], {}, *calendar, **named)


@implements(np.busday_offset)
def busday_offset(
    dates: Any, offsets: Any, roll: str = "raise", *calendar: Any, **named: Any
) -> Any:
    return _by_calendar(np.busday_offset, [dates, offsets], {"roll": roll}, *calendar, **named)


def _days(dates: Any) -> Any:
    return dates if hasattr(dates, "dtype") else np.array(dates, "datetime64[D]")


def _by_calendar(
    function: Callable[..., Any],
    operands: list[Any],
    options: dict[str, Any],
    weekmask: Any = None,
    holidays: Any = None,
    busdaycal: Any = None,
    out: Any = None,
) -> Any:
    given = {"weekmask": weekmask, "holidays": holidays}
    given = {name: as_sizes(value) for name, value in given.items() if value is not None}
    if busdaycal is None:
        busdaycal = np.busdaycalendar(**given)
    elif given:
        raise ValueError(f"give busdaycal= or {next(iter(given))}=, but not both.")
    options["weekmask"] = tuple(busdaycal.weekmask.tolist())  # Parameters must be hashable.
    options["holidays"] = tuple(busdaycal.holidays.astype(str).tolist())
    dates = sharded(_days(operands[0]), *operands, weekmask, holidays, out)
    return delivered(
        stretched_for(out, elementwise(function, dates, *operands[1:], **options)), out
    )


@implements(np.packbits)
def packbits(a: ShardedArray, /, axis: int | None = None, bitorder: str = "big") -> Any:
    def pack(bits: Any) -> Any:
        bits = np.pad(bits != 0, [(0, 0)] * (bits.ndim - 1) + [(0, -bits.shape[-1] % 8)])
        octets = bits.reshape(*bits.shape[:-1], bits.shape[-1] // 8, 8)
        return np.sum(octets * _bit_values(bitorder), axis=-1, dtype=np.uint8)

    np.packbits(np.empty(0, a.dtype))  # Raises for all but integers and booleans.
    return _along(pack, a, axis)


@implements(np.unpackbits)
def unpackbits(
    a: ShardedArray, /, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Any:
    def unpack(octets: Any) -> Any:
        length = 8 * octets.shape[-1]
        if count is not None and count < -length:
            raise ValueError(f"count={count} drops more than the {length} bits that there are.")
        bits = np.sign(octets[..., None] & _bit_values(bitorder))
        bits = bits.reshape(*octets.shape[:-1], length)
        if count is None or count <= length:
            return bits[..., :count]
        return np.pad(bits, [(0, 0)] * (bits.ndim - 1) + [(0, count - length)])

    np.unpackbits(np.empty(0, a.dtype))  # Raises for all but bytes.
    return _along(unpack, a, axis)


def _bit_values(bitorder: Any) -> Any:
    return np.packbits(np.eye(8, dtype=bool), bitorder=bitorder)


def _along(function: Callable[[Any], Any], a: Any, axis: int | None) -> Any:
    a, axis = flat_unless_axis(a, axis)
    return np.moveaxis(function(np.moveaxis(a, axis, -1)), -1, axis)

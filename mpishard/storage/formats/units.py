"""Brings values from one array's `units` and `calendar` to another's. Only times can be converted."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from mpishard.executor.memory.buffers import Array

KEYS = ("units", "calendar")
_NANOSECONDS = {
    spelling: length
    for spellings, length in {
        "nanosecond ns": 1,
        "microsecond us": 10**3,
        "millisecond msec ms": 10**6,
        "second sec s": 10**9,
        "minute min": 60 * 10**9,
        "hour hr h": 3600 * 10**9,
        "day d": 86400 * 10**9,
    }.items()
    for each in spellings.split()
    for spelling in (each, each + "s" * (len(each) > 2))
}
_REAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian", "julian")


class Conversion(NamedTuple):
    scale: Fraction
    shift: Fraction

    def dtype(self, given: np.dtype[Any]) -> np.dtype[Any]:
        is_whole = given.kind in "iu" and self.scale.denominator == self.shift.denominator == 1
        return np.dtype("i8" if is_whole else "f8")

    def applied(self, values: Array) -> Array:
        values = values.astype(self.dtype(values.dtype))
        no_time = values == np.iinfo("i8").min  # As xarray stores NaT.
        if values.dtype.kind == "f":
            # The shift goes first, so that whole numbers are rounded only once.
            scale, shift = self.scale, float(self.shift * self.scale.denominator)
            scaled = (values * scale.numerator + shift) / scale.denominator
            return np.where(no_time, np.nan, scaled)
        for end in (values.min(where=~no_time, initial=0), values.max(initial=0)):
            np.int64(int(end) * int(self.scale) + int(self.shift))  # Raises if it overflows.
        return np.where(
            no_time, values, np.where(no_time, 0, values) * int(self.scale) + int(self.shift)
        )


def is_date(attrs: Mapping[str, Any]) -> bool:
    return len(_parts(attrs)) == 2


def is_time(attrs: Mapping[str, Any]) -> bool:
    """A date or a duration."""
    return is_date(attrs) or _parts(attrs)[0].lower() in _NANOSECONDS


def has_real_calendar(attrs: Mapping[str, Any]) -> bool:
    return _calendar(attrs) in _REAL_CALENDARS


def are_numpys_dates(attrs: Mapping[str, Any]) -> bool:
    """Whether datetime64[ns] has these dates' calendar and epoch."""
    year = re.match(r"\d{4}", _parts(attrs)[1])
    is_gregorian = has_real_calendar(attrs) and _calendar(attrs) != "julian"
    return is_gregorian and year is not None and 1678 <= int(year[0]) < 2262


def units_text(attrs: Mapping[str, Any]) -> str:
    calendar = f" in the calendar {attrs['calendar']!r}" if "calendar" in attrs else ""
    return f"the units {attrs['units']!r}{calendar}" if "units" in attrs else "no units"


def conversion(source: Mapping[str, Any], target: Mapping[str, Any]) -> Conversion | None:
    """None if the values stay as they are. Raises `LookupError` if there is no way."""
    ours, theirs = _parts(source), _parts(target)
    if ours == theirs and (len(ours) == 1 or _calendar(source) == _calendar(target)):
        return None
    if [""] in (ours, theirs) and len(ours) == len(theirs):  # Nothing speaks against it.
        return None
    if len(ours) != len(theirs):
        raise LookupError
    own, other = _NANOSECONDS[ours[0].lower()], _NANOSECONDS[theirs[0].lower()]
    (calendar, epoch), (their_calendar, their_epoch) = _epoch(source), _epoch(target)
    if calendar != their_calendar:
        raise LookupError
    found = Conversion(Fraction(own, other), Fraction(epoch - their_epoch, other))
    return found if found.shift or found.scale != 1 else None


def _parts(attrs: Mapping[str, Any]) -> list[str]:
    return re.split(
        " since ", " ".join(str(attrs.get("units", "")).split()), maxsplit=1, flags=re.I
    )


def _calendar(attrs: Mapping[str, Any]) -> str:
    return str(attrs.get("calendar", "standard")).lower()


def _epoch(attrs: Mapping[str, Any]) -> tuple[str, int]:
    """The kind of calendar, and the nanoseconds from its first day."""
    if not is_date(attrs):
        return "", 0
    import cftime

    text = _parts(attrs)[1]
    fraction = re.search(r":\d+(\.\d+)", text)  # cftime would round it.
    whole = text.replace(fraction[0], fraction[0].partition(".")[0]) if fraction else text
    try:
        with warnings.catch_warnings(action="ignore"):  # That CF has no year before 1.
            date = cftime.num2date(0, f"days since {whole}", _calendar(attrs))
    except (ValueError, TypeError):
        raise LookupError from None
    seconds = ((date.toordinal() * 24 + date.hour) * 60 + date.minute) * 60 + date.second
    nanoseconds = int((seconds + Fraction(fraction[1] if fraction else 0)) * 10**9)
    return "real" if has_real_calendar(attrs) else date.calendar, nanoseconds

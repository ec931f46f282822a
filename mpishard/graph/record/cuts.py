"""Cuts a long loop where it comes round again, so that the same recording recurs."""

from collections import Counter

from mpishard.graph.record.calls import Call, Site

_LIMITS = {False: (24, 256), True: (160, 2048)}
"""The calls in a recording that is cut from a loop, and in any. Large blocks are worth longer ones."""
_LEAST_TRIPS = 3
"""A shorter loop is one over axes or fields, whose temporaries a cut would send to memory."""
_MOST_SITES = 4096


class Cuts:
    """Of nested loops it takes the outermost, which shows by the longest way back to a site."""

    def __init__(self) -> None:
        self._count, self._latest, self._trips = 0, dict[Site, int](), Counter[tuple[Site, int]]()
        self._first: Site | None = None
        self._first_trip = self._longest_trip = 0
        self._is_large = False

    def is_before(self, call: Call, site: Site, recorded: int) -> bool:
        self._is_large = self._is_large or call.is_large
        if recorded < _LIMITS[self._is_large][0]:
            return False
        (shortest, longest), trip = _LIMITS[self._is_large], self._trip(site)
        is_outermost = (
            trip >= max(self._longest_trip, 1) and self._trips[site, trip] + 1 >= _LEAST_TRIPS
        )
        in_phase = site is self._first or self._first_trip < trip
        return recorded >= (shortest if is_outermost and in_phase else longest)

    def note(self, site: Site, is_first: bool) -> None:
        trip = self._trip(site)
        if is_first:
            self._first, self._first_trip, self._longest_trip, self._is_large = site, trip, 0, False
        self._longest_trip = max(self._longest_trip, trip)
        if len(self._trips) == _MOST_SITES:
            self._latest.clear()
            self._trips.clear()
        self._trips[site, trip] += 1
        self._latest[site], self._count = self._count, self._count + 1

    def _trip(self, site: Site) -> int:
        """The calls since its last one, unless they are too many for one recording."""
        trip = self._count - self._latest.get(site, self._count)
        return trip if trip <= _LIMITS[self._is_large][1] // 2 else 0

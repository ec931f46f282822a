"""Sizes and times as people read them."""

from collections.abc import Sequence


def size_text(count: int) -> str:
    return _scaled(count, 1024, ("B", "KiB", "MiB", "GiB", "TiB", "PiB"))


def time_text(seconds: float, digits: int = 3) -> str:
    return _scaled(float(f"{seconds * 1e6:.{digits}g}"), 1000, ("us", "ms", "s"))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    power = sum(value >= step**power for power in range(1, len(units)))
    value /= step**power
    return f"{value:.0f} {units[power]}" if value >= 100 else f"{value:.3g} {units[power]}"

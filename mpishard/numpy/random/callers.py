"""Tells the script from a library to which it has passed a generator."""

from types import FrameType


def is_script(frame: FrameType) -> bool:
    return not frame.f_globals.get("__name__", "").startswith(("mpishard.", "scipy.", "numpy."))

"""Sends small blocks the way of large ones."""

from mpishard.ops.loops import blocked, choice
from mpishard.ops.loops.sweeps import strips, tiling

SIZES = ["small", "large", "compiled"]


def pretend(monkeypatch, size):
    """Large ones have cores and rims, and go in strips. Compiled ones have threads too."""
    if size != "small":
        monkeypatch.setattr(tiling, "LEAST_SPARED_BYTES", 0)
        monkeypatch.setattr(strips, "PYTHON_ELEMENTS", 16)
        monkeypatch.setattr(blocked, "_STRIP_BYTES", 128)
    if size == "compiled":
        monkeypatch.setattr(strips, "COMPILED_ELEMENTS", 16)
        monkeypatch.setattr(choice, "WORTH_COMPILING", 0)
        monkeypatch.setattr(choice, "WORTH_A_THREAD", 1)
        monkeypatch.setattr(choice, "thread_count", lambda communicator: 2 + communicator.rank % 2)

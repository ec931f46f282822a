"""Copies strided data straight out of another process on this node, with Linux's process_vm_readv.

MPI libraries move large messages within a node by the same call, but only from one contiguous
buffer to another. Giving it the rows themselves saves both the packing and the unpacking.
"""

import ctypes
import os
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_MOST_ROWS = 1024  # IOV_MAX
_MOST_BYTES = 1 << 30  # One call copies less than 2 GiB.
_TOKEN = np.frombuffer(os.urandom(16), np.uint8)

_readv = getattr(ctypes.CDLL(None, use_errno=True), "process_vm_readv", None)
if _readv is not None:
    _readv.restype = ctypes.c_ssize_t
    _readv.argtypes = [ctypes.c_int, *[ctypes.c_void_p, ctypes.c_ulong] * 2, ctypes.c_ulong]


class CallingCard(NamedTuple):
    """Lets another process prove that it can read this one, and that the id means this one."""

    pid: int
    address: int
    token: bytes


def calling_card() -> CallingCard:
    return CallingCard(os.getpid(), _TOKEN.ctypes.data, _TOKEN.tobytes())


def can_read(card: CallingCard) -> bool:
    """False on other systems, and where ptrace rules or a container forbid it."""
    if _readv is None:
        return False
    found = np.zeros_like(_TOKEN)
    try:
        read(card.pid, card.address, (1,), found)
    except OSError:
        return False
    return found.tobytes() == card.token


def row_length(shape: Sequence[int], itemsize: int, *strides: Sequence[int]) -> tuple[int, int]:
    """The dimension from which on all arrays with these strides are contiguous, and its bytes."""
    dim, length = len(shape), itemsize
    while dim and (shape[dim - 1] == 1 or all(each[dim - 1] == length for each in strides)):
        dim -= 1
        length *= shape[dim]
    return dim, length


def read(pid: int, address: int, strides: Sequence[int], into: NDArray[Any]) -> None:
    """Fill `into` from the array of its shape and dtype at `address` in process `pid`."""
    dim, length = row_length(into.shape, into.itemsize, into.strides, strides)
    outer = into.shape[:dim] or (1,)
    bases = np.array([[into.ctypes.data], [address]])
    steps = np.array([into.strides[:dim], strides[:dim]] if dim else [[0], [0]])
    count, batch = prod(outer), max(1, min(_MOST_ROWS, _MOST_BYTES // length))
    for first in range(0, count, batch):
        rows = np.unravel_index(np.arange(first, min(first + batch, count)), outer)
        starts = bases + steps @ np.array(rows)
        for done in range(0, length, _MOST_BYTES):
            _read_rows(pid, starts + done, min(length - done, _MOST_BYTES))


def _read_rows(pid: int, starts: NDArray[np.intp], length: int) -> None:
    assert _readv is not None
    count = starts.shape[1]
    here, there = vectors = np.empty((2, count, 2), np.intp)
    vectors[..., 0], vectors[..., 1] = starts, length
    if _readv(pid, here.ctypes.data, count, there.ctypes.data, count, 0) != count * length:
        raise OSError(
            ctypes.get_errno(),
            f"cannot read the block of process {pid}. Set MPISHARD_SINGLE_COPY=0 to send all "
            "data through MPI",
        )

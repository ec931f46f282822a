"""The back end that runs a loop as machine code, specialised on its operands' layout."""

import struct
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from math import prod
from typing import Any, NamedTuple

import numpy as np

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Shape
from mpishard.ops.core import ERRSTATE
from mpishard.ops.core.numpy_internals import addresses_of
from mpishard.ops.loops.codegen import faults
from mpishard.ops.loops.codegen.expressions import name_of
from mpishard.ops.loops.codegen.nest import STREAM_UNIT, Nest, streamed, walk
from mpishard.ops.loops.codegen.replay import SOURCE, Recording
from mpishard.ops.loops.codegen.source import body_of, source_of
from mpishard.ops.loops.loop import Kernel, Loop
from mpishard.ops.loops.scalar import scalar_op

_REMEMBERED = 256
_SLOTS = {"b1": "?7x", "i1": "b7x", "i2": "h6x", "i4": "i4x", "i8": "q", "f4": "f4x", "f8": "d"}
_SLOTS |= {"u1": "B7x", "u2": "H6x", "u4": "I4x", "u8": "Q"}


class _Launch(NamedTuple):
    code: Any
    geometry: bytes
    widened: list[int]
    """The float32 sums that grow in memory. They must do so as float64."""


@cache
def _compiler() -> Any:
    try:
        return import_module("mpishard.ops.loops.codegen.compiler")
    except ImportError:  # Also what Numba raises beside a NumPy that is too new for it.
        return None


@cache
def _replayer() -> Any:
    return _compiler().code_for(SOURCE)


class CompiledKernel:
    """Raises `Unsupported`. What only a call can tell to be unsuitable goes to `fallback`.

    A box of fewer than `least` elements, such as an edge, is not worth a compilation of its own.
    """

    def __init__(self, loop: Loop, fallback: Kernel, least: int = 1 << 12) -> None:
        self._loop, self._fallback, self._least = loop, fallback, least
        self._body = body = body_of(loop)
        self._read = [(n, each.dtype) for n, each in enumerate(loop.inputs) if each.weak is None]
        written = range(len(loop.inputs), len(loop.inputs) + len(loop.outputs))
        self._positions = [*(n for n, _ in self._read), *written]
        self._numbers = [n for n, _ in body.numbers]
        slots = "".join(_SLOTS[name] for _, name in body.numbers)
        self._pack = struct.Struct(f"={len(self._read) + len(loop.outputs)}Q{slots}").pack
        self._reduces = any(each.reduction for each in loop.outputs)
        functions = {*(each.function for each in loop.nodes), *(each[2] for each in loop.outputs)}
        self._watched = faults.ALL & ~(
            faults.INVALID if any(scalar_op(f).orders for f in functions) else 0
        )
        self._codes: dict[tuple[Nest, tuple[str, ...]], Any] = {}
        self._launches: dict[Any, _Launch | None] = {}

    def __call__(self, shape: Shape, inputs: Sequence[Any], outputs: Sequence[Array]) -> None:
        bound = self._bound(shape, inputs, outputs)
        if bound is None:
            self._fallback(shape, inputs, outputs)
            return
        launch, _alive, table = bound
        if launch.widened:
            wide = [
                a.astype(np.float64) if n in launch.widened else a for n, a in enumerate(outputs)
            ]
            self(shape, inputs, wide)
            for n in launch.widened:
                outputs[n][...] = wide[n]
        else:
            self._run(launch.code, launch.geometry + table)

    def record(
        self, shape: Shape, inputs: Sequence[Any], outputs: Sequence[Array]
    ) -> Recording | None:
        """The call, if it is machine code alone that works on these very arrays."""
        bound = self._bound(shape, inputs, outputs)
        if bound is None or bound[0].widened:
            return None
        launch, arrays, table = bound
        if any(a.ndim and a is not inputs[n] for a, (n, _) in zip(arrays, self._read)):
            return None  # It would read a converted copy, whose strides are its own.
        slots = {n: slot for slot, n in enumerate(self._positions, len(launch.geometry) // 8)}
        return Recording(launch.code, launch.geometry + table, slots, arrays)

    def replay(self, calls: Array) -> None:
        """Makes recorded calls, which lie end to end, and reports their faults as this loop's."""
        start = calls.ctypes.data
        self._run(_replayer(), struct.pack("=2Q", start, start + calls.nbytes))

    def _run(self, code: Any, table: bytes) -> None:
        faults.clear(faults.ALL)
        if met := code.run(table) | faults.raised(self._watched):
            faults.report(met)

    def _bound(
        self, shape: Shape, inputs: Sequence[Any], outputs: Sequence[Array]
    ) -> tuple[_Launch, list[Array], bytes] | None:
        """The code for these arguments, their arrays, and the table that it reads."""
        if ERRSTATE.get(None) is not None and _needs_numpy(np.geterr()):
            return None
        for n in self._body.squares:
            if getattr(inputs[n], "ndim", 0) or inputs[n] != 2:
                return None
        arrays = [np.asarray(inputs[n], dtype) for n, dtype in self._read]
        for out in outputs:
            if not out.flags.writeable:
                return None
            arrays.append(out)
        addresses = addresses_of(arrays)
        try:
            table = self._pack(*addresses, *[inputs[n] for n in self._numbers])
        except (struct.error, OverflowError):  # NumPy knows whether to raise, warn or compare.
            return None
        firsts = tuple(map(addresses.index, addresses))
        layouts = [
            (x.shape, x.strides, x.itemsize, at % STREAM_UNIT) for x, at in zip(arrays, addresses)
        ]
        key = (shape, firsts, *layouts)
        if (launch := self._launches.get(key, self)) is self:
            if len(self._launches) >= _REMEMBERED:
                self._launches.clear()
            launch = self._launches[key] = self._prepare(shape, arrays, firsts)
        return (launch, arrays, table) if isinstance(launch, _Launch) else None

    def _prepare(self, shape: Shape, arrays: list[Array], firsts: Sequence[int]) -> _Launch | None:
        loop, first = self._loop, len(self._read)
        self._check(shape, arrays)
        written = {firsts[k]: k for k in range(first, len(arrays))}
        homes = [written.get(same, k) for k, same in enumerate(firsts)]
        nest, lengths, strides = walked = walk(shape, arrays, first, homes)
        if any(strides[k] != strides[home] for k, home in enumerate(homes)):
            return None
        if not self._reduces:
            nest = nest._replace(streamed=streamed(walked, arrays, first))
        variant = nest, tuple(name_of(each.dtype) for each in arrays[first:])
        # A sum's rounding must not depend on what this rank happens to have compiled.
        if prod(shape) < self._least and (self._reduces or variant not in self._codes):
            return None
        widened = [
            n
            for n, (output, steps, resting) in enumerate(
                zip(loop.outputs, strides[first:], nest.resting)
            )
            if output.reduction is np.add
            and variant[1][n] == "f4"
            and 0 in steps[: nest.depth - resting]
        ]
        if widened:
            return _Launch(None, b"", widened)
        if variant not in self._codes:
            if _compiler() is None:
                return None
            self._codes[variant] = _compiler().code_for(source_of(loop, self._body, *variant))
        geometry = [*lengths, *(step for steps in strides for step in steps)]
        return _Launch(self._codes[variant], struct.pack(f"={len(geometry)}q", *geometry), [])

    def _check(self, shape: Shape, arrays: list[Array]) -> None:
        """Machine code would not notice a wrong shape."""
        for each in arrays:
            np.broadcast_to(each, shape)
        for output, out in zip(self._loop.outputs, arrays[len(self._read) :], strict=True):
            wanted = tuple(1 if dim in output.axes else n for dim, n in enumerate(shape))
            if not isinstance(out, np.ndarray) or out.shape != wanted:
                raise ValueError(
                    f"a loop's output has shape {out.shape}, and should have {wanted}."
                )


def _needs_numpy(errstate: Any) -> bool:
    """An error must come before anything is stored, and name the function that met it."""
    return errstate["under"] != "ignore" or not {*errstate.values()} <= {"ignore", "warn"}

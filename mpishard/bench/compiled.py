"""Cases under `jit`, beside mpi4py with NumPy and mpi4py with Numba."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, cast

import numpy as np
from mpi4py import MPI

import mpishard as ms
from mpishard.bench.cases import Case, Contest
from mpishard.bench.rig import Rig
from mpishard.bench.stencils import Rows, smooth
from mpishard.executor.memory.buffers import Array

_COLUMNS = 32
_SWEEPS, _VISCOSITY = 10, 0.05
_LONG_SUMS = 1e-11


class _Model:
    """Nothing about its step can be proved, so jit records it at each call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.settings: dict[str, Any] = {"function": function, "steps": 0}

    @ms.jit
    def step(self, *arrays: Any) -> Any:
        self.settings["steps"] += 1
        return self.settings["function"](*arrays)


def jacobi_step(rig: Rig, n: int, jit: Any = ms.jit) -> Contest:
    """By hand with Numba, two blocks take turns. The others update theirs in place."""
    u, rows = rig.random((n, n), rig.split(0)), Rows(rig.comm)
    block, spare, *turns = (rows.copy_of(u) for _ in range(4))

    def plain() -> None:
        rows.exchange(block)
        smooth(block)

    def by_hand(kernels: Any) -> Array:
        rows.exchange(turns[0])
        kernels.smooth(*turns)
        turns.reverse()
        return rows.own(turns[0])

    ours, floor = partial(jit(smooth), u), partial(np.copyto, spare, block)
    return _warmed(Contest(rig, ours, plain, floor, (u.local, rows.own(block)), u.size), by_hand)


def chain_and_sum(rig: Rig, n: int, jit: Any = ms.jit) -> Contest:
    a, b = rig.random((n, n), rig.split(0)), rig.random((n, n), rig.split(0))
    b *= 0.5  # Each draw starts from the same seed.
    mine, other, total = a.local, b.local, np.ones(())

    def chain(a: Any, b: Any) -> Any:
        return ((a - b) * (a + 2) + b * b).sum()

    def by_hand(kernels: Any) -> Array:
        return np.array(rig.comm.allreduce(kernels.chain(mine, other)))

    ours = partial(jit(chain), a, b)
    contest = Contest(
        rig,
        ours,
        lambda: rig.comm.Allreduce(np.array(chain(mine, other)), total),
        lambda: np.vdot(mine, other),
        (np.array(float(ours())), total),
        a.size,
        rounding=1e-13,
    )
    return _warmed(contest, by_hand)


def standardise(rig: Rig, n: int, jit: Any = ms.jit) -> Contest:
    x = rig.random((n, _COLUMNS), rig.split(0))
    block, result, other = x.local, np.ones(x.local.shape), np.ones(x.local.shape)

    def averaged(totals: Array) -> Any:
        rig.comm.Allreduce(MPI.IN_PLACE, totals)
        return totals / n

    def plain() -> None:
        np.subtract(block, averaged(block.sum(0)), out=result)
        np.divide(result, np.sqrt(averaged((result * result).sum(0))), out=result)

    def by_hand(kernels: Any) -> Array:
        totals, squares = np.zeros(_COLUMNS), np.zeros(_COLUMNS)
        kernels.add_rows(block, totals)
        mean = averaged(totals)
        kernels.add_squares(block, mean, squares)
        kernels.standardise(block, mean, np.sqrt(averaged(squares)), other)
        return other

    ours = partial(jit(lambda x: (x - x.mean(0)) / x.std(0)), x)
    floor, results = partial(np.copyto, other, block), (ours().local, result)
    return _warmed(Contest(rig, ours, plain, floor, results, x.size, rounding=_LONG_SUMS), by_hand)


def cavity_step(rig: Rig, n: int, jit: Any = ms.jit) -> Contest:
    """The step of examples/cavity.py, from random fields, which have no subnormal numbers."""
    fields, rows = [rig.random((n, n), rig.split(0)) for _ in range(3)], Rows(rig.comm)
    blocks, now, then = ([rows.copy_of(each) for each in fields] for _ in range(3))
    source, spare = np.ones(blocks[0][1:-1, 1:-1].shape), blocks[0].copy()
    h = 1 / (n - 1)
    dt = 0.2 * h**2 / _VISCOSITY

    def by_hand(kernels: Any) -> Array:
        (u, v, p), (new_u, new_v, new_p) = now, then
        if rows.last:
            u[-1] = new_u[-1] = 1
        rows.exchange(u, v)
        kernels.advance(u, u, v, new_u, h, dt, _VISCOSITY)
        kernels.advance(v, u, v, new_v, h, dt, _VISCOSITY)
        rows.exchange(new_v)
        kernels.divergence(new_u, new_v, source, h, dt)
        for _ in range(_SWEEPS):  # An even number, so the pressure ends where it began.
            rows.exchange(p)
            kernels.relax(p, source, new_p)
            p, new_p = new_p, p
            _close_ends(p, rows.first, rows.last)
        rows.exchange(p)
        kernels.project(p, new_u, new_v, u, v, h, dt)
        return rows.own(u)

    contest = Contest(
        rig,
        partial(jit(lambda u, v, p: _flow(h, dt, [u, v, p])), *fields),
        partial(_flow, h, dt, blocks, rows.exchange, rows.first, rows.last),
        partial(np.copyto, spare, blocks[0]),
        (fields[0].local, rows.own(blocks[0])),
        fields[0].size,
    )
    return _warmed(contest, by_hand)


def _flow(
    h: float,
    dt: float,
    fields: list[Any],
    exchange: Callable[..., None] = lambda *_: None,
    first: bool = True,
    last: bool = True,
) -> None:
    """On whole arrays; or, with the last three arguments, on one rank's rows."""
    u, v, p = fields

    def ddx(f: Any) -> Any:
        return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h)

    def ddy(f: Any) -> Any:
        return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)

    def neighbours(f: Any) -> Any:
        return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]

    if last:
        u[-1] = 1
    exchange(u, v)
    changes = [
        _VISCOSITY * (neighbours(f) - 4 * f[1:-1, 1:-1]) / h**2
        - u[1:-1, 1:-1] * ddx(f)
        - v[1:-1, 1:-1] * ddy(f)
        for f in (u, v)
    ]
    u[1:-1, 1:-1] += dt * changes[0]
    v[1:-1, 1:-1] += dt * changes[1]
    exchange(v)
    source = (ddx(u) + ddy(v)) * h**2 / dt
    for _ in range(_SWEEPS):
        exchange(p)
        p[1:-1, 1:-1] = (neighbours(p) - source) / 4
        p[:, 0], p[:, -1] = p[:, 1], p[:, -2]
        _close_ends(p, first, last)
    exchange(p)
    u[1:-1, 1:-1] -= dt * ddx(p)
    v[1:-1, 1:-1] -= dt * ddy(p)


def _close_ends(p: Any, first: bool, last: bool) -> None:
    if first:
        p[0] = p[1]
    if last:
        p[-1] = 0


def _warmed(contest: Contest, by_hand: Callable[[Any], Array]) -> Contest:
    """Compiles, so that memory is measured without that. The others take a step too, to keep level."""
    contest.mpishard()
    contest.plain()
    if not (contest.rig.on_host and find_spec("numba")):
        return contest

    def with_numba() -> Array:
        return by_hand(import_module("mpishard.bench.by_hand"))

    behind = [with_numba]  # Its first step waits until it is wanted, since that compiles.

    def numba() -> Array:
        if behind:
            behind.pop()()
        return with_numba()

    return contest._replace(numba=numba)


COMPILED = {
    "jit-jacobi": Case("jit: Jacobi step", jacobi_step, 4096, 2),
    "jit-chain": Case("jit: a chain and its sum", chain_and_sum, 4096, 2),
    "jit-standardise": Case("jit: standardise columns", standardise, 1_000_000, 1, (_COLUMNS,)),
    "jit-cavity": Case("jit: a step of the cavity flow", cavity_step, 2048, 2),
}
COMPILED |= {
    name.replace("jit", "method"): case._replace(
        title=case.title.replace("jit", "jit, as a method"),
        build=partial(cast(Any, case.build), jit=lambda function: _Model(function).step),
    )
    for name, case in COMPILED.items()
}

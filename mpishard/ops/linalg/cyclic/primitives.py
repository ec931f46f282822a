"""The factorisations as primitives. Each deals its matrix out, and collects the results.

As NumPy's do, they compute in double precision whatever the dtype. A result that is a matrix is split
as the operand is, and all others are replicated.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from mpishard.executor.memory.buffers import Array
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled, everybody, rank_count, splits_of
from mpishard.ops.core import Block, Primitive, RunTimeStep, primitive
from mpishard.ops.core.operands import bytes_of
from mpishard.ops.linalg.cyclic import elimination, householder, spectra
from mpishard.ops.linalg.cyclic.matrix import Cyclic
from mpishard.ops.linalg.dense import small_matrix

_WIDE, _NARROW = 192, 64
"""Of panels. In a reduction, each column must catch up on those before it, so its panels are narrow."""


def _factorisation(name: str, rule: Callable[..., Any]) -> Callable[..., Primitive]:
    define = primitive(name, rule, _steps, may_raise=True, writes=(), aliases=())
    # LAPACK does not warn of a NaN, and an error on one rank would leave the others waiting.
    return lambda kernel: define(np.errstate(all="ignore")(kernel))


def _steps(a: ArraySpec, *_: ArraySpec, **__: Any) -> list[RunTimeStep]:
    """Every panel goes to every rank."""
    ranks = rank_count(a.sharding.mesh)
    return [RunTimeStep("exchange", ranks, bytes_of(a))] * (ranks > 1)


def _dtype(a: ArraySpec, *others: ArraySpec, square: bool = True) -> np.dtype[Any]:
    """Of the results. Raises for a matrix that the factorisation does not take."""
    if len(a.shape) != 2 or not 0 < a.shape[1] <= a.shape[0]:
        raise LinAlgError(f"expected a square{'' if square else ' or tall'} matrix, not {a.shape}.")
    if square and a.shape[0] != a.shape[1]:
        raise LinAlgError(f"expected a square matrix, not {a.shape}.")
    return np.result_type(*(np.linalg.qr(small_matrix(x), "r") for x in (a, *others)))


def _matrix(like: ArraySpec, shape: tuple[int, ...], dtype: np.dtype[Any]) -> ArraySpec:
    mesh = like.sharding.mesh
    splits = [
        split if split.length == length else Split.balanced(mesh, split.axes, length)
        for split, length in zip(splits_of(like), shape)
    ]
    return assembled(mesh, splits, dtype)


def _replicated(beside: ArraySpec, shape: tuple[int, ...], dtype: np.dtype[Any]) -> ArraySpec:
    return assembled(everybody(beside.sharding.mesh), list(map(Split.whole, shape)), dtype)


def _values(a: ArraySpec, dtype: np.dtype[Any]) -> ArraySpec:
    return _replicated(a, a.shape[1:], np.finfo(dtype).dtype)


def _dealt(x: Block, widest: int, *results: ArraySpec) -> Cyclic:
    dtype = np.result_type(float, x.spec.dtype, *(each.dtype for each in results))
    return Cyclic.dealt(x, dtype, widest)


def _identity(like: Cyclic, count: int) -> Cyclic:
    eye = Cyclic.zeros(like.place, (len(like.local), count), like.local.dtype, like.width)
    eye.set_diagonal(np.ones(count, like.local.dtype))
    return eye


def _block(spec: ArraySpec, host: Array) -> Block:
    block = Block(spec)
    block.local[...] = block.place.buffers.adopt(np.array(host, spec.dtype))
    return block


def _square_rule(a: ArraySpec) -> ArraySpec:
    return _matrix(a, a.shape, _dtype(a))


@_factorisation("cyclic_cholesky", _square_rule)
def cholesky_p(result: ArraySpec, a: Block) -> Block:
    elimination.cholesky(matrix := _dealt(a, _WIDE))
    return matrix.collected(result)


def _solve_rule(a: ArraySpec, b: ArraySpec) -> ArraySpec:
    dtype = _dtype(a, b)
    if len(b.shape) != 2 or b.shape[0] != a.shape[1]:
        raise ValueError(f"solve: a has shape {a.shape}, so b must have {a.shape[1]} rows.")
    return _matrix(b, b.shape, dtype)


@_factorisation("cyclic_solve", _solve_rule)
def solve_p(result: ArraySpec, a: Block, b: Block) -> Block:
    sides = _dealt(b, b.spec.shape[1], result)
    elimination.solve(_dealt(a, _WIDE, result), sides)
    return sides.collected(result)


@_factorisation("cyclic_inv", _square_rule)
def inv_p(result: ArraySpec, a: Block) -> Block:
    matrix = _dealt(a, _WIDE)
    elimination.solve(matrix, inverse := _identity(matrix, matrix.columns))
    del matrix
    return inverse.collected(result)


def _determinant_rule(a: ArraySpec) -> tuple[ArraySpec, ...]:
    dtype = _dtype(a)
    return tuple(_replicated(a, (), each) for each in (dtype, dtype, np.finfo(dtype).dtype))


@_factorisation("cyclic_determinant", _determinant_rule)
def determinant_p(results: tuple[ArraySpec, ...], a: Block) -> tuple[Block, ...]:
    """The determinant, its sign, and the logarithm of its modulus."""
    swaps = elimination.eliminate(matrix := _dealt(a, _WIDE))
    pivots = matrix.diagonal()

    def multiplied() -> Array:
        sign = (-1) ** swaps * np.prod(np.sign(pivots)) if pivots.all() else 0
        logarithm = np.log(abs(pivots)).sum()
        return np.array([sign * np.exp(logarithm), sign, logarithm], pivots.dtype)

    value, sign, logarithm = matrix.team.broadcast(0, (3,), pivots.dtype, multiplied)
    return tuple(map(_block, results, (value, sign, logarithm.real)))


def _qr_rule(a: ArraySpec, *, mode: str) -> tuple[ArraySpec, ...]:
    dtype = _dtype(a, square=False)
    (m, n), like = a.shape, _matrix(a, a.shape, dtype)
    r = _matrix(a, (n, n), dtype)
    modes = {
        "reduced": (like, r),
        "complete": (_matrix(a, (m, m), dtype), like),
        "r": (r,),
        "raw": (like, _replicated(a, (n,), dtype)),
    }
    if mode not in modes:
        raise ValueError(f"qr: mode must be one of {list(modes)}, but is {mode!r:.100}.")
    return modes[mode]


@_factorisation("cyclic_qr", _qr_rule)
def qr_p(results: tuple[ArraySpec, ...], a: Block, *, mode: str) -> tuple[Block, ...]:
    """What NumPy gives in that mode, except that the reflectors of "raw" are not transposed."""
    reflectors = householder.qr(matrix := _dealt(a, _WIDE // 2))
    if mode == "raw":
        return matrix.collected(results[0]), _block(results[1], reflectors.taus)
    factors = []
    if mode != "r":
        reflectors.apply(q := _identity(matrix, results[0].shape[1]))
        factors.append(q.collected(results[0]))
        del q
    for panel in matrix.panels():
        below = matrix.part(panel.start, panel.stop)[panel.start :]
        below[...] = a.place.buffers.xp.triu(below)
    return *factors, matrix.holding(matrix.local[: results[-1].shape[0]]).collected(results[-1])


@_factorisation("cyclic_eigvalsh", lambda a: _values(a, _dtype(a)))
def eigvalsh_p(result: ArraySpec, a: Block) -> Block:
    """Reads both triangles, as `eigh_p` does."""
    return _block(result, spectra.eigvalsh(_dealt(a, _NARROW)))


@_factorisation("cyclic_eigh", lambda a: (_values(a, _dtype(a)), _square_rule(a)))
def eigh_p(results: tuple[ArraySpec, ...], a: Block) -> tuple[Block, Block]:
    values, vectors = spectra.eigh(_dealt(a, _NARROW))
    return _block(results[0], values), vectors.collected(results[1])


@_factorisation("cyclic_svdvals", lambda a: _values(a, _dtype(a, square=False)))
def svdvals_p(result: ArraySpec, a: Block) -> Block:
    return _block(result, spectra.svdvals(_dealt(a, _NARROW)))


def _svd_rule(a: ArraySpec, *, full: bool) -> tuple[ArraySpec, ...]:
    dtype = _dtype(a, square=False)
    m, n = a.shape
    return _matrix(a, (m, m if full else n), dtype), _values(a, dtype), _matrix(a, (n, n), dtype)


@_factorisation("cyclic_svd", _svd_rule)
def svd_p(results: tuple[ArraySpec, ...], a: Block, *, full: bool) -> tuple[Block, ...]:
    """U, the singular values, and V itself rather than its adjoint."""
    u, values, v = spectra.svd(_dealt(a, _NARROW), full)
    return u.collected(results[0]), _block(results[1], values), v.collected(results[2])

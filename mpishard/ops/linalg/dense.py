"""LAPACK's routines, for which a rank needs whole matrices. A stack of them stays split."""

from math import prod
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Shape
from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import assembled, splits_of
from mpishard.ops.core import Spec
from mpishard.ops.loops.scalar import Options, unknown_option
from mpishard.ops.sharding.blockwise import KernelContext, blockwise
from mpishard.ops.sharding.partition import REPLICATION_LIMIT, check_replicable
from mpishard.ops.sharding.rule import Label, Rule, broadcast_dims
from mpishard.planner.printing import array_text
from mpishard.planner.units import size_text

_SHORT, _LONG = 2, 3


_ROUTINES = {"inv", "det", "slogdet", "cholesky", "qr", "svd", "cond"}
_ROUTINES |= {"eigh", "eigvalsh", "eig", "eigvals"}


def small_matrix(x: Any) -> Array:
    """As square, tall or wide as `x`. From it NumPy tells a routine's results, or raises."""
    if len(x.shape) < 2:
        return np.ones((1,) * len(x.shape), x.dtype)
    rows, columns = (_SHORT if n == min(x.shape[-2:]) else _LONG for n in x.shape[-2:])
    return np.eye(rows, columns, dtype=x.dtype)


def _check_factor(routine: str, a: Any, shape: Shape, dtype: np.dtype[Any]) -> None:
    """Raise if a matrix that every rank gets from the split matrix `a` would be too large."""
    size = prod(shape) * dtype.itemsize
    if size > REPLICATION_LIMIT and any(a.sharding.axes[len(a.shape) - 2 :]):
        raise TypeError(
            f"numpy.linalg.{routine} of {array_text(a.shape, a.dtype)} would put a factor "
            f"{array_text(shape, dtype)} of {size_text(size)} on every rank, which is done only up "
            f"to {size_text(REPLICATION_LIMIT)}.\nFor a long, thin matrix, ask for the reduced "
            "factors (full_matrices=False, mode='reduced'); else call gather() if one rank can hold it."
        )


def _check_matrix(routine: str, a: ArraySpec) -> None:
    one = assembled(a.sharding.mesh, splits_of(a)[-2:], a.dtype)
    check_replicable(f"numpy.linalg.{routine}", one)


def _dense_rule(a: ArraySpec, *, routine: str, options: Options) -> Rule:
    found = getattr(np.linalg, routine)(small_matrix(a), **dict(options))
    samples = found if isinstance(found, tuple) else [found]
    _check_matrix(routine, a)
    batch = range(len(a.shape) - 2)
    sizes: dict[Label, int] = {"short": min(a.shape[-2:]), "long": max(a.shape[-2:])}
    cores = [["short" if n == _SHORT else "long" for n in each.shape] for each in samples]
    # Whether eigenvalues are real depends on the data, and a spec must not.
    least = np.complex64 if routine in ("eig", "eigvals") else np.float32
    dtypes = [np.promote_types(each.dtype, least) for each in samples]
    for core, dtype in zip(cores, dtypes):
        _check_factor(routine, a, tuple(sizes[label] for label in core), dtype)
    results = [[*batch, *core] for core in cores]
    return Rule(
        [[*batch, None, None]], results, dtypes, whole=list(sizes), sizes=sizes, may_raise=True
    )


def _unknown(a: Spec, *, routine: str, options: Options) -> str | None:
    if routine not in _ROUTINES:
        return f"the unknown routine {routine!r:.100}"
    return unknown_option(
        options, {"mode", "UPLO", "compute_uv", "full_matrices", "hermitian", "p"}
    )


@blockwise("dense", _dense_rule, writes=(), aliases=(), refusal=_unknown)
def dense_p(context: KernelContext, a: Array, *, routine: str, options: Options) -> Any:
    """`numpy.linalg.<routine>(a, **options)`"""
    found = getattr(context.xp.linalg, routine)(a, **dict(options))
    if routine == "inv":
        _check_on_device(context, routine, found, a)
    elif routine == "cholesky" and context.xp is not np:  # A bad pivot may be finite.
        _check_on_device(context, routine, context.xp.log(found.diagonal(0, -2, -1).real), a)
    return found


def _solve_rule(a: ArraySpec, b: ArraySpec) -> Rule:
    dtype = np.linalg.solve(small_matrix(a), np.ones((_SHORT, 1), b.dtype)).dtype
    if len(b.shape) < 2 or b.shape[-2] != a.shape[-1]:
        raise ValueError(f"solve: a has shape {a.shape}, so b must have {a.shape[-1]} rows.")
    _check_matrix("solve", a)
    total = max(len(a.shape), len(b.shape)) - 2
    of_a, of_b = (broadcast_dims(len(x.shape) - 2, total) for x in (a, b))
    operands = [[*of_a, None, None], [*of_b, "n", "k"]]
    return Rule(operands, [[*range(total), "n", "k"]], [dtype], whole=["n"], may_raise=True)


@blockwise("solve", _solve_rule, writes=(), aliases=())
def solve_p(context: KernelContext, a: Array, b: Array) -> Any:
    """The right-hand sides, which are the columns of `b`, may stay split."""
    if context.xp is not np:  # CuPy does not broadcast stacks.
        batch = context.results[0].shape[:-2]
        a, b = (context.xp.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    found = context.xp.linalg.solve(a, b)
    _check_on_device(context, "solve", found, a, b)
    return found


def _check_on_device(context: KernelContext, routine: str, found: Array, *given: Array) -> None:
    """Where NumPy raises, CuPy only returns values that are not finite."""
    finite = context.xp.isfinite
    if context.xp is not np and not finite(found).all() and all(finite(x).all() for x in given):
        fault = "not positive definite" if routine == "cholesky" else "singular"
        raise LinAlgError(f"{routine}: the matrix is {fault}.")

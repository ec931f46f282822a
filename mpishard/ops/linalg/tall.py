"""The two halves of a QR factorisation of a matrix in rows that need no communication.

Each rank replaces its rows by their triangular factor. The stack of those has the matrix's own R.
The matrix's top square goes into the stack as it is: Householder's method takes its signs from
there and only lengths from the rest, so the factors come out with the signs that LAPACK gives.
"""

from itertools import accumulate, pairwise

import numpy as np

from mpishard.layout.spec import ArraySpec
from mpishard.layout.splits import Split, assembled, splits_of
from mpishard.ops.core import Block, primitive
from mpishard.ops.linalg.dense import small_matrix


def _on_top(rows: range, width: int) -> int:
    """How many of these rows lie in the top square."""
    return len(range(rows.start, min(rows.stop, width)))


def _shortened_rule(a: ArraySpec, *, with_bases: bool) -> tuple[ArraySpec, ...]:
    dtype = np.linalg.qr(small_matrix(a)).R.dtype
    rows, columns = splits_of(a)
    width, mesh = columns.length, a.sharding.mesh
    blocks = (range(*ends) for ends in pairwise(rows.offsets))
    heights = (min(len(each), _on_top(each, width) + width) for each in blocks)
    stack = assembled(mesh, [Split(rows.axes, (0, *accumulate(heights))), columns], dtype)
    return (stack, assembled(mesh, [rows, columns], dtype)) if with_bases else (stack,)


@primitive("qr_of_blocks", _shortened_rule, writes=(), aliases=())
def qr_of_blocks_p(
    results: tuple[ArraySpec, ...], a: Block, *, with_bases: bool
) -> tuple[Block, ...]:
    """The stack, and if asked for each block's Q, which fills only the lower left of its block."""
    stack, qr = Block(results[0]), a.place.buffers.xp.linalg.qr
    top = _on_top(a.frame.box[0], a.spec.shape[1])
    stack.local[:top], rest = a.local[:top], a.local[top:]
    if not with_bases:
        if rest.size:
            stack.local[top:] = qr(rest, "r")
        return (stack,)
    q, stack.local[top:] = qr(rest) if rest.size else (rest[:, :0], rest)
    bases = Block(results[1])
    bases.local[top:, : q.shape[1]] = q
    return stack, bases


@primitive("q_from_blocks", lambda bases, q: bases, writes=(), aliases=())
def q_from_blocks_p(result: ArraySpec, bases: Block, q: Block) -> Block:
    """The matrix's Q, from that of the stack, which lies as the stack did."""
    out, top = Block(result), _on_top(bases.frame.box[0], result.shape[1])
    out.local[:top], rest = q.local[:top], q.local[top:]
    if rest.size:
        out.place.buffers.xp.matmul(bases.local[top:, : len(rest)], rest, out=out.local[top:])
    return out

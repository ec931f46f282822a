"""The four-step algorithm, for a line of n = rows * columns elements.

It folds the line into a matrix, transforms the columns, multiplies by twiddle factors, and transforms
the rows. Frequency k1 + rows * k2 is then in element (k1, k2): that is the spectrum's matrix, the
transpose of the folded spectrum. For a real line, only the rows up to k1 = rows // 2 are computed.

Temporaries are passed on without a name, or rebound, so that each is freed once the next is made.
"""

from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.calling import apply, operand, splits_in
from mpishard.arrays.core.creation import empty
from mpishard.arrays.core.elementwise import assign, update
from mpishard.arrays.core.views import along, transposed
from mpishard.layout.splits import Split, assembled
from mpishard.ops.core import bind
from mpishard.ops.fourier.lines import fold_p, unfold_p
from mpishard.ops.fourier.stages import Pass, Stage, Twiddle
from mpishard.ops.fourier.transform import fft_p
from mpishard.ops.loops.scalar import composite


class FourStep:
    """Transforms arrays that lie as `like` does. The lines that it gives may have elements to spare."""

    def __init__(
        self, like: ShardedArray, axis: int, rows: int, columns: int, norm: str = "backward"
    ) -> None:
        self._mesh, self._splits = like.mesh, splits_in(like)
        self._axis, self._rows, self._columns, self._norm = axis, rows, columns, norm
        self._n = rows * columns
        # Of a real line's spectrum: how many k1 are computed, and how many k2 are asked for.
        self._low_k1, self._low_k2 = rows // 2 + 1, columns // 2 + 1

    def fft(self, x: ShardedArray) -> ShardedArray:
        return self._unfolded(self._split_by(0, self._swapped(self.analysed(x))))

    def ifft(self, x: ShardedArray) -> ShardedArray:
        return self.synthesised(self._swapped(self._folded(x, self._columns, self._rows)))

    def rfft(self, x: ShardedArray) -> ShardedArray:
        half = self._swapped(self.analysed(x, "rfft"))
        folded = self._empty(half.dtype, self._split(self._low_k2), Split.whole(self._rows))
        assign(self._k1(folded, slice(self._low_k1)), self._k2(half, slice(self._low_k2)))
        high = self._k1(folded, slice(self._low_k1, None))
        assign(high, self._mirrored(half, self._rows - self._low_k1))
        update(high, np.conjugate, high)
        return self._unfolded(folded)

    def irfft(self, x: ShardedArray) -> ShardedArray:
        return self.synthesised(self._hermitian(x), "irfft")

    def analysed(self, x: ShardedArray, kind: str = "fft") -> ShardedArray:
        """From a line, its spectrum's matrix."""
        x = self._split_by(1, self._folded(x, self._rows, self._columns))
        x = self._transformed(x, kind, 0, Twiddle(self._axis, self._n, -1))
        x = self._split_by(0, x)
        return self._transformed(x, "fft", 1)

    def synthesised(self, x: ShardedArray, kind: str = "ifft") -> ShardedArray:
        """From a spectrum's matrix, the line."""
        x = self._split_by(0, x)
        x = self._transformed(x, "ifft", 1, Twiddle(self._axis, self._n, 1))
        x = self._split_by(1, x)
        x = self._transformed(x, kind, 0)
        return self._unfolded(self._split_by(0, x))

    def _hermitian(self, x: ShardedArray) -> ShardedArray:
        """The matrix of a real line's spectrum, from the frequencies up to n // 2."""
        dtype, width = np.result_type(x.dtype, 1j), self._low_k1 - 1
        x = along(x, self._axis, slice(self._n // 2 + 1))
        line = self._aligned(x, self._low_k2, self._rows, dtype)
        halve_ends(line, self._axis, self._n)
        given = ShardedArray(bind(fold_p, operand(line), axis=self._axis, columns=self._rows))
        matrix = self._empty(dtype, self._split(self._low_k1), Split.whole(self._columns))
        half = self._swapped(matrix)
        assign(self._k2(half, slice(self._low_k2)), self._k1(given, slice(self._low_k1)))
        assign(self._k2(half, slice(self._low_k2, None)), 0)
        # Only the real part of k1 = 0 counts in the end, so doubling stands in for its mirror image.
        first = self._k1(half, slice(1))
        update(first, np.add, first, first)
        images, high = self._mirrored(half, width), self._k1(given, slice(self._rows - width, None))
        update(high, np.conjugate, high)
        update(images, np.add, images, high)
        return matrix

    def _mirrored(self, half: ShardedArray, width: int) -> ShardedArray:
        """Frequency n - k, for each k in the last `width` columns of the folded low frequencies."""
        return self._k1(self._k2(half, slice(-1, -1 - self._low_k2, -1)), slice(width, 0, -1))

    def _k1(self, folded: ShardedArray, elements: slice) -> ShardedArray:
        return along(folded, self._axis + 1, elements)

    def _k2(self, folded: ShardedArray, elements: slice) -> ShardedArray:
        return along(folded, self._axis, elements)

    def _transformed(
        self, matrix: ShardedArray, kind: str, dim: int, twiddle: Twiddle | None = None
    ) -> ShardedArray:
        only = Pass(kind, self._axis + dim, (self._rows, self._columns)[dim], self._norm)
        found: ShardedArray = apply(
            fft_p, matrix, stages=(Stage(matrix.sharding, (only,), twiddle),)
        )
        return found

    def _aligned(
        self, x: ShardedArray, rows: int, columns: int, dtype: np.dtype[Any]
    ) -> ShardedArray:
        """The line, cut or padded with zeros to fill a matrix, in blocks of whole rows."""
        axis, split = self._axis, self._split(rows)
        line = self._empty(dtype, Split(split.axes, tuple(at * columns for at in split.offsets)))
        kept = min(x.shape[axis], rows * columns)
        assign(along(line, axis, slice(kept)), along(x, axis, slice(kept)))
        assign(along(line, axis, slice(kept, None)), 0)
        return line

    def _folded(self, x: ShardedArray, rows: int, columns: int) -> ShardedArray:
        line = self._aligned(x, rows, columns, x.dtype)
        return ShardedArray(bind(fold_p, operand(line), axis=self._axis, columns=columns))

    def _unfolded(self, matrix: ShardedArray) -> ShardedArray:
        return ShardedArray(bind(unfold_p, operand(matrix), axis=self._axis))

    def _swapped(self, matrix: ShardedArray) -> ShardedArray:
        axis, dims = self._axis, range(matrix.ndim)
        return transposed(matrix, (*dims[:axis], axis + 1, axis, *dims[axis + 2 :]))

    def _split_by(self, dim: int, matrix: ShardedArray) -> ShardedArray:
        """In blocks of rows (0) or of columns (1)."""
        if splits_in(matrix)[self._axis + dim].axes:
            return matrix
        splits = [Split.whole(length) for length in matrix.shape[self._axis :][:2]]
        splits[dim] = self._split(splits[dim].length)
        moved = self._empty(matrix.dtype, *splits)
        assign(moved, matrix)
        return moved

    def _split(self, length: int) -> Split:
        return Split.balanced(self._mesh, self._splits[self._axis].axes, length)

    def _empty(self, dtype: np.dtype[Any], *splits: Split) -> ShardedArray:
        """With these dimensions in place of the axis."""
        before, after = self._splits[: self._axis], self._splits[self._axis + 1 :]
        shape, _, sharding = assembled(self._mesh, [*before, *splits, *after], dtype)
        return empty(shape, dtype, sharding=sharding)


def halve_ends(spectrum: ShardedArray, axis: int, n: int) -> None:
    """So that a real line's whole spectrum is these frequencies plus their mirror image."""
    ends = along(spectrum, axis, slice(0, n // 2 + 1, n if n % 2 else n // 2))
    update(ends, real_over, ends, 2)


@composite("real_over")
def real_over(x: Any, divisor: Any) -> Any:
    return x.real / divisor

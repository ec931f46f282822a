"""All that a saved program may name. Names are only ever added, so that old programs keep loading."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy._core import umath

from mpishard.arrays import reducing
from mpishard.arrays.fourier import four_step
from mpishard.arrays.lax import multi_reduction, normalization
from mpishard.arrays.numpy import (
    differences,
    moments,
    nan_reductions,
    products,
    scans,
    taking,
    weighted,
)
from mpishard.layout.splits import Split
from mpishard.ops.fourier.stages import Pass, Stage, Twiddle
from mpishard.ops.loops import functions
from mpishard.ops.shape import bits
from mpishard.ops.windows.convolution import Convolution
from mpishard.ops.windows.sliding import Sliding


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _members(prefix: str, module: Any, names: str) -> dict[str, Any]:
    return {prefix + name.lstrip("_"): getattr(module, name) for name in names.split()}


def _ufuncs(prefix: str, module: Any) -> dict[str, Any]:
    return {prefix + f.__name__: f for f in vars(module).values() if isinstance(f, np.ufunc)}


PRIMITIVES = _words(
    """elementwise update number fori_loop while_loop cond complain reshard update_halo
    accumulate_halo empty zeros full from_local ramp eye vander slice transpose
    complex_part reinterpret field reshape broadcast repeat extend bitcast triangle choose
    dynamic_slice dynamic_update_slice take scatter deposit unravel_index ravel_multi_index compress
    nonzero expand reduce extreme_candidates extreme_position scan reduce_segments contract dense
    solve qr_of_blocks q_from_blocks convolve conv_general_dilated sliding_window_view
    dilate_and_pad reduce_window select_in_window scatter_to_chosen fft fft_fold fft_unfold
    fft_chirp bin_edges histogram joint_histogram bincount rows_to_records records_to_rows sort
    argsort blocks_in_line sort_blocks sort_blocks_stably quantile searchsorted isin digitize interp
    routed_searchsorted routed_isin routed_interp python_number"""
)
"""None of them touches a file or calls a user's function."""

_INNER_UFUNCS = _words(
    """clip count endswith find index rfind rindex startswith _slice _strip_chars _lstrip_chars
    _rstrip_chars _strip_whitespace _lstrip_whitespace _rstrip_whitespace"""
)
"""NumPy's own functions pass sharded arrays on to these. An older NumPy lacks some."""

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **_members("numpy.umath.", umath, " ".join(_INNER_UFUNCS & vars(umath).keys())),
    **_ufuncs("numpy.strings.", np.strings),
    **_ufuncs("numpy.", np),
    **_members("numpy.strings.", np.strings, "capitalize lower swapcase title upper"),
    **_members("numpy.", np, "copyto where round angle isclose nan_to_num fix i0 sinc iscomplex"),
    **_members("numpy.", np, "isreal isneginf isposinf datetime_as_string is_busday busday_count"),
    **_members("numpy.", np, "busday_offset"),
    **_members("operator.", operator, "add sub mul truediv floordiv mod pow neg pos abs invert"),
    **_members("operator.", operator, "lt le eq ne gt ge and_ or_ xor lshift rshift not_"),
    **{each.__name__: each for each in (bool, int, float, complex, type)},
    **{f"numpy.{kind.__name__}": kind for kind in (np.dtype(c).type for c in "?bBhHiIlLqQefdgFDG")},
    **_members("", functions, "cast select clip zeros"),
    **_members("", bits, "reduced_precision"),
    **_members("", four_step, "real_over"),
    **_members("", moments, "ratio quiet_ratio _squared_distance _per_degree_of_freedom"),
    **_members("gradient.", differences, "_one_sided _forward _central _backward"),
    **_members("batch_norm.", normalization, "_normalized _weighted _operand_grad"),
    **_members("weighted.", weighted, "_like _correlation _area"),
    "multi_reduction.signed": multi_reduction._signed,
    "count.spread": reducing._spread,
    "nan.fill": nan_reductions._fill,
    "matrix_power.identity": products._identity,
    "take.brought_within": taking._brought_within,
    "unwrap.correction": scans._correction,
}

RECORDS: dict[str, Any] = {
    each.__name__: each for each in (Split, Stage, Pass, Twiddle, Sliding, Convolution)
}

OPTIONS = _words(
    """dtype casting signature order subok sides decimals nan posinf neginf deg equal_nan unit
    timezone weekmask holidays roll exponent_bits mantissa_bits length mode whole skips UPLO
    compute_uv full_matrices hermitian p"""
)
"""The keywords that may be passed on to a function."""

LOOKED_UP: dict[str, frozenset[str | None]] = {
    "routine": _words("inv det slogdet cholesky eigh eigvalsh eig eigvals qr svd cond"),
    "error": _words("ValueError TypeError IndexError ZeroDivisionError OverflowError") | {None},
}
"""The parameters that a kernel looks up in a module, and their values."""

TRANSFORMS = _words("fft ifft rfft irfft")

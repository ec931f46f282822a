from functools import reduce

import numpy as np
import pytest
from support import draw
from support.differential import assert_matches, scattered

import mpishard as ms


def signed_zeros(pick):
    return lambda a, b: a + b if np.isnan(a + b) else pick(a, b, key=lambda v: (v, ~np.signbit(v)))


def read_as(dtype, pick):
    return lambda a, b: pick(a, b, key=lambda value: value.view(dtype))


ON_INTEGERS = {"add": np.add, "mul": np.multiply}
ON_INTEGERS |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
ON_INTEGERS |= {"minsi": read_as("i1", min), "maxsi": read_as("i1", max)}
ON_INTEGERS |= {"minui": read_as("u1", min), "maxui": read_as("u1", max)}
ON_FLOATS = {"add": np.add, "minnumf": np.fmin, "maxnumf": np.fmax}
ON_FLOATS |= {"minimumf": signed_zeros(min), "maximumf": signed_zeros(max)}


def element_by_element(combine, x, acc, dims, mask):
    wanted = acc.copy()
    for at in np.ndindex(acc.shape):
        kept = iter(at)
        index = tuple(slice(None) if dim in dims else next(kept) for dim in range(x.ndim))
        wanted[at] = reduce(combine, x[index][mask[index]], acc[at])
    return wanted if wanted.ndim else wanted[()]


@pytest.mark.spmd(1, 3, 4, algorithms=[""], real=False)
def test_every_kind(ranks):
    rng = np.random.default_rng(ranks)
    for kinds in [ON_INTEGERS, ON_FLOATS] * draw.ROUNDS:
        for kind, combine in kinds.items():
            if kinds is ON_FLOATS:
                elements = np.array([0.0, -0.0] * 12 + [1, -2, np.nan], "f4")
            else:
                elements = np.arange(1, 256, 2).astype(draw.pick(rng, ["i1", "u1"]))
            dims = rng.permutation(3)[: rng.integers(1, 4)].tolist()
            x, mask = (
                rng.choice(elements, (3, 2, 4)),
                rng.random((3, 2, 4)) < draw.pick(rng, [0.4, 1]),
            )
            acc = np.array(rng.choice(elements, x.sum(tuple(dims)).shape))
            given = None if mask.all() else scattered(rng, mask)
            found = ms.lax.multi_reduction(
                kind, scattered(rng, x), scattered(rng, acc), dims, given
            )
            wanted = element_by_element(combine, x, acc, dims, mask)
            assert_matches(found, wanted)
            if kind.endswith("mumf"):
                assert_matches(np.signbit(found) & (found == 0), np.signbit(wanted) & (wanted == 0))


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_what_does_not_fit_is_refused():
    x = ms.ones((4, 3), "f4")
    assert ms.lax.multi_reduction("add", x, 5, [0, 1]) == 17
    for error, message, arguments in [
        (ValueError, "no kind 'sum'", ("sum", x, 0, [0, 1])),
        (TypeError, "no kind 'xor' for float32", ("xor", x, 0, [0, 1])),
        (TypeError, "dtype of x", ("add", x, np.zeros(3), [0])),
        (ValueError, "result's shape", ("add", x, 0, [0])),
        (ValueError, "shape of x", ("add", x, 0, [0, 1], np.ones(3, bool))),
    ]:
        with pytest.raises(error, match=message):
            ms.lax.multi_reduction(*arguments)

import numpy as np
import pytest
import scipy.special
from support import draw
from support.differential import assert_matches, check
from support.versions import calls_deprecated

import mpishard as ms

CASES = [
    lambda a, b: np.where(a > b, a, 0.5),
    lambda a, b: np.select([a > 50, b > 50], [a, b], -1),
    lambda a, b: (np.clip(a, 3, b), a.clip(max=7), np.clip(a, b, None, out=a)),
    lambda a, b: (np.round(a / 7, 2), a.round(-1), np.fix(b / -3)),
    lambda a, b: (np.isclose(a, b, 0.3), np.allclose(a, a), np.array_equal(a, b)),
    lambda a, b: (np.nan_to_num(a / (b % 2), posinf=9), np.isposinf(a / (b % 2))),
    lambda a, b: (np.angle(a + 1j * b), np.sinc(a / 9), np.polyval([1, -2, 3], a)),
    lambda a, b: (scipy.special.erf(a / 50), scipy.special.xlogy(a, b)),
    lambda a, b: (
        a.astype("f4"),
        a.astype("U5"),
        a.T.copy(),
        np.copy(b),
        b.astype("i1", casting="safe"),
    ),
    lambda a, b: (
        a.real,
        a.imag,
        a.conj(),
        np.isreal(a),
        np.iscomplexobj(a),
        np.result_type(a, b).str,
    ),
    lambda a, b: (a.copy().view("u1"), b.copy().view("i8")),
    lambda a, b: (np.copyto(a, b, "unsafe", where=b > 40), b.fill(3)),
    lambda a, b: (a.item(-1), a.item(*[0] * a.ndim), 7 in a, np.shape(b), np.size(a)),
    lambda a, b: (float(a[(slice(1),) * a.ndim].sum()), bool(a)),
    lambda a, b: np.piecewise(a, [b < 30, b > 60], [np.negative, 5, lambda v: v * 2]),
    lambda a, b: [row for row in a[:2]],  # noqa: C416
]


@pytest.mark.spmd(algorithms=[""], real=False)
@calls_deprecated("numpy.fix|The truth value of an empty array")
def test_against_numpy(ranks):
    rng = np.random.default_rng(ranks)
    for case in CASES * draw.ROUNDS:
        shape = draw.shape(rng)
        a, b = (draw.array(rng, shape, draw.pick(rng, ["i2", "i8", "f4", "f8"])) for _ in "ab")
        check(rng, case, a, b, rtol=1e-14)


@pytest.mark.spmd(algorithms=[""])
def test_views_of_parts_and_of_bytes_write_through():
    z = ms.zeros((6, 4), complex)
    z.real, z.imag[1:] = 1, 2
    z.view(float)[0, 1] = 7
    wanted = np.full((6, 4), 1 + 2j)
    wanted[0] = [1 + 7j, 1, 1, 1]
    assert_matches(z, wanted)


@pytest.mark.spmd(algorithms=[""])
def test_what_is_unsupported_is_named():
    x = ms.ones(6)
    for call, name in [
        (lambda: np.savetxt("unwritten", x), "numpy.savetxt"),
        (x.tobytes, "numpy.ndarray.tobytes"),
        (lambda: np.einsum_path("i", x, einsum_call=True), "einsum_call"),
    ]:
        with pytest.raises(TypeError, match=rf"(?s){name}.*shard_map.*gather\(\)"):
            call()

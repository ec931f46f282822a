"""roll, pad, repeat and tile."""

import numpy as np
import pytest
from support import draw
from support.differential import assert_matches, check, peak, received, scattered

import mpishard as ms

MIB = 1 << 20
simulated = pytest.mark.spmd(algorithms=[""], real=False)


@simulated
def test_rolls(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(3 * draw.ROUNDS):
        a = draw.array(rng, draw.shape(rng))
        i, j = rng.integers(-a.ndim, a.ndim + 1, 2).tolist()
        s, t = rng.integers(-14, 14, 2).tolist()
        check(rng, lambda x: (np.roll(x, s, i), np.roll(x, (s, t), (i, j))), a)
        if a.ndim:
            check(rng, lambda x: (np.fft.fftshift(x), np.fft.ifftshift(x, -1)), a)
        x = scattered(rng, a)
        assert_matches(rolled := np.roll(x, s), np.roll(a, s))
        assert rolled.sharding == x.sharding


@simulated
def test_pads(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(7 * draw.ROUNDS):
        shape = draw.shape(rng, least=rng.random() < 0.9)[:3] or (5,)
        a = draw.array(rng, shape, draw.pick(rng, ["u2", ">i4", "f4", "f8"]))
        pairs = rng.integers(1, 9, (a.ndim, 2))
        widths = draw.pick(rng, [1, (0, 2), pairs - 1, pairs - 1, [[15]]][: 7 - a.ndim])
        mode, options = draw.pick(
            rng,
            [
                *((name, {}) for name in ("constant", "edge", "wrap", "reflect", "symmetric")),
                ("constant", {"constant_values": pairs}),
                (draw.pick(rng, ["reflect", "symmetric"]), {"reflect_type": "odd"}),
                ("linear_ramp", draw.pick(rng, [{}, {"end_values": pairs}])),
                (draw.pick(rng, ["maximum", "minimum"]), {"stat_length": pairs}),
                (draw.pick(rng, ["mean", "median"]), draw.pick(rng, [{}, {"stat_length": 2}])),
            ],
        )
        check(rng, lambda x: np.pad(x, widths, mode, **options), a, rtol=1e-12)


@pytest.mark.spmd(1, real=False, algorithms=[""])
def test_pad_refuses_what_numpy_refuses():
    rng, a = np.random.default_rng(0), np.ones((3, 0))
    for width, mode in [(-1, "constant"), (1.0, "constant"), (1, "edge"), (0, "mirror")]:
        check(rng, lambda x: np.pad(x, width, mode), a)
    check(rng, lambda x: np.pad(x, 0, "wrap", constant_values=1), a)
    assert np.pad(ms.shard(a), {-1: (1, 2)}, "empty").shape == (3, 3)
    with pytest.raises(TypeError, match="shard_map"):
        np.pad(ms.shard(a), 1, print)


@simulated
def test_repeats(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(3 * draw.ROUNDS):
        a = draw.array(rng, draw.shape(rng)[:3])
        axis = draw.pick(rng, [None, *range(-a.ndim, a.ndim)])
        counts = rng.integers(-(rng.random() < 0.1), 4, np.size(a, axis))
        reps = rng.integers(rng.random() < 0.9, 4, rng.integers(4)).tolist()
        check(rng, lambda x, n: (x.repeat(n, axis), np.repeat(x, counts, axis)), a, counts)
        check(rng, lambda x: (np.repeat(x, len(reps), axis), np.tile(x, reps)), a)
        check(rng, lambda x: np.resize(x, [3 * n for n in reps]), a)


@pytest.mark.spmd(3)
def test_corners_and_wide_margins_on_every_algorithm():
    rng, a = np.random.default_rng(0), np.arange(35).reshape(7, 5)
    check(rng, lambda x: (np.roll(x, (2, -1), (0, 1)), np.pad(x, (9, 2), "reflect")), a)


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_only_boundary_elements_move():
    u, block, row = ms.ones((2048, 1024)), 4 * MIB, 1024 * 8
    assert received(lambda: (np.roll(u, 5, 1), np.pad(u, 2), np.pad(u, 2, "reflect"))) == 0
    assert received(lambda: (np.repeat(u, 2, 0), np.tile(u, (1, 2)))) == 0
    assert received(lambda: np.roll(u, -1, 0)) == received(lambda: np.pad(u, 1, "wrap")) == row
    assert received(lambda: np.roll(u, 3)) == 3 * 8
    for grow in (lambda: np.roll(u, 1, 0), lambda: np.roll(u, 1), lambda: np.pad(u, 1, "edge")):
        assert peak(grow) < 1.1 * block
    assert np.pad(u, ((0, 2048), (0, 0))).local.nbytes == 2 * block
    assert np.tile(u, (2, 1)).local.nbytes == 2 * block
    assert np.tile(u[0], (2048, 1)).local.nbytes == u[:1].repeat(2048, 0).local.nbytes == block

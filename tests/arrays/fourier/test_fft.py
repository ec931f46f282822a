import numpy as np
import pytest
from support import draw
from support.device import seen
from support.differential import assert_matches, check, peak, received, scattered
from support.versions import calls_deprecated

import mpishard as ms
from mpishard import fft
from mpishard.arrays.fourier.long_lines import long_fft
from mpishard.ops.fourier.stages import Pass

MIB = 1 << 20
KINDS = ["fft", "ifft", "rfft", "irfft"]
NORMS = [None, "backward", "ortho", "forward"]
DTYPES = ["?", "i1", "i8", "f4", "f8", ">f8", "g", "c8", "c16", "c16"]

simulated = pytest.mark.spmd(algorithms=[""], real=False)
on_four = pytest.mark.spmd(4, algorithms=[""], real=False)


def signal(rng, shape, dtype):
    a = rng.normal(0, 9, shape)
    return np.asarray(a + 1j * rng.normal(0, 9, shape) if np.dtype(dtype).kind == "c" else a, dtype)


def moves(action):
    with ms.profile() as steps:
        found = action()
    return found, [event.op for event in steps.events]


@simulated
@calls_deprecated("N-D transforms with no axes")
def test_drawn_transforms_are_numpys(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(15 * draw.ROUNDS):
        a = signal(rng, draw.shape(rng, least=1), draw.pick(rng, DTYPES))
        options = {"norm": draw.pick(rng, NORMS)}
        axes = rng.integers(-a.ndim, a.ndim + (rng.random() < 0.1) or 1, rng.integers(4)).tolist()
        lengths = [draw.pick(rng, [-1, 1, 2, 5, 8, 13]) for _ in axes]
        name = draw.pick(rng, KINDS) + draw.pick(rng, ["", "2", "n", "n"])
        if name in KINDS:
            name = draw.pick(rng, [name, name, "hfft", "ihfft"])
            options |= {"axis": (axes or [-1])[0], "n": draw.pick(rng, [None, None, *lengths])}
        elif rng.random() < 0.6:
            options |= {"axes": axes, "s": draw.pick(rng, [None, lengths])}
        check(rng, lambda x: getattr(np.fft, name)(x, **options), a, rtol=1e-13)


@simulated
def test_four_steps_and_bluestein_on_drawn_lines(ranks):
    rng = np.random.default_rng(ranks)
    for number in range(4 * draw.ROUNDS):
        kind, norm = KINDS[number % 4], draw.pick(rng, NORMS[1:])
        n = draw.pick(rng, [1, 2, 7, 12, 35, 36, 50, 63, 64, 67, 134, 257])
        shape = rng.integers(1, 4, rng.integers(1, 4)).tolist()
        axis = int(rng.integers(len(shape)))
        shape[axis] = draw.pick(rng, [n, n, n // 2 + 1, n // 3 + 1, n + 5])
        a = signal(rng, shape, draw.pick(rng, DTYPES[: 7 if kind == "rfft" else None]))
        x = scattered(rng, a)
        while not any(x.sharding.axes[axis : axis + 1]):
            x = scattered(rng, a)
        found = long_fft(x, Pass(kind, axis, n, norm), ms.Sharding(x.mesh, *x.sharding.axes))
        assert_matches(found, getattr(np.fft, kind)(a, n, axis, norm), 1e-13)
        assert_matches(x, a)


@pytest.mark.spmd(2, 3)
def test_blocks_of_many_strips(ranks):
    a = signal(np.random.default_rng(0), (61, 64, 90), "f8")
    u = ms.shard(a)
    spectrum = np.fft.rfftn(u)
    assert_matches(spectrum, np.fft.rfftn(a), 1e-14)
    assert_matches(np.fft.irfftn(spectrum), a, 1e-14)
    assert_matches(u, a)


@pytest.mark.spmd(1, 4, 6, algorithms=[""], real=False)
@pytest.mark.parametrize(
    ("shape", "axes", "count"),
    [
        ((12, 9), [("x", "y")], 1),
        ((3, 2), [("x", "y")], 1),
        ((7, 8, 9), [("x", "y")], 1),
        ((7, 8, 9), [None, ("x", "y")], 1),
        ((7, 8, 9), ["x", "y"], 2),
        ((7, 8, 9), ["y", "x"], 2),
        ((12, 9), ["x", "y"], 2),
    ],
)
def test_the_inverse_retraces_the_moves(ranks, shape, axes, count):
    a = signal(np.random.default_rng(0), shape, "f4")
    u = ms.shard(a, ms.Sharding(ms.make_mesh((-1, -1), ("x", "y")), *axes))
    for forward, inverse in ((fft.rfftn, fft.irfftn), (fft.fftn, fft.ifftn), (fft.ifftn, fft.fftn)):
        spectrum, there = moves(lambda: forward(u))
        v, back = moves(lambda: inverse(spectrum, u.shape))
        assert v.sharding == u.sharding
        assert len(there) == len(back) == (count if ranks > 1 else 0)
        assert shape == (12, 9) or set(there + back) <= {"all_to_all"}
        np.testing.assert_allclose(seen(v.local), seen(u.local), atol=1e-4)


@on_four
def test_a_whole_axis_moves_nothing():
    x = ms.ones((8, 8))
    found, steps = moves(lambda: np.fft.fft(x, n=16, axis=1))
    assert (steps, found.sharding) == ([], x.sharding)
    assert_matches(found, np.fft.fft(np.ones((8, 8)), n=16, axis=1), 1e-14)


@on_four
@pytest.mark.parametrize(
    ("shape", "axes", "most_moved", "most_held"),
    [
        ((128, 128, 128), [("x", "y")], 0.8, 3),
        ((128, 128, 128), ["x", "y"], 1.1, 3),
        ((2, 1 << 20), [None, ("x", "y")], 2.5, 3.7),
    ],
)
def test_nothing_is_gathered(shape, axes, most_moved, most_held):
    u = ms.ones(shape, sharding=ms.Sharding(ms.make_mesh((2, 2), ("x", "y")), *axes))
    block, spectra, over = 4 * MIB, [], [-3, -2, -1] if len(shape) == 3 else [-1]
    assert received(lambda: spectra.append(np.fft.rfftn(u, axes=over))) < most_moved * block
    assert peak(lambda: np.fft.rfftn(u, axes=over)) < most_held * block
    assert peak(lambda: np.fft.irfftn(spectra[0], axes=over)) < most_held * block


@on_four
@pytest.mark.parametrize("n", [3**5 * 5**3 * 7, 100_003])
def test_long_lines_are_accurate_and_stay_split(n):
    a = signal(np.random.default_rng(0), n, "f8")
    x = ms.shard(a)
    spectrum, steps = moves(lambda: np.fft.rfft(x))
    assert "all_gather" not in steps
    assert_matches(spectrum, np.fft.rfft(a), 1e-14)
    back = np.fft.irfft(spectrum, n)
    assert back.sharding == spectrum.sharding == x.sharding
    np.testing.assert_allclose(seen(back.local), seen(x.local), rtol=0, atol=1e-13)


@pytest.mark.spmd(3, algorithms=[""], real=False)
def test_out_and_bad_arguments():
    rng = np.random.default_rng(0)
    a, c = signal(rng, (5, 6), "f8"), signal(rng, (5, 6), "c16")
    check(rng, lambda x, out: np.fft.fft2(x, out=out) is out, a, c, rtol=1e-14)
    check(rng, lambda x: np.fft.ifft(x, axis=0, out=x) is x, c, rtol=1e-14)
    check(rng, lambda out: np.fft.fft(a, out=out), c, rtol=1e-14)
    check(rng, lambda x: np.fft.fft(x, out=x), a)
    check(rng, lambda x, out: np.fft.rfft(x, out=out), a, c)
    check(rng, np.fft.fft, np.ones((0, 4)))
    check(rng, np.fft.fft, np.ones((4, 0)))
    check(rng, lambda x: np.fft.fft(x, 3), np.ones((4, 0)))
    check(rng, np.fft.fft, np.array(["a", "b"]))
    check(rng, lambda x: np.fft.fft(x, 4.0), a)
    check(rng, lambda x: np.fft.hfft(x, norm="unit"), a)
    check(rng, lambda x: np.fft.fftn(x, (3,), (0, 1)), a)
    check(rng, np.fft.irfft, a.astype("f2"), rtol=1e-3)


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_single_precision_in_strips():
    a = signal(np.random.default_rng(0), (300, 1000), "f4")
    spectrum = np.fft.rfft2(ms.shard(a))
    assert_matches(spectrum, np.fft.rfft2(a), 1e-6)
    assert_matches(np.fft.irfft2(spectrum), a, 1e-6)


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_frequencies():
    everywhere = ms.Sharding(ms.make_mesh((-1,), ("x",)))
    for name in ("fftfreq", "rfftfreq"):
        ours, theirs = getattr(fft, name), getattr(np.fft, name)
        for n in (1, 8, np.int64(9)):
            assert_matches(ours(n, 0.3), theirs(n, 0.3))
        assert ours(8).local.size < 3
        assert ours(8, sharding=everywhere).sharding == everywhere
        with pytest.raises(ValueError, match="integer"):
            ours(8.0)
    assert set(fft.__all__) == set(np.fft.__all__)

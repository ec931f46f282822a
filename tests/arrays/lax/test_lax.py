import numpy as np
import pytest
from support import draw, naive_lax
from support.differential import assert_matches, peak, received, scattered

import mpishard as ms
from mpishard import lax

MIB = 1 << 20
simulated = pytest.mark.spmd(algorithms=[""], real=False)


def some(rng, choices, count):
    return [draw.pick(rng, choices) for _ in range(count)]


def small_shape(rng):
    return tuple(some(rng, [0, 1, 2, 3, 4, 5, 5, 7, 7, 9], draw.pick(rng, [0, 1, 1, 2, 2, 2, 3])))


def padding(rng, count):
    pairs = [tuple(some(rng, [-1, 0, 0, 1, 2, 4], 2)) for _ in range(count)]
    return draw.pick(rng, ["VALID", "SAME", "SAME_LOWER", pairs, pairs, pairs])


def reduce_window(rng):
    x = draw.array(rng, small_shape(rng), draw.pick(rng, ["i1", "i8", "f4"]))
    function, initial = draw.pick(
        rng, [(np.add, 0), (np.add, 3), (np.maximum, 40), (np.minimum, 99), (np.subtract, 1)]
    )
    sizes, strides = some(rng, [1, 2, 3, 5], x.ndim), some(rng, [1, 1, 2, 3], x.ndim)
    spacings, dilations = (some(rng, [1, 1, 1, 2, 3], x.ndim) for _ in "sd")
    return x, initial, function, sizes, strides, padding(rng, x.ndim), spacings, dilations


def select_and_scatter(rng):
    x = rng.integers(0, 4, small_shape(rng)).astype("f4")  # With many ties.
    geometry = some(rng, [1, 2, 3, 5], x.ndim), some(rng, [1, 2, 3], x.ndim), padding(rng, x.ndim)
    source = np.asarray(rng.random(naive_lax.windows(x.shape, *geometry)[0], "f4"))
    select = draw.pick(rng, [np.greater_equal, np.greater, np.less_equal])
    return x, select, *geometry, source, 0.5, draw.pick(rng, [np.add, np.maximum])


def conv_general_dilated(rng):
    space = "HW"[: draw.pick(rng, [0, 1, 1, 2, 2])]
    by_feature, by_batch = draw.pick(rng, [(1, 1), (1, 1), (2, 1), (5, 1), (1, 2), (1, 3)])
    batch, inputs, outputs = some(rng, [1, 2, 3], 3)
    lengths = {"N": batch * by_batch, "C": inputs * by_feature, "H": 7, "W": draw.pick(rng, [1, 5])}
    taps = {"O": outputs * by_feature * by_batch, "I": inputs, "H": 3, "W": draw.pick(rng, [1, 2])}
    names = ["".join(rng.permutation(list(first + space))) for first in ("NC", "OI", "NC")]
    dtype = draw.pick(rng, ["i4", "f4", "f8", "c8"])
    x = draw.array(rng, [lengths[letter] for letter in names[0]], dtype)
    w = draw.array(rng, [taps[letter] for letter in names[1]], dtype)
    strides, spacings, dilations = (some(rng, [1, 1, 2, 3], len(space)) for _ in range(3))
    pads = padding(rng, len(space))
    spacings = None if isinstance(pads, str) else spacings
    return x, w, strides, pads, spacings, dilations, tuple(names), by_feature, by_batch


def pad(rng):
    x = draw.array(rng, small_shape(rng), draw.pick(rng, ["?", "i2", "c8"]))
    config = [(*some(rng, [-(n // 2), 0, 1, 6], 2), draw.pick(rng, [0, 1, 2])) for n in x.shape]
    return x, np.ones((), x.dtype), config


def dynamic_slice(rng):
    x = draw.array(rng, small_shape(rng), "f4")
    return x, rng.integers(-10, 10, x.ndim), [int(rng.integers(n + 1)) for n in x.shape]


def dynamic_update_slice(rng):
    x, starts, sizes = dynamic_slice(rng)
    return x, draw.array(rng, sizes, x.dtype), starts.tolist()


def bitcast_convert_type(rng):
    old, new = map(np.dtype, some(rng, ["u1", "i2", "f4", "u4", "i8"], 2))
    parts = [new.itemsize // old.itemsize] * (new.itemsize > old.itemsize)
    return draw.array(rng, (*small_shape(rng), *parts), old), new


CASES = [
    *(reduce_window, select_and_scatter, conv_general_dilated, pad),
    *(dynamic_slice, dynamic_update_slice, bitcast_convert_type),
]


@simulated
def test_operations_agree_with_their_definitions(ranks):
    rng = np.random.default_rng(ranks)
    for case in (CASES + CASES[:3]) * 2 * draw.ROUNDS:
        plain = case(rng)
        given = [
            scattered(rng, each) if isinstance(each, np.ndarray) and rng.random() < 0.85 else each
            for each in plain
        ]
        try:
            with np.errstate(over="ignore"):
                wanted = getattr(naive_lax, case.__name__)(*plain)
            assert_matches(getattr(lax, case.__name__)(*given), wanted)
            assert_matches(given[0], plain[0])
        except Exception as error:
            error.add_note(f"{case.__name__}{[getattr(a, 'sharding', a) for a in given]}")
            raise


@pytest.mark.spmd(3, algorithms=[""])
def test_the_gradient_of_max_pooling():
    x = ms.shard(np.array([[7, 2, 5, 3, 10, 2], [3, 8, 9, 3, 4, 2], [1, 5, 7, 5, 6, 1], [0] * 6]))
    assert_matches(lax.reduce_window(x, 0, np.maximum, (2, 3), (2, 3)), np.array([[9, 10], [7, 6]]))
    source = [[2, 6], [3, 1]]
    found = lax.select_and_scatter(x, np.greater_equal, (2, 3), (2, 3), "VALID", source, 0, np.add)
    wanted = np.zeros((4, 6), int)
    wanted[[1, 0, 2, 2], [2, 4, 2, 4]] = 2, 6, 3, 1
    assert_matches(found, wanted)
    assert found.sharding == x.sharding


@pytest.mark.spmd(2, algorithms=[""], real=False)
@pytest.mark.parametrize("shape", [(40, 8, 12, 12), (1, 8, 70, 70), (1, 8, 4, 2500)])
def test_a_large_convolution_is_done_in_tiles(shape):
    rng = np.random.default_rng(0)
    x, w = rng.random(shape), rng.random((2, 8, 3, 3))
    patches = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    found = lax.conv_general_dilated(ms.shard(x), w, (1, 1), "VALID")
    assert_matches(found, np.einsum("nchwij,ocij->nohw", patches, w, order="C"), rtol=1e-12)


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_a_convolution_sums_in_the_preferred_type():
    x, w = ms.full((2, 3, 5), 100, "i1"), np.full((1, 3, 2), 100, "i1")
    found = lax.conv_general_dilated(x, w, [1], "VALID", preferred_element_type="i4")
    assert_matches(found, np.full((2, 1, 4), 60_000, "i4"))


@simulated
def test_batch_norm_and_its_gradient(ranks):
    rng = np.random.default_rng(ranks)
    shape, feature = draw.pick(rng, [((5, 3), 1), ((3, 4, 2, 5), 1), ((2, 5, 3), -1), ((4, 7), 0)])
    x, grad, direction = rng.normal(size=(3, *shape))
    scale, offset = rng.normal(size=(2, shape[feature]))

    def plain(x, scale, offset):
        last = np.moveaxis(x, feature, -1)
        rows = last.reshape(-1, len(scale))
        y = (last - rows.mean(0)) / np.sqrt(rows.var(0) + 0.1) * scale + offset
        return np.moveaxis(y, -1, feature), rows.mean(0), rows.var(0)

    def slope(*steps):
        ends = ([a + h * s for a, s in zip((x, scale, offset), steps)] for h in (1e-6, -1e-6))
        return np.subtract(*(np.sum(plain(*end)[0] * grad) for end in ends)) / 2e-6

    sharded = scattered(rng, x)
    y, *moments = lax.batch_norm_training(sharded, scattered(rng, scale), offset, 0.1, feature)
    assert_matches((y, *moments), plain(x, scale, offset), rtol=1e-12)
    assert_matches(lax.batch_norm_inference(x, scale, offset, *moments, 0.1, feature), y.gather())
    found = lax.batch_norm_grad(sharded, scale, *moments, scattered(rng, grad), 0.1, feature)
    dx, dscale, doffset = (each.gather() for each in found)
    np.testing.assert_allclose(
        [np.sum(dx * direction), dscale @ offset, doffset @ scale],
        [slope(direction, 0, 0), slope(0, offset, 0), slope(0, 0, scale)],
        rtol=1e-6,
    )


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_batch_norm_in_half_precision_does_not_overflow():
    x = np.tile(np.array([[99], [101]], "f2"), (1000, 1))
    found = lax.batch_norm_training(ms.shard(x), [1.0], [0.0], 0, 1)
    assert_matches(found, (x - 100, np.array([100], "f2"), np.array([1], "f2")))


@pytest.mark.spmd(3, algorithms=[""], real=False)
@pytest.mark.parametrize(("wide", "narrow"), [("f4", "f2"), (">f8", "f4")])
def test_reduced_precision_is_a_cast_without_subnormal_numbers(wide, narrow):
    rng, info = np.random.default_rng(0), np.finfo(narrow)
    ties = 1 + float(info.eps) * np.array([0.5, 1.5])
    edges = [0.0, -0.0, np.nan, -np.inf, info.max, info.tiny, *ties]
    drawn = rng.normal(size=300) * 2.0 ** rng.integers(info.minexp - 9, info.maxexp + 9, 300)
    a = np.concatenate([edges, drawn]).astype(wide)
    with np.errstate(over="ignore"):
        wanted = np.where(abs(a) < info.tiny, np.copysign(0, a), a.astype(narrow)).astype(wide[-2:])
    found = lax.reduce_precision(ms.shard(a), info.nexp, info.nmant)
    assert found.gather().tobytes() == wanted.tobytes()


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_mistakes_are_named():
    x, w = ms.ones((2, 4, 6)), np.ones((2, 4, 3))
    for words, mistake in {
        "window_dimensions": lambda: lax.reduce_window(x, 0, np.add, (2, 2)),
        "'FULL'": lambda: lax.reduce_window(x, 0, np.add, (1, 1, 2), None, "FULL"),
        "must be a ufunc": lambda: lax.reduce_window(x, 0, max, (1, 1, 2)),
        "single value": lambda: lax.pad(x, [1, 2], [(0, 0, 0)] * 3),
        "no more than": lambda: lax.pad(x, 0, [(-3, 0, 0)] * 3),
        "each window": lambda: lax.select_and_scatter(
            x, np.greater, (1, 1, 2), None, "VALID", x, 0, np.add
        ),
        "input features": lambda: lax.conv_general_dilated(x, w[:, :3], [1], "SAME"),
        "lhs_dilation": lambda: lax.conv_general_dilated(x, w, [1], "SAME", [2]),
        "dimension_numbers": lambda: lax.conv_general_dilated(
            x, w, [1], "SAME", dimension_numbers=("NCH", "OIW", "NCW")
        ),
        "4 features": lambda: lax.batch_norm_training(x, [1.0], [0.0], 0.1, 1),
        "must fit": lambda: lax.dynamic_slice(x, (0, 0, 0), (3, 1, 1)),
        "must be integers": lambda: lax.dynamic_slice(x, (0, 0, 0.5), (1, 1, 1)),
        "length 2": lambda: lax.bitcast_convert_type(x.astype("f4"), "f8"),
    }.items():
        with pytest.raises((TypeError, ValueError), match=words):
            mistake()


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_windows_move_only_halos():
    mesh = ms.make_mesh((-1,), ("x",))
    x = ms.ones((1, 4, 1024, 512), sharding=ms.Sharding(mesh, None, None, "x"))
    row, block, w = 4 * 512 * 8, 4 * MIB, np.ones((4, 4, 3, 3))
    pooling = (1, 1, 3, 3), (1, 1, 2, 2), "SAME"
    pooled, ones = lax.reduce_window(x, 0, np.maximum, *pooling), np.ones(4)

    def convolve():
        y = lax.conv_general_dilated(x, w, (1, 1), "SAME")
        assert y.sharding == x.sharding
        assert (y.local[..., 1:-1, 1:-1] == 36).all()

    def unpool():
        lax.select_and_scatter(x, np.greater_equal, *pooling, pooled, 0, np.add)

    assert received(lambda: lax.reduce_window(x, 0, np.maximum, *pooling)) <= row
    assert received(unpool) <= 2 * row
    assert received(convolve) <= 2 * row
    assert peak(convolve) < 3 * block
    assert received(lambda: lax.pad(x, 0, [(0, 0, 0)] * 2 + [(3, -2, 1), (0, 0, 0)])) == 0
    assert received(lambda: lax.batch_norm_training(x, ones, ones, 0.1, 1)) < 1024
    assert received(lambda: lax.dynamic_update_slice(x, x[:, :, :1], (0, 0, 700, 0))) <= row


@pytest.mark.spmd(4, algorithms=[""], real=False)
@pytest.mark.parametrize(("split", "groups"), [(("x",), 1), ((None, "x"), 8)])
def test_a_split_batch_and_split_groups_move_nothing(split, groups):
    x = ms.ones((4, 8, 32, 32), sharding=ms.Sharding(ms.make_mesh((-1,), ("x",)), *split))
    w = np.ones((8, 8 // groups, 3, 3))
    with ms.profile() as steps:
        y = lax.conv_general_dilated(x, w, (1, 1), "SAME", feature_group_count=groups)
    assert (steps.bytes_received, y.sharding) == (0, x.sharding)

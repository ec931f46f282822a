import numpy as np
import pytest
from support import draw
from support.differential import assert_matches, check, peak, received, scattered
from support.versions import mixes_times_and_integers

import mpishard as ms
from mpishard import Sharding

pytestmark = pytest.mark.spmd(algorithms=[""], real=False)
MIB = 1 << 20


def drawn(count):
    rng = np.random.default_rng([ms.rank_count(), count])
    return [rng] * (count * draw.ROUNDS)


def check_maker(rng, name, *arguments, **keywords):
    """With a drawn sharding, or like a drawn array."""
    try:
        with np.errstate(all="ignore"):
            wanted = getattr(np, name)(*arguments, **keywords)
    except (ValueError, TypeError, OverflowError, ZeroDivisionError) as error:
        with pytest.raises(type(error)):
            getattr(ms, name)(*arguments, **keywords)
        return
    shape = (wanted[0] if isinstance(wanted, tuple) else wanted).shape
    if keywords.get("sparse") or rng.random() < 0.3:
        where = {"like": scattered(rng, np.zeros(draw.shape(rng)))}
    else:
        where = {"sharding": draw.sharding(rng, draw.mesh(rng, ms.rank_count()), shape, halo=True)}
    with np.errstate(all="ignore"):
        found = getattr(ms, name)(*arguments, **keywords, **where)
    try:
        assert_matches(found, wanted)
        if "sharding" in where:
            assert (found[0] if isinstance(found, tuple) else found).sharding == where["sharding"]
    except AssertionError as error:
        error.add_note(f"{name}{arguments} with {keywords}, {where}")
        raise


def test_arange_rounds_as_numpy_does():
    for rng in drawn(8):
        start, step = rng.normal(size=2) * [9, 1]
        kind = draw.pick(rng, [float, float, int, np.float32])
        ends = map(kind, (start, start + step * rng.integers(-3, 60), step))
        check_maker(
            rng,
            "arange",
            *ends,
            dtype=draw.pick(rng, [None, None, "f2", "f4", ">f8", "g", "c8", "i2"]),
        )


@pytest.mark.spmd(3, algorithms=[""])
@mixes_times_and_integers
def test_odd_ranges():
    rng = np.random.default_rng(0)
    day, hour = np.datetime64("2020-02-27"), np.timedelta64(7, "h")
    for ends, dtype in [
        *(
            ((0.1, 9999, 0.2), "f4"),
            ((300,), "u1"),
            ((2,), bool),
            ((3,), bool),
            ((0, 1, 0), None),
            ((0, np.nan), None),
        ),
        *(((0, 1e-320, 1e10), None), ((0, 4 + 9j, 1 + 1j), None), ((2**60, 2**60 + 3), None)),
        *(((day, day + 4), None), ((day, 30, hour), None), ((hour,), None), ((3,), "U2")),
        (("2020-02", "2020-03"), "M8[D]"),
    ]:
        check_maker(rng, "arange", *ends, dtype=dtype)
    check_maker(rng, "linspace", 0, 1e-322, 60)
    check_maker(rng, "linspace", 0, 1, -1)
    check_maker(rng, "geomspace", 0, 1)


def test_spaced_values_round_as_numpy_does():
    for rng in drawn(6):
        name = draw.pick(rng, ["linspace", "linspace", "logspace", "geomspace"])
        ends = [
            draw.pick(
                rng, [1.7, 3, np.float32(0.3), 1 + 2j, rng.random(3), rng.random((2, 1), "f4")]
            )
            for _ in "ab"
        ]
        real = not any(map(np.iscomplexobj, ends))
        options = {"endpoint": rng.random() < 0.6, "axis": draw.pick(rng, [0, -1])}
        options["dtype"] = draw.pick(rng, [None, None, "f4", "i4"]) if real else None
        options |= {
            "linspace": {"retstep": rng.random() < 0.3},
            "logspace": {"base": draw.pick(rng, [2, 10.0, [2.0, 3, 4]])},
        }.get(name, {})
        num = draw.pick(rng, [0, 1, 2, 7, 33])
        if num > 1 or not options.get("retstep"):
            check_maker(rng, name, *ends, num, **options)
    check(
        rng, lambda a, b: np.linspace(a, b, 5, axis=1, retstep=True), rng.random(4), rng.random(4)
    )


def test_matrices_and_grids():
    for rng in drawn(2):
        n, m, k = (int(each) for each in rng.integers([0, 0, -5], 8))
        dtype = draw.pick(rng, ["?", "i1", "f4", "c16"])
        check_maker(rng, "eye", n, m, k, dtype, draw.pick(rng, "CF"))
        check_maker(rng, "tri", n, m, k, dtype)
        check_maker(rng, "indices", (n, m), draw.pick(rng, ["i2", "f4"]), sparse=rng.random() < 0.3)
        check_maker(rng, "fromfunction", lambda i, j, k: i * k - j, (n, m), k=k)
        check(rng, lambda x: np.vander(x, m, k > 0), draw.array(rng, (n,), dtype))
        options = {"indexing": draw.pick(rng, ["xy", "ij"]), "sparse": rng.random() < 0.3}
        sides = [draw.array(rng, (n,)), draw.array(rng, (m,)), np.arange(2)][: rng.integers(1, 4)]
        check_maker(rng, "meshgrid", *sides, **options)
        check(rng, lambda *xi: np.meshgrid(*xi, [1, 2], **options), *sides)


@pytest.mark.spmd(1, 4, algorithms=[""], real=False)
def test_slice_grids():
    for key in np.s_[
        2:9, 0:1:7j, 0:1:1j, (slice(3), slice(-1, 1, 0.3)), (slice(0, 1, 5j), slice(4))
    ]:
        assert_matches(ms.mgrid[key], np.mgrid[key])
        assert_matches(ms.ogrid[key], np.ogrid[key])
    x, y = ms.mgrid[:9, :8]
    assert x.sharding == y.sharding == ms.zeros((9, 8)).sharding


def test_conversions_and_arrays_like_others():
    for rng in drawn(3):
        a = draw.array(rng, draw.shape(rng), draw.pick(rng, ["i2", "f8", "U2"]))
        options = {"dtype": draw.pick(rng, [None, "f4", "U"]), "order": draw.pick(rng, "KCFA")}
        check_maker(rng, "array", draw.pick(rng, [a, a.T, a.tolist()]), ndmin=2, **options)
        check(rng, lambda x: np.array(x, **options, like=x), a)
        options["shape"] = draw.pick(rng, [None, None, draw.shape(rng)])
        check(rng, lambda x: (np.ones_like(x, **options), np.full_like(x, x, "i8")), a)
        x = scattered(rng, a)
        assert np.zeros_like(x).sharding == np.empty(x.shape, like=x).sharding == x.sharding


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_layouts_and_copies():
    mesh = ms.make_mesh((2, 2), ("x", "y"))
    x = ms.zeros((6, 8), sharding=Sharding(mesh, "x", "y", halo=1))
    assert np.ones((9, 9), like=x).sharding == Sharding(mesh, "x", "y")
    assert np.ones((1, 9), like=x).sharding == Sharding(mesh, None, ("x", "y"))
    assert np.arange(99, like=x).sharding == Sharding(mesh, ("x", "y"))
    sides = (ms.arange(5, sharding=Sharding(mesh, name)) for name in "xy")
    assert {grid.sharding for grid in np.meshgrid(*sides)} == {Sharding(mesh, "y", "x")}
    assert np.asarray(x, like=x) is ms.ascontiguousarray(x) is x
    assert ms.zeros((4, 4), order="F").local.flags.f_contiguous
    assert ms.ascontiguousarray(x.T).local.flags.c_contiguous
    ms.array(x)[...] = 1
    assert not x.gather().any()
    assert_matches(ms.array([x[0], x[1] + 1], "i1"), np.array([[0] * 8, [1] * 8], "i1"))
    for wrong in (
        lambda: ms.asarray([1], copy=False),
        lambda: ms.zeros(2, order="K"),
        lambda: ms.ones(2, device="cuda" if x.mesh.device == "cpu" else "cpu"),
    ):
        with pytest.raises(ValueError, match=r"copy|order|device"):
            wrong()


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_each_rank_makes_only_its_block():
    for make in (
        lambda: ms.linspace(0, 1, 2 * MIB),
        lambda: ms.tri(2048, 1024),
        lambda: ms.mgrid[:1024, :1024],
    ):
        assert received(make) == 0
        assert peak(make) < 9 * MIB

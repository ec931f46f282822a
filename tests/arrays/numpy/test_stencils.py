import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import draw
from support.differential import assert_matches, check, peak, received

import mpishard as ms

MIB = 1 << 20
simulated = pytest.mark.spmd(algorithms=[""], real=False)


@simulated
def test_differences(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(3 * draw.ROUNDS):
        a = draw.array(rng, draw.shape(rng)[:3], draw.pick(rng, ["?", "u2", "f4", "c8", "M8[s]"]))
        n, axis = int(rng.integers(-1, 4)), int(rng.integers(-1, max(a.ndim, 1)))
        ends = draw.pick(rng, [{}, {"prepend": 0}, {"append": a}, {"prepend": a, "append": 1.5}])
        check(rng, lambda x: np.diff(x, n, axis, **ends), a)
        check(rng, lambda x: np.diff(a, 1, axis, x), a)
        to_end, to_begin = (draw.pick(rng, [None, 1, [[2.5, 3]], a]) for _ in "eb")
        check(rng, lambda x: np.ediff1d(x, to_end, to_begin), a)


@simulated
def test_gradients_have_numpys_bits(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(4 * draw.ROUNDS):
        shape = draw.shape(rng, least=draw.pick(rng, [1, 3, 3, 3]))[:3]
        dtype = np.dtype(draw.pick(rng, ["u1", "i8", "f2", "f4", ">f8", "f8", "M8[s]"]))
        a = draw.array(rng, shape, dtype)
        a = np.asarray(a / 7, dtype) if dtype.kind == "f" else a
        axes = tuple(rng.permutation(a.ndim)[: rng.integers(1, 3)].tolist())
        order = int(rng.integers(1, 3))
        uneven = [np.cumsum(rng.random(shape[axis]) + 0.1) for axis in axes]
        even = [np.arange(shape[axis], dtype="u1") * 3 for axis in axes]
        coordinates = [draw.pick(rng, pair) for pair in zip(uneven, even)]
        numbers = draw.pick(rng, [[], [0.3], [np.float64(0.3)], [2, 0.7]])
        check(rng, lambda x: np.gradient(x, *numbers, edge_order=order), a)
        if rng.random() < 0.5:
            check(rng, lambda x: np.gradient(x, *coordinates, axis=axes, edge_order=order), a)
        else:
            check(rng, lambda *xs: np.gradient(*xs, axis=axes, edge_order=order), a, *coordinates)


@simulated
def test_convolve_and_correlate(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(8 * draw.ROUNDS):
        shapes = [(), (0,), (2, 2), *[(n,) for n in (1, 2, 3, 4, 7, 12)] * 4]
        a, v = (
            draw.array(rng, draw.pick(rng, shapes), draw.pick(rng, ["?", "i1", "i8", "f4", "c16"]))
            for _ in "av"
        )
        v = v * (1 + 2j) if v.dtype.kind == "c" else v
        if v.dtype.kind == "f" and a.dtype.kind != "c" and v.size:
            v.flat[0] = np.inf  # The ends of the array must not meet it as zeros.
        function = draw.pick(rng, [np.convolve, np.correlate])
        mode = draw.pick(rng, ["full", "same", "valid"] * 5 + ["wrap"])
        call = draw.pick(rng, [lambda x, y: (x, y), lambda x, y: (x, v), lambda x, y: (a, y)])
        check(rng, lambda x, y: function(*call(x, y), mode), a, v)


@pytest.mark.spmd(3, algorithms=[""])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_a_long_second_operand_travels_in_pieces(mode):
    a, v = np.split(np.random.default_rng(0).integers(0, 9, 9400).astype("f4"), [4400])
    with ms.profile() as steps:
        found = np.correlate(ms.shard(a), ms.shard(v), mode)
    assert max(event.bytes_received for event in steps.events) <= 4096 * 4
    assert_matches(found, np.correlate(a, v, mode))


@simulated
def test_sliding_windows(ranks):
    rng = np.random.default_rng(ranks)
    for _ in range(6 * draw.ROUNDS):
        a = draw.array(rng, draw.shape(rng, least=draw.pick(rng, [0, 3, 5]))[:3])
        axes = draw.pick(rng, [None, -1, (0, 0), (0, -1)])
        count = a.ndim if axes is None else np.size(axes)
        lengths = [draw.pick(rng, [0, 1, 2, 2, 3, 3, 5]) for _ in range(count)]
        check(rng, lambda x: sliding_window_view(x, lengths, axes), a)


@pytest.mark.spmd(3, algorithms=[""])
@pytest.mark.host  # On a GPU, a block counts as lent for ever once `.local` has been taken.
def test_sliding_windows_never_show_old_values():
    a = np.arange(24).reshape(6, 4)
    x = ms.shard(a)
    within, across = sliding_window_view(x, 2, 1), sliding_window_view(x, 4, 0)
    assert_matches(across[1:, ::2], sliding_window_view(a, 4, 0)[1:, ::2])
    for windows in (within, across):
        with pytest.raises(ValueError, match="read-only"):
            windows[0] = 0
    x[2] = a[2] = -1
    assert_matches(within, sliding_window_view(a, 2, 1))
    with pytest.raises(ms.ShardingError, match="out of date"):
        across.gather()


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_stencils_move_only_boundary_elements():
    mesh = ms.make_mesh((-1,), ("x",))
    u, line = ms.ones((2048, 1024), sharding=ms.Sharding(mesh, "x", halo=1)), ms.ones(2 * MIB)
    row, block = 1024 * 8, 4 * MIB

    def gradient():
        assert [each.sharding for each in np.gradient(u)] == [u.sharding] * 2

    def smooth():
        assert np.convolve(line, ms.ones(4), "same").sharding == line.sharding

    assert received(gradient) <= 2 * row
    assert peak(gradient) < 4.2 * block
    assert received(lambda: np.diff(u, axis=0, prepend=0)) <= 2 * row
    assert received(smooth) <= 6 * 8
    assert received(lambda: sliding_window_view(u, (9, 9))) <= 8 * row
    assert peak(lambda: sliding_window_view(u, (9, 9))) < 1.2 * block
    assert peak(lambda: sliding_window_view(u, 9, axis=1)) < MIB / 4

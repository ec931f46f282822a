import numpy as np
import pytest
from support import draw
from support.differential import assert_matches, check, peak, received

import mpishard as ms
from mpishard.ops.indexing import routing

MIB = 1 << 20
simulated = pytest.mark.spmd(algorithms=[""], real=False)


def rounds(count):
    return range(count * draw.ROUNDS)


def some_shape(rng):
    return draw.shape(rng, least=int(rng.random() < 0.9)) or (7,)


def some_index(rng, shape):
    """Entries of all kinds, now and then out of bounds."""
    grid, entries, dim = draw.shape(rng)[:2], [], 0
    while dim < len(shape) and (not entries or rng.random() < 0.85):
        n, kind = shape[dim], draw.pick(rng, "iiiiilmmssank")
        if kind in "il":
            dims = [length if rng.random() < 0.8 else 1 for length in grid[rng.integers(2) :]]
            elements = np.asarray(rng.integers(-n, n + (not n or rng.random() < 0.05), dims))
            entries.append(
                elements.tolist() if kind == "l" else elements.astype(draw.pick(rng, "bil"))
            )
        elif kind == "m":
            covered = shape[dim : dim + rng.integers(4)]
            entries.append(np.asarray(rng.random(covered) < 0.5))
            grid = grid if any(map(np.ndim, entries[:-1])) else (int(entries[-1].sum()),)
            dim += len(covered) - 1
        elif kind == "a":
            entries.append(np.arange(n).view(Plain))
            grid = (n,)
        else:
            basic = {"s": slice(None, None, draw.pick(rng, [1, 1, -1, 2])), "k": n // 2, "n": None}
            entries.append(basic[kind])
            dim -= kind == "n"
        dim += 1
    if rng.random() < 0.2:
        entries.insert(rng.integers(len(entries) + 1) if dim == len(shape) else len(entries), ...)
    return entries


class Plain(np.ndarray):
    """Marks an index that is never sharded."""


def check_indexed(rng, function, a, entries, *values, **options):
    """`function(a, index, *values)`, with most of the arrays in the index sharded too."""
    places = [n for n, e in enumerate(entries) if type(e) is np.ndarray and rng.random() < 0.7]

    def call(x, *arrays):
        given = dict(zip(places, arrays))
        index = tuple(given.get(n, entry) for n, entry in enumerate(entries))
        return function(x, index, *arrays[len(places) :])

    try:
        check(rng, call, a, *(entries[n] for n in places), *values, **options)
    except Exception as error:
        error.add_note(f"index: {entries}")
        raise


def values_for(rng, a, entries):
    try:
        shape = np.shape(a[tuple(entries)])
    except IndexError:
        shape = ()
    shape = [n if rng.random() < 0.85 else 1 for n in shape[draw.pick(rng, [0, 0, 0, 1, 9]) :]]
    return draw.array(rng, shape, a.dtype)


def write(x, index, value):
    x[index] = value


@pytest.fixture(params=["one batch", "many batches"])
def seed(request, monkeypatch, ranks):
    if request.param == "many batches":
        monkeypatch.setattr(routing, "_BATCH_BYTES", 64)
        monkeypatch.setattr(routing, "_MOST_BATCHES", 3)
    return [ranks, len(request.param)]


@simulated
def test_indices_read_write_and_combine_as_in_numpy(seed):
    rng = np.random.default_rng(seed)
    for _ in rounds(4):
        a = draw.array(rng, some_shape(rng))
        entries = some_index(rng, a.shape)
        check_indexed(rng, lambda x, index: x[index], a, entries)
        check_indexed(rng, write, a, entries, values_for(rng, a, entries))
        a = draw.array(rng, a.shape, draw.pick(rng, ["i8", "i8", "u2", "f8"]))
        ufunc = draw.pick(rng, [np.add, np.add, np.maximum, np.subtract, np.fmod, np.negative])
        values = [values_for(rng, a, entries)] * (ufunc.nin - 1)
        check_indexed(rng, ufunc.at, a, entries, *values)


@pytest.mark.spmd(2, 3, algorithms=[""])
def test_the_last_of_repeated_indices_wins(seed):
    rng = np.random.default_rng(seed)
    for _ in rounds(2):
        entries = [rng.integers(-3, 3, (6, 7)), rng.integers(0, 2, 7)]
        check_indexed(rng, write, np.zeros((3, 2)), entries, rng.random((6, 7)))
        check_indexed(rng, np.add.at, np.ones((3, 2)), entries, rng.random((6, 7)), rtol=1e-12)


@simulated
def test_updates_through_indices_and_masks(ranks):
    def program(u, v, i):
        m = v > 50
        u[i] += 1
        u[m] *= 2
        u[~m] = v[~m]
        u[u > 90] = 0
        u[m[:, 0]] = v[0]
        u[:, m[0]] -= 3
        u[i[:5]] = u[:5]
        u[True] = u[::-1]
        return u[np.ix_(i, m[1])], u[np.arange(5), i[:5]], u[False], u[[]], u[i[0, ...]]

    rng = np.random.default_rng(ranks)
    for _ in rounds(1):
        check(rng, program, *rng.integers(0, 99, (2, 5, 6)), rng.integers(-5, 5, 9))


@simulated
def test_fields_are_views(ranks):
    def program(x, y):
        x["a"] += 1
        x["b"][1:, 0] = x["c"][:-1]
        x[["a", "c"]][1:] = y[["a", "c"]][:-1]
        x["c"][x["a"] > 20] = 0
        return x["b"], x[["c", "a"]], x[[2, 0]]["c"]

    rng = np.random.default_rng(ranks)
    dtype = [("a", "i2"), ("b", "i8", (2,)), ("c", ">i4")]
    check(rng, program, draw.array(rng, (7,), dtype), draw.array(rng, (7,), dtype))
    check(rng, lambda x: x["d"], draw.array(rng, (7,), dtype))


@pytest.mark.spmd(3, algorithms=[""])
def test_a_bad_index_on_one_rank_is_raised_on_all_before_any_write():
    x, bad = ms.shard(np.zeros(6)), ms.shard(np.array([0] * 99 + [6]))
    for action in (lambda: x[bad], lambda: write(x, bad, 1), lambda: np.add.at(x, bad, 1)):
        with pytest.raises(IndexError, match="index 6 is out of bounds for axis 0 with size 6"):
            action()
    assert_matches(x, np.zeros(6))


@simulated
def test_a_plain_target_counts_as_replicated(ranks):
    for length in (3, 40):
        elements, grid = np.arange(60) % length, np.zeros(length)
        np.add.at(grid, ms.shard(elements), ms.shard(np.arange(60.0)))
        assert_matches(grid, np.bincount(elements, np.arange(60.0)))


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_masks_and_whole_axes_move_nothing():
    x = ms.ones((2048, 1024))
    x[::2] = -1
    mask, labels = x > 0, ms.shard(np.arange(2048) % 7)

    def program():
        x[mask] *= 2
        x[:, [0, 2]] = x[:, np.arange(1024) < 2]
        x[np.arange(2048), labels] += np.take_along_axis(x, labels[:, None], 1)[:, 0]
        return np.nonzero(mask), x[x[:, 5] > 0], np.tril(x), np.diagonal(x), np.delete(x, 3, 1)

    assert received(program) == 0
    assert received(lambda: x[[3, 17, 1999]]) < 4 * 1024 * 8
    assert peak(lambda: (write(x, mask, 1), write(x, [0, -1], 0))) < MIB / 4
    assert peak(lambda: x[mask]) < 3 * MIB


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_a_small_table_travels_and_a_large_one_stays():
    block, count = 4 * MIB, 2 * MIB
    x = ms.shard(np.arange(count))
    table, labels, shuffled = ms.shard(np.arange(256.0)), x % 256, x * 1001 % count
    assert table[labels].sharding == labels.sharding
    assert received(lambda: (table[labels], np.add.at(table, labels, 1.0))) < 8 * table.nbytes
    assert peak(lambda: x[shuffled]) < 2.2 * block
    assert peak(lambda: write(x, shuffled, labels)) < 2.2 * block

import numpy as np
import pytest
from support import draw
from support.differential import assert_matches, check

import mpishard as ms

simulated = pytest.mark.spmd(algorithms=[""], real=False)


def set_flat(x, index, value):
    x.flat[index] = value


def cases(rng):
    """Functions, each with its arguments."""
    shape = draw.shape(rng, least=int(rng.random() < 0.9))[:3] or (5,)
    a = draw.array(rng, shape, draw.pick(rng, ["?", "i1", "i8", ">f8", "c8", "U2"]))
    numbers = draw.array(rng, shape, "i4") * (rng.random(shape) < 0.4)
    axis, k = int(rng.integers(-a.ndim, a.ndim)), int(rng.integers(-3, 4))
    some_axis, mode = draw.pick(rng, [axis, axis, None]), draw.pick(rng, ["raise", "wrap", "clip"])
    n, order = a.size if some_axis is None else shape[axis], draw.pick(rng, "CF")

    def within(length, shape=None):
        shape = draw.shape(rng, least=1)[:2] if shape is None else shape
        return np.asarray(rng.integers(-length, length + (not length or rng.random() < 0.1), shape))

    along = list(shape)
    along[axis] = 3
    along = within(n, (4,) if some_axis is None else along)
    values = draw.array(rng, (draw.pick(rng, [1, 2, 3, 50]),), a.dtype)
    cut = slice(draw.pick(rng, [None, 1, -2]), None, draw.pick(rng, [None, 3, -2]))
    line = rng.random(max(n + draw.pick(rng, [0, 0, -1, 1]), 0)) < 0.5
    return [
        (lambda a, i: np.take(a, i, some_axis, mode=mode), a, within(n + 3 * (mode != "raise"))),
        (lambda a: a.take([0, -1], some_axis), a),
        (lambda a, i: np.take_along_axis(a, i, some_axis), a, along),
        (
            lambda a, i, v: np.put_along_axis(a, i, v, axis),
            a,
            along,
            np.resize(values, along.shape),
        ),
        (lambda a, i, v: a.put(i, v, mode), a, within(a.size) % max(a.size, 1), values),
        (np.putmask, a, numbers, values),
        (np.putmask, a, numbers, a[::-1]),
        (np.place, a, numbers, values),
        (lambda a, m: (np.compress(m, a, some_axis), a.compress(m, some_axis)), a, line),
        (np.extract, numbers, a),
        (lambda i, a: np.choose(i, [a, a[0], 7], mode=mode), abs(within(2, shape)), numbers),
        (lambda i, a: i.choose(a), within(len(a), shape[1:]) % max(len(a), 1), numbers),
        (lambda a: (a.nonzero(), np.flatnonzero(a), np.argwhere(a)), draw.pick(rng, [a, numbers])),
        (lambda a, i: np.delete(a, i, some_axis), a, draw.pick(rng, [within(n), line])),
        (lambda a: (np.delete(a, cut, some_axis), np.delete(a, k, some_axis)), a),
        (lambda a, v: np.insert(a, k, v, some_axis), a, values),
        (lambda a, v: np.insert(a, [k], v, some_axis), a, values[0]),
        (lambda a, i, v: np.insert(a, i, v, some_axis), a, within(n, (3,)), values[:3]),
        (lambda a: np.insert(a, cut, 1, some_axis), numbers),
        (lambda a: np.trim_zeros(a, ["fb", "f", "b"][k % 3]), numbers.ravel()[:9]),
        (lambda i: np.unravel_index(i, shape, order), abs(within(a.size))),
        (lambda i: np.ravel_multi_index(i, (3, 4), mode, order), abs(within(3, (2, *shape)))),
        (lambda a, i: (a.flat[i], a.flat[cut], a.flat[k]), a, within(a.size)),
        (lambda a: (list(a[:1, ...].T[:2].flat), a.flat == a.flat[0]), a),
        (set_flat, a, within(a.size, (5,)) % max(a.size, 1), values),
        (lambda a, v: set_flat(a.T, cut, v), a, values),
        (lambda a, v: setattr(a, "flat", v), a, values),
        (lambda a: (a.diagonal(k, axis, 0), np.linalg.diagonal(a, offset=k)), a),
        (lambda a: (a.trace(k, -1, 0), np.linalg.trace(a, offset=k, dtype=float)), numbers),
        (lambda a: (np.diagflat(a[:2].T[:3], k), np.diag(a, k)), a),
        (lambda a, v: np.fill_diagonal(a, v, wrap=k > 0), a, values),
        (lambda a: np.fill_diagonal(a[:3, :3, :3], 7), draw.array(rng, (3, 4, 5), "f4")),
        (lambda a: (np.tril(a, k), np.triu(a, k)), a),
        (lambda a: (np.tril_indices_from(a, k), np.triu_indices_from(a, k)), a),
        (lambda a: a[np.diag_indices_from(a)], draw.array(rng, (5, 5))),
    ]


@simulated
def test_functions_agree_with_numpy(ranks):
    rng = np.random.default_rng(ranks)
    turn = [1, 2, 3, 4, 6].index(ranks)
    for _ in range(draw.ROUNDS):
        for number in range(turn, len(cases(rng)), 5 if ranks > 2 else 1):
            check(rng, *cases(rng)[number])


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_a_diagonal_is_read_only_and_never_stale():
    x = ms.shard(np.eye(4))
    found = np.diagonal(x)
    with pytest.raises(ValueError, match="read-only"):
        found[0] = 2
    np.fill_diagonal(x, found + 1)
    assert_matches(x, 2 * np.eye(4))
    with pytest.raises(ms.ShardingError, match="out of date"):
        found.sum()

"""What nobody outside sees lies where it costs least, and everything else as it does eagerly."""

import numpy as np
import pytest
from support import draw
from support.graphs import checked, names

import mpishard as ms
from mpishard.graph.passes.adapting import Adapter, takes_any_layout

simulated = pytest.mark.spmd(3, algorithms=[""], real=False)
A = np.arange(42.0).reshape(7, 6) % 11


def rows_and_columns():
    mesh = ms.make_mesh((-1,), ("x",))
    return ms.shard(A, ms.Sharding(mesh, "x")), ms.shard(A + 1, ms.Sharding(mesh, None, "x"))


def moves(function):
    """How many instructions communicate."""
    graph = checked(function, *rows_and_columns())
    working = (each for each in graph.instructions if takes_any_layout(each))
    return sum(Adapter().price([each]).travelling > 0 for each in working)


@simulated
def test_new_arrays_lie_as_their_readers_want(ranks):
    def accumulated(r, c):
        total = ms.zeros(A.shape)
        total += c
        total *= c
        return c - total

    assert moves(accumulated) == 0
    assert moves(lambda r, c: c + np.sin(ms.eye(7, 6))) == 0
    assert moves(lambda r, c: r * (ms.arange(6) + 1)) == 0
    assert moves(lambda r, c: c + ms.random.default_rng(1).random(A.shape)) == 0
    graph = checked(lambda r, c: ms.eye(7, 6).reshard(c.sharding), *rows_and_columns())
    assert names(graph) == "eye"


@simulated
def test_intermediates_lie_where_they_cost_least(ranks):
    assert moves(lambda r, c: r + c * (c + 1)) == 1
    assert moves(lambda r, c: c + r * c) == 1
    assert moves(lambda r, c: (r + c) * c - c + c) == 2


@simulated
def test_what_the_user_has_placed_or_sees_stays(ranks):
    def seen(r, c):
        new = ms.eye(7, 6)
        return new, c + new

    assert moves(seen) == 1
    assert moves(lambda r, c: c + ms.eye(7, 6, sharding=r.sharding)) == 1
    assert moves(lambda r, c: c + c.reshard(r.sharding)) == 2
    assert moves(lambda r, c: ms.eye(7, 6) + c) == 1


@simulated
def test_stencils_and_cuts_are_left_alone(ranks):
    def stencil(r, c):
        r[1:-1] = (r[2:] + r[:-2]) * r[1:-1] + r[1:-1]

    assert "reshard" not in names(checked(stencil, *rows_and_columns()))
    checked(lambda r, c: ((t := r * c).argmax(0), c + t, np.cumsum(t, 0)), *rows_and_columns())


@pytest.mark.spmd(4, algorithms=[""], real=False)
def test_drawn_layouts(ranks):
    def function(x, y, z):
        t = ms.ones(A.shape) + x * y
        t -= z * ms.arange(6)
        y += t
        return (t * z).sum(0), z - t, (x + z) @ ms.eye(6)

    rng = np.random.default_rng(0)
    for _ in range(draw.ROUNDS):
        mesh = draw.mesh(rng, ranks)
        shardings = [draw.sharding(rng, mesh, A.shape, halo=rng.random() < 0.2) for _ in range(3)]
        checked(function, *(ms.shard(A + n, draw.pick(rng, shardings)) for n in range(3)))

"""What works on blocks, layouts and files, under jit."""

import io

import numpy as np
import pytest
from support.differential import assert_matches

import mpishard as ms
from mpishard import ArraySpec, Sharding

pytestmark = pytest.mark.spmd(3, algorithms=[""], real=False)
A = np.arange(28.0).reshape(7, 4) ** 2


def rows(**options):
    return Sharding(ms.make_mesh(-1, "x"), "x", **options)


def test_shard_map_gets_blocks_and_run_time_values():
    split, kinds, traces = rows(), [], []

    def f(block, k, total, table, *, shift):
        kinds.append(tuple(map(type, (block, k, total, table, shift))))
        block *= k
        return np.roll(block, 1, 0) + total + table[1] + shift

    mapped = ms.shard_map(f, (split, split, split, None), split, halo=(1, 0), boundary="wrap")

    @ms.jit
    def program(x, k, table):
        traces.append(k)
        return mapped(x, k, x.sum(), table, shift=k + 1) + x

    for k in (2, 3):
        found = program(ms.shard(A), k, np.arange(3) * k)
        assert_matches(found, np.roll(A * k, 1, 0) + A.sum() + 2 * k + 1 + A)
    assert kinds == [(np.ndarray, int, np.float64, np.ndarray, int)] * 2
    assert traces == [2, 3]


def test_shard_map_may_give_any_shape_which_lower_is_told():
    split, x = rows(), ms.shard(A)
    for f in (lambda block: block[:, :2], lambda block: block > 9):
        assert_matches(ms.jit(ms.shard_map(f, split, split))(x), f(A))
        spec = ArraySpec(f(A).shape, f(A).dtype, split)
        lowered = ms.jit(ms.shard_map(f, split, split, out_shapes=spec)).lower(x)
        assert lowered._source.graph.outputs[0].spec == spec
        assert_matches(ms.jit(ms.shard_map(f, split, split, out_shapes=spec))(x), f(A))
    uneven = ms.shard(A, rows(cuts={0: [0, 0, 6, 7]}))
    assert_matches(ms.jit(lambda x: ms.shard_map(abs, None, split)(x) + 1)(uneven), A + 1)


def test_halos_are_filled_and_added_as_they_are_eagerly():
    def program(x, y, edge):
        x += 1
        x.update_halo("constant", edge)
        exchange = y.start_halo("wrap")
        y *= 2
        exchange.wait()
        y.accumulate_halo("wrap")
        y.start_halo("constant", x.max()).wait()

    compiled = ms.jit(program)
    found, wanted = ([ms.shard(A, rows(halo=1)) for _ in "xy"] for _ in range(2))
    for edge in (5.0, 6.0):
        compiled(*found, edge)
        program(*wanted, edge)
        assert_matches([x.padded for x in found], [x.padded for x in wanted])


def test_layouts_that_were_asked_for_stay():
    split = rows()
    columns = Sharding(split.mesh, None, "x")

    @ms.jit
    def program(x, out, plain):
        assert (x + 1).reshard(columns, out=out) is out
        pinned = (x * 2).reshard(columns)
        return pinned + x, ms.shard(plain, columns), ms.shard(A, columns)

    x, out = ms.shard(A, split), ms.empty(A.shape, sharding=columns)
    for k in (1, 2):
        found = program(x, out, A * k)
        assert_matches((out, *found), (A + 1, 3 * A, A * k, A))
        assert [each.sharding for each in found] == [columns] * 3


def test_save_and_print_happen_at_every_call(tmp_path):
    path, text = ms.bcast(tmp_path) / "x.npy", io.StringIO()

    @ms.jit
    def program(x, step):
        ms.save(path, x + 1)
        ms.print("step", step, [x.min()], x.max(), file=text)
        x += 10

    x = ms.shard(A)
    for step in range(2):
        program(x, step)
        assert_matches(ms.load(path), A + 1 + 10 * step)
    wanted = "".join(f"step {n} {[A.min() + 10 * n]} {A.max() + 10 * n}\n" for n in range(2))
    assert text.getvalue() == ("" if ms.rank() else wanted)

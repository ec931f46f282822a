"""What a lowered program shows."""

import sys

import numpy as np
import pytest
from support import jobs
from support.differential import assert_matches

import mpishard as ms

MESH = ms.Mesh((64, 64), ("x", "y"))


def spec(shape, *axes, **options):
    return ms.ArraySpec(shape, "f8", ms.Sharding(MESH, *axes, **options))


TILES = spec((4096, 4096), "x", "y")


def ops(program):
    return [step.op for step in program.collectives]


def test_a_column_then_row_parallel_network_has_one_all_reduce():
    network = ms.jit(lambda x, w1, w2: np.maximum(x @ w1, 0) @ w2)
    first, second = spec((256, 4096), None, "y"), spec((4096, 256), "y")
    program = network.lower(spec((4096, 256), "x"), first, second)
    assert ops(program) == ["all_reduce"]
    assert str(program).count("all_reduce") == 1


def test_a_stencil_has_only_halo_steps_and_one_kernel():
    @ms.jit
    def smooth(u):
        u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4

    program = smooth.lower(TILES)
    assert ops(program) == ["update_halo"]
    assert len(program.kernels) == str(program).count("fused(") == 1
    assert 4 * 64 * 8 <= program.cost.max_bytes <= 4 * 65 * 8


def test_two_sums_share_an_all_reduce():
    program = ms.jit(lambda x, y: np.sum(x) + np.sum(y)).lower(TILES, TILES)
    assert str(program).count("all_reduce") == len(program.collectives) == 1


def test_an_elementwise_chain_has_one_kernel_and_no_step():
    program = ms.jit(lambda a, b: np.sin(a - b) * a + b).lower(TILES, TILES)
    assert (len(program.kernels), ops(program)) == (1, [])
    assert "%2 = (sin(%0 - %1) * %0) + %1" in str(program)
    assert "float64[4096,4096] (x, y) = fused(" in str(program)
    assert str(program).endswith("moves nothing between ranks")


def test_a_dropped_result_costs_nothing():
    program = ms.jit(lambda x: [x.T @ x, x.sum(), x][-1]).lower(TILES)
    assert (program.cost.total_bytes, program.cost.seconds, len(program.kernels)) == (0, 0, 0)


@pytest.mark.parametrize("function", [np.sort, lambda x: x[x.astype(int)]])
def test_traffic_that_the_data_decides_is_not_free(function):
    program = ms.jit(function).lower(spec(10**6, ("x", "y")))
    assert "known only at run time" in str(program)
    assert program.cost.total_bytes >= 8 * 10**6


def test_a_spec_takes_any_spelling_and_checks_it():
    rows = ms.Sharding(MESH, "x")
    assert ms.ArraySpec(np.int8(3), float, rows) == ms.ArraySpec([3], "f8", rows)
    for arguments in [(-1, float, rows), (3, object, rows), ((), float, rows), (3, float, MESH)]:
        with pytest.raises(ValueError):  # noqa: PT011
            ms.ArraySpec(*arguments)


def test_lowering_and_loading_do_not_start_mpi():
    script = """if True:
        import sys, mpishard as ms
        rows = ms.Sharding(ms.Mesh((64, 64), ("x", "y")), "x")
        step = ms.jit(lambda x: (x + ms.ones(x.shape)).reshard(rows).sum())
        program = step.lower(ms.ArraySpec((4096, 4096), float, rows))
        assert str(ms.Program.from_json(program.to_json())) == str(program)
        print(str(program).count(" on "), "mpi4py" in sys.modules)
    """
    assert jobs.output(jobs.run(sys.executable, "-c", script)).split() == ["1", "False"]


def halos(x):
    padded = x.reshard(ms.Sharding(x.mesh, "x", "y", halo=1))
    padded.update_halo("wrap")
    return padded


@pytest.mark.spmd(4, algorithms=[""], real=False)
@pytest.mark.parametrize(
    "function",
    [halos, np.fft.fft2, lambda x: x @ x, lambda x: np.roll(x, 3, 0), lambda x: x.cumsum(0) + x.T],
)
def test_the_cost_is_what_the_ranks_receive(function):
    mesh, step = ms.make_mesh((2, 2), ("x", "y")), ms.jit(function)
    x = ms.ones((8, 8), sharding=ms.Sharding(mesh, "x", "y"))
    with ms.profile() as profile:
        step(x)
    total = ms.collectives.all_reduce(np.array([profile.bytes_received]), mesh, ("x", "y"))
    assert step.lower(x).cost.total_bytes == total[0] > 0


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_a_program_lowered_from_specs_runs_on_arrays():
    a, rows = np.arange(5.0), ms.Sharding(ms.Mesh(2, "x"), "x")
    program = ms.jit(lambda x, k: x * k).lower(ms.ArraySpec(5, float, rows), 2.0)
    assert_matches(program(ms.shard(a, rows), 3.0), a * 3)
    with pytest.raises(ms.ShardingError, match=r"float64\[4\]"):
        program(ms.shard(a[1:], rows), 3.0)

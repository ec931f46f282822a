"""Random formulas of every function and dtype that compiles, on blocks that are large enough to."""

import numpy as np
import pytest
from support import device, draw
from support.graphs import EXPRESSIONS

import mpishard as ms
from mpishard.ops.loops.choice import WORTH_COMPILING
from mpishard.ops.loops.codegen.body import TYPES
from mpishard.ops.loops.codegen.compiled import Table
from mpishard.ops.loops.codegen.cuda import CudaKernel

SHAPES = [(140_001,), (401, 353), (15_001, 3, 3), (9, 5, 4, 807), (5, 7, 3, 11, 13, 9)]


def functions_of(dtype):
    found = [f for f, kind in EXPRESSIONS if kind == dtype.kind and isinstance(f, np.ufunc)]
    return [f for f in found if f"'{dtype.char * f.nin}->" in str(f.types)] + [np.logical_xor]


@pytest.mark.spmd(2, algorithms=[""], real=False)
@pytest.mark.parametrize(
    "name",
    [x if x in ("b1", "f8", "c8") else pytest.param(x, marks=pytest.mark.slow) for x in TYPES],
)
def test_every_function_in_every_kind_of_fusion(monkeypatch, name):
    compiled = (CudaKernel, "__call__") if device.is_default else (Table, "run")
    runs, run = [], getattr(*compiled)
    if ms.rank() == 0:
        monkeypatch.setattr(*compiled, lambda *given: runs.append(1) or run(*given))
    ms.barrier()
    for case in range(draw.ROUNDS):
        check_formulas(np.random.default_rng([TYPES.index(name), case]), np.dtype(name))
    assert runs or ms.rank()


def check_formulas(rng, dtype):
    shape = draw.pick(rng, SHAPES)
    assert np.prod(shape) >= 2 * WORTH_COMPILING
    parts = rng.random((2, 2, *shape)) * (1.5 if dtype.kind in "fc" else 9)
    plain = (parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)
    plain = parts[0] > 4 if dtype.kind == "b" else plain
    seed = rng.integers(1 << 30)

    def program(x, y):
        rng, found = np.random.default_rng(seed), []
        for f in functions_of(dtype):
            axis = int(rng.integers(x.ndim))
            early, late = ((*[slice(None)] * axis, each) for each in (slice(-1), slice(1, None)))
            match rng.integers(5):
                case 0:
                    found.append(f(*(x, np.roll(y, 1, axis))[: f.nin]))
                case 1:
                    found.append(f(*(x, y)[: f.nin])[late].copy())
                case 2:
                    found.append(out := f(*(y, x)[: f.nin]))
                    out[y != x] = f(*(x[y != x], y[y != x])[: f.nin])
                case 3:
                    found.append(f(*(x[early], y[late])[: f.nin]).astype("c16"))
                case 4:
                    terms = f(*(x, y[(0,) * (x.ndim - 1)])[: f.nin])
                    found.append(np.where(np.isfinite(terms), abs(terms), 0).astype("f8").sum(axis))
        return found

    with np.errstate(all="ignore"):
        found, wanted = ms.jit(program)(*map(ms.shard, plain)), program(*plain)
    rtol = 8 * np.finfo(dtype).eps if dtype.kind in "fc" else 0
    for f, ours, theirs in zip(functions_of(dtype), found, wanted):
        assert ours.dtype == theirs.dtype, f
        np.testing.assert_allclose(
            ms.asarray(ours).gather(), theirs, max(rtol, 1e-13), err_msg=str(f)
        )

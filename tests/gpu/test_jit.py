"""Generated CUDA is compiled by NVRTC; on the stand-in, it is built for the host and run."""

import ctypes
import shutil
import sys
from importlib.metadata import files

import numpy as np
import pytest
from support.differential import assert_matches
from support.graphs import EXPRESSIONS

import mpishard as ms
from mpishard.executor.memory.cuda import CudaBuffers
from mpishard.ops.loops import choice
from mpishard.ops.loops.codegen.body import LIBRARY, body_of
from mpishard.ops.loops.codegen.cuda import CudaKernel
from mpishard.ops.loops.codegen.cuda_source import OPTIONS, Variant, cuda_source
from mpishard.ops.loops.loop import Input, Loop, Node, Output

TYPES = ["?", "i1", "u2", "i8", "u8", "f4", "f8", "c8", "c16"]


@pytest.fixture
def compiler(real_gpu):
    if not real_gpu and not shutil.which("c++"):
        pytest.skip("the stand-in builds kernels with a C++ compiler")


def every_function(dtype):
    """One loop with each ufunc that keeps this dtype's own loop, and a reduction."""
    dtype, nodes = np.dtype(dtype), []
    for ufunc, kind in EXPRESSIONS:
        if kind == dtype.kind and isinstance(ufunc, np.ufunc):
            *given, found = ufunc.resolve_dtypes((*[dtype] * ufunc.nin, None))
            if set(given) == {dtype}:
                nodes.append(Node(ufunc, (0, 1)[: ufunc.nin], found))
    outputs = [Output(2 + n, node.dtype) for n, node in enumerate(nodes)]
    total = Output(0, dtype, np.add if dtype.kind == "c" else np.maximum, (0,))
    return Loop(2, (Input(dtype),) * 2, tuple(nodes), (*outputs, total))


def is_approximated(ufunc, dtype):
    dtype = np.dtype(dtype)
    node = Node(ufunc, (0, 0)[: ufunc.nin], ufunc.resolve_dtypes((*[dtype] * ufunc.nin, None))[-1])
    body = body_of(Loop(1, (Input(dtype),), (node,), (Output(1, node.dtype),)))
    return any(each.name in LIBRARY or each.literal == "180.0" for each in body.operations)


def edges(dtype):
    if np.dtype(dtype).kind == "c":
        return np.array([0, 1, -2j, 1.5 - 3j, -7 + 0.25j], dtype)
    if np.dtype(dtype).kind == "f":
        return np.array([0, -1.5, 2.5, 7, np.inf, -np.inf, np.nan, np.finfo(dtype).max], dtype)
    ends = [] if dtype == "?" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    return np.array([*np.array([0, 1, -1, 2, -7, 5, 64]).astype(dtype).tolist(), *ends], dtype)


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC's wheel is for Linux")
def test_nvrtc_compiles_every_function(real_gpu):
    if real_gpu:
        pytest.skip("CuPy compiles them in the other tests")
    path = next(f for f in files("nvidia-cuda-nvrtc-cu12") if f.name == "libnvrtc.so.12")
    nvrtc = ctypes.CDLL(str(path.locate()))

    def status(text):
        program, flags = ctypes.c_void_p(), [each.encode() for each in OPTIONS]
        assert not nvrtc.nvrtcCreateProgram(
            ctypes.byref(program), text.encode(), None, 0, None, None
        )
        found = nvrtc.nvrtcCompileProgram(
            program, len(flags), (ctypes.c_char_p * len(flags))(*flags)
        )
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
        return found

    assert [status(cuda_source(every_function(dtype), Variant()).text) for dtype in TYPES] == [
        0
    ] * len(TYPES)
    copy = Loop(3, (Input(np.dtype(float)),), (), (Output(0, np.dtype(float)),))
    for reach in (None, (0, 1, 1)):
        assert status(cuda_source(copy, Variant(in_tiles=True, reach=reach)).text) == 0
    assert status("no program") != 0


@pytest.mark.usefixtures("compiler")
@pytest.mark.parametrize("dtype", TYPES)
def test_every_function_has_numpys_values(cupy, dtype):
    loop, a = every_function(dtype), edges(dtype)
    a, b, shape = a[:, None], a[::-1], (len(a), len(a))
    outputs = [cupy.zeros(shape, each.dtype) for each in loop.outputs[:-1]]
    largest = cupy.zeros((1, len(a)), dtype)
    inputs = cupy.asarray(a), cupy.asarray(b[::-1].copy())[::-1]
    CudaKernel(loop, cupy, None)(shape, inputs, [*outputs, largest])
    for (ufunc, *_), found in zip(loop.nodes, outputs):
        with np.errstate(all="ignore"):
            wanted = np.broadcast_to(ufunc(*(a, b)[: ufunc.nin]), shape)
        if (np.dtype(dtype).kind == "c" and wanted.dtype != bool) or is_approximated(ufunc, dtype):
            tolerance = 4 * np.finfo(wanted.dtype).eps
            np.testing.assert_allclose(
                found.get(), wanted, tolerance, err_msg=ufunc.__name__, strict=True
            )
        else:
            np.testing.assert_array_equal(found.get(), wanted, ufunc.__name__, strict=True)
    np.testing.assert_array_equal(largest.get(), loop.outputs[-1].reduction.reduce(a.ravel()))


@pytest.mark.usefixtures("compiler")
@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_a_step_runs_in_generated_kernels(cupy, monkeypatch):
    def step(u, rate):
        u[1:-1, 1:-1] += rate * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return np.where(u > 1, u, 0).sum(), (u * u).max(axis=0)

    a = np.random.default_rng(0).random((400, 401))
    u = ms.shard(a, ms.Sharding(ms.make_mesh((-1,), ("x",), device="cuda"), "x"))
    launches, launch = [], cupy.RawKernel
    ms.barrier()
    if ms.rank() == 0:
        monkeypatch.setattr(
            cupy, "RawKernel", lambda *a, **k: launches.append(a) or launch(*a, **k)
        )
    ms.barrier()
    (total, peaks), wanted = ms.jit(step)(u, 0.1), step(a, 0.1)
    np.testing.assert_array_equal(u.gather(), a)
    np.testing.assert_allclose(total, wanted[0], 1e-12)
    np.testing.assert_array_equal(peaks.gather(), wanted[1])
    assert launches or ms.rank()


def test_only_so_many_loops_are_compiled(cupy, monkeypatch):
    monkeypatch.setattr(choice, "MOST_CUDA_KERNELS", 2)
    buffers, dtype = CudaBuffers(), np.dtype(float)

    def is_compiled(function):
        loop = Loop(1, (Input(dtype),), (Node(function, (0, 0), dtype),), (Output(1, dtype),))
        return isinstance(choice.Kernels(buffers, is_compiled=True)[loop], CudaKernel)

    assert list(map(is_compiled, (np.add, np.multiply, np.add))) == [True] * 3
    with pytest.warns(RuntimeWarning, match="2 different loops .* call by call") as caught:
        assert list(map(is_compiled, (np.subtract, np.maximum, np.add))) == [False, False, True]
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.usefixtures("compiler")
@pytest.mark.spmd(2, algorithms=[""], real=False)
@pytest.mark.slow
def test_a_sweep_with_functions_rolls_and_complex_numbers(cupy):
    def step(u):
        for _ in range(2):
            flux = np.logaddexp(np.tanh(u), u**3)
            u -= 0.1 * (np.roll(flux, 1, 0) - np.roll(flux, -1, 1))
            u[0] = 0.5
        wave = np.exp(2j * u)
        return wave / abs(wave + 2).sum(1, keepdims=True), wave.sum()

    a = np.random.default_rng(0).random((400, 401))
    u = ms.shard(a, ms.Sharding(ms.make_mesh((-1,), ("x",), device="cuda"), "x"))
    assert len(ms.jit(step).lower(u).kernels) == 1
    (wave, total), wanted = ms.jit(step)(u), step(a)
    assert_matches((wave.gather(), total), wanted, 1e-11)


def jacobi(u):
    u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4


def upwind(u):
    u[:, 2:, :-1] -= np.float32(0.3) * (u[:, :-2, 1:] - u[:, 1:-1, :-1])


def across_planes(u):
    u[1:] += 0.5 * u[:-1]


@pytest.mark.usefixtures("compiler")
@pytest.mark.spmd(1, 2, algorithms=[""], real=False)
@pytest.mark.parametrize(
    ("step", "shape", "reach"),
    [
        (jacobi, (251, 531), (1, 1)),
        pytest.param(upwind, (4, 74, 514), (0, 2, 1), marks=pytest.mark.slow),
        pytest.param(across_planes, (6, 50, 514), None, marks=pytest.mark.slow),
    ],
)
def test_a_stencil_in_place_makes_one_pass(cupy, monkeypatch, step, shape, reach):
    reaches, in_place = set(), CudaKernel.in_place
    if ms.rank() == 0:
        monkeypatch.setattr(CudaKernel, "in_place", lambda *a: reaches.add(a[1]) or in_place(*a))
    a = np.random.default_rng(0).random(shape)
    u = ms.shard(a, ms.Sharding(ms.make_mesh((-1,), ("x",), device="cuda"), "x"))
    ms.jit(step)(u), step(a)
    np.testing.assert_array_equal(u.gather(), a)
    assert ms.rank() or reaches == {reach} - {None}

"""The host back ends of fused loops, against NumPy."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.graphs import EXPRESSIONS

import mpishard as ms
from mpishard.executor.memory.buffers import Buffers
from mpishard.ops.loops.blocked import _Blocked, blocked_kernel
from mpishard.ops.loops.choice import Kernels
from mpishard.ops.loops.codegen import compiled, compiler, disk, host
from mpishard.ops.loops.codegen.body import LIBRARY, TYPES, body_of
from mpishard.ops.loops.codegen.compiled import CompiledKernel
from mpishard.ops.loops.codegen.emitter import WORD, Emitter
from mpishard.ops.loops.loop import Input, Loop, Node, Output
from mpishard.ops.loops.scalar import cast

F4, F8, I1, I8, BOOL = map(np.dtype, ("f4", "f8", "i1", "i8", "b1"))
HOST = Buffers()


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    compiled._code.cache_clear()
    monkeypatch.setenv("MPISHARD_CACHE_DIR", str(tmp_path / "cache"))


def machine_code(loop):
    return CompiledKernel(loop, lambda *_: pytest.fail("fell back on NumPy"))


def blocked(loop):
    return blocked_kernel(loop, HOST)


both = pytest.mark.parametrize("back_end", [blocked, machine_code])


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "c":
        parts = np.array(
            [0, -0.0, 1, -2.5, 1e-30, 1e30, np.inf, -np.inf, np.nan], dtype.char.lower()
        )
        return np.stack(np.meshgrid(parts, parts), -1).view(dtype).ravel()
    if dtype.kind == "f":
        info = np.finfo(dtype)
        values = [0, 0.1, 0.5, 1, 2.5, 3, info.max, info.smallest_subnormal, np.inf, np.nan]
        return np.array([*values, *np.negative(values)], dtype)
    info = np.iinfo(dtype)
    values = [0, 1, -1, 2, 7, -7, info.bits - 1, info.bits, 64, info.min, info.max, info.max - 1]
    return np.array([each for each in values if each >= info.min], dtype)


def inputs_of(*values):
    weak = (type(each) if type(each) in (bool, int, float) else None for each in values)
    return tuple(Input(np.asarray(each).dtype, kind) for each, kind in zip(values, weak))


def compare(values, calls):
    """Runs all the calls in one loop, so as to compile once."""
    with np.errstate(all="ignore"):
        wanted = [
            f(*(values[n] for n in operands), **dict(options)) for f, operands, options in calls
        ]
        nodes = [
            Node(f, operands, x.dtype, options) for (f, operands, options), x in zip(calls, wanted)
        ]
        outputs = [Output(n, node.dtype) for n, node in enumerate(nodes, len(values))]
        found = [np.empty_like(each) for each in wanted]
        loop = Loop(1, inputs_of(*values), tuple(nodes), tuple(outputs))
        machine_code(loop)(wanted[0].shape, values, found)
    for call, node, ours, theirs in zip(calls, nodes, found, wanted):
        if ours.dtype.kind not in "fc":
            np.testing.assert_array_equal(ours, theirs, str(call))
            continue
        alone = loop._replace(nodes=(node,), outputs=(Output(len(values), node.dtype),))
        approximated = LIBRARY & {each.name for each in body_of(alone).operations}
        if approximated and ours.dtype.kind == "f":  # NumPy's own are a few ulp off too.
            with np.errstate(all="ignore"):
                exact = call[0](*(np.longdouble(values[n]) for n in call[1])).astype(ours.dtype)
            theirs = np.where(np.isfinite(theirs) & (theirs != 0), exact, theirs)
        is_rounded = call[0] in ROUNDED or (call[0] is np.abs and np.iscomplexobj(values[0]))
        ours, theirs = (each.view(each.real.dtype) for each in (ours, theirs))
        exact = ~np.isfinite(theirs) | (not (approximated or is_rounded))
        np.testing.assert_array_equal(ours[exact], theirs[exact], str(call))
        assert ulps(ours[~exact], theirs[~exact]) <= 4, call
        if call[0] not in (np.maximum, np.minimum, np.fmax, np.fmin):  # NumPy's zeros vary.
            assert np.array_equal(np.signbit(ours[theirs == 0]), np.signbit(theirs[theirs == 0])), (
                call
            )


ROUNDED = [np.radians, np.deg2rad, np.degrees, np.rad2deg]


def ulps(found, wanted):
    with np.errstate(all="ignore"):
        return (abs(found - wanted) / np.spacing(abs(wanted) * 0.99)).max(initial=0)


def calls_for(dtype):
    functions = [f for f, kind in EXPRESSIONS if kind == dtype.kind and isinstance(f, np.ufunc)]
    return [
        (f, (0, 1)[: f.nin], ()) for f in functions if f"'{dtype.char * f.nin}->" in str(f.types)
    ]


@pytest.mark.parametrize("name", TYPES)
def test_every_expression_on_edge_values(name):
    dtype = np.dtype(name)
    x, y = (each.ravel() for each in np.meshgrid(edges(dtype), edges(dtype)))
    targets = (
        ["b1", "c8", "c16"]
        + ["f4", "f8"] * (dtype.kind != "c")
        + ["i2", "u8"] * (dtype.kind in "biu")
    )
    calls = [(cast, (0,), (("dtype", np.dtype(each)),)) for each in targets]
    compare([x, y], [*calls_for(dtype), *calls, (np.where, (0, 1, 0), ())])


@pytest.mark.parametrize("name", ["f4", "f8", "c8", "c16"])
def test_functions_are_within_4_ulp_wherever_an_element_lies(name):
    rng, dtype = np.random.default_rng(0), np.dtype(name)
    scales = rng.choice([1e-6, 0.3, 1, 10, 80, 700, 1e5], (2, 20_002))
    x, y = (rng.normal(size=scales.shape) * scales).astype(dtype.char.lower()).view(dtype)
    compare([x, y], calls := calls_for(dtype))
    with np.errstate(all="ignore"):
        nodes = tuple(Node(f, n, f(*(x, y)[: f.nin]).dtype) for f, n, _ in calls)
        outputs = tuple(Output(n, node.dtype) for n, node in enumerate(nodes, 2))
        kernel, results = machine_code(Loop(1, inputs_of(x, y), nodes, outputs)), []
        for cuts in [0, 99], range(100), [0, 3, 20, 99]:
            results.append([np.empty(99, node.dtype) for node in nodes])
            for part in map(slice, cuts, cuts[1:]):
                kernel(x[part].shape, [x[part], y[part]], [each[part] for each in results[-1]])
    np.testing.assert_equal(results[1:], [results[0]] * 2)


@pytest.mark.parametrize("name", ["f4", "f8"])
def test_floats_become_integers(name):
    x = np.array([0, -0.9, 2.7, 100.5, 127] * 4, name)
    compare([x], [(cast, (0,), (("dtype", np.dtype(each)),)) for each in TYPES[1:9]])
    compare([x.clip(0) * 2**57], [(cast, (0,), (("dtype", np.dtype("u8")),))])
    loop = Loop(1, inputs_of(x), (), (Output(0, I8),))
    with pytest.warns(RuntimeWarning, match="invalid"):
        machine_code(loop)(x.shape, [x + np.nan], [np.empty(x.shape, I8)])


@pytest.mark.parametrize("exponent", [-1.0, 0.5, 1, 2, 2.0, 3, 4, 1.5, -2, np.float64(0.5), 0])
def test_powers_with_one_exponent(exponent):
    compare([edges(F8), exponent], [(np.power, (0, 1), ())])


@pytest.mark.parametrize("name", ["f4", "f8"])
def test_functions_warn_where_numpys_do(name):
    values = np.array([0, 1, -1, 2, -800, 800, 1e30, -1e30, np.inf, -np.inf, np.nan], name)

    def warnings_of(action, *arguments):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            action(*arguments)
        return {str(each.message).partition(" encountered")[0] for each in caught}

    for f in np.exp, np.expm1, np.log, np.log1p, np.tan, np.arcsin, np.sinh, np.tanh, np.arctanh:
        loop = Loop(
            1, inputs_of(values), (Node(f, (0,), values.dtype),), (Output(1, values.dtype),)
        )
        kernel = machine_code(loop)
        for x in np.tile(values, (19, 1)).T.copy():
            assert warnings_of(kernel, x.shape, [x], [x.copy()]) == warnings_of(f, x), (f, x[0])


def test_operands_are_cast_as_numpy_casts_them():
    small = edges(I1)
    values = [small, np.linspace(0, 1, small.size, dtype=F4), 0.1, 100, True, np.float64(0.1), 2]
    pairs = [(0, 1), (1, 2), (0, 2), (0, 3), (1, 3), (0, 4), (1, 5)]
    calls = [(np.multiply, pair, ()) for pair in pairs]
    calls += [(np.less, (0, 3), ()), (np.divide, (0, 3), ()), (np.where, (0, 1, 2), ())]
    compare(values, [*calls, (np.square, (0,), ()), (np.power, (1, 6), ())])


def binary(function, x, y):
    dtype = function(x[:0], type(y)(1) if np.isscalar(y) else y[:0]).dtype
    inputs = inputs_of(x, y)
    return Loop(1, inputs, (Node(function, (0, 1), dtype),), (Output(2, dtype),)), np.empty(
        x.shape, dtype
    )


@pytest.mark.parametrize(
    ("function", "dtype", "number"),
    [(np.less, I1, 300), (np.power, I8, 3), (np.logaddexp, F8, 1), (np.add, np.dtype("g"), 1)],
)
def test_what_the_compiler_lacks_goes_to_numpy(function, dtype, number):
    x = np.arange(1 << 16).astype(dtype)
    loop, out = binary(function, x, number)
    Kernels(HOST, is_compiled=True)[loop](x.shape, [x, number], [out])
    np.testing.assert_array_equal(out, function(x, number))


def test_errors_are_numpys():
    x = np.ones(1 << 16, I1)
    loop, out = binary(np.floor_divide, x, 1)
    kernel = Kernels(HOST, is_compiled=True)[loop]
    with pytest.raises(OverflowError, match="300"):
        kernel(x.shape, [x, 300], [out])
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError, match="floor_divide"):
        kernel(x.shape, [x, 0], [out])
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        kernel(x.shape, [x, 0], [out])


@both
def test_warnings(back_end):
    x = np.ones(100)
    loop, out = binary(np.divide, x, 1.0)
    kernel = back_end(loop)
    for elements, number, text in [
        (x, 0.0, "by zero"),
        (0 * x, 0.0, "invalid"),
        (x, 1e-320, "overflow"),
    ]:
        with pytest.warns(RuntimeWarning, match=text):
            kernel(x.shape, [elements, number], [out])
    kernel(x.shape, [x * np.nan, 2.0], [out])


LAYOUTS = {
    "narrow": ((30000, 3), lambda x: x, (3,), (0,)),
    "inner box": ((3, 40, 700), lambda x: x[:, 1:-1, 1:-1], (38, 1), (0, 2)),
    "turned": ((400, 300), lambda x: x[::-1, ::2].T, (150, 1), (1,)),
}


@both
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_reductions_and_outputs_that_are_inputs(back_end, layout):
    whole, view, other, axes = LAYOUTS[layout]
    rng = np.random.default_rng(0)
    x, y, z = view(rng.random(whole, F4)), view(rng.random(whole, F4)), rng.random(other, F4)
    x[(1,) * x.ndim] = np.nan
    nodes = (Node(np.multiply, (0, 2), F4), Node(np.greater, (3, 1), BOOL))
    folds = [(3, F4, np.add), (3, F4, np.maximum), (4, I8, np.add)]
    outputs = (Output(3, F4), Output(1, F4), *(Output(*each, axes) for each in folds))
    product, old = x * z, y.copy()
    wanted = [
        product.sum(axes, F8, keepdims=True) + 0.5,
        product.max(axes, keepdims=True, initial=0.5),
        (product > y).sum(axes, keepdims=True),
    ]
    found = [np.full(each.shape, 0.5).astype(fold[1]) for each, fold in zip(wanted, folds)]
    back_end(Loop(x.ndim, inputs_of(x, y, z), nodes, outputs))(x.shape, [x, y, z], [y, x, *found])
    np.testing.assert_array_equal(y, product)
    np.testing.assert_array_equal(x, old)
    for ours, theirs in zip(found, wanted):
        np.testing.assert_allclose(ours, theirs, 2e-6)


@both
def test_sums_are_as_accurate_as_pairwise_ones(back_end):
    values = [np.full(1 << 21, 0.1, dtype) for dtype in (F4, F8)]
    outputs = tuple(Output(n, x.dtype, np.add, (0,)) for n, x in enumerate(values))
    kernel = back_end(Loop(1, inputs_of(*values), (), outputs))
    found = [np.zeros(1, x.dtype) for x in values]
    kernel(values[0].shape, values, found)
    for x, total in zip(values, found):
        assert abs(float(total[0]) / x.size / float(x[0]) - 1) < 8 * np.finfo(x.dtype).eps
    values[1][5] = np.inf
    kernel(values[0].shape, values, found)
    assert found[1][0] == np.inf


def test_a_view_of_a_temporary_outlives_its_reuse():
    z, out = np.arange(1 << 16) * (1 + 2j), np.empty(1 << 16, complex)
    nodes = [(np.square, (0,), z.dtype), (np.real, (1,), F8), (np.negative, (0,), z.dtype)]
    nodes += [(np.add, (2, 3), z.dtype)]
    loop = Loop(1, inputs_of(z), tuple(Node(*each) for each in nodes), (Output(4, z.dtype),))
    blocked(loop)(z.shape, [z], [out])
    np.testing.assert_array_equal(out, np.square(z).real - z)


@pytest.mark.parametrize("has_library", [True, False])
def test_a_function_that_the_compiler_lacks_costs_only_its_own_stage(monkeypatch, has_library):
    if not has_library:
        monkeypatch.setattr(host, "address_of", lambda symbol: None)
    in_numpy, run = [], _Blocked._run

    def watched(self, *given):
        in_numpy.extend(node.function for node in self._loop.nodes)
        run(self, *given)

    monkeypatch.setattr(_Blocked, "_run", watched)
    x, out, total = np.linspace(0, 1, 99), np.empty(99), np.zeros(1)
    calls = [(np.square, 0), (np.logaddexp, 1, 0), (np.multiply, 2, 1), (np.exp, 3), (np.add, 4, 1)]
    nodes = tuple(Node(f, tuple(operands), F8) for f, *operands in calls)
    loop = Loop(1, inputs_of(x), nodes, (Output(5, F8), Output(2, F8, np.add, (0,))))
    Kernels(HOST, is_compiled=True)[loop](x.shape, [x], [out, total])
    np.testing.assert_allclose(out, np.exp(np.logaddexp(x * x, x) * x * x) + x * x, 1e-14)
    np.testing.assert_allclose(total, np.logaddexp(x * x, x).sum(), 1e-14)
    assert in_numpy == [np.logaddexp, np.exp][: 2 - has_library]


def test_the_disk_cache(monkeypatch):
    emit = Emitter()
    emit.ret(emit.add(emit.word(emit.table, 0), WORD(1)))
    compilations, real = [], compiler._compile
    monkeypatch.setattr(compiler, "_compile", lambda *given: compilations.append(1) or real(*given))

    def afresh(count=3):
        with ThreadPoolExecutor(count) as pool:
            for code in pool.map(compiler.code_for, [emit.module] * count):
                assert code.run(np.int64(41).tobytes()) == 42
        return len(compilations)

    assert (afresh(), afresh()) == (1, 1)
    (entry,) = disk.folder().iterdir()
    entry.write_bytes(entry.read_bytes()[:-1] + b"?")
    assert (afresh(), afresh()) == (2, 2)
    monkeypatch.setenv("MPISHARD_CACHE_DIR", str(entry / "not a folder"))
    assert afresh(1) == 3


@pytest.mark.spmd(2, algorithms=[""])
def test_a_large_step_is_compiled_and_gives_numpys_bits():
    def smooth(u, weight):
        u[1:-1, 1:-1] = weight * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])

    whole = np.random.default_rng(0).random((301, 520))
    u = ms.array(whole, sharding=ms.Sharding(ms.make_mesh((-1,), ("x",)), "x"))
    ms.jit(smooth)(u, 0.3)
    smooth(whole, 0.3)
    np.testing.assert_array_equal(u.gather(), whole)
    assert any(disk.folder().iterdir())


@pytest.mark.parametrize(
    ("shape", "skipped", "streamed"),
    [((7, 208), 0, (0,)), ((7, 202), 0, (0,)), ((7, 208), 1, ()), ((7, 203), 0, ())],
)
def test_large_outputs_pass_the_caches_by_where_they_are_aligned(
    monkeypatch, shape, skipped, streamed
):
    monkeypatch.setattr(compiled, "_LEAST_STREAMED_BYTES", 0)
    nests, real = [], compiled.module_of
    monkeypatch.setattr(
        compiled, "module_of", lambda *given: nests.append(given[2]) or real(*given)
    )
    rng = np.random.default_rng(0)
    x, row = rng.random(shape), rng.random(shape[1])
    nodes = (Node(np.subtract, (0, 1), F8), Node(np.less, (0, 1), BOOL))
    kernel = machine_code(Loop(2, inputs_of(x, row), nodes, (Output(2, F8), Output(3, BOOL))))
    rooms = [np.ones(x.size + 64, dtype) for dtype in (F8, BOOL)]
    found = [room[skipped:][: x.size].reshape(shape) for room in rooms]
    kernel(shape, [x, row], found)
    np.testing.assert_array_equal(found, [x - row, x < row])
    assert all((room[skipped + x.size :] == 1).all() for room in rooms)
    assert [each.streamed[:1] for each in nests] == [streamed]


@pytest.mark.parametrize(("name", "ndim"), [("i1", 3), ("i2", 4), ("i4", 6), ("i8", 10)])
def test_the_indices_of_deep_nests_hide_no_type(name, ndim):
    a = np.arange(3**ndim).astype(name).reshape((3,) * ndim)[(slice(2),) * ndim]
    loop = Loop(ndim, inputs_of(a, 1), (Node(np.add, (0, 1), a.dtype),), (Output(2, a.dtype),))
    machine_code(loop)(a.shape, [a, 1], [out := np.empty(a.shape, name)])
    np.testing.assert_array_equal(out, a + 1)


def test_an_infinite_complex_exponent_is_no_overflow():
    z = np.full(19, complex(np.inf, 0))
    loop = Loop(1, inputs_of(z), (Node(np.exp, (0,), z.dtype),), (Output(1, z.dtype),))
    machine_code(loop)(z.shape, [z], [out := np.empty_like(z)])
    np.testing.assert_array_equal(out, z)

"""Statements as scripts have them give the same through `mpishard.numpy`, at any threshold."""

import builtins
import textwrap
from types import SimpleNamespace

import numpy
import pytest
from support import controller, draw
from support.differential import assert_matches

import mpishard as ms
from mpishard.numpy import growing, walks
from mpishard.numpy.script.rewriting import compiled
from mpishard.numpy.views import View

pytestmark = pytest.mark.filterwarnings(
    "ignore::PendingDeprecationWarning", "ignore:Setting the shape", "ignore:Setting the dtype"
)
START = """
import numpy as np
a = np.arange(77.0).reshape(7, 11)
b = np.linspace(0, 1, 77).reshape(11, 7)
"""
CASES = {
    "makers": """
        c = [np.zeros((7, 9)), np.ones(70, "i2"), np.full((9, 8), 2.5, order="F"), np.eye(9, k=1), np.tri(8)]
        d = [*np.meshgrid(a[0], b[0]), np.mgrid[0:7, 0:1:9j], *np.ogrid[0:7, 0:9], np.indices((7, 8))]
        e = [np.fromfunction(lambda i, j: i * j, (8, 9)), np.r_[a[0], 1, a.ravel()], np.c_[a, a], np.ndarray((0, 3))]
        f = [np.array([a, b.T]), np.asarray([[1, 2]] * 40), np.array(a, "f4"), np.zeros_like(a, shape=(9, 9))]
        g = [np.asarray(a) is a, np.array(a) is a, np.zeros(70, object).tolist(), np.full(70, "ab"), np.zeros(3, like=a)]
    """,
    "types": """
        c = [isinstance(x, np.ndarray) and type(x) is np.ndarray for x in (a, a[0], a[0, :, None], np.zeros(2))]
        d = [a.strides, a.T.strides, a[::2, 1].strides, a.T.flags.f_contiguous, a.flags["C"], a.base is None or a[0].base is not None]
        e = [np.shape(a), np.ndim(a), np.size(a, 1), np.result_type(a, 1j), np.isscalar(a), len(a), a.nbytes, 3.0 in a]
        f = [np.shares_memory(a[0], a[:, 0]), np.shares_memory(a[0], a[1]), np.may_share_memory(a, b), type(a[1, 2])]
    """,
    "printing": """
        big = np.arange(4000.0).reshape(2, 40, 50) / 7
        c = [repr(a), str(a), f"{a[1]}", repr(big), str(big.T), repr(big.ravel() > 3), np.array2string(a), repr(a[:0])]
        with np.printoptions(edgeitems=1, threshold=5):
            d = repr(a)
    """,
    "slices of slices": """
        v = a[1:, ::-2][::2, None, 1:][:, 0]
        v += 1
        v[1][2] = -5
        a[None][0:0] = 9
        c = [v[-1, -1], a[::-1][2:5][::-1], a[..., 3], a[2, 3, ...], a[5:2], a[None, 2][0, 1:]]
        a[2:, 1] = a[:-2, 1]
        a[0], a[1] = a[1].copy(), a[0].copy()
        a[3, 1:4] = [1, 2, 3]
    """,
    "walks": """
        for j in range(1, 7):
            a[j, j] = a[j, j] + 1
            a[j] = a[j] - 0.5 * a[j - 1]
            a[:, j] -= 0.5 * a[:, j - 1]
            b[j, j] = a[j, :j] @ a[:j, j]
            a[j:, j:] -= np.outer(a[j:, j - 1], a[j - 1, j:]) / 1000
        c = [sum(a.ravel()), max(a[:, 0]), [row.sum() for row in a], list(a.flat)[:9]]
        line = b.ravel()
        for n, x in enumerate(line[:-1]):
            line[n + 1] += x
    """,
    "views that must move": """
        flat, again = a.reshape(-1), a.reshape(11, 7)
        again[2] = -1
        flat[::5] *= 2
        c = [a.copy(), again.copy()]
        a[3] = 7
        a.reshape(11, 7).T[1] = 4
        diagonal = np.diagonal(a)
        a += 1
        deeper = again.reshape(7, 11)
        deeper[:, 1:] = 3
        d = [np.lib.stride_tricks.sliding_window_view(b, 2, 0).sum(), np.broadcast_to(a[0], (9, 11))]
        b.T.reshape(11, 7, order="F")[3:] = 0
        p, q = (x.reshape(shape) for x in [np.arange(60.0)] for shape in [(4, 15), (10, 6)])
        p[1] = 0
        source = np.arange(77.0)
        r = source.reshape(7, 11)
        source[5] = -1
        del source
    """,
    "in place": """
        alias = a
        a.shape = 11, 7
        a.flat[::3] = 1
        b.flat = [1, 2]
        np.fill_diagonal(a, -1), b.sort(0), np.add.at(a, (np.array([0, 0]), np.array([1, 1])), 1)
        c = [np.multiply(a, 2, out=b) is b, np.cumsum(a, 0, None, b) is b, a.clip(3, 50, out=a) is a]
        z = a + 0j
        z.imag = b
        z.real[0] = 5
        z.byteswap(inplace=True).byteswap(inplace=True)
        e = np.arange(70)
        e.resize(80, refcheck=False)
        a[0].sort(), a[:, 1].fill(3), np.copyto(a[2], a[3])
    """,
    "plain arrays beside": """
        import numpy.ma
        whole = numpy.ma.getdata(numpy.ma.ones((7, 11)))
        whole += a
        np.copyto(whole, a + whole)
        small = np.zeros(11)
        small += a.sum(0)
        np.add.at(small, a.astype(int) % 11, 1)
        small[:] += a[2]
        c = [a * whole, small[a.astype(int) % 11], np.where(a > 9, whole, small), a[small[:7] > 0], a[[1, 2], [3, 4]]]
        d = [np.broadcast_arrays(whole, a)[0] + 0, a @ small, np.dot(small, b), np.concatenate([whole, a])]
    """,
    "growth": """
        x = np.linspace(0, 1, 9)
        column = x.reshape(-1, 1)
        c = [x[:, None] - x, np.hypot(column, x), np.subtract.outer(x, x), np.outer(x, x), column @ column.T]
        d = [np.where(column > x, x, 0), np.tile(x, (9, 1)), np.repeat(x, 9), np.diag(x), np.kron(x, x)]
        e = [np.einsum("i,j->ij", x, x), x[:, None, None] + x[:, np.newaxis] + x, a[0][:, None] * a[1], repr(column), column.sum()]
        column += 1
    """,
    "transposes": """
        u, v = a.T.copy("K"), b.copy()
        edge = u[1:, 2:].T
        for _ in range(5):
            u += v * 0.5
            v[1:] = (u[:-1] + a.T[1:]) / 2
            edge *= 0.5
        c = [u.strides, v.strides, u.ravel("K"), a[:, :7] + a[:, :7].T]
    """,
    "what runs on the controller": """
        import copy, io, pickle
        masked = np.ma.masked_array(a, a > 70)
        masked[0, 0] = -3
        a[1] += masked[2].filled()
        c = [masked.sum(), np.ma.masked_where(b > 0.5, b).mean(), (b.T * masked).filled(0)]
        del masked
        a += 1
        with np.nditer(b, op_flags=["readwrite"]) as elements:
            for x in elements:
                x[...] = 2 * x
        d = [pickle.loads(pickle.dumps(a)), copy.deepcopy(a), a.tobytes(), a.tolist(), np.poly(a[:4, :4]), np.float32(a)]
        e = [np.vectorize(lambda x: x + 1)(a), np.apply_along_axis(sum, 0, a), np.asarray(np.matrix(a) * np.matrix(b))]
        np.testing.assert_array_equal(a, a), np.savetxt(text := io.StringIO(), a)
        f = [text.getvalue(), a.astype(object).sum(), np.asarray(a.view(np.ndarray)), bytes(a.data)]
        del elements, x, text
    """,
    "other libraries": """
        import netCDF4, pandas, scipy.fft, scipy.interpolate, scipy.linalg, scipy.ndimage, scipy.optimize, scipy.sparse
        scipy.ndimage.gaussian_filter(b.T, 1, output=a)
        scipy.linalg.blas.daxpy(b.ravel(), a.ravel())
        np.require(b, requirements="C")[0] = np.asarray_chkfinite(b)[1] = 3
        sparse = scipy.sparse.coo_matrix((a.ravel(), (np.arange(77) % 7, np.arange(77) % 9)))
        sparse *= 2
        table = pandas.DataFrame({"p": b.ravel()})
        table.loc[b.ravel() > 0.5, "p"] = 0
        c = [table[b.ravel() < 0.4].to_numpy(), scipy.fft.fft2(b + 0j, overwrite_x=True), sparse.toarray()]
        d = scipy.interpolate.RegularGridInterpolator((np.arange(11), np.arange(7)), b)((b, b))
        e = scipy.optimize.minimize(lambda y: (y @ y, 2 * (y - 0 * b.ravel())), np.ones(77), jac=True, method="L-BFGS-B").nit
        with netCDF4.Dataset("held in memory", "w", diskless=True) as file:
            variable = file.createVariable("v", "f8", [file.createDimension("x", 77)])
            variable[:] = b.ravel()
            f = variable[:].filled()
        del sparse
    """,
    "attributes": """
        walk = a.flat
        c = [next(walk), walk.index, walk.coords, a.flat == 3, a.flat > b.ravel(), np.ndarray.flatten(a), np.ndarray.sum(a[0] + 1)]
        d = [a.copy().flags.owndata, a[1:].flags["OWNDATA"], repr(b.copy().flags), np.from_dlpack(a + 1)]
        row = a[2]
        a.resize((11, 7), refcheck=False)
        row[0] = -1
        b.dtype = np.int64
        for wanted in (False, True):
            a.flags.writeable = wanted
            try:
                a[0] = 5
            except ValueError:
                d.append(a.flags.writeable)
    """,
    "columns": """
        column = np.linspace(0, 1, 40)[:, None]
        c = [repr(np.ma.array(column)[:2]), type(column).__name__, np.clip(column, 0.2, 0.4, column) is column]
    """,
    "views that outlive their base": """
        import gc
        flat = np.zeros(77)
        c = flat.reshape(7, 11)
        flat[::2] = 1
        flat = np.zeros(77)
        d = flat.reshape(7, 11)
        masked = np.ma.array(d)
        masked[2] = 5
        e = a.reshape(-1).reshape(11, 7)
        a[0] = -1
        del flat, masked
        gc.collect()
        e[5] = -2
    """,
    "unusual arguments": """
        import collections, pickle
        queue = collections.deque([a, b.T])
        c = [np.stack(queue), np.concatenate(queue), np.array(queue), np.hstack([1.0] * 70 + [a[0], a.ravel()])]
        d = [np.array([0] * 70 + [a[0, 1, ...]]), pickle.loads(pickle.dumps(np.ones))(80)]
        plain = np.ma.getdata(np.ma.ones((14, 11)))
        np.concatenate([plain[:7] + 1, plain[7:]], 0, plain)[0] = 7
        np.dot(plain[:, :2] + 1, plain[:2] + 1, plain)[1] = 8
        ragged = np.array([b.ravel(), [1, 2]], dtype=object)
        ragged[0][3] = 9
        del ragged
    """,
    "matplotlib": """
        from matplotlib.cbook import _array_patch_perimeters, boxplot_stats  # The first is behind `plot_surface`.
        d = [each["med"] for each in boxplot_stats(a)]
        c = [_array_patch_perimeters(x, 1, 2) for x in (a, a[::-1, 2:], b[:, 2:].T, np.broadcast_to(a[0], (9, 11)))]
    """,
    "compiled code that writes": """
        from scipy.linalg import blas
        blas.dscal(2.0, a[0]), blas.dscal(3.0, a[0, 2:]), blas.daxpy(a[0], a[1])
        c = a[1, 3]
    """,
    "errors": """
        c = []
        for fault in ("a + b", "a[9]", "a[0, 0, 0]", "a.reshape(5)", "np.zeros(-99)", "a @ a", "a.nothing", "hash(a)",
                      "bool(a)", "a.astype(int).__iadd__(0.5)", "a.__setitem__(0, [1, 2])", "np.diagonal(a).fill(0)",
                      "a[np.array([99] * 99)]", "np.linalg.inv(np.zeros((9, 9)))", "setattr(a.T, 'shape', 77)"):
            try:
                eval(fault)
            except Exception as error:
                c.append(next(kind.__name__ for kind in type(error).__mro__ if "UFunc" not in kind.__name__))
            else:
                c.append(fault)
    """,
}


@pytest.fixture(params=[0, 30, 60])
def least(request, monkeypatch):
    controller.set_limit(monkeypatch, request.param)
    monkeypatch.setattr(growing.Growing, "sees_new_axes", True)


def executed(source, unchanged=True):
    source, names = START + textwrap.dedent(source), {"__builtins__": builtins}
    exec(compiled(source.encode(), "script.py") if unchanged else source, names)
    return names


def values(names):
    kinds = numpy.ndarray | ms.ShardedArray | list | str
    return {name: controller.plain(x) for name, x in names.items() if isinstance(x, kinds)}


def assert_alike(found, wanted):
    if isinstance(wanted, list):
        for pair in zip(found, wanted, strict=True):
            assert_alike(*pair)
    elif isinstance(wanted, numpy.ndarray | numpy.generic):
        assert_matches(found, wanted, 1e-13)
    else:
        assert found == wanted


@pytest.mark.spmd(3, algorithms=[""], real=False)
@pytest.mark.usefixtures("least")
@pytest.mark.parametrize("case", CASES)
def test_a_script_gives_numpys_values(case):
    def compare():
        found, wanted = (
            values(executed(CASES[case])),
            values(executed(CASES[case], unchanged=False)),
        )
        for name in wanted:
            try:
                assert_alike(found[name], wanted[name])
            except AssertionError as error:
                error.add_note(f"in {name}")
                raise

    controller.as_controller(compare)


@pytest.mark.spmd(2, algorithms=[""], real=False)
@pytest.mark.usefixtures("from_60")
@pytest.mark.parametrize("case", CASES)
def test_arrays_from_before_the_limit_rose_give_numpys_values(case):
    rise = "from mpishard.numpy.sizes import limit\nlimit.elements = 200\n"

    def compare():
        wanted = values(executed(CASES[case], unchanged=False))
        found = values(executed(rise + textwrap.dedent(CASES[case])))
        for name in wanted:
            assert_alike(found[name], wanted[name])

    controller.as_controller(compare)


@pytest.mark.spmd(2, algorithms=[""], real=False)
@pytest.mark.usefixtures("from_60")
@pytest.mark.parametrize(
    ("highest", "step", "rises"),
    [
        (999, "for j in range(1, 20): c[:, j] += t[j - 1] / 4", True),
        (400, "for j in range(1, 20): c[:, j] += t[j - 1] / 4", False),
        (999, "c[0] += c[1] / 9; c[...] = (c + t) / 2 - c * t / 999", False),
    ],
)
def test_the_limit_rises_above_arrays_that_are_taken_apart(monkeypatch, highest, step, rises):
    source = f"""
        c = np.linspace(0, 1, 400).reshape(20, 20).copy()
        t, row, flat = c.T, c[3], c.T.T.reshape(-1)
        for _ in range({6 if "j" in step else 100}):
            {step}
        row += 1
        d = c + t
    """

    def compare():
        controller.set_limit(monkeypatch, 60, highest)
        found, wanted = executed(source), executed(source, unchanged=False)
        assert isinstance(found["d"], View) != rises
        for name, each in values(wanted).items():
            assert_alike(values(found)[name], each)

    controller.as_controller(compare)


@pytest.fixture
def from_60(monkeypatch):
    controller.set_limit(monkeypatch, 60)
    monkeypatch.setattr(growing.Growing, "sees_new_axes", True)


def as_script(test):
    """On every number of ranks, with the names that a source leaves."""

    @pytest.mark.spmd(algorithms=[""], real=False)
    @pytest.mark.usefixtures("from_60")
    def spmd_test():
        controller.as_controller(
            lambda: test(lambda source="": SimpleNamespace(**executed(source)))
        )

    return spmd_test


@as_script
def test_large_arrays_are_sharded_and_small_ones_are_numpys(run):
    made = run(
        CASES["growth"] + "    f = np.zeros((3, 70, 2)); g = [a.sum(0), a[0] + 1, np.zeros(59)]"
    )
    for x in (made.a, *made.c, *made.d, *made.e[:3]):
        assert isinstance(x, View)
        assert ms.rank_count() == 1 or any(x.sharding.axes)
    assert made.f.sharding.axes[:2] == ((), ("x",))
    assert {type(x) for x in made.g} == {numpy.ndarray}


@as_script
def test_another_librarys_write_raises_or_is_carried_back(run):
    a = run("a = a.copy()").a
    with pytest.raises(ValueError, match="read-only"):
        numpy.asarray_chkfinite(a)[0] = 1
    numpy.array(a)[0] = 1
    numpy.asarray(a)[1] = 2
    row = numpy.asarray(a[2])
    row[0] = 3
    assert a[:3, 0].tolist() == [0, 2, 3]
    with pytest.raises(ValueError, match="read-only"):
        row[0] = 4


@as_script
def test_arrays_that_meet_move_once(run):
    made = run("u, v = np.ones((13, 12)).T * 2, np.ones((12, 13))")
    u, v = made.u, made.v
    ms.barrier()
    for expected in (ms.rank_count() > 1, False):
        with ms.profile() as steps:
            u += v
            v *= u
        assert bool(steps.bytes_received) == expected


@as_script
def test_drawn_slices_are_read_and_written(run):
    rng, whole = (
        numpy.random.default_rng(ms.rank_count()),
        numpy.arange(13 * 5 * 2).reshape(13, 5, 2),
    )
    x = run("x = np.arange(13 * 5 * 2).reshape(13, 5, 2)").x
    for _ in range(40):
        ours, theirs = x, whole
        for _ in range(2):
            ends = (rng.integers(-n - 1, n + 2, 2) for n in theirs.shape)
            index = tuple(
                draw.pick(
                    rng,
                    [slice(a, b, draw.pick(rng, [1, 2, -1, -3])), slice(None), *[n // 2] * bool(n)],
                )
                for (a, b), n in zip(ends, theirs.shape)
            )
            ours, theirs = ours[(*index, None, ...)], theirs[(*index, None, ...)]
        assert_matches(numpy.array(ours), theirs.copy())
        ours[...] = theirs[...] = rng.integers(99, size=theirs.shape)
    assert_matches(numpy.array(x), whole)


@pytest.fixture
def windows_in_threads(monkeypatch):
    monkeypatch.setattr(walks, "_has_other_threads", lambda: False)


@pytest.mark.usefixtures("windows_in_threads")
@as_script
def test_a_walk_reads_and_writes_through_windows(run):
    source = """
        c = np.arange(31.0 * 29).reshape(31, 29).copy()
        t, line = c.T, np.arange(200.0)
        for i in range(1, 30):
            for j in range(1, 28):
                c[i, j] = (c[i - 1, j] + c[i, j + 1] + c[-1, 0]) / 3
            c[i, 9:3:-2] += c[i - 1, :3]
            if i % 7 == 0:
                c[:, 5] -= t[4]
            if i % 11 == 0:
                c *= 0.5
        for i in range(198, 0, -1):
            line[i] += line[i + 1] / 4
    """
    found = run(source)
    assert found.line.form.storage.walk.is_written
    assert_alike(
        controller.plain([found.c, found.line]),
        [executed(source, False)[name] for name in ("c", "line")],
    )

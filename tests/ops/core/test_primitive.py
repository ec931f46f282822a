"""A primitive's own description is all that the floors above go by."""

import re
import shutil
import sys

import numpy as np
import pytest
from support import jobs
from support.differential import assert_matches, check

import mpishard as ms
from mpishard.arrays.core.calling import apply
from mpishard.ops.core import primitive
from mpishard.ops.core.primitive import PRIMITIVES
from mpishard.ops.sharding.blockwise import blockwise
from mpishard.ops.sharding.rule import Rule

USE = """
    def swap(x):
        before = x[1:] + 0
        x[1:].byteswap(inplace=True)
        return before, x.byteswap(), x + 0

    def everywhere():
        a = np.arange(15, dtype="i4").reshape(5, 3)
        saved = ms.Program.from_json(ms.jit(swap).lower(ms.shard(a)).to_json())
        for form in (swap, ms.jit(swap), saved):
            found = [each.gather() for each in form(ms.shard(a))]
            np.testing.assert_array_equal(np.vstack(found), np.vstack(swap(a.copy())))

    ms.simulate(everywhere, ranks=6)
    with ms.connect(ranks=2):
        everywhere()
    print(ms.__file__)
"""


@pytest.mark.one_mpi
def test_the_manuals_two_files_add_an_operation_everywhere(tmp_path):
    page = (jobs.ROOT / "docs" / "architecture.md").read_text()
    files = re.findall(r'^```py title="(.*?)"\n(.*?)^```', page, re.MULTILINE | re.DOTALL)
    assert len(files) == 2
    assert sum(bool(line) for _, code in files for line in code.splitlines()) <= 25
    shutil.copytree(jobs.ROOT / "mpishard", tmp_path / "mpishard")
    for name, code in files:
        (tmp_path / name).write_text(code)
    process = jobs.run(sys.executable, jobs.script(tmp_path, USE), PYTHONPATH=str(tmp_path))
    assert jobs.output(process).startswith(str(tmp_path))


@pytest.mark.parametrize("define", [blockwise, primitive])
@pytest.mark.parametrize("said", [{}, {"writes": ()}, {"aliases": ()}])
def test_it_must_say_what_it_writes_and_aliases(define, said):
    with pytest.raises(TypeError, match=r"writes|aliases"):
        define("silent", print, **said)(print)
    assert "silent" not in PRIMITIVES


def test_a_name_is_given_once():
    with pytest.raises(ValueError, match="'reshard' already"):
        primitive("reshard", print, writes=(), aliases=())(print)


@pytest.fixture
def add_sums():
    @blockwise(
        "add_sums", lambda x, y: Rule(["ij", "ij"], [], [], whole="j"), writes=(0,), aliases=()
    )
    def add_sums_p(context, x, y):
        x += 1
        x += y.sum(1, keepdims=True)

    def function(x, y):
        if isinstance(x, ms.ShardedArray):
            return apply(add_sums_p, x, y)
        return add_sums_p.kernel(None, x, y.copy())

    yield function
    del PRIMITIVES["add_sums"]


@pytest.mark.spmd(algorithms=[""], real=False)
def test_a_write_arrives_in_any_layout_and_reads_its_inputs_first(add_sums):
    def program(x, y):
        old = x.copy()
        add_sums(x, y), add_sums(x[::2], x[::2])
        return old, x + 0

    rng = np.random.default_rng(0)
    for _ in range(8):
        a, b = rng.integers(9, size=(2, 5, 4))
        check(rng, program, a, b)
        assert_matches(ms.jit(program)(ms.shard(a), ms.shard(b)), program(a.copy(), b))


@pytest.mark.spmd(2, algorithms=[""], real=False)
def test_plans_tell_apart_what_is_only_equal():
    mesh = ms.make_mesh((-1,), ("x",))
    x = ms.ones((4, 4), sharding=ms.Sharding(mesh, "x", halo=1))
    for axes in [("x",), ("x", None)]:
        assert len(x.reshard(ms.Sharding(mesh, *axes)).sharding.axes) == len(axes)
    for zero in map(np.float32, (0.0, -0.0)):
        x.update_halo("constant", zero)
        assert np.signbit(x.padded[0, 0]) == np.signbit(zero)

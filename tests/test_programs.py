"""The examples, and programs from other fields, give on sharded arrays what they give on NumPy's."""

import numpy as np
import pytest
from support.differential import assert_matches
from support.programs import DEMO, EXAMPLES, PROGRAMS, check

import mpishard as ms


@pytest.mark.spmd(1, 3, 6, algorithms=[""], real=False)
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_examples(path):
    check(path)


@pytest.mark.spmd(2, algorithms=[""])
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_examples_on_real_ranks_too(path):
    check(path)


@pytest.mark.spmd(2, algorithms=[""], real=False)
@pytest.mark.parametrize("path", [*EXAMPLES, DEMO], ids=lambda path: path.stem)
def test_the_examples_under_jit(path):
    check_under_jit(path)


@pytest.mark.slow
@pytest.mark.spmd(1, 3, 4, algorithms=[""], real=False)
@pytest.mark.parametrize("path", [*EXAMPLES, DEMO], ids=lambda path: path.stem)
def test_the_examples_under_jit_on_other_rank_counts(path):
    check_under_jit(path)


def check_under_jit(path):
    if path != DEMO:
        check(path, jit=True)
        return
    names = {}
    exec(path.read_text(), names)
    analyse = names["analyse"]
    heights = np.random.default_rng(0).integers(999, size=(14, 11), dtype=np.int16)
    tiles = ms.Sharding(ms.make_mesh((-1, -1), ("x", "y")), "x", "y")
    assert_matches(ms.jit(analyse)(ms.shard(heights, tiles)), analyse(heights), rtol=1e-12)


@pytest.mark.spmd(4, algorithms=[""], real=False)
@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_programs_from_other_fields(path):
    check(path)


@pytest.mark.filterwarnings("default::RuntimeWarning")  # As errors, they let nothing wait.
@pytest.mark.spmd(3, algorithms=[""], real=False)
@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_programs_from_other_fields_whole_under_jit(path):
    check(path, whole=True)


@pytest.mark.slow
@pytest.mark.spmd(3, algorithms=[""], real=False)
@pytest.mark.parametrize("path", EXAMPLES + PROGRAMS, ids=lambda path: path.stem)
def test_the_checking_mode_finds_no_fault_in_them(path, checking_mode):
    check(path)

"""Runs whole programs on sharded arrays and on NumPy's, and compares what they leave behind."""

import functools
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import scipy.sparse.linalg

import mpishard as ms
from support.differential import assert_matches

TESTS = Path(__file__).parents[1]
DEMO = TESTS.parent / "examples/terrain.py"
RESUMABLE = TESTS.parent / "examples/resumable.py"  # Tested with the checkpoints.
ANOMALIES = TESTS.parent / "examples/anomalies.py"  # Tested beside xarray.
EROSION = TESTS.parent / "examples/erosion.py"  # Tested as an unchanged script.
EXAMPLES = sorted(set(TESTS.parent.glob("examples/*.py")) - {DEMO, RESUMABLE, ANOMALIES, EROSION})
PROGRAMS = sorted(TESTS.glob("programs/*.py"))

WITHOUT_MPISHARD = SimpleNamespace(
    c_=np.c_,
    r_=np.r_,
    sparse=scipy.sparse,
    make_mesh=lambda *arguments: None,
    Sharding=lambda *arguments, **options: None,
    shard=lambda a, sharding=None: np.array(a),
    zeros=lambda shape, dtype=float, sharding=None: np.zeros(shape, dtype),
)


def outcome(path, library, jit=False, whole=False):
    """The program's numbers and arrays, and what it printed."""
    printed = []
    names = {"ms": library, "print": lambda *values: printed.append(" ".join(map(str, values)))}
    source = re.sub(r"(?m)^(import|from) mpishard .*", "", path.read_text())
    if jit:
        source, count = re.subn(r"(?m)^def step\(", "@ms.jit\ndef step(", source)
        assert count == 1
    run = ms.jit(exec) if whole else exec
    run(compile(source, path, "exec"), names)
    kinds = np.ndarray | np.generic | ms.ShardedArray
    return {name: value for name, value in names.items() if isinstance(value, kinds)}, printed


@functools.cache
def with_numpy(path):
    return outcome(path, WITHOUT_MPISHARD)


def check(path, **options):
    (found, printed), (wanted, lines) = outcome(path, ms, **options), with_numpy(path)
    assert printed == lines
    assert any(isinstance(x, ms.ShardedArray) and any(x.sharding.axes) for x in found.values())
    assert found.keys() == wanted.keys()
    for name in wanted:
        if name not in ("_", "axes"):  # A singular vector may have either sign.
            assert_matches(found[name], wanted[name], rtol=1e-7)

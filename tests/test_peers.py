"""The worker of `make bench-peers` times only right answers, and keeps a peer's fastest form."""

import runpy
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

PEERS = Path(__file__).parents[1] / "benchmarks" / "peers"


@pytest.fixture
def prepare(monkeypatch, tmp_path):
    """Gives a worker that has prepared the row "sort" from these forms."""
    monkeypatch.setitem(sys.modules, "work", SimpleNamespace(**runpy.run_path(PEERS / "work.py")))
    expected = tmp_path / "expected.npy"
    np.save(expected, sys.modules["work"].ROWS["sort"].second_result((64,)))

    def prepare(**forms):
        peer = SimpleNamespace(
            COMM=None,
            block_of=lambda result: (..., result),
            sort=lambda x: ((name, partial(form, x.copy())) for name, form in forms.items()),
        )
        worker = runpy.run_path(PEERS / "worker.py")["Worker"](peer)
        worker.prepare("sort", (64,), expected)
        return worker

    return prepare


def slowly(x):
    time.sleep(0.02)
    return np.sort(x)


def spoiling_its_input(x):
    result = np.sort(x)
    x[...] = 0
    return result


def test_the_fastest_form_is_kept(prepare):
    assert prepare(first=slowly, second=np.sort, third=slowly).call.func is np.sort


@pytest.mark.parametrize(
    "wrong",
    [
        lambda x: np.sort(x.astype(np.float32)).astype(float),
        lambda x: np.sort(x)[None],
        lambda x: np.sort(x) * np.nan,
        spoiling_its_input,
    ],
)
def test_a_wrong_form_is_refused(prepare, wrong):
    with pytest.raises(AssertionError, match="'wrong' is not NumPy's"):
        prepare(right=np.sort, wrong=wrong)

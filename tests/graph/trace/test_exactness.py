"""A function that passes the proof is still recorded where its trace would mean something else."""

import textwrap

import numpy as np
import pytest
from support.differential import assert_matches
from support.graphs import Counted

import mpishard as ms

pytestmark = pytest.mark.spmd(2, algorithms=[""], real=False)
A = np.arange(35.0).reshape(7, 5)
BODIES = [
    "row = x[x[:, 0].argmax()]; row += 1",
    "column = x[:, x[0].argmax()]; x += 1; return column",
    "plain[x.argmin()][1:] = 0",
    "return x.sum().astype(int), [1.0] * x.argmax()",
    "return np.array(list({t: x}))",
    "return {t: x}",
    "seen = []; ms.fori_loop(0, 3, lambda i, x: seen.append(1) or x + 1, x); return len(seen)",
    "s = []; ms.cond(x.sum() > 0, lambda: s.append(1), lambda: s.append(2)); return x * sum(s)",
    "w = np.zeros(5); return ms.while_loop(lambda x: x.min() < 9, lambda x: x + np.add(w, 1, w), x)",
    "n = zip(range(9)); return ms.fori_loop(0, 3, lambda i, x: x + list(zip([0], n))[0][1][0], x)",
    "k = 0\ndef body(i, x):\n nonlocal k\n k += 1\n return x + k\nreturn ms.fori_loop(0, 3, body, x)",
]


def defined(body):
    names = {"np": np, "ms": ms}
    exec("def function(x, plain, t):\n" + textwrap.indent(body, " "), names)
    return names["function"]


@pytest.mark.parametrize("body", BODIES)
def test_it_gives_and_leaves_what_numpy_does(body):
    function, found, wanted = defined(body), (ms.shard(A), A.copy()), (A.copy(), A.copy())
    ours, theirs = ms.jit(function)(*found, 1), function(*wanted, 1)
    if isinstance(theirs, dict):
        assert list(map(type, ours)) == [int]
    else:
        assert_matches(ours, theirs)
    assert_matches(found, wanted)


@pytest.mark.parametrize(
    "result",
    ["np.eye(7) @ plain", "np.diag(plain[0])", "np.linspace(0, x.max())", "x.sum().astype(int)"],
)
def test_what_numpy_alone_makes_is_numpys(result):
    function = defined(f"return {result}")
    found, wanted = ms.jit(function)(ms.shard(A), A, 1), function(A, A, 1)
    assert type(found) is type(wanted)
    assert_matches(found, wanted)


@pytest.mark.spmd(1, algorithms=[""], real=False)
@pytest.mark.parametrize(
    "body", ["w = np.zeros(2); ms.print(w); w += 1", "ms.print(f'{[x.max()]} {x.min()!r}')"]
)
def test_it_prints_what_the_plain_call_does(body, capsys):
    for function in (defined(body), ms.jit(defined(body))):
        function(ms.shard(A), A, 1)
    plain, compiled = capsys.readouterr().out.splitlines()
    assert compiled == plain


def test_reading_an_element_or_an_enclosed_list_is_traced():
    body = "w = [x[x[:, 0].argmax(), 0]]; return ms.fori_loop(0, t, lambda i, x: x + w[0], x)"
    function = Counted(defined(body))
    assert_matches(function(ms.shard(A), A, 2), A + 60)
    assert function.traces == 1

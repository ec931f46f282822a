"""Writes functions.md from the table that NumPy's calls are answered by. A test keeps it current."""

import textwrap
from pathlib import Path

import numpy as np

import mpishard.api as ms  # Importing it fills the table.
from mpishard.arrays.core.dispatch import FUNCTIONS
from mpishard.arrays.core.protocols import function_behind

PAGE = Path(__file__).with_name("functions.md")
INTRODUCTION = """# Functions

These take sharded arrays, as does every ufunc that works element by element, SciPy's too, with `reduce`,
`accumulate`, `reduceat`, `outer` and `at`. [Costs and limits](numpy-costs.md) says what each moves and
which arguments are refused. `python docs/list_functions.py` writes this page.
"""
MODULES = {
    "np": np,
    "np.fft": np.fft,
    "np.linalg": np.linalg,
    "np.emath": np.emath,
    "np.lib.stride_tricks": np.lib.stride_tricks,
}
NOT_SUPPORTED = (
    "These raise `TypeError` by name. In an [unchanged script](scripts.md), they run on rank 0."
)
NEWEST = {"`np`": ["minmax", "top_k"]}
"""In the table only with a NumPy that has them."""


def public(owner):
    """The names of its functions, without its classes and constants."""
    names = sorted(name for name in getattr(owner, "__all__", dir(owner)) if name[0] != "_")
    members = {name: getattr(owner, name) for name in names}
    return [name for name, each in members.items() if callable(each) and not isinstance(each, type)]


def in_table(owner, name):
    return (function_behind(name) if owner is np.ndarray else getattr(owner, name)) in FUNCTIONS


def is_handed_over(function):
    """Whether NumPy asks the table. It passes every ufunc without a signature to one entry."""
    return isinstance(function, type(np.sum)) or bool(getattr(function, "signature", None))


def of_numpy():
    """A title, the owner, and the supported names, for each part of NumPy that has any."""
    owners = {f"`{prefix}`": module for prefix, module in MODULES.items()} | {"Methods": np.ndarray}
    for title, owner in owners.items():
        if names := [name for name in public(owner) if in_table(owner, name)]:
            yield title, owner, names


def of_mpishard():
    yield (
        "Made sharded by `ms`",
        sorted({*ms.__all__} & {*np.__all__} - {"fft", "linalg", "random", "save"}),
    )
    yield "`ms.random.Generator`", public(ms.random.Generator)
    yield "`ms.random`", public(ms.random)
    yield "`ms.lax`", public(ms.lax)


def lacking():
    for prefix, module in MODULES.items():
        names = [name for name in public(module) if is_handed_over(getattr(module, name))]
        yield f"`{prefix}`", [name for name in names if not in_table(module, name)]
    yield "Methods", [name for name in public(np.ndarray) if not in_table(np.ndarray, name)]
    yield "`Generator`", sorted({*public(np.random.Generator)} - {*dir(ms.random.Generator)})


def listing(names, start="", indent=""):
    words = start + ", ".join(f"`{name}`" for name in names)
    return textwrap.fill(words, 104, subsequent_indent=indent) + "\n"


def text():
    sections = [
        *((title, sorted({*names, *NEWEST.get(title, ())})) for title, _, names in of_numpy()),
        *of_mpishard(),
    ]
    refused = "".join(listing(names, f"- {part}: ", "  ") for part, names in lacking() if names)
    return "\n".join(
        [
            INTRODUCTION,
            *(f"## {title}\n\n{listing(names)}" for title, names in sections),
            f"## Not supported\n\n{NOT_SUPPORTED}\n\n{refused}",
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(text())

"""Makes the functions that stand in front of NumPy's, and pass a small draw straight on.

They are compiled from text, as a dataclass's methods are: `*arguments` and `**keywords` would
cost more than many a scalar draw does.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from math import prod
from types import FrameType
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from mpishard.numpy.origins import is_installed
from mpishard.numpy.random import choosing
from mpishard.numpy.random.routing import by_numpy, draw
from mpishard.numpy.script import importing
from mpishard.numpy.sizes import limit
from mpishard.numpy.views import View
from mpishard.ops.random.methods import Method, methods_of, names_in

_TEMPLATE = """
def {name}({signature}):
    if ({is_small}) or not is_script(frame(1)):
        return real({passed})
    return {large}
"""
_SMALL_SIZE = (
    "(size if type(size) is int else prod(size) if type(size) is tuple else inf) < limit.elements"
)


def _is_script(caller: FrameType) -> bool:
    """A library that was handed the generator expects NumPy's own arrays, as NumPy's methods do."""
    loader = type(caller.f_globals.get("__loader__"))
    return loader.__module__ == importing.__name__ or not is_installed(caller.f_code.co_filename)


_SCOPE = {
    "__name__": __name__,
    "SCALARS": frozenset({type(None), bool, int, float, *np.sctypeDict.values()}),
    "View": View,
    "by_numpy": by_numpy,
    "choosing": choosing,
    "draw": draw,
    "frame": sys._getframe,
    "inf": float("inf"),
    "is_script": _is_script,
    "limit": limit,
    "ndarray": np.ndarray,
    "np": np,
    "prod": prod,
}


def wrappers(kind: type, instance: Any = None) -> dict[str, Callable[..., Any]]:
    """The methods for a subclass of `Generator` or `RandomState`, or the functions for an instance."""
    legacy, found = kind is RandomState, {}

    def define(name: str, signature: str, is_small: str, large: str, via: str = "") -> None:
        """NumPy's method `via` is the one that its method `name` would call."""
        own = [] if instance else ["self"]
        before, _, after = signature.partition(", *, ")
        passed = [*own, *names_in(before), *(f"{each}={each}" for each in names_in(after))]
        if signature == "*args":
            passed[-1] = "args or None"
        scope = _SCOPE | {"self": instance, "real": getattr(instance or kind, via or name)}
        text = _TEMPLATE.format(
            name=name,
            signature=", ".join([*own, signature]),
            is_small=is_small,
            passed=", ".join(passed),
            large=large,
        )
        exec(compile(text, f"{__file__}, as compiled", "exec"), scope)
        function: Any = scope[name]
        function.__doc__, function.__module__ = getattr(kind, name).__doc__, __package__
        function.__qualname__ = name if instance else f"{kind.__name__}.{name}"
        found[name] = function

    for name, method in methods_of(legacy).items():
        signature = ", ".join(filter(None, [method.parameters, "size=None", method.options]))
        keywords = ", ".join(f"{each}={each}" for each in names_in(signature))
        large = "choosing.choice(self" if name == "choice" else f"draw(self, {name!r}"
        via = "random_sample" if legacy and name == "random" else ""
        define(name, signature, _is_small(method), f"{large}, {keywords})", via)

    signature, passed = ("x", "x") if legacy else ("x, axis=0", "x, axis")
    is_plain = "not isinstance(x, View)"
    define("shuffle", signature, is_plain, f"choosing.shuffle(self, {passed})")
    is_short = f"x < limit.elements if isinstance(x, (int, np.integer)) else {is_plain}"
    define("permutation", signature, is_short, f"choosing.permutation(self, {passed})")
    if kind is Generator:
        large = "by_numpy(self, 'permuted', x, axis=axis, out=out)"
        define("permuted", "x, *, axis=None, out=None", f"{is_plain} and out is None", large)
    else:
        for name, via in (("rand", "random_sample"), ("randn", "standard_normal")):
            large = f"draw(self, {via!r}, size=args)"
            define(name, "*args", "not args or prod(args) < limit.elements", large, via)
        large = "by_numpy(self, 'random_integers', low, high, size)"
        define("random_integers", "low, high=None, size=None", "size is None", large)
    return found


def _is_small(method: Method) -> str:
    """A quick test that errs only towards False."""
    names = method.names
    if not method.broadcasts:
        small_size = "False" if method.gives_rows else _SMALL_SIZE
        return f"(size is None or {small_size}) and not isinstance({names[0]}, View)"
    scalars = " and ".join(f"type({each}) in SCALARS" for each in names) or "True"
    if names:
        sizes = (
            f"({x}.size if type({x}) is ndarray else type({x}) in SCALARS or inf)" for x in names
        )
        scalars += f" or {' * '.join(sizes)} < limit.elements"
    found = f"({scalars}) if size is None else {_SMALL_SIZE}"
    return (
        f"({found}) if out is None else not isinstance(out, View)"
        if "out" in names_in(method.options)
        else found
    )

"""Finds every public name, for the site's reference and for tests/test_api.py.

Run it to write tests/public_api.txt, once you have added a name, an argument or a flag.
"""

import ast
import inspect
import re
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import click

import mpishard.api as ms
from mpishard.arrays.core.dispatch import FUNCTIONS
from mpishard.arrays.core.protocols import function_behind
from mpishard.cli import main
from mpishard.executor.diagnostics.profiling import Profile
from mpishard.executor.events import Event
from mpishard.executor.runner import Exchange
from mpishard.planner.cost import Cost
from mpishard.service.connecting import Connection
from mpishard.storage.files import ArrayInfo

SNAPSHOT = Path(__file__).parents[1] / "tests" / "public_api.txt"
# Calls return these, so their members are public, though nobody imports them.
RETURNED = (ArrayInfo, Connection, Cost, Event, Exchange, Profile)
NOT_CONSTRUCTED = (*RETURNED, ms.Program, ms.Schedule, ms.ShardedArray)
INTERNAL = ("ms.ArraySpec.layout",)


class Name(NamedTuple):
    name: str
    """As users write it."""
    path: str
    """As it is imported."""
    value: Any
    doc: str | None
    is_numpys: bool = False
    """Whether NumPy decides its arguments, and documents it."""

    @property
    def arguments(self):
        """In parentheses, without annotations. Empty if users do not call it, or it is NumPy's."""
        if self.is_numpys or not callable(self.value) or self.value in NOT_CONSTRUCTED:
            return ""
        if inspect.isclass(self.value) and issubclass(self.value, Exception):
            return ""
        found = inspect.signature(self.value).parameters.values()
        bare = [each.replace(annotation=each.empty) for each in found if each.name != "self"]
        return re.sub(r"<class '([\w.]+)'>", r"\1", str(inspect.Signature(bare)))


def public_names():
    yield from _of_module(ms, "ms")
    for kind in RETURNED:
        yield from _with_members(kind.__name__, f"{kind.__module__}.{kind.__name__}", kind)


def _of_module(module, prefix):
    for name in sorted(module.__all__):
        value = getattr(module, name)
        yield from _with_members(f"{prefix}.{name}", f"{module.__name__}.{name}", value)


def _with_members(name, path, value):
    is_numpys = getattr(value, "__module__", "").startswith("numpy")
    yield Name(name, path, value, value.__doc__, is_numpys)
    if inspect.ismodule(value):
        yield from _of_module(value, name)
    elif inspect.isclass(value):
        for member, found in sorted(_members(value).items()):
            if member[0] != "_" and f"{name}.{member}" not in INTERNAL:
                yield Name(f"{name}.{member}", f"{path}.{member}", *found)


def _members(kind):
    members = {}
    for base in reversed(kind.__mro__):
        if not base.__module__.startswith("mpishard"):
            continue
        for name in vars(base):
            value = getattr(base, name, None)
            if not (inspect.isfunction(value) or isinstance(value, property | cached_property)):
                members[name] = None, None
            elif not (value.__doc__ or "").startswith("As `numpy.ndarray"):
                members[name] = value, value.__doc__
            elif function_behind(name) in FUNCTIONS:
                members[name] = value, value.__doc__, True
        if fields := inspect.get_annotations(base):
            docs = _field_docs(base)
            members |= {name: (None, docs.get(name)) for name in fields}
    return members


def _field_docs(kind):
    """Python does not keep the string that follows a field."""
    statements = ast.parse(inspect.getsource(kind)).body[0].body
    return {
        field.target.id: text.value.value
        for field, text in pairwise(statements)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def commands():
    """Each verb's name, and the verb."""
    yield "mpishard", main
    yield from ((f"mpishard {name}", verb) for name, verb in sorted(main.commands.items()))


def _usage(parameter):
    if isinstance(parameter, click.Argument):
        words = parameter.name.upper() + "..." * (parameter.nargs < 0)
    else:
        value = "|".join(getattr(parameter.type, "choices", ["VALUE"]))
        words = ", ".join(parameter.opts + parameter.secondary_opts)
        words += "" if parameter.is_flag else f" {value}"
        if type(parameter.default) in (str, int, float):
            words += f" = {parameter.default}"
    return words if parameter.required else f"[{words}]"


def snapshot():
    """A line for each name with its arguments, and for each verb's flags."""
    lines = [f"{each.name}{each.arguments}" for each in public_names()]
    for name, verb in commands():
        lines += [name, *(f"{name} {_usage(parameter)}" for parameter in verb.params)]
    return lines


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(snapshot()) + "\n")

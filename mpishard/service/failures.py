"""Exceptions and warnings as JSON. A class that the table lacks arrives as its nearest base."""

import builtins
from contextlib import suppress
from typing import Any

import numpy as np

from mpishard import errors

_CLASSES = {
    kind.__name__: kind
    for module in (builtins, np.exceptions, np.linalg, errors)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Exception)
}


def failure_fields(error: Exception) -> dict[str, Any]:
    lineage = [kind.__name__ for kind in type(error).__mro__]
    arguments: list[Any] = [str(error)]
    if isinstance(error, KeyError):
        arguments = list(map(str, error.args))
    elif isinstance(error, OSError) and error.errno:
        arguments = [error.errno, error.strerror, error.filename and str(error.filename)]
    return {"lineage": lineage, "arguments": arguments, "notes": getattr(error, "__notes__", [])}


def read_failure(fields: dict[str, Any]) -> Exception:
    for name in fields["lineage"]:
        with suppress(KeyError, TypeError):  # Some classes, such as UnicodeError's, want more.
            error: Exception = _CLASSES[name](*fields["arguments"])
            break
    for note in fields["notes"]:
        error.add_note(note)
    return error

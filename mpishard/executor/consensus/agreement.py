"""How ranks agree on small values, and on errors.

Values travel as mpi4py's own lower-case calls send them, pickled, and only between the ranks of
one job, which run the same program. Array data never does.
"""

import pickle
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from mpishard.errors import MismatchError, numbered, who_has_what
from mpishard.executor.consensus.checking import their_lines
from mpishard.executor.transport.interface import Transport

T = TypeVar("T")

_KNOWN_MODULES = ("builtins", "mpishard", "mpishard.codec", "numpy.linalg")
_RAISED_BY = "_mpishard_raised_by"


def agree(transport: Transport, action: Callable[[], T], name: str, tag: int = 0) -> list[T]:
    """What `action` returns on each rank. If it raises on any, the first such error is raised on all."""
    own_error = None
    try:
        note = pickle.dumps((action(), None))
    except Exception as error:
        own_error, note = error, pickle.dumps((None, _portable(error)))
    with transport.wait_log.waiting(name):
        notes = transport.share(note, tag)
    opened = {note: pickle.loads(note) for note in set(notes)}
    failed = [rank for rank, note in enumerate(notes) if opened[note][1] is not None]
    if not failed:
        return [opened[note][0] for note in notes]
    first = own_error if own_error and notes[failed[0]] == note else opened[notes[failed[0]]][1]
    if len(failed) < len(notes):
        first.add_note(f"This happened on {numbered('rank', failed)}, and is raised on every rank.")
    vars(first)[_RAISED_BY] = id(transport)
    raise first


def is_agreed(error: BaseException | None, transport: Transport) -> bool:
    """Whether `agree` has raised this on all the ranks, or the error that this one rewords."""
    while isinstance(error, Exception):
        if vars(error).get(_RAISED_BY) == id(transport):
            return True
        error = error.__context__ if error.__suppress_context__ else None
    return False


def check_equal(
    values: Sequence[T], what: str, show: Callable[[T], Any] = str, noun: str = "rank"
) -> T:
    """The value that all ranks have, or an error that says who has what."""
    if any(value != values[0] for value in values):
        raise MismatchError(
            f"the ranks disagree on {what}:\n{who_has_what(enumerate(map(show, values)), noun)}\n"
            f"Every rank must use the same.{their_lines()}"
        )
    return values[0]


def _portable(error: Exception) -> Exception:
    """The error, or if its class is another library's, the nearest built-in one with its text."""
    known = (kind for kind in type(error).__mro__ if kind.__module__ in _KNOWN_MODULES)
    kind = next(known)
    portable: Exception = error if kind is type(error) else kind(str(error))
    return portable

"""The warnings and errors that NumPy gives for some data, on every rank alike."""

import builtins
import inspect
import warnings

from mpishard.executor.sites import user_site
from mpishard.layout.splits import is_replicated
from mpishard.ops.core.block import Block
from mpishard.ops.core.operands import Spec
from mpishard.ops.core.primitive import no_result, primitive


def warn(message: str, category: type = RuntimeWarning, site: str | None = None) -> None:
    """A warning that points at `site`, or else at the user's line."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("mpishard."):
        level, frame = level + 1, frame.f_back
    file, _, line = (site or user_site()).rpartition(":")
    if frame and line.isdigit() and (file, int(line)) != (frame.f_code.co_filename, frame.f_lineno):
        shown = frame.f_globals.setdefault("__warningregistry__", {})  # The call is being replayed.
        warnings.warn_explicit(message, category, file, int(line), registry=shown)
    else:
        warnings.warn(message, category, stacklevel=level)


def complain_now(message: str, error: str | None) -> None:
    """Raises the built-in exception of that name; without one, warns."""
    if error is not None:
        raise getattr(builtins, error)(message)
    warn(message)


def _unknown_error(*flags: Spec, message: str, error: str | None) -> str | None:
    known = (None, "ValueError", "TypeError", "IndexError", "ZeroDivisionError", "OverflowError")
    return None if error in known else f"the unknown error {error!r:.100}"


@primitive(
    "complain",
    no_result,
    writes=(),
    aliases=(),
    effects=True,
    scope="program",
    refusal=_unknown_error,
)
def complain_p(result: None, flags: Block, *, message: str, error: str | None) -> None:
    """Complains if any flag is set."""
    found = bool(flags.local.any())
    if found if is_replicated(flags.spec) else any(flags.place.communicator.agree(lambda: found)):
        complain_now(message, error)

"""Runs a script as `python` would."""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Collection, Sequence
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType

from mpishard.arrays.core.scripts import Script
from mpishard.numpy.calls import fresh
from mpishard.numpy.origins import is_installed
from mpishard.numpy.script.importing import Finder
from mpishard.numpy.script.rewriting import compiled

_INTERRUPTED = 130
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep


def run_script(script: str, arguments: Sequence[str], packages: Collection[str]) -> int:
    """Its exit status."""
    path, main = os.path.abspath(script), ModuleType("__main__")
    vars(main).update(
        __file__=path,
        __cached__=None,
        __builtins__=builtins,
        __loader__=SourceFileLoader("__main__", path),
        __annotations__={},
    )
    sys.modules["__main__"], sys.argv[:] = main, [script, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    sys.meta_path.insert(0, Finder(packages))
    Script.array = fresh
    try:
        with open(path, "rb") as file:
            source = file.read()
        exec(compiled(source, path), vars(main))
    except SystemExit as ending:
        if ending.code is None or isinstance(ending.code, int):
            return (ending.code or 0) % 256
        print(ending.code, file=sys.stderr)
        return 1
    except BaseException as error:
        _hide_own_frames(error, set())
        sys.excepthook(type(error), error, error.__traceback__)
        return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _hide_own_frames(error: BaseException | None, seen: set[int]) -> None:
    """NumPy's compiled code shows none either. With `python -X dev`, all stay."""
    if error is None or id(error) in seen or sys.flags.dev_mode:
        return
    seen.add(id(error))
    entries, entry, kept = [], error.__traceback__, None
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    # What NumPy's Python did for us, after the script's last frame, goes too.
    paths = [entry.tb_frame.f_code.co_filename for entry in entries]
    last = max((n for n, path in enumerate(paths) if not is_installed(path)), default=0)
    end = next((n for n in range(last + 1, len(paths)) if paths[n].startswith(_PACKAGE)), None)
    for entry in reversed(entries[:end]):
        code = entry.tb_frame.f_code
        if not code.co_filename.startswith((_PACKAGE, "<frozen importlib")) and (
            code.co_name,
            os.path.basename(code.co_filename),
        ) != ("parse", "ast.py"):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = kept
    for other in (error.__cause__, error.__context__):
        _hide_own_frames(other, seen)

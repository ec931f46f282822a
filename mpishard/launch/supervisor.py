"""Runs a job that ends with its owner, even a killed one.

A small process stands between the owner and the launcher. When the owner's pipe closes, it sends
rank 0 a line of standard input, on which the ranks stop in good order. Launchers differ in what
they do with signals, and Open MPI's does not pass on the end of its input.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mpishard.errors import LaunchError
from mpishard.launch.launcher import end, launch

_GRACE_SECONDS = 5


def supervised(ranks: int, arguments: Sequence[str], **options: Any) -> "subprocess.Popen[str]":
    """Starts `python *arguments` on so many ranks. Close the result's `stdin` to stop them.

    This loads no MPI into the caller, and a terminal's Ctrl-C does not reach the job.
    """
    command = [sys.executable, "-P", "-m", __name__, str(ranks), *arguments]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, errors="replace", start_new_session=True, **options
    )


def _stop_with_owner(launcher: "subprocess.Popen[str]") -> None:
    assert launcher.stdin
    os.read(0, 1)
    with suppress(BrokenPipeError):
        os.write(launcher.stdin.fileno(), b"stop\n")
    with suppress(subprocess.TimeoutExpired):
        launcher.wait(_GRACE_SECONDS)
    end(launcher, _GRACE_SECONDS)


def _main(ranks: str, *arguments: str) -> int:
    launcher = launch(int(ranks), arguments).start(stdin=subprocess.PIPE)
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda number, _: launcher.send_signal(number))
    threading.Thread(target=_stop_with_owner, args=(launcher,), daemon=True).start()
    status = launcher.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    try:
        sys.exit(_main(*sys.argv[1:]))
    except LaunchError as error:
        sys.exit(f"Error: {error}")

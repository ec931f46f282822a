"""Gives rank 0 the command's own streams and signals, so that its script runs as under `python`.

Launchers relay streams through pipes, limit standard input, take Ctrl-C for an order to kill, and
comment on every status but 0.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mpishard.launch.launcher import Launch

_VARIABLE = "MPISHARD_HANDOVER"
_STREAMS = [0, 1, 2]
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_POLL_SECONDS = 0.05


def run_handing_over(job: Launch) -> int:
    """The script's exit status, or else the launcher's."""
    with (
        tempfile.TemporaryDirectory(prefix="mpishard-") as folder,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        listener.bind(path := os.path.join(folder, "socket"))
        listener.listen()
        listener.settimeout(_POLL_SECONDS)
        job = job._replace(environment=job.environment | {_VARIABLE: path})
        launcher, first = job.start(stdin=subprocess.DEVNULL, start_new_session=True), None

        def pass_on(number: int, frame: Any) -> None:
            with suppress(ProcessLookupError):
                os.kill(first, number) if first else launcher.terminate()

        for number in _PASSED_ON:
            if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
                signal.signal(number, pass_on)
        connection = None
        while connection is None and launcher.poll() is None:
            with suppress(TimeoutError):
                connection, _ = listener.accept()
    status = b""
    if connection:
        with connection, connection.makefile("rb") as lines:
            first = int(lines.readline() or 0)
            socket.send_fds(connection, [b"\n"], _STREAMS)
            status = lines.readline()
            launcher.wait()
    failure = launcher.wait()
    return int(status or 0) or (failure if failure >= 0 else 128 - failure)


def take_over_streams() -> Callable[[int], int]:
    """On rank 0. The result takes the script's exit status, and gives the one for the launcher."""
    connection, path = socket.socket(socket.AF_UNIX), os.environ.pop(_VARIABLE, "")
    is_ours = bool(path) and not connection.connect_ex(path)
    if is_ours:
        connection.sendall(b"%d\n" % os.getpid())
        for own, given in zip(_STREAMS, socket.recv_fds(connection, 1, len(_STREAMS))[1]):
            os.dup2(given, own)
            os.close(given)
        threading.Thread(target=_end_with_command, args=(connection,), daemon=True).start()
    else:
        connection.close()
    # A launcher's pipe hides whether somebody is watching.
    sys.stdout.reconfigure(line_buffering=os.isatty(1) or not is_ours)  # type: ignore[union-attr]

    def passed_on(status: int) -> int:
        if is_ours:
            connection.sendall(b"%d\n" % status)
        return 0 if is_ours else status

    return passed_on


def _end_with_command(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.recv(1)
    os._exit(1)

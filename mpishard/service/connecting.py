"""`connect`"""

from __future__ import annotations

import atexit
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from mpishard.errors import LaunchError, whole_number
from mpishard.executor.context import contexts
from mpishard.launch.launcher import default_ranks
from mpishard.planner.units import counted
from mpishard.service.address import Address, read_address
from mpishard.service.job import Job
from mpishard.service.link import Link
from mpishard.service.remote import Remote
from mpishard.service.socket_link import SocketLink

_LAST_WORDS_BYTES = 2000


def connect(path: str | os.PathLike[str] | None = None, *, ranks: int | None = None) -> Connection:
    """From now on, run this process's arrays and calls on resident ranks.

    `path` is the connection file of `mpishard serve`. Without it, this starts a private service of
    `ranks` ranks, by default one for each core, which ends with the connection.
    The connection lasts until the end of a `with` block, `close()`, or the end of the process.
    """
    if path is not None and ranks is not None:
        raise TypeError(
            "connect was given both a connection file and ranks=.\n"
            "Give the file to attach to a running service, or ranks= to start one."
        )
    if isinstance(path, int):
        raise TypeError(f"connect takes a connection file.\nFor {path} ranks, write ranks={path}.")
    with ExitStack() as resources:
        job = None
        if path is None:
            count = default_ranks() if ranks is None else whole_number(ranks, "ranks", least=1)
            job, address, link = _private(count, resources)
        else:
            address = read_address(Path(path).expanduser())
            link = SocketLink(address, lambda: "See the service's own output, and connect again.")
        resources.callback(link.close)
        contexts.append(remote := Remote(link))
        resources.callback(contexts.remove, remote)
        return Connection(link, job, resources.pop_all())


class Connection:
    """What `connect` returns. It is a context manager."""

    def __init__(self, link: Link, job: Job | None, resources: ExitStack) -> None:
        self._link, self._job, self._resources = link, job, resources
        _open.append(self)

    def close(self) -> None:
        """Let go of all arrays on the ranks, and stop the service if it is a private one."""
        if self in _open:
            _open.remove(self)
            self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._link.ended else "open"
        return f"<{state} connection to {counted(self._link.rank_count, 'resident rank')}>"


_open: list[Connection] = []


@atexit.register
def _close_all() -> None:
    while _open:
        _open[-1].close()


def _leave_to_parent() -> None:
    """A forked child must not keep a service busy, or alive, once its parent has gone."""
    while _open:
        connection = _open.pop()
        connection._link.leave_to_parent()
        if connection._job:
            connection._job.let_go()


os.register_at_fork(after_in_child=_leave_to_parent)


def _private(count: int, resources: ExitStack) -> tuple[Job, Address, Link]:
    output = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115

    def last_words() -> str:
        start = max(0, os.fstat(output.fileno()).st_size - _LAST_WORDS_BYTES)
        text = os.pread(output.fileno(), _LAST_WORDS_BYTES, start).decode(errors="replace").strip()
        return f"The ranks wrote:\n{text}" if text else "Connect again."

    with tempfile.TemporaryDirectory(prefix="mpishard-") as folder:
        job = Job(count, Path(folder, "connection.json"), output=output, owns_folder=True)
        resources.callback(job.stop)
        address = job.address()
    if address is None:
        raise LaunchError(f"the ranks did not start; try `mpishard doctor`. {last_words()}")
    return job, address, SocketLink(address, last_words)

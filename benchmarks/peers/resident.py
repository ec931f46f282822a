"""Starts a contestant's processes, and passes requests to them."""

import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path

from mpishard.bench.jobs import JOB_SECONDS, JobFailed
from mpishard.launch.launcher import Launch, end, launch

WORKER = Path(__file__).with_name("worker.py")
GRACE_SECONDS = 10


@contextmanager
def resident(module, ranks, environment, folder):
    """Gives `ask(request, *arguments)`. Each rank has a socket, since one that waits in MPI spins."""
    address = str(folder / module)
    arguments = [str(WORKER), module, address]
    job = launch(ranks, arguments) if ranks > 1 else Launch([sys.executable, *arguments], {})
    job.environment.update(environment)
    with socket.socket(socket.AF_UNIX) as server, ExitStack() as stack:
        server.bind(address)
        server.listen()
        server.settimeout(0.1)
        process = job.start(stdin=subprocess.DEVNULL, stdout=sys.stderr)
        stack.callback(_finish, process)
        connections = []
        while len(connections) < ranks:
            if process.poll() is not None:
                raise JobFailed(f"{module}.py did not start; its own message is above.")
            with suppress(TimeoutError):
                connections.append(stack.enter_context(Connection(server.accept()[0].detach())))

        def ask(*request):
            try:
                for each in connections:
                    each.send(request)
                answers = [_answer(each) for each in connections]
            except TimeoutError:
                raise JobFailed(f"{module}.py gave no answer in {JOB_SECONDS:g} s.") from None
            except (EOFError, ConnectionError):
                raise JobFailed(f"{module}.py failed; its own message is above.") from None
            return answers[0]  # The ranks agree.

        yield ask


def _answer(connection):
    if not connection.poll(JOB_SECONDS):
        raise TimeoutError
    return connection.recv()


def _finish(process):
    with suppress(subprocess.TimeoutExpired):
        process.wait(GRACE_SECONDS)  # A worker ends when its socket closes.
    end(process, GRACE_SECONDS)

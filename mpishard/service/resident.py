"""The program of each resident rank. It ends on SIGTERM, or on the supervisor's word."""

from __future__ import annotations

import gc
import json
import os
import shutil
import signal
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path

from mpishard.errors import LaunchError
from mpishard.executor.context import current
from mpishard.executor.transport.workers import Workers
from mpishard.launch import signals
from mpishard.service.conversation import Conversation
from mpishard.service.server import Server

GRACE_SECONDS = 3
"""How long an operation that is under way may delay the end."""


def serve(connection_file: Path, interface: tuple[str, int] | None, owns_folder: bool) -> None:
    import_module("mpishard.api")  # Registers the primitives of every floor.
    world, workers, home = current().world, Workers(), os.getcwd()
    server: Server | None = None

    def open_server() -> None:
        nonlocal server
        if owns_folder:
            traces.callback(shutil.rmtree, connection_file.parent, ignore_errors=True)
        folder = traces.enter_context(tempfile.TemporaryDirectory(prefix="mpishard-"))
        server = Server(interface or f"{folder}/socket", world.size)
        server.address.write(connection_file)
        traces.callback(connection_file.unlink, missing_ok=True)
        threading.Thread(target=stop_with_owner, daemon=True).start()

    def stop(*_: object) -> None:
        last_resort = threading.Timer(GRACE_SECONDS, os._exit, [1])
        last_resort.daemon = True
        last_resort.start()
        traces.close()  # First, since the end of the main thread would cut it short.
        if server:
            server.close()

    def stop_with_owner() -> None:
        os.read(0, 1)
        stop()

    with ExitStack() as traces:
        signal.signal(signal.SIGTERM, stop)
        signals.listen()
        world.on_first_rank(open_server)
        while workers.announce(b"client" if server and server.next_client() else b""):
            with signals.listening():  # SIGUSR1 is meant for the client of the moment.
                Conversation(workers, server).hold()
            gc.collect()
            with suppress(OSError):
                os.chdir(home)


if __name__ == "__main__":
    path, interface, owns_folder = json.loads(sys.argv[1])
    try:
        serve(Path(path), interface and tuple(interface), owns_folder)
    except (LaunchError, OSError) as error:
        # The owner sees that no file has appeared. A status would make MPI abort, with much noise.
        if current().rank_and_count[0] == 0:
            print(f"Error: {error}", file=sys.stderr)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # The launcher may pass a second one on.

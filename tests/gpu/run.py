"""Runs the GPU tests, the differential suite, the compiled loops and the examples on CuPy.

It fails if a test does. Tests that it has no time for are listed.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TESTS = [
    "tests/gpu",
    "tests/arrays",
    "tests/test_programs.py",
    *(f"tests/graph/jit/test_random_{name}.py" for name in ("formulas", "programs", "sweeps")),
]
GRACE_SECONDS = 5


def start(folder, number, options):
    paths = [ROOT, ROOT / "tests", *filter(None, [os.environ.get("PYTHONPATH")])]
    settings = {"CLAIMS": str(folder), "PYTHONPATH": os.pathsep.join(map(str, paths))}
    command = [sys.executable, "-m", "pytest", "-p", "support.claims", "-p", "no:cacheprovider"]
    command += ["--tb=short", "--on-device", *["--real-gpu"] * (not options.stand_in)]
    with open(folder / f"log-{number}", "w") as log:
        return subprocess.Popen(
            [*command, f"--basetemp={folder}/files-{number}", *options.tests],
            cwd=ROOT,
            env=os.environ | settings | {"OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # So that its jobs can be ended with it.
        )


def read(path, default):
    try:
        return json.loads(path.read_text())
    except (OSError, ValueError):
        return default


def work(folder, options):
    """Gives the last words of each process that has ended by itself, by its id."""
    deadline = time.monotonic() + options.seconds - GRACE_SECONDS
    running = {n: start(folder, n, options) for n in range(options.workers)}
    ended = {}
    try:
        while running and time.monotonic() < deadline:
            time.sleep(0.2)
            for number in [n for n, process in running.items() if process.poll() is not None]:
                log = (folder / f"log-{number}").read_text(errors="replace")
                process = running.pop(number)
                ended[process.pid] = (
                    f"pytest ended with status {process.returncode}:\n{log[-4000:]}"
                )
                count = len(read(folder / "tests", []))
                if count and not (folder / str(count - 1)).exists():
                    number += options.workers
                    running[number] = start(folder, number, options)
    finally:
        for how in (signal.SIGTERM, signal.SIGKILL) if running else ():
            for process in running.values():
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, how)
            time.sleep(1)
    return ended


def report(folder, ended):
    """Prints all that did not pass, and gives the exit status."""
    names = read(folder / "tests", [])
    failures = dict(read(path, None) for path in folder.glob("collecting-*"))
    counts, left = Counter(), Counter()
    for number, name in enumerate(names):
        found = read(folder / str(number), {"outcome": "not reached"})
        if found.get("process") in ended:
            found = {"outcome": "failed", "text": ended[found["process"]]}
        if found["outcome"] == "failed":
            failures[name] = found["text"]
        elif found["outcome"] == "running":
            print(f"Stopped at the deadline: {name}")
            counts["stopped"] += 1
        else:
            counts[found["outcome"]] += 1
            left[name.partition("::")[0]] += found["outcome"] == "not reached"
    for path, count in sorted((+left).items()):
        print(f"Not reached: {count} in {path}")
    for name, text in failures.items():
        print(f"\n___ {name} ___\n{text}")
    if not names:
        print(next(iter(ended.values()), "The time was up before the tests were collected."))
    print(*(f"FAILED {name}" for name in failures), sep="\n")
    print(f"{len(failures)} failed", *(f"{n} {kind}" for kind, n in counts.items()), sep=", ")
    return 1 if failures or not counts["passed"] else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tests", nargs="*", default=TESTS, help="files or folders; by default, all")
    parser.add_argument("--seconds", type=float, default=460, help="when to stop")
    parser.add_argument("--workers", type=int, default=min(len(os.sched_getaffinity(0)), 16))
    parser.add_argument("--stand-in", action="store_true", help="use no GPU, but CuPy's stand-in")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        return report(Path(folder), work(Path(folder), options))


if __name__ == "__main__":
    sys.exit(main())

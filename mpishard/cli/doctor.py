"""`mpishard doctor`"""

import json
import os
import shutil
import subprocess
import tempfile
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import click

from mpishard.cli import doctor_job
from mpishard.cli.findings import Finding, of_nodes, of_shared_memory
from mpishard.errors import LaunchError
from mpishard.executor.diagnostics.probes import shared_memory
from mpishard.launch.launcher import Launch, end, fits, launch
from mpishard.launch.library import Library, loaded_library
from mpishard.launch.slurm import current_allocation
from mpishard.planner.units import counted

_PATIENCE = 60  # Seconds. Python can take long to start from a cluster's file system.
_LINES_SHOWN = 20
_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}


class _Outcome(NamedTuple):
    status: int | None
    """None if the job did not end in time."""
    results: dict[str, Any]
    other_lines: list[str]


@click.command()
@click.option(
    "-n",
    "--ranks",
    type=click.IntRange(min=1),
    help="The number of ranks to try.  [default: 2, or Slurm's tasks]",
)
def doctor(ranks: int | None) -> None:
    """Check that jobs will run here, and say how to mend what is wrong.

    Starts a small job as `mpishard run` would. The status is 0 only if jobs will run.
    """
    allocation = current_allocation()
    failed = False
    for topic, text, verdict, remedy in _examine(ranks or (allocation.tasks if allocation else 2)):
        label = click.style(f"{verdict:<4}", fg=_COLOURS[verdict])
        first, _, rest = f"{text}\n{remedy}".strip().partition("\n")
        click.echo(f"{label}  {topic:<11}  {first}")
        if rest:
            click.echo(textwrap.indent(rest, " " * 19))
        failed |= verdict == "FAIL"
    click.echo("Jobs will not run until each FAIL is mended." if failed else "Jobs will run.")
    raise SystemExit(int(failed))


def _examine(ranks: int) -> Iterator[Finding]:
    topic = "MPI"
    try:
        library = loaded_library()
        yield Finding(topic, f"{library.vendor} {library.version}, {library.path}")
        topic = "launcher"
        job = launch(ranks, ["-c", f"from {doctor_job.__name__} import main; main()"])
    except LaunchError as error:
        yield Finding(topic, str(error), "FAIL")
        yield of_shared_memory(shared_memory(), 1)
        return
    yield _launcher(job, library)
    outcome = _run(job)
    if "nodes" in outcome.results:
        yield from of_nodes(outcome.results["nodes"])
    else:  # A full /dev/shm is a common reason that MPI cannot start.
        yield of_shared_memory(shared_memory(), 1 if current_allocation() else ranks)
    yield _reshard(outcome, job, ranks)


def _launcher(job: Launch, library: Library) -> Finding:
    if current_allocation():
        return Finding("launcher", " ".join(job.command[:3]))
    ours, on_path = job.command[0], shutil.which("mpiexec")
    if on_path and on_path != ours and not fits(on_path, library):
        remedy = f"Use `mpishard run`, or put {os.path.dirname(ours)} first on PATH."
        return Finding(
            "launcher", f"{ours}, but {on_path} on PATH is another MPI's", "warn", remedy
        )
    return Finding("launcher", ours)


def _reshard(outcome: _Outcome, job: Launch, ranks: int) -> Finding:
    started = sum(len(node["ranks"]) for node in outcome.results.get("nodes", ()))
    asked = counted(ranks, "rank")
    remedy = "Mend any FAIL above, then what the job printed. On a cluster, use its own MPI."
    if outcome.status is None:
        text = f"a job of {asked} did not end within {_PATIENCE} s"
        remedy = "Check that the nodes reach each other, and that no other job holds their cores."
    elif outcome.status or "devices" not in outcome.results:
        text = f"a job of {asked} ended unfinished, with status {outcome.status}"
    elif started != ranks:
        text = f"asked for {asked}, but the launcher made a world of {started}"
        remedy = "Put the bin folder of the loaded MPI first on PATH."
    else:
        devices = " and ".join(outcome.results["devices"])
        return Finding("reshard", f"rows to columns on {asked} is right, on {devices}")
    if current_allocation():
        remedy += "\nSLURM_MPI_TYPE chooses another --mpi, of those in `srun --mpi=list`."
    lines = outcome.results.get("error", "").splitlines() or outcome.other_lines
    if len(lines) > _LINES_SHOWN:  # A launcher's reason comes first, and a traceback's last.
        lines = [*lines[: _LINES_SHOWN // 2], "...", *lines[-_LINES_SHOWN // 2 :]]
    shown = [text, f"$ {job.shell_line()}", *(f"| {line}" for line in lines)]
    return Finding("reshard", "\n".join(shown), "FAIL", remedy)


def _run(job: Launch) -> _Outcome:
    # A file, since a stuck rank could keep a pipe open after its launcher has gone.
    with tempfile.TemporaryFile("w+", errors="replace") as out:
        process = job.start(stdin=subprocess.DEVNULL, stdout=out, stderr=out)
        try:
            status = process.wait(_PATIENCE)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            end(process, grace_seconds=5)
        out.seek(0)
        outcome = _Outcome(status, {}, [])
        for line in filter(str.strip, out):
            try:
                outcome.results.update(json.loads(line.partition(doctor_job.MARK)[2]))
            except ValueError:
                outcome.other_lines.append(line.rstrip())
    return outcome

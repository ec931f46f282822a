"""`mpishard convert`"""

import json
import os
import signal
import subprocess
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import Any

import click

from mpishard.cli.convert_job import NEWS_MARK
from mpishard.launch.launcher import default_ranks
from mpishard.launch.supervisor import supervised

_MOST_DEFAULT_RANKS = 8
_LINES_SHOWN = 12


@click.command()
@click.argument("source", metavar="IN", type=click.Path(readable=False))
@click.argument("target", metavar="OUT", type=click.Path(readable=False))
@click.option(
    "--name",
    "names",
    multiple=True,
    metavar="N",
    help="An array to convert; may be repeated. If IN's array has no name, its name in OUT.",
)
@click.option(
    "-n",
    "-np",
    "--ranks",
    type=click.IntRange(min=1),
    default=lambda: min(default_ranks(), _MOST_DEFAULT_RANKS),
    help=f"The number of ranks.  [default: one for each core, up to {_MOST_DEFAULT_RANKS}]",
)
def convert(source: str, target: str, names: tuple[str, ...], ranks: int) -> None:
    """Convert between .npy, zarr, HDF5 and netCDF.

    Copies the arrays of IN, with all dims and attributes, in bounded memory. OUT's suffix (.npy,
    .zarr, .h5 or .nc) gives the format, and OUT changes only once all is on disk. The command
    starts its own ranks, so run it without mpiexec.

    \b
    mpishard convert ocean.nc ocean.zarr
    mpishard convert ocean.nc salt.npy --name salt
    """
    # Imported here, so that the other verbs start without them.
    from rich.console import Console
    from rich.progress import Progress

    asked = json.dumps([os.path.expanduser(source), os.path.expanduser(target), names])
    progress = Progress(console=Console(stderr=True))
    bar, news = progress.add_task("converting", total=1), {}
    try:
        for news in _news_of(ranks, asked):
            if "error" not in news:
                progress.update(bar, completed=news.get("done", 1))
                progress.start()  # Not before, so that a refusal stands alone.
    finally:
        if progress.live.is_started:
            progress.stop()
    if "error" in news:
        raise click.ClickException(news["error"])
    click.echo(f"Wrote {click.format_filename(target)}:")
    for name, array, left_out in news["wrote"]:
        lacking = f", without {', '.join(left_out)}" if left_out else ""
        click.echo(f"  {f'{name}: ' if name else ''}{array}{lacking}")
    if news["left_out"]:
        click.echo(f"Left out, since it cannot be stored there: {', '.join(news['left_out'])}")


def _news_of(ranks: int, asked: str) -> Iterator[dict[str, Any]]:
    """Runs the job. Ctrl-C asks it to stop and clean up, and a second one ends it."""
    with (
        TemporaryFile("w+", errors="replace") as log,
        supervised(
            ranks, ["-m", "mpishard.cli.convert_job", asked], stdout=subprocess.PIPE, stderr=log
        ) as process,
    ):
        stdin, stdout, news = process.stdin, process.stdout, {}
        assert stdin is not None
        assert stdout is not None
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: process.terminate() if stdin.closed else stdin.close())
        other = []
        for line in stdout:
            if NEWS_MARK in line:
                yield (news := json.loads(line.partition(NEWS_MARK)[2]))
            elif line.strip():
                other.append(line.rstrip())
        if not {"wrote", "error"} & news.keys():
            ended = f"the job ended with status {process.wait()} before it had finished."
            log.seek(0)
            last_words = (log.read().strip().splitlines() or other)[-_LINES_SHOWN:]
            yield {"error": "\n  ".join([ended, *last_words])}

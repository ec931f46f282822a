"""`mpishard bench`"""

from __future__ import annotations

import re
import signal
import sys
from importlib import import_module
from itertools import product
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from mpishard.bench.sweep import Sweep


def _rank_counts(context: click.Context, flag: click.Parameter, text: str) -> list[int]:
    words = [word.strip() for word in text.split(",")]
    if not all(re.fullmatch(r"[1-9][0-9]{0,6}", word) for word in words):
        raise click.BadParameter(
            f"cannot read {text!r} as rank counts.\nGive whole numbers of at least 1, as in 1,2,4."
        )
    return sorted(set(map(int, words)))


@click.command(context_settings={"show_default": True})
@click.option("--ranks", default="1,2,4", callback=_rank_counts, help="The rank counts to run.")
@click.option(
    "--scaling",
    type=click.Choice(["strong", "weak"]),
    default="strong",
    help="Keep the whole array the same size (strong), or the bytes on each rank (weak).",
)
@click.option(
    "--size",
    type=click.IntRange(min=1, max=1 << 24),
    metavar="N",
    default=2048,
    help="The array has N x N float64 elements: in all (strong), or on each rank (weak).",
)
@click.option(
    "--device", type=click.Choice(["cpu", "cuda"]), default="cpu", help="Where the blocks are."
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The folder for results.json and scaling.png.",
)
def bench(ranks: list[int], scaling: str, size: int, device: str, out: Path) -> None:
    """Measure scaling, beside hand-written mpi4py.

    Times transpose, all-gather, all-reduce and a halo stencil on each number of ranks, and measures
    latency and bandwidth for `mpishard plan`. It starts its own jobs, so run it without mpiexec.

    \b
    mpishard bench --ranks 1,2,4 --scaling strong --out results
    """
    # Imported here, so that the other verbs start without them.
    from mpishard.bench.sweep import Sweep

    results, picture = out / "results.json", out / "scaling.png"
    _require_matplotlib()
    _require_writable(out, results, picture)
    sweep = Sweep(ranks=ranks, scaling=scaling, size=size, device=device)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the running job ends too.
    finished = _run(sweep, results)
    _show(sweep, results, picture)
    problems = [f"{f['work']} with --ranks {f['ranks']}: {f['message']}" for f in sweep.failures]
    if not finished:
        problems.append("interrupted.")
    if problems:
        kept = f"What was measured is in {results}."
        raise click.ClickException("\n".join([*problems, kept]))


def _require_matplotlib() -> None:
    try:
        import_module("matplotlib.figure")
    except ImportError as error:
        raise click.ClickException(
            f"scaling.png needs matplotlib, which cannot be imported ({error}).\n"
            f"Install the plot extra: {sys.executable} -m pip install 'mpishard[plot]'"
        ) from None


def _require_writable(folder: Path, *files: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
        for file in filter(Path.exists, files):
            file.open("r+b").close()
    except OSError as error:
        raise click.BadParameter(
            f"cannot write the results in {str(folder)!r} ({error}).\nGive another folder.",
            param_hint="--out",
        ) from None


def _run(sweep: Sweep, results: Path) -> bool:
    """Whether the sweep ran to its end. It is saved after every job."""
    from rich.console import Console
    from rich.progress import Progress

    from mpishard.bench.sizes import WORKLOADS

    runs = list(product(sweep.ranks, WORKLOADS))
    with Progress(console=Console(stderr=True), refresh_per_second=2) as progress:
        bar = progress.add_task("latency and bandwidth", total=len(runs))
        sweep.survey()
        sweep.save(results)
        try:
            for ranks, work in runs:
                progress.update(bar, description=f"{work} on {ranks}".ljust(21))
                sweep.measure(work, ranks)
                sweep.save(results)
                progress.advance(bar)
        except KeyboardInterrupt:
            return False
        progress.update(bar, description="done")
    return True


def _show(sweep: Sweep, results: Path, picture: Path) -> None:
    from rich.console import Console

    from mpishard.bench.chart import draw
    from mpishard.bench.report import notes_on, table_of

    if sweep.measurements:
        Console().print(table_of(sweep))
    for note in notes_on(sweep):
        click.echo(note)
    draw(sweep, picture)
    click.echo(f"Wrote {results} and {picture}.")

"""`mpishard run`"""

import os

import click

from mpishard.executor.launcher import core_count, launch


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "-n",
    "-np",
    "--ranks",
    type=click.IntRange(min=1),
    default=core_count,
    help="The number of ranks.  [default: one for each core]",
)
@click.argument("script", type=click.Path(exists=True))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(ranks: int, script: str, arguments: tuple[str, ...]) -> None:
    """Run a Python SCRIPT on several ranks.

    Uses the launcher that belongs to the MPI that mpi4py loads, and shares the cores among the
    ranks' BLAS and OpenMP threads.
    """
    command, environment = launch(ranks, [script, *arguments])
    # The launcher takes this process over, so signals reach it and its status is ours.
    os.execve(command[0], command, os.environ | environment)

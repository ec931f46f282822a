"""`mpishard run`"""

import os

import click

from mpishard.launch.launcher import default_ranks, launch

ranks_option = click.option(
    "-n",
    "-np",
    "--ranks",
    type=click.IntRange(min=1),
    default=default_ranks,
    help="The number of ranks.  [default: one for each core, or Slurm's tasks]",
)


@click.command(context_settings={"allow_interspersed_args": False})
@ranks_option
@click.option("--dry-run", is_flag=True, help="Print the command and its environment, and stop.")
@click.argument("script", type=click.Path(exists=True))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(ranks: int, dry_run: bool, script: str, arguments: tuple[str, ...]) -> None:
    """Run a Python SCRIPT on several ranks.

    Uses the launcher that belongs to the MPI that mpi4py loads, or srun inside a Slurm allocation,
    and shares the cores among the ranks' BLAS and OpenMP threads.
    """
    job = launch(ranks, [script, *arguments])
    if dry_run:
        click.echo(job.shell_line())
        return
    # The launcher takes this process over, so signals reach it and its status is ours.
    os.execve(job.command[0], job.command, os.environ | job.environment)

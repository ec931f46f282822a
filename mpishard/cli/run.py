"""`mpishard run`"""

import os
import sys

import click

from mpishard.launch.handover import run_handing_over
from mpishard.launch.launcher import default_ranks, launch
from mpishard.launch.script_options import script_options
from mpishard.launch.slurm import current_allocation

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
@click.option(
    "--numpy",
    is_flag=True,
    help="Run an unchanged NumPy script once, with its large arrays split over the ranks.",
)
@script_options
@click.option("--dry-run", is_flag=True, help="Print the command and its environment, and stop.")
@click.argument("script", type=click.Path(exists=True))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run(
    ranks: int,
    numpy: bool,
    packages: tuple[str, ...],
    device: str,
    profile: bool,
    dry_run: bool,
    script: str,
    arguments: tuple[str, ...],
) -> None:
    """Run a Python SCRIPT on several ranks.

    Uses the launcher that belongs to the MPI that mpi4py loads, or srun inside a Slurm allocation,
    and shares the cores among the ranks' BLAS and OpenMP threads.
    """
    flags = [f"--numpy-package={name}" for name in packages]
    flags += [f"--device={device}"] * (device != "cpu") + ["--profile"] * profile
    if flags and not numpy:
        raise click.UsageError(
            f"{flags[0]} is for an unchanged script.\nAdd --numpy, or leave it out."
        )
    job = launch(ranks, [*flags, script, *arguments], "mpishard.numpy" if numpy else "mpi4py")
    if dry_run:
        click.echo(job.shell_line())
        return
    if numpy and not current_allocation():  # There, rank 0 may be on another node.
        sys.exit(run_handing_over(job))
    # The launcher takes this process over, so signals reach it and its status is ours.
    os.execve(job.command[0], job.command, os.environ | job.environment)

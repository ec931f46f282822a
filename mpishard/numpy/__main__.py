"""`python -m mpishard.numpy script.py`, under any launcher or none."""

import atexit
import signal
import sys

import click

from mpishard.executor.context import current
from mpishard.executor.ranks import make_mesh, set_default_mesh
from mpishard.launch.abort import stand_down
from mpishard.launch.handover import take_over_streams
from mpishard.launch.script_options import script_options
from mpishard.numpy.script.running import run_script
from mpishard.numpy.script.sampling import Sampler
from mpishard.numpy.starting import take_control
from mpishard.service.controller import follow


@click.command(context_settings={"allow_interspersed_args": False})
@script_options
@click.argument("script", type=click.Path(exists=True, dir_okay=False))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def main(
    packages: tuple[str, ...], device: str, profile: bool, script: str, arguments: tuple[str, ...]
) -> None:
    """Run an unchanged NumPy SCRIPT on rank 0, with its large arrays split over all ranks."""
    from mpishard.executor.transport.workers import Workers

    if current().rank_and_count[0]:
        for number in (signal.SIGINT, signal.SIGUSR1):  # They are for the script.
            signal.signal(number, signal.SIG_IGN)
        follow(Workers())
        return
    passed_on = take_over_streams()
    take_control()
    stand_down()
    if device != "cpu":
        set_default_mesh(make_mesh((-1,), ("x",), device=device))
    if profile:
        atexit.register(lambda sampler: print(sampler.report(), file=sys.stderr), Sampler())
    sys.exit(passed_on(run_script(script, arguments, packages)))


if __name__ == "__main__":
    main(prog_name="python -m mpishard.numpy")

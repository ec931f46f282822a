"""The flags for an unchanged script, which `mpishard run --numpy` passes on to its ranks."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def script_options(command: F) -> F:
    for option in (
        click.option(
            "--profile",
            is_flag=True,
            help="At the end, print where each of the script's lines has spent its time.",
        ),
        click.option(
            "--device",
            type=click.Choice(["cpu", "cuda"]),
            default="cpu",
            help="Where the script's large arrays lie.",
        ),
        click.option(
            "--numpy-package",
            "packages",
            multiple=True,
            metavar="NAME",
            help="An installed package that gets mpishard.numpy too; may be repeated.",
        ),
    ):
        command = option(command)
    return command

"""Which calls a saved program may hold, and a service may be sent."""

from collections.abc import Container, Iterable
from typing import Any

from mpishard.ops.core import Primitive, spec_of


class Unsaveable(ValueError):
    """Its argument says what the program holds."""

    site = ""

    def __str__(self) -> str:
        return f"it holds {self.args[0]}"


def admit(
    primitive: Primitive, operands: Iterable[Any], parameters: Any, scopes: Container[Any]
) -> None:
    """It holds in both directions, so that what is saved can be loaded."""
    if primitive.scope not in scopes:
        raise Unsaveable(primitive.what or f"the primitive {primitive.name}")
    if reason := primitive.refusal(*map(spec_of, operands), **parameters):
        raise Unsaveable(reason)

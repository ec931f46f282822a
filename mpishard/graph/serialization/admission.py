"""Which calls a saved program may hold."""

from __future__ import annotations

from typing import Any

from mpishard.graph.ir.graph import Instruction
from mpishard.graph.serialization import vocabulary
from mpishard.layout.splits import is_replicated
from mpishard.ops.core.operands import Plain

_REFUSED = {
    "load": "ms.load, which reads a file",
    "save": "ms.save, which writes a file",
    **dict.fromkeys(("tell_generator", "seek_generator", "entropy"), "a random generator"),
    "callback": "a Python function, in ms.callback",
    "shard_map": "a Python function, in ms.shard_map",
}


class Unsaveable(Exception):
    """Its message says what the program holds."""


def check_saveable(each: Instruction) -> None:
    """It holds in both directions, so that what is saved can be loaded."""
    name, parameters = each.primitive.name, each.parameters
    if name not in vocabulary.PRIMITIVES:
        raise Unsaveable(_REFUSED.get(name, f"the primitive {name}"))
    if name == "from_local":
        (given,), spec = each.operands, parameters["spec"]
        if not (is_replicated(spec) and given.spec[:2] == spec[:2]):
            raise Unsaveable("an array made from the ranks' own blocks")
    if name == "number":
        specs = [parameters["spec"], *(value.spec for value in each.operands)]
        if not all(isinstance(spec, Plain) and not spec.shape for spec in specs):
            raise Unsaveable("arithmetic of numbers that is applied to an array")
    check_names(parameters)


def check_names(parameters: dict[str, Any]) -> None:
    """Those that a kernel looks up, or passes on as keywords."""
    for key, _ in parameters.get("options", ()):
        if key not in vocabulary.OPTIONS:
            raise Unsaveable(f"the unknown option {key!r:.100}")
    for key, known in vocabulary.LOOKED_UP.items():
        if key in parameters and parameters[key] not in known:
            raise Unsaveable(f"the unknown {key} {parameters[key]!r:.100}")

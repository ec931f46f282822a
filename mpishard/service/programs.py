"""A client's end of a program that the ranks have compiled."""

from collections.abc import Iterator
from typing import Any

from mpishard.graph.ir.graph import Graph


class Sent:
    def __init__(self, graph: Graph) -> None:
        self.kept = {str(id(each)): each for each in _staying(graph)}
        """The callbacks and generators, which the ranks reach by calling back."""
        functions = ((each.parameters.get("function"), each.site) for each in graph.walk())
        self._calls = [(getattr(function, "__name__", None), site) for function, site in functions]

    def refer(self, value: Any) -> tuple[str, str] | None:
        return ("kept", str(id(value))) if str(id(value)) in self.kept else None

    def site_of(self, warning: str, site: str) -> str:
        """A loop has only the line of its last call, but NumPy's warning names the function."""
        name, found = warning.rpartition(" encountered in ")[2], None
        for function, line in self._calls:
            if function == name:
                found = line
            elif found and line == site:
                break
            if found == site:
                break
        return found or site


def _staying(graph: Graph) -> Iterator[Any]:
    for each in graph.walk():
        if each.primitive.scope == "client":
            yield from (value for value in each.parameters.values() if not isinstance(value, int))

"""Lets a body or a branch change the list, dict or dataclass that it is given, and return it."""

from __future__ import annotations

from typing import Any, NamedTuple

from mpishard.graph.trace.trees import contents, flatten, refill, unflatten


class _Loan(NamedTuple):
    original: Any
    copy: Any
    before: dict[Any, Any]

    @property
    def changed(self) -> bool:
        return any(x is not self.before.get(key) for key, x in contents(self.copy).items())


class Originals:
    """A traced function gets copies, since what it stores in them has no meaning outside it."""

    def __init__(self) -> None:
        self._loans: dict[int, _Loan] = {}

    def lent(self, original: Any, copy: Any) -> Any:
        for old, new in zip(_containers(original), _containers(copy)):
            self._loans[id(new)] = _Loan(old, new, contents(new))
        return copy

    def restored(self, result: Any, *returned: Any) -> Any:
        """The result, with the originals in the places where all these ways have `returned` them."""
        targets, changed = {}, []
        for new, *copies in zip(*map(_containers, (result, *returned))):
            loans = [self._loans[id(each)] for each in copies if id(each) in self._loans]
            if len(loans) == len(copies) and len({id(each.original) for each in loans}) == 1:
                targets[id(new)] = loans[0].original
                changed += [new] if any(each.changed for each in loans) else []

        def swapped(tree: Any) -> Any:
            leaves, structure = flatten(tree, whole=targets)
            return unflatten(structure, (targets.get(id(each), each) for each in leaves))

        for new in changed:
            refill(targets[id(new)], swapped(contents(new)))
        return swapped(result)


def _containers(tree: Any) -> list[Any]:
    found: list[Any] = []
    flatten(tree, found)
    return found

"""MPISHARD_CHECK=1: the ranks meet before each call, and show each other what they are about to do."""

import pickle
from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from mpishard.errors import MismatchError, who_has_what
from mpishard.executor.sites import user_site
from mpishard.executor.transport.interface import Transport, tag_for


class Replica(NamedTuple):
    """A block that other ranks should have too."""

    array: str
    position: Hashable
    checksum: str


class Intent(NamedTuple):
    call: str
    site: str = ""
    replicas: Sequence[Replica] = ()


_latest_sites: ContextVar[Sequence[str]] = ContextVar("mpishard.latest_sites", default=())


def compare(transport: Transport, call: str, replicas: Sequence[Replica] = ()) -> None:
    """Raises on all ranks unless all make this call, and replicas are equal."""
    notes = transport.share(pickle.dumps(Intent(call, user_site(), replicas)), tag_for("check"))
    intents: list[Intent] = list(map(pickle.loads, notes))
    _latest_sites.set([each.site for each in intents])
    if any(each.call != call for each in intents):
        doing = (f"{each.site}: {each.call}" if each.site else each.call for each in intents)
        raise MismatchError(
            f"the ranks are not making the same call:\n{who_has_what(enumerate(doing))}\n"
            "Every rank must make the same calls, with the same arguments, in the same order."
        )
    holders: dict[tuple[str, Hashable], dict[int, str]] = {}
    for rank, intent in enumerate(intents):
        for array, position, checksum in intent.replicas:
            holders.setdefault((array, position), {})[rank] = checksum
    for (array, _), checksums in holders.items():
        if len(set(checksums.values())) > 1:
            found = ((r, f"{intents[r].site}: checksum {each}") for r, each in checksums.items())
            raise MismatchError(
                f"{array} is replicated, but its contents differ between ranks:\n"
                f"{who_has_what(found)}\n"
                "Ranks that hold the same block must write the same into it. For values that differ, "
                "split a dimension over the mesh, or make the array partial."
            )


def their_lines() -> str:
    """Where the ranks last met, if they have: an ending for the errors of checks that are always on."""
    sites = _latest_sites.get()
    return f"\nTheir lines are:\n{who_has_what(enumerate(sites))}" if sites else ""

"""What `Checkpoints` asks of the ranks and their file system, beyond `load` and `save`.

Parameters and results are plain data. `ranks` is any sharding on the communicator that takes part.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any

from mpishard.codec import NewerVersion
from mpishard.errors import MismatchError, listing, who_has_what
from mpishard.executor.communicator import Communicator
from mpishard.executor.context import place_of
from mpishard.executor.protocols import locks
from mpishard.launch import signals
from mpishard.layout.sharding import Sharding
from mpishard.ops.core import Primitive, primitive
from mpishard.ops.core.primitive import no_result
from mpishard.storage.checkpoints import folder, history, manifest

Facts = tuple[tuple[str, str], ...]
_SHOWN = 200


def _effect(name: str) -> Callable[[Callable[..., Any]], Primitive]:
    return primitive(f"checkpoint_{name}", no_result, writes=(), aliases=(), effects=True)


def _communicator(ranks: Sharding) -> Communicator:
    return place_of(ranks.mesh).communicator


@_effect("open")
def open_p(result: None, *, path: str) -> str:
    """Gives a path that a later `chdir` does not change."""
    return os.path.abspath(os.path.expanduser(path))


@_effect("agree")
def agree_p(result: None, *, ranks: Sharding, facts: Facts, refusal: str | None) -> None:
    """Raises on all ranks if any has a refusal, or if their facts differ."""
    communicator = _communicator(ranks)

    def digest() -> bytes:
        if refusal:
            raise TypeError(refusal)
        return sha256(ascii(facts).encode()).digest()

    if len(set(communicator.agree(digest))) == 1:
        return
    ended = (*facts, ("the rest", "nothing"))
    firsts = communicator.on_first_rank(lambda: ended)
    differing = (n for n, (mine, first) in enumerate(zip(ended, firsts)) if mine != first)
    earliest = min(communicator.agree(lambda: next(differing, len(firsts))))
    where, text = ended[earliest]
    label = "" if where == firsts[earliest][0] else f"{where}: "
    texts = communicator.agree(lambda: label + text[:_SHOWN] + "..." * (len(text) > _SHOWN))
    raise MismatchError(
        f"the ranks disagree on {firsts[earliest][0]}:\n{who_has_what(enumerate(texts))}\n"
        "A checkpoint has one value for all ranks, so that any number of them can restore it. Take "
        "one rank's with ms.bcast, or make a sharded array of them all with ms.from_local."
    )


@_effect("begin")
def begin_p(
    result: None, *, ranks: Sharding, path: str, step: int, seen: int | None, tried: str | None
) -> dict[str, Any]:
    """Takes the folder's lock, which `prune_p` or `discard_p` gives back.

    Gives the draft to write the arrays into, and the number of the last save before it.
    """
    communicator = _communicator(ranks)

    def begin() -> dict[str, Any]:
        saves = folder.finished(Path(path))
        history.check_turn(saves, step, seen, tried)
        return {"draft": str(folder.begin(Path(path), step)), "seen": history.last_number(saves)}

    communicator.on_first_rank(lambda: folder.create(Path(path)))
    locks.take(folder.lock_path(path), communicator, known_as=path)
    return communicator.on_first_rank(begin)


@_effect("commit")
def commit_p(
    result: None, *, ranks: Sharding, draft: str, step: int, state: Any, arrays: int
) -> None:
    manifest.seal(Path(draft), step, state, arrays, _communicator(ranks))
    _communicator(ranks).on_first_rank(lambda: folder.commit(Path(draft)))


@_effect("discard")
def discard_p(
    result: None, *, ranks: Sharding, path: str, draft: str | None, together: bool
) -> None:
    """Waits for the others only if all have failed `together`."""
    communicator = _communicator(ranks)
    # Only the lock's holder, since the next job's draft may get the same name.
    if draft and communicator.rank == 0:
        folder.discard(Path(draft))
    locks.drop(folder.lock_path(path), communicator)
    if together:
        communicator.agree(lambda: None)


@_effect("prune")
def prune_p(
    result: None,
    *,
    ranks: Sharding,
    path: str,
    step: int,
    keep: int | None,
    damaged: tuple[str, ...],
) -> dict[str, Any]:
    """Gives what could not be removed, and the number of the save that has just been made."""
    communicator = _communicator(ranks)

    def prune() -> dict[str, Any]:
        seen = history.last_number(folder.finished(Path(path)))
        return {"failures": folder.prune(Path(path), step, keep, damaged), "seen": seen}

    outcome = communicator.on_first_rank(prune)
    locks.give_back(folder.lock_path(path), communicator)
    return outcome


@_effect("find")
def find_p(result: None, *, ranks: Sharding, path: str, step: int | None) -> dict[str, Any]:
    """The latest whole save, if any; and under "damaged", those before it in line, with reasons."""
    communicator = _communicator(ranks)
    found = communicator.on_first_rank(lambda: history.latest_first(folder.finished(Path(path))))
    saves, seen = [(save.step, str(save.path)) for save in found], history.last_number(found)
    if step is not None and step not in dict(saves):
        raise FileNotFoundError(
            f"cannot restore step {step}: the steps in {path!r} are: "
            f"{listing(sorted(dict(saves), reverse=True), 30) or 'none'}.\n"
            "Name one of them, or leave step= out."
        )
    damaged: list[tuple[str, str]] = []
    for number, save in (each for each in saves if step in (None, each[0])):
        try:
            fields = manifest.verified(Path(save), number, communicator)
        except PermissionError:  # The save may well be whole, and going back would lose its work.
            raise
        except NewerVersion as error:
            raise ValueError(f"cannot restore {save!r}: {error}.") from None
        except (OSError, KeyError, ValueError) as error:
            damaged.append((save, f"step {number} is damaged: {error}"))
            continue
        whole = {"save": save, "step": number, "state": fields["state"]}
        return {"damaged": damaged, "seen": seen, **whole}
    return {"damaged": damaged, "seen": seen}


@_effect("requested")
def requested_p(result: None, *, ranks: Sharding) -> bool:
    return any(_communicator(ranks).agree(signals.was_received))


@_effect("requeue")
def requeue_p(result: None, *, ranks: Sharding) -> None:
    """Tells the job script that the program stops early, which its status of 0 would not show."""

    def mark() -> None:
        if marker := os.environ.get("MPISHARD_REQUEUE_FILE"):
            Path(marker).touch()

    _communicator(ranks).on_first_rank(mark)

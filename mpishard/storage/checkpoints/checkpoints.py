"""`Checkpoints`."""

import os
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.creation import shard
from mpishard.errors import whole_number
from mpishard.executor.client import client
from mpishard.executor.consensus.agreement import is_agreed
from mpishard.executor.context import current, place_of, placed
from mpishard.launch import signals
from mpishard.layout.mesh import Mesh
from mpishard.layout.sharding import Sharding, default_sharding
from mpishard.ops.core import bind
from mpishard.ops.core.stack import require_values
from mpishard.storage.checkpoints import primitives
from mpishard.storage.checkpoints.decoding import Decoder, leaves, on_host
from mpishard.storage.checkpoints.encoding import Encoded
from mpishard.storage.checkpoints.folder import array_path
from mpishard.storage.files import save


class Checkpoints:
    """Numbered saves of a program's state in a folder, which any number of ranks can restore.

    A kill at any moment leaves the last finished step whole. `keep` is how many steps stay; by
    default, all. From now on SIGUSR1 no longer ends the process: see `requested`.
    All ranks call each method. A folder holds one run, and a save that would mix two is refused.
    """

    def __init__(self, path: str | os.PathLike[str], keep: int | None = None) -> None:
        _refuse_under_jit()
        self._keep = None if keep is None else whole_number(keep, "keep", least=1)
        signals.listen()
        self._path: str = bind(primitives.open_p, path=os.fsdecode(path))
        self._ranks: Sharding | None = None
        self._damaged: tuple[str, ...] = ()
        self._seen: int | None = None
        self._tried: str | None = None
        self._requested = False

    def save(self, step: int, state: Any) -> None:
        """Save nested dicts, lists and tuples of arrays, numbers, strings and random generators.

        All but the sharded arrays must be equal on all ranks. Saving a step again replaces it.
        `FileExistsError` says that the folder holds another run's steps.
        """
        _refuse_under_jit()
        encoded = Encoded(state)
        ranks = self._meet(x.mesh for x in encoded.arrays if isinstance(x, ShardedArray))
        self._agree(step, encoded.facts, encoded.refusal)
        step = whole_number(step, "the step")
        where, draft = {"ranks": ranks, "path": self._path}, None
        try:
            begun = bind(primitives.begin_p, step=step, seen=self._seen, tried=self._tried, **where)
            draft = self._tried = begun["draft"]
            self._seen = begun["seen"]
            for number, x in enumerate(encoded.arrays):
                if not isinstance(x, ShardedArray):
                    x = shard(x, default_sharding(on_host(ranks.mesh), x.shape))
                save(array_path(draft, number), x)
            contents = {"state": encoded.tree, "arrays": len(encoded.arrays)}
            bind(primitives.commit_p, ranks=ranks, draft=draft, step=step, **contents)
            policy = {"keep": self._keep, "damaged": self._damaged}
            pruned = bind(primitives.prune_p, step=step, **policy, **where)
        except BaseException as error:
            # After an interrupt, other ranks may still be writing. The next save clears that up.
            failed = draft if isinstance(error, Exception) else None
            together = not client() and is_agreed(
                error, place_of(ranks.mesh).communicator.transport
            )
            bind(primitives.discard_p, draft=failed, together=together, **where)
            raise
        self._seen, self._tried = pruned["seen"], None
        for failure in pruned["failures"]:
            warnings.warn(f"step {step} is saved, but an old one stays: {failure}", stacklevel=2)

    def restore(self, shardings: Any = None, *, step: int | None = None) -> tuple[int, Any] | None:
        """The whole step that was saved last, or `step`, with its state. None if there is no save.

        `shardings` is nested as the state is. A sharding in place of a container is for all the
        sharded arrays in it, and arrays with none get the default. Damaged steps are passed over
        with a warning; if no step is left, that raises `ValueError`.
        """
        _refuse_under_jit()
        wishes = dict(leaves(shardings))
        ranks = self._meet(each.mesh for each in wishes.values() if isinstance(each, Sharding))
        refusals = (
            f"{where} must be a Sharding, but is of type {type(wish).__name__}.\n"
            "Call it as in restore({'u': sharding}, step=10)."
            for where, wish in wishes.items()
            if not isinstance(wish, Sharding)
        )
        facts = sorted((where, repr(wish)) for where, wish in wishes.items())
        self._agree(step, facts, next(refusals, None))
        step = None if step is None else whole_number(step, "the step")
        found = bind(primitives.find_p, ranks=ranks, path=self._path, step=step)
        self._damaged += tuple(path for path, _ in found["damaged"])
        report = "".join(f"\n  {reason}" for _, reason in found["damaged"])
        if "save" in found:
            if report:
                warnings.warn(f"going back to step {found['step']}, since{report}", stacklevel=2)
            decoder = Decoder(found["save"], ranks.mesh, wishes.values())
            state = decoder.value(found["state"], shardings)
            self._seen = found["seen"]
            return found["step"], state
        if report:
            raise ValueError(
                f"cannot restore {'any step' if step is None else f'step {step}'} from "
                f"{self._path!r}:{report}\nCheck that every node sees the folder, or bring it back "
                "from a backup. To start afresh, move it away."
            )
        self._seen = found["seen"]
        return None

    def requested(self) -> bool:
        """Whether any rank has got SIGUSR1. It turns true on all ranks at once, and stays so."""
        _refuse_under_jit()
        ranks = self._ranks or self._meet(())
        in_client = client() and signals.was_received()
        if not self._requested and (in_client or bind(primitives.requested_p, ranks=ranks)):
            self._requested = True
            try:
                bind(primitives.requeue_p, ranks=ranks)
            except OSError as error:  # The save that follows matters more.
                warnings.warn(f"the job will not be requeued: {error}", stacklevel=2)
        return self._requested

    def __repr__(self) -> str:
        return f"Checkpoints({self._path!r}, keep={self._keep})"

    def _meet(self, meshes: Iterable[Mesh]) -> Sharding:
        """The ranks that take part: those of these meshes' communicator, else as in the last call."""
        given = list(map(placed, meshes))
        default = current().default_mesh
        mesh = given[0] if given else self._ranks.mesh if self._ranks else default
        for other in given:
            placed(other, place_of(mesh))  # Raises for another communicator.
        is_ours = place_of(default).communicator is place_of(mesh).communicator
        self._ranks = Sharding(default if is_ours else mesh)
        return self._ranks

    def _agree(self, step: Any, facts: list[tuple[str, str]], refusal: str | None) -> None:
        """Comes before all other checks of the arguments, so that those raise on all ranks alike."""
        number = int(step) if isinstance(step, np.integer) else step
        call = ("the folder of checkpoints", self._path), ("the step", repr(number))
        bind(primitives.agree_p, ranks=self._ranks, facts=(*call, *facts), refusal=refusal)


def _refuse_under_jit() -> None:
    require_values("Checkpoints cannot be used", "Use them between calls of the compiled function.")

"""Writes arrays into a file of any format, slab by slab, and all or nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from mpishard.executor.communicator import Communicator
from mpishard.executor.memory.buffers import Array
from mpishard.executor.protocols.locks import locked
from mpishard.layout.box import Box, shifted, whole
from mpishard.storage.formats.interface import Draft, Entry, reported
from mpishard.storage.formats.registry import module_of
from mpishard.storage.formats.slabs import Round, Slabs, grid_over, slab_elements
from mpishard.storage.saving.arranging import Storing, arranged
from mpishard.storage.saving.comparing import compare
from mpishard.storage.saving.request import Request, checked_format


class Writer:
    """In each of the `rounds`, the ranks that have a slab `write` it, inside `Communicator.agree`."""

    def __init__(self, path: str, entry: Entry, storing: Storing, draft: Draft, ranks: int) -> None:
        self._path, self._entry, self._storing, self._ranks = path, entry, storing, ranks
        self._draft, self.writers = draft, draft.writers
        self._is_record = len(draft.chunks or ()) > len(entry.shape)

    def rounds(self) -> Iterator[Round]:
        entry, draft = self._entry, self._draft
        box, chunks = whole(entry.shape), draft.chunks and draft.chunks[self._is_record :]
        if not self._is_record:
            box = (*(shifted(rows, draft.first_row) for rows in box[:1]), *box[1:])
        elements = slab_elements(entry.shape, entry.dtype.itemsize, self._ranks)
        grids = [grid_over(box, elements, chunks)] if all(box) else []
        for slabs in Slabs(grids).rounds(draft.writers, self._ranks):
            yield tuple(slab and slab[1] for slab in slabs)

    def write(self, box: Box, elements: Array) -> None:
        """Raises `OverflowError` if the array's packing cannot hold them."""
        try:
            for coder in self._storing.coders:
                elements = coder(elements)
        except OverflowError as error:
            raise OverflowError(f"{self._storing.name or 'the array'!r}: {error}") from None
        if self._is_record:
            box, elements = (range(1), *box), elements[None]
        with reported("save", self._path):
            self._draft.write(box, elements)

    def write_alone(self, read: Callable[[Box], Array]) -> None:
        """All slabs, on one rank."""
        for boxes in self.rounds():
            for box in boxes:
                if box is not None:
                    self.write(box, read(box))


@contextmanager
def writing(request: Request, communicator: Communicator) -> Iterator[list[Writer]]:
    """Entered by all ranks, of which the first one's request counts.

    The file changes only if the block ends well on all.
    """
    path, kind = request.path, communicator.on_first_rank(lambda: checked_format(request))
    communicator.agree(lambda: module_of(kind) and None)  # One node may lack the library.
    with locked(path, communicator):
        target, storings = communicator.on_first_rank(lambda: arranged(request, kind))
        with module_of(kind).drafting(target, communicator) as drafts:
            yield [
                Writer(
                    path,
                    offer.entry,
                    each,
                    Draft(partial(compare, path, each.name))
                    if each.is_there
                    else drafts[each.name],
                    communicator.size,
                )
                for offer, each in zip(request.offers.values(), storings)
            ]

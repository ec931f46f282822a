"""A client's way to the ranks: a socket, or a call if the client is rank 0 itself."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

from mpishard.executor.transport.interface import Bytes
from mpishard.service.elements import Elements
from mpishard.service.wire import Message


class Link(ABC):
    elements: Elements | None = None
    """The short way to single elements, if the client is in rank 0's process."""

    def __init__(self, rank_count: int, shares_files: bool) -> None:
        self.rank_count = rank_count
        self.shares_files = shares_files
        """Whether the client's folders are the ranks' too."""
        self.lock = threading.RLock()
        self.dropped: deque[Any] = deque()
        """What the ranks may let go, which the next request takes along."""
        self._names: dict[Any, str] = {}
        self.ended: str | None = None
        """Why nothing more can be asked."""

    @abstractmethod
    def request(
        self,
        fields: dict[str, Any],
        buffers: Sequence[Bytes],
        read: Callable[[Message], Any],
        answer: Callable[[dict[str, Any], Any], Message],
    ) -> tuple[dict[str, Any], Any]:
        """The reply's fields, and what `read` makes of it. Meanwhile the ranks may ask back."""

    def drop_with(self, holder: object, name: str) -> None:
        """No Python runs when the holder goes, since a Ctrl-C in a finaliser would be lost."""
        self._names[ref(holder, self.dropped.append)] = name

    def close(self) -> None:
        self.ended = self.ended or (
            "the connection to the ranks has been closed, and its arrays are gone.\n"
            "Call gather() or ms.save before closing, to keep an array."
        )

    def leave_to_parent(self) -> None:
        """In a forked child, which must neither talk to the ranks nor keep them."""
        self.ended = (
            "this process is a fork of the one that drives the ranks, and cannot share them.\n"
            "Pass the array to it as an argument of a pool's task or as x.gather(), or use threads."
        )
        self.lock = threading.RLock()  # A thread that the child lacks may have held it.

    def _message(self, fields: dict[str, Any], buffers: Sequence[Bytes]) -> Message:
        if "alone" in fields:  # The other ranks would not hear of it.
            return Message.of(fields, buffers)
        gone = [self.dropped.popleft() for _ in range(len(self.dropped))]
        names = [self._names.pop(each, each) for each in gone]
        try:
            return Message.of(fields | {"dropped": names}, buffers)
        except Exception:
            self.dropped += names
            raise

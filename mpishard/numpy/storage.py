"""The memory that a large array shares with its views. It may move, and they follow."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from math import prod
from typing import Any, TypeAlias
from weakref import WeakSet, ref

import numpy as np

from mpishard.arrays.core.aliases import Alias, Memory, is_c_order, memory_order
from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.creation import shard
from mpishard.arrays.core.elementwise import assign
from mpishard.arrays.core.views import inverse, sliced, transposed
from mpishard.executor.client import client
from mpishard.executor.memory.buffers import Array
from mpishard.executor.memory.loans import Loan, lend
from mpishard.layout.box import whole
from mpishard.layout.slicing import BasicIndex
from mpishard.numpy.sizes import check_room, home_dim, no_room, split_along
from mpishard.numpy.walks import Walk

Recipe: TypeAlias = tuple[Callable[[Any], Any], ...]
"""NumPy's calls that lead from an array to a view of it. They take plain and sharded ones alike."""

_ages = count()


class Storage:
    """Usually its array is sharded. It is a plain one for as long as NumPy itself has a view of it."""

    __slots__ = (
        "__weakref__",
        "_before_use",
        "_copies",
        "_in_use",
        "_loans",
        "_origin",
        "_stays",
        "age",
        "array",
        "is_special",
        "moves",
        "size",
        "version",
        "walk",
    )

    def __init__(self, array: ShardedArray) -> None:
        self.array: Any = array
        self.size = prod(array._value.spec.shape)
        """That of the array that NumPy would have."""
        self.version = self.moves = 0
        self._stays = False
        self.age = next(_ages)
        self.is_special = False
        """Whether it has to be asked for its `current` array."""
        self.walk: Walk | None = None
        self._before_use: list[Callable[[], None]] = []
        self._origin: _Origin | None = None
        self._in_use: Storage | None = None
        """The copy that was used last, and may hold writes that this lacks."""
        self._copies: WeakSet[Storage] | None = None
        self._loans: list[Loan] | None = None

    def linked_copy(self, copy: ShardedArray, recipe: Recipe) -> Storage:
        """For what is a view in NumPy, but had to move. Each gets the other's writes before its use."""
        found = Storage(_detached(copy))
        found._origin, found.size = _Origin(self, recipe), self.size
        self._copies = self._copies or WeakSet()
        self._copies.add(found)
        self.is_special = found.is_special = True
        if self._origin or len(self._copies) > 1:  # They are in touch only through this one.
            self._stay_for_copies()
        return found

    def current(self, for_copy: bool = False) -> Any:
        if self._copies and not for_copy:  # It may be written, and then dropped.
            self._stay_for_copies()
        if self.walk:
            self.walk.end()
            self.walk, self.is_special = None, False
        if actions := self._before_use:
            self._before_use = []
            for action in actions:
                action()
            self.is_special = bool(self._copies or self._origin or self._loans is not None)
        self._take_writes()
        if (origin := self._origin) and (source := origin.source()):
            if source._in_use is self:
                source._in_use = None
            array = source.current(for_copy=True)
            if isinstance(array, np.ndarray):
                return derived(array, origin.recipe)
            if origin.seen != (source.version, source.writes):
                self._replace(_detached(derived(array, origin.recipe)))
                origin.seen, origin.given = (source.version, source.writes), 0
            source._in_use = self
        elif origin:
            self._origin, self.is_special = None, bool(self._copies)
        elif self._loans is not None and not self._stays:
            self._loans = [loan for loan in self._loans if loan() is not None]
            if self._loans:
                return self._lent()
            self._loans, self.is_special = None, bool(self._copies)
            self._replace(scattered(self.array))
        return self.array

    @property
    def writes(self) -> int:
        return int(self.array._aliased().memory.counter.writes)

    @property
    def first(self) -> Storage:
        """The one that NumPy's array would have."""
        source = self._origin and self._origin.source()
        return source.first if source else self

    def pin(self) -> Array:
        """Brings it to the controller, where it stays while the result or a view of it lives."""
        first = self.first
        if isinstance(array := first.current(), np.ndarray):
            return array
        first._replace(in_own_order(fetched(array, whole(array.shape)), array))
        first._loans, first._origin, first.is_special = [], None, True
        return first._lent()

    def stay(self) -> None:
        """Brings it to the controller for good."""
        if not (first := self.first)._stays:
            first.pin()
            first._stays = True

    def before_next_use(self, action: Callable[[], None]) -> None:
        self.current()
        self._before_use.append(action)
        self.is_special = True

    def split_along(self, dim: int) -> None:
        self.moves += 1
        self._replace(laid_out(self.array, dim))

    def _stay_for_copies(self) -> None:
        for each in self._copies or ():
            assert each._origin
            each._origin.kept = self

    def _lent(self) -> Array:
        assert self._loans is not None
        view, loan = lend(self.array)
        self._loans.append(loan)
        return view

    def _replace(self, array: Any) -> None:
        self.array = array
        self.version += 1

    def _take_writes(self) -> None:
        if (copy := self._in_use) is None:
            return
        self._in_use, origin = None, copy._origin
        copy._take_writes()
        assert origin
        if copy.writes != origin.given:
            target, values = derived(self.array, origin.recipe[:-1]), copy.array
            if values.dtype != target.dtype:
                values = values.view(target.dtype)
            # A view walks through memory in the order of its base.
            target, values = (transposed(x, order_of(x)) for x in (target, values))
            assign(target, values.reshape(target.shape))
            origin.seen, origin.given = (self.version, self.writes), copy.writes


class _Origin:
    """It does not keep a source alive that is never used again, as a temporary is."""

    def __init__(self, source: Storage, recipe: Recipe) -> None:
        self.source, self.recipe = ref(source), recipe
        self.kept: Storage | None = None
        self.seen = source.version, source.writes
        self.given = 0
        """The copy's writes that the source has."""


def derived(array: Any, recipe: Recipe) -> Any:
    for step in recipe:
        array = step(array)
    return array


def order_of(x: ShardedArray) -> tuple[int, ...]:
    return memory_order(x.shape, x._aliased().strides)


def laid_out(x: ShardedArray, dim: int) -> ShardedArray:
    """A copy that is split along `dim`, in the same order in memory."""
    if x._alias is None or is_c_order(x._alias.strides):
        return x.reshard(split_along(dim))
    order = order_of(x)
    return transposed(transposed(x, order).reshard(split_along(order.index(dim))), inverse(order))


def scattered(plain: Array) -> ShardedArray:
    """A sharded copy, in the same order in memory."""
    if not plain.ndim:
        return shard(plain)
    order = memory_order(plain.shape, plain.strides)
    found = shard(plain.transpose(order), split_along(order.index(home_dim(plain.shape))))
    return found if list(order) == sorted(order) else transposed(found, inverse(order))


def fetched(x: ShardedArray, index: BasicIndex) -> Array:
    """A plain copy of `x[index]`, where the index has an entry for each dimension and no other."""
    nbytes = x._value.spec.dtype.itemsize
    for each in index:
        nbytes *= len(each) if type(each) is range else 1
    check_room(nbytes)
    try:
        if remote := client():
            return remote.read(x._base, index)
        found: Any = sliced(x, index).gather()
    except MemoryError:
        raise no_room(nbytes) from None
    return np.asarray(found)


def in_own_order(plain: Array, x: ShardedArray) -> Array:
    if x._alias is None or is_c_order(x._alias.strides):
        return plain
    order = order_of(x)
    return plain.transpose(order).copy().transpose(inverse(order))


def _detached(copy: ShardedArray) -> ShardedArray:
    memory, strides, writeable = copy._aliased()
    return ShardedArray(copy._value, Alias(Memory(memory.regular), strides, writeable))

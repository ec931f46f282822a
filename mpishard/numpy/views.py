"""What a script's large array is: a recipe for a view of a storage, and a basic index into that."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Any, ClassVar, cast
from weakref import ref

import numpy as np

from mpishard.arrays.core.array import ShardedArray
from mpishard.arrays.core.elementwise import assign
from mpishard.arrays.core.views import sliced
from mpishard.executor.client import client
from mpishard.executor.memory.buffers import Array
from mpishard.layout.box import Shape, index_of, whole
from mpishard.layout.slicing import BasicIndex
from mpishard.numpy.sizes import limit
from mpishard.numpy.storage import Recipe, Storage, derived, fetched, scattered
from mpishard.numpy.walks import Walk


class Form:
    """A view of a storage that is more than a slice, such as a transpose."""

    __slots__ = ("__weakref__", "_array", "_version", "recipe", "storage")

    def __init__(self, storage: Storage, recipe: Recipe, array: Any) -> None:
        """`array` is what the recipe gives now."""
        self.storage, self.recipe = storage, recipe
        is_kept = recipe and isinstance(array, ShardedArray)
        self._array: Any
        self._array, self._version = (array, storage.version) if is_kept else (None, -1)

    def resolved(self) -> Any:
        storage = self.storage
        array = storage.current() if storage.is_special else storage.array
        if not self.recipe or isinstance(array, np.ndarray):
            return derived(array, self.recipe)
        if self._version != storage.version:
            self._array, self._version = derived(array, self.recipe), storage.version
        return self._array

    def walk(self) -> Walk | None:
        """The way to a few of its elements, unless its storage has other ties."""
        storage = self.storage
        if storage.walk and storage.walk.form() is self:
            return storage.walk
        array = self.resolved()
        if not storage.is_special and (remote := client()):
            storage.walk, storage.is_special = Walk(ref(self), array, remote), True
        return storage.walk


class View(ShardedArray):
    """A slice of it costs the ranks nothing until it is used, and a small one is never planned."""

    __slots__ = ("_dtype", "_shape", "form", "selection", "size")
    kind: ClassVar[type[View]]
    """The subclass that scripts get."""
    size: int

    def __init__(
        self, form: Form, selection: BasicIndex | None, shape: Shape, dtype: np.dtype[Any]
    ) -> None:
        self.form, self.selection, self._shape, self._dtype = form, selection, shape, dtype
        self.size = prod(shape)

    @staticmethod
    def of(storage: Storage, recipe: Recipe, array: ShardedArray) -> View:
        shape, dtype, _ = array._value.spec
        return View.kind(Form(storage, recipe, array), None, shape, dtype)

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def recipe(self) -> Recipe:
        steps = () if self.selection is None else (partial(_selected, self.selection),)
        return (*self.form.recipe, *steps)

    def resolved(self) -> Any:
        """A sharded array, or while the storage is pinned a plain one."""
        array = self.form.resolved()
        return array if self.selection is None else _selected(self.selection, array)

    def select(self, index: BasicIndex) -> View:
        shape = tuple([1 if each is None else len(each) for each in index if type(each) is not int])  # type: ignore[arg-type]
        if self.selection is None:
            return type(self)(self.form, index, shape, self._dtype)
        if (composed := _composed(self.selection, index)) is not None:
            return type(self)(self.form, composed, shape, self._dtype)
        return type(self)(
            Form(self.form.storage, self.recipe, self.resolved()), index, shape, self._dtype
        )

    def _small(self) -> Any:
        """NumPy's own view, if the limit has risen above the storage. Else None."""
        if (storage := self.form.storage).size >= limit.elements:
            return None
        storage.stay()
        return self.resolved()

    def _plain(self) -> Array:
        """Its elements, which may be a copy."""
        found: Array = self._small()
        return self.fetch() if found is None else found

    def fetch(self) -> Array:
        """A plain copy."""
        limit.note_slice(self.size, self.form.storage.size)
        if self.size < limit.elements and (walk := self.form.walk()):
            found = walk.read(self._index())
        elif isinstance(array := self.form.resolved(), np.ndarray):
            return np.array(self.resolved())
        else:
            found = fetched(array, self._index())
        return found if found.shape == self._shape else found.reshape(self._shape)

    def store(self, values: Any) -> None:
        """`self[...] = values`, for plain ones."""
        limit.note_slice(self.size, self.form.storage.size)
        walk = self.form.walk() if self.size < limit.elements else None
        if not walk and isinstance(array := self.form.resolved(), np.ndarray):
            self.resolved()[...] = values
            return
        shape, index = self._shape, self._index()
        if not (
            type(values) is np.ndarray and values.shape == shape and values.dtype == self._dtype
        ):
            given, values = values, np.empty(() if np.isscalar(values) else shape, self._dtype)
            values[...] = given
        if not (walk or (remote := client())):
            assign(self.resolved(), values)
            return
        if values.ndim and index is not self.selection:
            values = values.reshape([len(each) for each in index if type(each) is range])
        if walk:
            walk.write(index, values)
        elif remote:
            remote.write(array._writable(), index, values)
            array._record_write()

    def _index(self) -> BasicIndex:
        """Into the form, without new dimensions."""
        if (index := self.selection) is None:
            return whole(self._shape)
        return tuple([each for each in index if each is not None]) if None in index else index

    # With these two, mpishard's own functions take it as any sharded array.

    @property
    def _value(self) -> Any:  # type: ignore[override]
        return self._as_sharded()._value

    @property
    def _alias(self) -> Any:  # type: ignore[override]
        return self._as_sharded()._aliased()

    def _as_sharded(self) -> ShardedArray:
        if isinstance(array := self.resolved(), np.ndarray):
            array = scattered(array)
            array._alias = array._aliased()._replace(writeable=False)
        return cast(ShardedArray, array)


def _selected(index: BasicIndex, array: Any) -> Any:
    if not isinstance(array, np.ndarray):
        return sliced(array, index)
    return array[(*[index_of((x,))[0] if type(x) is range else x for x in index], ...)]


def _composed(first: BasicIndex, then: BasicIndex) -> BasicIndex | None:
    """None if it empties a new dimension, which no index can say."""
    index: list[int | range | None] = []
    outer = iter(first)
    for entry in then:
        if entry is None:
            index.append(None)
            continue
        while type(old := next(outer)) is int:
            index.append(old)
        if isinstance(old, range):
            index.append(old[entry] if isinstance(entry, int) else _within(old, entry))
        elif isinstance(entry, range):
            if not entry:
                return None
            index.append(None)
    return (*index, *outer)


def _within(outer: range, inner: range) -> range:
    first, last = outer.start + inner.start * outer.step, outer.start + inner.stop * outer.step
    return range(first, last, outer.step * inner.step) or range(0)

"""Subclasses of NumPy's generators, whose large draws are sharded."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import numpy as np

from mpishard.numpy.random.wrappers import wrappers
from mpishard.ops.random.states import bits_of, set_state, state_of


class _StandIn(type):
    """One of NumPy's own generators, as a library or a pickle gives, counts as an instance too."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return issubclass(type(instance), cls)

    def __subclasscheck__(cls, subclass: type) -> bool:
        stood_for = cls.__base__ if cls in (Generator, RandomState) else cls
        return type.__subclasscheck__(stood_for or cls, subclass)


def _copy(self: Any, memo: dict[int, Any] | None = None) -> Any:
    """NumPy's `__reduce__` gives NumPy's class. It stays, so that a pickle needs no mpishard."""
    bits = bits_of(self) if memo is None else deepcopy(bits_of(self), memo)
    twin = (Generator if isinstance(self, Generator) else RandomState)(bits)
    set_state(twin, state_of(self))
    return twin


class Generator(np.random.Generator, metaclass=_StandIn):
    __doc__ = np.random.Generator.__doc__
    __slots__ = ()
    __copy__ = __deepcopy__ = _copy


class RandomState(np.random.RandomState, metaclass=_StandIn):
    __doc__ = np.random.RandomState.__doc__
    __slots__ = ()
    __copy__ = __deepcopy__ = _copy


for _kind, _base in ((Generator, np.random.Generator), (RandomState, np.random.RandomState)):
    for _name, _method in wrappers(_base).items():
        setattr(_kind, _name, _method)


def default_rng(seed: Any = None) -> np.random.Generator:
    found = np.random.default_rng(seed)
    return Generator(found.bit_generator) if type(found) is np.random.Generator else found


default_rng.__doc__ = np.random.default_rng.__doc__

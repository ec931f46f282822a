"""Sharding rules, which are data: how an operation's dimensions relate, as in einsum."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Label: TypeAlias = Hashable
Offsets: TypeAlias = tuple[int, ...]


class Window(NamedTuple):
    """An operand's dimension of which position i of `label` reads `size` from `i * stride - low`."""

    label: Label
    size: int
    stride: int = 1
    low: int = 0
    spacing: int = 1
    """How far apart the operand's elements lie. The other numbers count the holes between them too."""

    def reach(self, elements: range) -> range:
        """What these elements of the label read. It may stick out of the array at both ends."""
        if not elements:
            return range(0)
        start = elements.start * self.stride - self.low
        stop = start + (len(elements) - 1) * self.stride + self.size
        return range(-(-start // self.spacing), -(-stop // self.spacing))

    def following(self, offsets: Offsets, length: int) -> Offsets:
        """Cuts for the label that leave each window with the block that holds its middle."""
        if self.stride == self.spacing and length == offsets[-1] and 0 <= self.low < self.size:
            return (
                offsets  # Each window covers its own element, so the result can lie as the operand.
            )
        shift = self.low - (self.size - 1) // 2
        firsts = (-(-(at * self.spacing + shift) // self.stride) for at in offsets[1:-1])
        return (0, *(min(max(first, 0), length) for first in firsts), length)


class Derived(NamedTuple):
    """A result's dimension that lies where `label` does, but has blocks of other lengths."""

    label: Label
    offsets: Callable[[Offsets], Offsets]


Dims: TypeAlias = Sequence[Label | Window | Derived | None]


@dataclass(frozen=True)
class Rule:
    """Matmul is `Rule(["ik", "kj"], ["ij"], [dtype], reduction="sum")`.

    Dimensions with one label are split alike, except that an operand's of length 1 is broadcast.
    None is a dimension that the kernel gets whole, or in a result one of length 1.
    """

    operands: Sequence[Dims]
    results: Sequence[Dims]
    dtypes: Sequence[np.dtype[Any]]
    """Of each result."""
    reduction: str | None = None
    """Combines blocks along the labels that a result lacks. Without it, those are kept whole."""
    whole: Collection[Label] = ()
    """The labels that must not be split."""
    sizes: Mapping[Label, int] = field(default_factory=dict)
    """The lengths of the labels that no operand's shape gives."""
    may_raise: bool = False
    """Whether the kernel can fail on some blocks only, so that the ranks must agree on errors."""


def label_of(dim: Label | Window | Derived | None) -> Label | None:
    return dim.label if isinstance(dim, (Window, Derived)) else dim


def broadcast_dims(ndim: int, total: int) -> range:
    """The labels 0, 1, ... of an operand that is broadcast to `total` dimensions."""
    return range(total - ndim, total)

"""Turns a rule into a plan: where each operand must go, and where the results arise. Pure."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from math import prod
from operator import itemgetter
from typing import Any

import numpy as np

from mpishard.layout.box import Box, longest, overlap
from mpishard.layout.growing import LARGE_RESULT, evened
from mpishard.layout.mesh import Mesh
from mpishard.layout.spec import ArraySpec, checked_dtype
from mpishard.layout.splits import Split, assembled, everybody, splits_of
from mpishard.ops.core import Spec
from mpishard.ops.core.operands import bytes_of, sharded_among
from mpishard.ops.sharding.rule import Derived, Dims, Label, Rule, Window, label_of
from mpishard.planner.cost import Network, seconds_of
from mpishard.planner.planning import travelling_step, window_step
from mpishard.planner.printing import array_text
from mpishard.planner.reduce import Reduce
from mpishard.planner.steps import Move
from mpishard.planner.units import size_text

REPLICATION_LIMIT = 64 << 20
"""The most bytes of a split operand that an operation may put on every rank."""
_NETWORK = Network()
_AS_FAST = 1.1
_SECONDS_PER_ELEMENT = 1e-10
SECONDS_PER_BYTE = 1e-10


@dataclass  # Never changed, so it keeps what it has worked out.
class Partition:
    """An operation's work, divided among a mesh's ranks by splitting its labels."""

    rule: Rule
    operands: tuple[Spec, ...]
    mesh: Mesh
    splits: Mapping[Label, Split]
    scattered: Mapping[Label, Split] = field(default_factory=dict)
    """Finer splits that the reduction gives the results, which it would otherwise replicate."""
    pending: bool = False
    """Whether the results stay terms, which somebody else combines."""

    def __post_init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._wanted: dict[int, ArraySpec] = {}
        self._results: dict[int, ArraySpec] = {}
        self._steps: dict[int, Move | Reduce | None] = {}
        self._reductions: dict[int, Move | Reduce | None] = {}

    def wanted(self, number: int) -> ArraySpec:
        """How an operand must lie. Along a window, the blocks are the label's."""
        if (spec := self._wanted.get(number)) is None:
            splits, dtype = self._operand_splits(number), self.operands[number].dtype
            spec = self._wanted[number] = assembled(self.mesh, splits, dtype)
        return spec

    def box(self, number: int, rank: int) -> Box:
        """The elements of an operand that a rank's kernel is given."""
        dims, box = self.rule.operands[number], self.wanted(number).layout.box(rank)
        if Window not in map(type, dims):
            return box
        return tuple(map(_read, dims, box, self.operands[number].shape))

    def step(self, number: int) -> Move | Reduce | None:
        """What brings an operand there, unless every rank has its part already."""
        if number not in (steps := self._steps):
            steps[number] = self._step(number)
        return steps[number]

    def terms(self, number: int) -> ArraySpec:
        """A result as the kernels leave it: partial over the axes of the labels that it lacks."""
        splits = self._result_splits(number, self.splits)
        return self._assembled(number, splits, self._reduced_axes(number))

    def result(self, number: int) -> ArraySpec:
        if self.pending:
            return self.terms(number)
        if (spec := self._results.get(number)) is None:
            splits = self._result_splits(number, {**self.splits, **self.scattered})
            spec = self._results[number] = self._assembled(number, splits)
        return spec

    def result_bytes(self, number: int) -> int:
        splits = self._result_splits(number, self.splits)
        return prod([split.offsets[-1] for split in splits]) * self._itemsize(number)

    def reduction(self, number: int) -> Move | Reduce | None:
        if number not in (steps := self._reductions):
            terms = None if self.pending or not self._reduced_axes(number) else self.terms(number)
            reduces = terms and terms.layout.partial
            steps[number] = (
                travelling_step(terms, self.result(number)) if terms and reduces else None
            )
        return steps[number]

    def elements(self, rank: int) -> dict[Label, range]:
        """A rank's share of each label."""
        return {label: split.share(self.mesh, rank) for label, split in self.splits.items()}

    @property
    def fetches(self) -> list[Move | Reduce]:
        return [step for step in map(self.step, range(len(self.operands))) if step]

    @property
    def steps(self) -> list[Move | Reduce]:
        reductions = map(self.reduction, range(len(self.rule.results)))
        return self.fetches + [step for step in reductions if step]

    @property
    def seconds(self) -> float:
        """A rough time on the slowest rank, good only for comparing partitions."""
        touched = 0
        for number, spec in enumerate(self.operands):
            touched += _largest_block(self._operand_splits(number)) * spec.dtype.itemsize
        for number in range(len(self.rule.results)):
            splits = self._result_splits(number, self.splits)
            touched += _largest_block(splits) * self._itemsize(number)
        work = _largest_block(self.splits.values())
        moving = seconds_of(self.steps, _NETWORK)
        return moving + touched * SECONDS_PER_BYTE + work * _SECONDS_PER_ELEMENT

    def _step(self, number: int) -> Move | Reduce | None:
        source, dims = self.operands[number], self.rule.operands[number]
        if not isinstance(source, ArraySpec):
            return None
        target = self.wanted(number)
        if Window not in map(type, dims):
            return travelling_step(source, target)
        windows = tuple(
            tuple(_read(dim, range(*ends), length) for ends in pairwise(offsets))
            for dim, offsets, length in zip(dims, target.layout.offsets, source.shape)
        )
        step = window_step(source.layout, target.layout, windows, source.dtype)
        return step if step.scratch_bytes else None

    def _operand_splits(self, number: int) -> list[Split]:
        splits = []
        for dim, length in zip(self.rule.operands[number], self.operands[number].shape):
            split = self.splits.get(dim.label if type(dim) is Window else dim)
            follows = split and (split.offsets[-1] == length or type(dim) is Window)
            splits.append(split if split and follows else Split.whole(length))
        return splits

    def _result_splits(self, number: int, of_labels: Mapping[Label, Split]) -> list[Split]:
        splits = []
        for dim in self.rule.results[number]:
            if type(dim) is Derived:
                axes, offsets, _ = of_labels[dim.label]
                splits.append(Split(axes, dim.offsets(offsets)))
            else:
                splits.append(Split.whole(1) if dim is None else of_labels[dim])
        return splits

    def _reduced_axes(self, number: int) -> list[str]:
        kept = set(map(label_of, self.rule.results[number]))
        return [a for label, split in self.splits.items() if label not in kept for a in split.axes]

    def _itemsize(self, number: int) -> int:
        return np.dtype(self.rule.dtypes[number]).itemsize

    def _assembled(
        self, number: int, splits: list[Split], partial: Sequence[str] = ()
    ) -> ArraySpec:
        dtype = checked_dtype(self.rule.dtypes[number])
        return assembled(self.mesh, splits, dtype, partial, self.rule.reduction or "sum")


def _largest_block(splits: Iterable[Split]) -> int:
    size = 1
    for axes, offsets, _ in splits:
        size *= longest(offsets) if axes else offsets[-1]
    return size


def partition(
    name: str, rule: Rule, operands: tuple[Spec, ...], lead: int | None = None
) -> Partition:
    """The cheapest way to divide the work; or with `lead`, the way that that operand lies."""
    sharded_among(operands)
    unsplit = {label: Split.whole(length) for label, length in _sizes(rule, operands).items()}
    free = _splittable(rule, list(unsplit))
    sharded = {n: spec for n, spec in enumerate(operands) if isinstance(spec, ArraySpec)}
    sizes = list(map(bytes_of, operands))
    for number, spec in sharded.items():
        if sizes[number] > REPLICATION_LIMIT and not any(
            label_of(dim) in free for dim, n in zip(rule.operands[number], spec.shape) if n > 1
        ):
            check_replicable(name, spec)
    if lead is not None:
        offer = _offered(rule.operands[lead], sharded[lead], unsplit, free)
        return Partition(rule, operands, sharded[lead].sharding.mesh, unsplit | offer)

    offers = {n: _offered(rule.operands[n], spec, unsplit, free) for n, spec in sharded.items()}
    candidates: dict[Any, Partition] = {}
    for number in sorted(sharded, key=lambda n: (not offers[n], -sizes[n])):
        mesh = sharded[number].sharding._mesh
        peers = [n for n in (number, *sharded) if sharded[n].sharding._mesh._key == mesh._key]
        offered = [offers[n] for n in peers]
        merged = Partition(rule, operands, mesh, _merged(unsplit, offered))
        in_use = {a for n in peers for axes in sharded[n].sharding._axes for a in axes}
        results = list(map(merged.result_bytes, range(len(rule.results))))
        variants = [merged]
        if rule.reduction and results[0] > sum(sizes):
            variants += _unreduced(merged, unsplit, offered)
        variants += _widened(
            merged, free, in_use, max(results) >= max(LARGE_RESULT, max(sizes) + 1)
        )
        for each in variants:
            candidates.setdefault((each.mesh._key, *each.splits.values()), each)
    first, *others = candidates.values()
    return _best([first, *others]) if others else first


def _best(candidates: list[Partition]) -> Partition:
    """The fastest. But an outer product, for which it hardly matters, lies as new arrays do: by rows.

    What is computed from it later would otherwise pay for the few bytes saved here.
    """
    timed = sorted([(each.seconds, each) for each in candidates], key=itemgetter(0))
    least, fastest = timed[0]
    if fastest.result_bytes(0) <= sum(map(bytes_of, fastest.operands)):
        return fastest
    close = (each for seconds, each in timed if seconds <= _AS_FAST * least)
    return max(close, key=lambda each: [split.blocks for split in splits_of(each.result(0))])


def check_replicable(name: str, spec: Spec) -> None:
    if (
        isinstance(spec, ArraySpec)
        and any(spec.sharding.axes)
        and bytes_of(spec) > REPLICATION_LIMIT
    ):
        raise TypeError(
            f"{name} needs all of its operand {array_text(spec.shape, spec.dtype)} on every rank, "
            f"which is done only up to {size_text(REPLICATION_LIMIT)}; this one has "
            f"{size_text(bytes_of(spec))}.\nWork on the blocks with ms.shard_map, or call gather() "
            "if one rank can hold it."
        )


def _sizes(rule: Rule, operands: tuple[Spec, ...]) -> dict[Label, int]:
    sizes = dict(rule.sizes)
    for dims, spec in zip(rule.operands, operands, strict=True):
        for dim, length in zip(dims, spec.shape, strict=True):
            if dim is None or isinstance(dim, Window):
                continue
            if sizes.setdefault(dim, length) == 1:
                sizes[dim] = length
            elif length not in (1, sizes[dim]):
                shapes = " ".join(str(spec.shape).replace(" ", "") for spec in operands)
                raise ValueError(f"operands could not be broadcast together with shapes {shapes}")
    return sizes


def _splittable(rule: Rule, labels: list[Label]) -> list[Label]:
    kept = [set(map(label_of, dims)) for dims in rule.results]
    return [
        label
        for label in labels
        if label not in rule.whole and (rule.reduction or all(label in each for each in kept))
    ]


def _offered(
    dims: Dims, spec: ArraySpec, unsplit: Mapping[Label, Split], free: list[Label]
) -> dict[Label, Split]:
    """The splits of labels that would leave this operand where it is."""
    offered = {}
    for dim, split in zip(dims, splits_of(spec)):
        label = label_of(dim)
        if label in free and split.axes:
            length = unsplit[label].length
            if isinstance(dim, Window):
                offered[label] = split._replace(offsets=dim.following(split.offsets, length))
            elif split.length == length:
                offered[label] = split
    return offered


def _merged(unsplit: Mapping[Label, Split], offers: list[dict[Label, Split]]) -> dict[Label, Split]:
    splits, used = dict(unsplit), set[str]()
    for offer in offers:
        for label, split in offer.items():
            if not splits[label].axes and used.isdisjoint(split.axes):
                splits[label] = split
                used.update(split.axes)
    return splits


def _axes(divided: Partition) -> set[str]:
    return {name for split in divided.splits.values() for name in split.axes}


def _unreduced(
    base: Partition, unsplit: Mapping[Label, Split], offers: list[dict[Label, Split]]
) -> Iterator[Partition]:
    """A variant that splits only the result's labels, for one that outweighs the operands."""
    kept = set(map(label_of, base.rule.results[0]))
    offers = [{label: offer[label] for label in offer if label in kept} for offer in offers]
    variant = Partition(base.rule, base.operands, base.mesh, _merged(unsplit, offers))
    if _axes(variant) == _axes(base):
        yield variant


def _widened(
    base: Partition, free: list[Label], in_use: set[str], grows: bool
) -> Iterator[Partition]:
    """Variants that give idle ranks a share: those that held one, or all if a large result `grows`."""
    if grows:
        if (mesh := everybody(base.mesh)) is not base.mesh:
            unsplit = {label: Split.whole(split.length) for label, split in base.splits.items()}
            base = replace(base, mesh=mesh, splits=unsplit)
        base = replace(base, splits={n: evened(mesh, split) for n, split in base.splits.items()})
        yield base
        in_use = set(mesh.names)
    idle = in_use - _axes(base)
    if idle:
        axes = tuple(name for name in base.mesh.names if name in idle)
        for label in free:
            old = base.splits[label]
            if old.length > 1:
                wider = Split.balanced(base.mesh, old.axes + axes, old.length)
                yield Partition(base.rule, base.operands, base.mesh, {**base.splits, label: wider})


def _read(dim: Label | Window | Derived | None, elements: range, length: int) -> range:
    if not isinstance(dim, Window):
        return elements
    return overlap(dim.reach(elements), range(length)) or range(0)

"""The grammar of XLA's sharding text."""

from collections import Counter
from math import prod
from typing import NamedTuple

import numpy as np

from mpishard.errors import listing
from mpishard.layout.parsers.scanner import MOST_DEVICES, Scanner

_USAGE = "Write {replicated}, {maximal device=0}, {devices=[2,2]0,1,2,3} or {devices=[2,2]<=[4]}."
_NAMED_MESH = "Name the same axes yourself, as in Sharding(mesh, 'a', 'b', cuts='ceil')."
_UNSUPPORTED = {
    "manual": ("manual", "Its blocks were cut by hand: join them with from_local."),
    "unknown": ("unknown", "Take the text from a dump made after sharding propagation."),
    "unreduced": ("unreduced", "It names no reduction: write Sharding(mesh, ..., partial=axes)."),
    "mesh": ("named-mesh", _NAMED_MESH),
    "maximal_mesh": ("named-mesh", _USAGE),
}


class Tiling(NamedTuple):
    counts: list[int]
    """The number of tiles along each dimension of the array."""
    devices: list[int]
    """The holders of each tile, tile after tile. Where there is only one, the form is maximal."""


def parse_hlo(text: str, device_count: int) -> Tiling | None:
    """The tiling that the text gives `device_count` devices, or None for {replicated}."""
    scanner = Scanner(text, "XLA", _USAGE)
    within_line = _go_to_sharding(scanner)
    tiling = _sharding(scanner, device_count)
    scanner.accept(",")
    if not within_line and scanner.peek().kind != "end":
        raise scanner.unexpected("nothing after the sharding")
    return tiling


def _go_to_sharding(scanner: Scanner) -> bool:
    """Returns whether the sharding is an attribute among others, so that more text may follow."""
    keys = [
        index
        for index in scanner.find("sharding", "mhlo.sharding", '"mhlo.sharding"')
        if scanner.token(index + 1).text == "=" and scanner.token(index + 2).text[:1] in ('"', "{")
    ]
    if keys:
        scanner.cursor = scanner.only(keys, "sharding") + 2
    else:
        scanner.refuse_shardy()
        if scanner.peek().kind == "value" and scanner.peek(1).text == "=":
            scanner.cursor += 2
    if scanner.peek().kind == "string" and (keys or scanner.peek(1).kind == "end"):
        scanner.enter_string()
        scanner.refuse_shardy()
        return False
    return bool(keys)


def _sharding(scanner: Scanner, device_count: int) -> Tiling | None:
    if not scanner.accept("{"):
        advice = ""
        if scanner.find("shard.sharding", "mesh.sharding", "#mesh.shard"):
            advice = "This is MLIR's text: read it with Sharding.from_mlir."
        raise scanner.unexpected("'{', or a line that has sharding={...}", advice)
    if scanner.peek().text in ("{", "}"):
        raise scanner.error("tuple shardings are not supported", "Pass one element at a time.")
    _skip_annotations(scanner)
    tiling = None
    if scanner.accept("maximal"):
        scanner.expect("device", "=")
        tiling = Tiling([], [_device(scanner, device_count)])
    elif scanner.accept("devices"):
        tiling = _tiling(scanner, device_count)
    elif not scanner.accept("replicated"):
        _refuse_unsupported(scanner)
        raise scanner.unexpected("'replicated', 'maximal' or 'devices'")
    _skip_annotations(scanner)
    _refuse_unsupported(scanner)
    scanner.expect("}")
    return tiling


def _tiling(scanner: Scanner, device_count: int) -> Tiling:
    scanner.expect("=")
    start = scanner.peek()
    counts = _sizes(scanner, "a tile count")
    tile_count = scanner.device_count(counts, start)
    devices = (_iota if scanner.peek().text == "<" else _device_list)(scanner, tile_count)
    _skip_annotations(scanner)
    suffix = scanner.peek()
    ndim = len(counts) - _replica_dimensions(scanner)
    if ndim < 0:
        cause = f"last_tile_dims has more entries than the {len(counts)} tile counts"
        raise scanner.error(cause, "Give each entry a count at the end of devices=[...].", suffix)
    if tile_count != device_count:
        raise scanner.error(
            f"the text is for {tile_count} device{'s' * (tile_count > 1)}, "
            f"but the mesh has {device_count} ranks",
            f"Pass a mesh of {tile_count} ranks; its ranks= can pick some of the job's.",
            start,
        )
    return Tiling(counts[:ndim], devices)


def _sizes(scanner: Scanner, what: str) -> list[int]:
    sizes = scanner.bracketed(lambda: scanner.number(what, least=1))
    if not sizes:
        raise scanner.error(f"expected {what}, but the list is empty", at=scanner.peek(-1))
    return sizes


def _device(scanner: Scanner, device_count: int) -> int:
    device = scanner.number("a device")
    if device >= device_count:
        raise scanner.error(
            f"there is no device {device} among {device_count} devices",
            f"Devices number the mesh's ranks, from 0 to {device_count - 1}.",
            scanner.peek(-1),
        )
    return device


def _device_list(scanner: Scanner, tile_count: int) -> list[int]:
    start = scanner.peek()
    devices = scanner.separated(lambda: _device(scanner, tile_count), MOST_DEVICES)
    device, uses = Counter(devices).most_common(1)[0]
    advice = f"List each device from 0 to {tile_count - 1} once."
    if len(devices) != tile_count:
        cause = f"{len(devices)} devices are listed for {tile_count} tiles"
        raise scanner.error(cause, advice, start)
    if uses > 1:
        raise scanner.error(f"device {device} is listed more than once", advice, start)
    return devices


def _iota(scanner: Scanner, tile_count: int) -> list[int]:
    scanner.expect("<", "=")
    start = scanner.peek()
    sizes = _sizes(scanner, "an iota size")
    if scanner.device_count(sizes, start) != tile_count:
        raise scanner.error(
            f"the iota has {prod(sizes)} devices for {tile_count} tiles",
            "The sizes on both sides of <= must have the same product.",
            start,
        )
    grid = np.arange(tile_count).reshape(sizes)
    if scanner.peek().text == "T":
        grid = grid.transpose(_permutation(scanner, len(sizes)))
    devices: list[int] = grid.ravel().tolist()
    return devices


def _permutation(scanner: Scanner, length: int) -> list[int]:
    start = scanner.take()
    order = scanner.bracketed(lambda: scanner.number("an iota dimension"), brackets="()")
    if sorted(order) != list(range(length)):
        raise scanner.error(
            f"T({listing(order)}) is not a permutation of the iota's {length} dimensions",
            f"List each number from 0 to {length - 1} once.",
            start,
        )
    return order


def _replica_dimensions(scanner: Scanner) -> int:
    """How many of the last tile counts are copies, and not dimensions of the array."""

    def subgroup() -> None:
        _refuse_unsupported(scanner)
        if not scanner.accept("replicated"):
            raise scanner.unexpected("a subgroup type", "Write last_tile_dims={replicated}.")

    if scanner.accept("last_tile_dims"):
        scanner.expect("=")
        return len(scanner.bracketed(subgroup, brackets="{}"))
    return int(scanner.accept("last_tile_dim_replicate"))


def _skip_annotations(scanner: Scanner) -> None:
    """Step over what has no effect on placement."""
    while True:
        if scanner.accept("shard_as", "shard_like"):
            if scanner.peek().kind != "number":  # Any int64, and never used.
                raise scanner.unexpected("the number of a shard group")
            scanner.take()
        elif scanner.accept("metadata"):
            scanner.expect("=")
            scanner.skip_group("{}")
        else:
            return


def _refuse_unsupported(scanner: Scanner) -> None:
    if scanner.peek().text in _UNSUPPORTED:
        form, advice = _UNSUPPORTED[scanner.peek().text]
        raise scanner.error(f"{form} shardings are not supported", advice)

"""The grammar of MLIR's Shard dialect, and of the Mesh dialect that it was before."""

from typing import NamedTuple

from mpishard.errors import listing
from mpishard.layout.parsers.scanner import MOST_DEVICES, MOST_DIMENSIONS, Scanner, Token, shortened
from mpishard.layout.reductions import REDUCTIONS

_GRID_OPS = ("shard.grid", "mesh.mesh")
_SHARDING_OPS = ("shard.sharding", "mesh.sharding")
_AFTER_A_STATEMENT = ("}", "#mesh.shard", "<", *_GRID_OPS, *_SHARDING_OPS)
_NUMBER_LISTS = {"halo_sizes": "a halo size", "sharded_dims_offsets": "an offset"}
_GRID_USAGE = "Write a grid as in shard.grid @g(shape = 2x3)."
_SHARDING_USAGE = "Write a sharding as in shard.sharding @g split_axes = [[0], [1]]."


class Clause(NamedTuple):
    start: Token
    numbers: list[int]


def parse_grid(text: str) -> list[int]:
    """The shape of the one grid that the text declares."""
    scanner = Scanner(text, "MLIR", _GRID_USAGE)
    grids = scanner.find(*_GRID_OPS)
    if not grids:
        _refuse_other_forms(scanner, _GRID_OPS)
        raise scanner.unexpected("shard.grid or mesh.mesh")
    return _grid_shape(scanner, scanner.only(grids, "grid"))


class ShardingText:
    """The clauses of the one sharding in a text, whose axes are checked against a grid's shape."""

    def __init__(self, text: str, grid_shape: tuple[int, ...]) -> None:
        self.scanner = scanner = Scanner(text, "MLIR", _SHARDING_USAGE)
        self.partial: list[int] = []
        self.reduction = "sum"
        self.clauses: dict[str, Clause] = {}
        """halo_sizes and sharded_dims_offsets, where the text has them."""
        self._grid_shape = grid_shape
        self._used_axes: set[int] = set()

        scanner.cursor = _sharding_start(scanner)
        # As in `mesh.shard %0 to <@m, [[0]]> : ...`, and in `tensor<8xf32, #mesh.shard<...>>`.
        is_embedded = scanner.peek(-1).text in ("to", ",")
        op = scanner.take().text
        if op == "#mesh.shard":
            scanner.expect("<")
        symbol = _symbol(scanner)
        if op in _SHARDING_OPS:
            scanner.expect("split_axes", "=")
            self.split_axes = self._split_axes()
            self._clauses(op)
            _end_of_op(scanner)
        else:
            scanner.expect(",")
            self.split_axes = self._split_axes()
            if scanner.accept(","):
                self._partial()
            scanner.expect(">")
            if not is_embedded:
                _end_of_statement(scanner)
        self._check_declared_grid(symbol)

    def _split_axes(self) -> list[list[int]]:
        split_axes = self.scanner.bracketed(lambda: self.scanner.bracketed(self._axis))
        if not split_axes:
            advice = "Write [[]] for a replicated array."
            raise self.scanner.error("split_axes is empty", advice, self.scanner.peek(-2))
        return split_axes

    def _axis(self) -> int:
        scanner, start, count = self.scanner, self.scanner.peek(), len(self._grid_shape)
        axis = scanner.number("a grid axis")
        if axis >= count:
            cause = f"there is no grid axis {axis} in a mesh of shape {self._grid_shape}"
            raise scanner.error(cause, "Axes count from 0. Pass a mesh of the grid's shape.", start)
        if axis in self._used_axes:
            advice = "Each axis can appear once across split_axes and partial."
            raise scanner.error(f"grid axis {axis} is used twice", advice, start)
        self._used_axes.add(axis)
        return axis

    def _clauses(self, op: str) -> None:
        scanner = self.scanner
        seen = set()
        while (name := scanner.peek().text) in ("partial", *_NUMBER_LISTS):
            if name in seen:
                raise scanner.error(f"{name} is given twice", "Remove one of them.")
            seen.add(name)
            if name != "partial":
                self._numbers(name)
            elif op == "mesh.sharding":
                self._partial()
            else:
                raise scanner.error(f"{op} has no partial clause", "Write mesh.sharding.")

    def _numbers(self, name: str) -> None:
        scanner, start = self.scanner, self.scanner.take()
        scanner.expect("=")
        most = MOST_DEVICES + 2 * MOST_DIMENSIONS
        if numbers := scanner.bracketed(lambda: scanner.number(_NUMBER_LISTS[name]), most):
            self.clauses[name] = Clause(start, numbers)
        if len(self.clauses) > 1:
            cause = "halo_sizes and sharded_dims_offsets exclude each other"
            raise scanner.error(cause, "For both, write Sharding(..., halo=, cuts=).", start)

    def _partial(self) -> None:
        scanner = self.scanner
        scanner.expect("partial", "=")
        in_angles = scanner.accept("<")
        advice = f"Use one of {listing(REDUCTIONS)}."
        if scanner.peek().text == "generic":
            raise scanner.error("the generic reduction is not supported", advice)
        if scanner.peek().text not in REDUCTIONS:
            raise scanner.unexpected("a reduction", advice)
        self.reduction = scanner.take().text
        if in_angles:
            scanner.expect(">")
        self.partial = scanner.bracketed(self._axis)

    def _check_declared_grid(self, symbol: Token) -> None:
        scanner, name = self.scanner, shortened(symbol.text)
        grids = scanner.find(*_GRID_OPS)
        if not grids:
            return
        named = [index for index in grids if scanner.token(index + 1).text == symbol.text]
        if not named:
            advice = "Paste the sharding alone, or with its own grid."
            raise scanner.error(f"the text declares a grid, but not {name}", advice, symbol)
        shape = tuple(_grid_shape(scanner, scanner.only(named, "grid")))
        if shape != self._grid_shape:
            raise scanner.error(
                f"the grid {name} has shape {shape}, but the mesh has shape {self._grid_shape}",
                "Pass a mesh of the grid's shape, such as Mesh.from_mlir(text).",
                symbol,
            )


def _sharding_start(scanner: Scanner) -> int:
    bare_attributes = [
        index
        for index in scanner.find("<")
        if scanner.token(index + 1).kind == "symbol"
        and not scanner.token(index - 1).text.startswith("#")
    ]
    starts = sorted(scanner.find(*_SHARDING_OPS, "#mesh.shard") + bare_attributes)
    # Before a "=", the name is an attribute's key, and the sharding is its value.
    starts = [index for index in starts if scanner.token(index + 1).text != "="]
    if not starts:
        _refuse_other_forms(scanner, _SHARDING_OPS)
        advice = ""
        if scanner.find("devices", "replicated", "maximal", "mhlo.sharding"):
            advice = "This is XLA's text: read it with Sharding.from_hlo."
        raise scanner.unexpected("shard.sharding, mesh.sharding or #mesh.shard<...>", advice)
    return scanner.only(starts, "sharding")


def _refuse_other_forms(scanner: Scanner, ops: tuple[str, ...]) -> None:
    scanner.refuse_shardy()
    for index in scanner.find(*(f'"{op}"' for op in ops)):
        raise scanner.error(
            "the generic form of an op is not supported",
            "Print the module without --mlir-print-op-generic.",
            scanner.token(index),
        )


def _grid_shape(scanner: Scanner, start: int) -> list[int]:
    scanner.cursor = start + 1
    _symbol(scanner)
    scanner.expect("(", "shape", "=")
    first = scanner.peek()
    shape = scanner.separated(lambda: scanner.number("a grid size", least=1), MOST_DIMENSIONS, "x")
    scanner.expect(")")
    scanner.device_count(shape, first)
    if scanner.peek().text == "{":
        scanner.skip_group("{}")
    _end_of_statement(scanner)
    return shape


def _symbol(scanner: Scanner) -> Token:
    if scanner.peek().kind != "symbol":
        raise scanner.unexpected("the grid's name, such as @g")
    return scanner.take()


def _end_of_op(scanner: Scanner) -> None:
    if scanner.peek().text == "{":
        scanner.skip_group("{}")
    if scanner.accept(":"):
        if not scanner.accept("!shard.sharding", "!mesh.sharding"):
            raise scanner.unexpected("the type !shard.sharding or !mesh.sharding")
    elif scanner.peek().text not in ("", "loc", *_GRID_OPS):
        # With no type to end the op, even the next line could be a misspelt clause.
        raise scanner.unexpected("partial, halo_sizes, sharded_dims_offsets or ': !shard.sharding'")
    _end_of_statement(scanner)


def _end_of_statement(scanner: Scanner) -> None:
    """Other lines of a dump are none of our business, but the rest of this one is."""
    if scanner.accept("loc"):
        scanner.skip_group("()")
    after = scanner.peek()
    starts_another = after.kind == "value" or after.text in _AFTER_A_STATEMENT
    if after.text in ("partial", *_NUMBER_LISTS) or not (starts_another or scanner.at_new_line()):
        raise scanner.unexpected("the end of the statement")

"""Changes a program's imports of NumPy and what makes its arrays grow, but none of its lines."""

from __future__ import annotations

import ast
import builtins
import sys
from types import CodeType
from typing import Any, TypeVar

from mpishard.numpy import growing

Node = TypeVar("Node", bound=ast.AST)

_OURS = ("numpy", "numpy.random")
_COMPILERS = {"numba", "cython", "pythran", "taichi"}
"""They read a function's code, and know only the real NumPy."""
_HELPERS = {
    f"__mpishard_{each.__name__}__": each
    for each in (growing.growing, growing.watched, growing.matmul)
}


def compiled(source: bytes, path: str) -> CodeType:
    tree = ast.parse(source, path)
    imported = {
        alias.name
        for node in ast.walk(tree)
        if isinstance(node, ast.Import)
        for alias in node.names
    }
    imported |= {node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    if _COMPILERS.isdisjoint(name.partition(".")[0] for name in imported):
        _install_helpers()
        tree = ast.fix_missing_locations(_Imports().visit(_Growth().visit(tree)))
    return compile(tree, path, "exec", dont_inherit=True)


def rewrite_notebook_cells() -> None:
    if shell := (ipython := sys.modules.get("IPython")) and ipython.get_ipython():
        _install_helpers()
        shell.ast_transformers.append(_Growth())


def _install_helpers() -> None:
    vars(builtins).update(_HELPERS)
    growing.Growing.sees_new_axes = True


class _Imports(ast.NodeTransformer):
    def visit_Import(self, node: ast.Import) -> Any:
        """It stays, since it may load a part such as `numpy.ma`, and its names are bound anew."""
        names = [
            ast.alias(f"mpishard.{alias.name}", alias.asname)
            if alias.asname
            else ast.alias("mpishard.numpy", "numpy")
            for alias in node.names
            if (alias.name in _OURS if alias.asname else alias.name.partition(".")[0] == "numpy")
        ]
        return [node, ast.copy_location(ast.Import(names), node)] if names else node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        if node.module in _OURS and not node.level:
            node.module = f"mpishard.{node.module}"
        return node


class _Growth(ast.NodeTransformer):
    """NumPy tells nobody that a plain array has got a new axis, so the program does."""

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        entries = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        adds_axis = any(
            _name_of(each) == "newaxis" or getattr(each, "value", 0) is None for each in entries
        )
        return (
            _through("growing", node, node)
            if adds_axis and isinstance(node.ctx, ast.Load)
            else node
        )

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        name = _name_of(node.func) if isinstance(node.func, ast.Attribute) else None
        if name == "outer" and node.args and not isinstance(node.args[0], ast.Starred):
            node.args[0] = _through("watched", node.args[0], node.args[0])
        keeps_axes = any(keyword.arg == "keepdims" for keyword in node.keywords)
        return _through("growing", node, node) if name == "reshape" or keeps_axes else node

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        return (
            _through("matmul", node, node.left, node.right)
            if isinstance(node.op, ast.MatMult)
            else node
        )

    def visit_Compare(self, node: ast.Compare) -> Any:
        """`type(x) is np.ndarray` could not hold for small and large arrays alike, but `==` does."""
        self.generic_visit(node)
        if len(node.ops) == 1 and _name_of(node.comparators[0]) == "ndarray":
            node.ops = [
                {ast.Is: ast.Eq(), ast.IsNot: ast.NotEq()}.get(type(node.ops[0]), node.ops[0])
            ]
        return node

    def generic_visit(self, node: Node) -> Node:
        """Annotations may be kept as text."""
        kept = {
            name: getattr(node, name) for name in ("annotation", "returns") if hasattr(node, name)
        }
        vars(node).update(dict.fromkeys(kept))
        super().generic_visit(node)
        vars(node).update(kept)
        return node


def _name_of(node: ast.expr) -> str | None:
    return getattr(node, "attr", getattr(node, "id", None))


def _through(helper: str, place: ast.expr, *arguments: ast.expr) -> ast.expr:
    name = ast.copy_location(ast.Name(f"__mpishard_{helper}__", ast.Load()), place)
    return ast.copy_location(ast.Call(name, list(arguments), []), place)

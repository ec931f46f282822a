"""What the surface can pass to a primitive has a name, for saved programs and for the service.

tests/arrays/conftest.py checks the same of every call that the surface's tests make.
"""

import ast
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

import numpy as np
import pytest
import xarray  # noqa: F401  # Our parts for it expect to be loaded by its import.
from support.differential import assert_matches
from support.versions import needs_numpy

import mpishard as ms
from mpishard import arrays, graph, ops, storage
from mpishard.arrays.core.elementwise import elementwise, update
from mpishard.ops.core import Primitive
from mpishard.ops.loops.scalar import FUNCTIONS, NUMPY_OPTIONS, scalar_op

LEFT_OUT = {
    "calls a Python function": "callback shard_map",
    "reads or writes a file": """load save describe_load file_info checkpoint_agree checkpoint_begin
        checkpoint_commit checkpoint_discard checkpoint_find checkpoint_open checkpoint_prune
        checkpoint_requested checkpoint_requeue describe_dataset save_dataset""",
    "needs a generator": "draw entropy numpy_draw seek_generator tell_generator",
    "makes or trusts a sparse matrix's indices": "sparse_assemble sparse_coordinates sparse_product",
    "is refused or replaced while jit traces": "gather item mask_offsets start_halo",
    "is made by a pass, after a program is saved": "combine fused move_constants termwise",
}


def modules(package):
    found = walk_packages(package.__path__, f"{package.__name__}.")
    # The kernels' back ends define no primitive.
    return [import_module(each.name) for each in found if ".codegen" not in each.name]


def test_every_primitive_can_be_saved_or_has_a_reason_not_to():
    floors = [module for floor in (ops, arrays, graph, storage) for module in modules(floor)]
    members = [each for module in floors for each in vars(module).values()]
    left_out = {
        each.name for each in members if isinstance(each, Primitive) and each.scope != "program"
    }
    assert left_out == set(" ".join(LEFT_OUT.values()).split())


def element_calls():
    """For each call of `elementwise` or `update`: its module, the function's node, the keywords."""
    for module in modules(arrays):
        for node in ast.walk(ast.parse(Path(module.__file__).read_bytes())):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                called = vars(module).get(node.func.id)
                if called is elementwise or called is update:
                    yield module, node.args[called is update], node.keywords


def test_every_function_and_option_that_the_surface_spells_out_has_a_name():
    functions, options = set(), set()
    for module, function, keywords in element_calls():
        options |= {each.arg for each in keywords}
        either = type(function) is ast.IfExp
        for node in [function.body, function.orelse] if either else [function]:
            first, *attributes = ast.unparse(node).split(".")
            if first in vars(module):  # Else it is a local variable.
                found = vars(module)[first]
                functions.add(getattr(found, *attributes) if attributes else found)
    assert len(functions) > 30
    assert not functions - set(FUNCTIONS.values())
    assert (
        not options
        - {None, "where"}
        - NUMPY_OPTIONS.union(*(scalar_op(f).options for f in functions))
    )


@pytest.mark.spmd(2, algorithms=[""], real=False)
@pytest.mark.parametrize("arguments", [(), ("a",), pytest.param((2,), marks=needs_numpy("2.3.0"))])
def test_each_function_of_strings_that_runs_can_be_saved(arguments):
    """Most are not in our table: they call a ufunc, which may have no public name."""
    words = np.array([" ab", "ba ", "cab"])
    x, working = ms.shard(words), []
    for function in (getattr(np.strings, name) for name in np.strings.__all__):
        try:
            function(x, *arguments)
        except (TypeError, ValueError):
            continue
        working.append(function)

    def each_on(a):
        return [function(a, *arguments) for function in working]

    assert working
    program = ms.Program.from_json(ms.jit(each_on).lower(x).to_json())
    assert_matches(program(x), each_on(words))

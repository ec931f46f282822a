import pickle

import numpy as np
import pytest

import mpishard as ms
from mpishard.layout.mesh import filled_in


def test_a_description_needs_no_ranks():
    mesh = ms.Mesh((64, 64), ("x", "y"))
    assert (mesh.shape, mesh.names, mesh.size) == ((64, 64), ("x", "y"), 4096)
    assert repr(mesh) == "Mesh((64, 64), ('x', 'y'))"
    with pytest.raises(AttributeError, match="make_mesh"):
        _ = mesh.coords


def test_meshes_are_values():
    mesh = ms.Mesh((2, 2), ("x", "y"))
    assert {mesh} == {ms.Mesh([2, 2], ["x", "y"], ranks=np.arange(4).reshape(2, 2))}
    assert mesh != ms.Mesh((2, 2), ("x", "y"), ranks=[0, 2, 1, 3])
    assert pickle.loads(pickle.dumps(mesh)) == mesh
    assert ms.Mesh(4, "row") == ms.Mesh((4,), ("row",))


@pytest.mark.parametrize(
    ("shape", "count", "wanted"),
    [
        ((-1, -1), 6, (3, 2)),
        ((-1, -1), 7, (7, 1)),
        ((-1, -1), 72, (9, 8)),
        ((-1, -1, -1), 12, (3, 2, 2)),
        ((-1, -1, -1), 4096, (16, 16, 16)),
        ((-1, 2, -1), 24, (4, 2, 3)),
        ((-1, -1), 1, (1, 1)),
    ],
)
def test_wildcards_are_filled_evenly_larger_first(shape, count, wanted):
    assert filled_in(shape, count) == wanted


@pytest.mark.parametrize(
    ("shape", "names", "ranks", "message"),
    [
        ((2, 2), ("x", "x"), None, "'x' is named more than once"),
        ((2, 2), ("x",), None, "needs 2 axis names"),
        ((2, 2), "xy", None, "needs 2 axis names"),
        ((2,), (0,), None, "non-empty string"),
        ((2, -1), ("x", "y"), None, "only make_mesh fills in -1"),
        ((0,), ("x",), None, "at least 1"),
        ((2.0,), ("x",), None, "whole number"),
        ((2,), ("x",), [1, 1], "2 different ranks"),
        ((2,), ("x",), [0, 1, 2], "2 different ranks"),
        ((2,), ("x",), [0, -1], "at least 0"),
    ],
)
def test_bad_meshes(shape, names, ranks, message):
    with pytest.raises(ms.ShardingError, match=message):
        ms.Mesh(shape, names, ranks=ranks)

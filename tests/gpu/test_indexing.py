import numpy as np
import pytest
from support.differential import assert_matches

import mpishard as ms


def program(x, i):
    x[i] = np.arange(60.0).reshape(12, 5)
    x[[0, 0, 4], [1, 1, 2]] = [1, 2, 3]
    x[x > 50] = -1
    x[x < 9] *= 2
    np.add.at(x, (i, i % 5), 1.0)
    np.subtract.at(x[0], i % 5, x[i, 1])
    np.fill_diagonal(x, 7)
    return (
        *(x, x[i], x[:, [4, 0]], x[0][i % 5], x[x[:, 0] > 7], np.nonzero(x), np.tril(x, 1)),
        *(np.take(x, i), np.take_along_axis(x, i[:6, None] % 5, 1), np.choose(i % 2, [i, 3])),
        np.ravel_multi_index((i, 2), (6, 5), mode="wrap"),
    )


@pytest.mark.spmd(1, 4, algorithms=[""])
def test_indexing(cupy):
    mesh = ms.make_mesh((-1, -1), ("x", "y"), device="cuda")
    a, elements = np.arange(30.0).reshape(6, 5), np.arange(12) * 5 % 9 - 4
    x = ms.shard(a, ms.Sharding(mesh, "x", "y"))
    i = ms.shard(elements, ms.Sharding(mesh, ("x", "y")))
    for found, wanted in zip(program(x, i), program(a, elements), strict=True):
        found = np.stack(found) if isinstance(found, tuple) else found
        assert_matches(found.gather(), np.asarray(wanted))
    with pytest.raises(IndexError):
        x[i + 3]
    with pytest.raises(TypeError, match="CuPy"):
        np.multiply.at(x, i, 2.0)

import numpy as np
import pytest

import mpishard as ms

ELEMENTS = np.arange(700.0).reshape(7, 100)


@pytest.mark.spmd(3, algorithms=[""])
@pytest.mark.parametrize("after", ["cpu", "cuda"])
@pytest.mark.parametrize("before", ["cpu", "cuda"])
def test_checkpoints_pass_between_host_and_device(cupy, folder, before, after):
    old, new = (ms.make_mesh((-1,), ("x",), device=each) for each in (before, after))
    names = ELEMENTS.astype("U5")
    state = {"u": ms.shard(ELEMENTS, ms.Sharding(old, "x", halo=1)), "k": cupy.asarray(ELEMENTS)}
    ms.Checkpoints(folder).save(1, state | {"names": names})
    _, found = ms.Checkpoints(folder).restore({"u": ms.Sharding(new, None, "x")})
    assert found["u"].mesh.device == after
    np.testing.assert_array_equal(found["u"].gather(), ELEMENTS, strict=True)
    np.testing.assert_array_equal(found["names"], names, strict=True)
    assert type(found["k"]) is (cupy.ndarray if after == "cuda" else np.ndarray)
    assert found["k"].tolist() == ELEMENTS.tolist()

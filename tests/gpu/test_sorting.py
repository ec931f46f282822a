from itertools import chain

import numpy as np
import pytest
from support.differential import assert_matches

import mpishard as ms
from mpishard.arrays.numpy import searching


@pytest.mark.spmd(3, algorithms=[""], real=False)
def test_order_on_the_device_is_numpys(ranks, cupy, monkeypatch):
    monkeypatch.setattr(searching, "TRAVELS_UP_TO", 80)
    rows = ms.Sharding(ms.make_mesh((-1,), ("x",), device="cuda"), "x")
    a = np.random.default_rng(0).integers(9, size=(20, 2)) / 2

    def program(x):
        table = np.sort(x, axis=None)
        yield table, np.sort(x, axis=1), np.argsort(x, axis=0, kind="stable")
        yield np.median(x), np.nanmedian(x, axis=1), np.quantile(x, [0.25, 0.5], axis=0)
        yield np.searchsorted(table, x), np.searchsorted(table, 2), np.digitize(x, [1, 3])
        yield np.isin(x, x[:9] * 2), np.isin(x, [1, 2])
        yield np.interp(x, table + 0.25, table), np.interp(x, [0, 4], [1, 3])
        yield np.unique_all(x)

    for found, wanted in zip(chain(*program(ms.shard(a, rows))), chain(*program(a)), strict=True):
        assert_matches(found.gather() if np.ndim(wanted) else found, wanted)

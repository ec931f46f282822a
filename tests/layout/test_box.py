import numpy as np
from support import draw

from mpishard.layout.box import index_of, stretch, whole


def test_stretches_follow_c_order():
    rng = np.random.default_rng(0)
    for _ in range(300):
        shape = draw.shape(rng, least=1)
        a = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        box = tuple(elements[:: draw.pick(rng, [1, -1])] for elements in whole(shape))
        start, stop = sorted(rng.integers(0, a.size + 1, 2).tolist())
        parts = list(stretch(box, start, stop))
        assert len(parts) <= max(1, 2 * len(shape) - 1)
        found = [element for part in parts for element in a[index_of(part)].flat]
        assert found == list(a[index_of(box)].flat)[start:stop]

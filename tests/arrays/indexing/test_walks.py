"""Loops whose every step has a new position or a new shape."""

import numpy as np
import pytest
from support import draw
from support.differential import check, scattered

import mpishard as ms
from mpishard.layout.slicing import sliced
from mpishard.ops.core.fingerprints import fingerprint
from mpishard.ops.loops import elementwise
from mpishard.ops.shape import views
from mpishard.planner.planning import plan, travelling_step

pytestmark = pytest.mark.spmd


def elements(a):
    for j in range(len(a)):
        a[j, j] = a[j, j] + a[-1 - j, j]
    return [a[j, 0] for j in range(len(a))]


def rows_and_columns(a):
    for j in range(1, len(a)):
        a[j] = a[j] - 0.5 * a[j - 1]
        a[::-1, j] = a[:, j] - 0.5 * a[:, j - 1]


def products(a):
    return [(a[j, :j] @ a[:j, j], a[j:, :j] @ a[j, :j], a[j, :j].sum()) for j in range(len(a))]


def lu(a):
    a += 4 * np.eye(len(a))
    for k in range(len(a)):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


def planes(a):
    for j in range(1, min(a.shape)):
        a[:, j, j:] += a[:, j - 1, j:] * a[j, j, j]
        a[j, None, :j, -j] = 2 - a[None, j - 1, :j, j]


@pytest.mark.parametrize("walk", [elements, rows_and_columns, products, lu, planes])
def test_a_walk_gives_what_numpy_gives(walk):
    rng = np.random.default_rng(0)
    for length in (2, 5, 7):
        shape = (length, 4, 5) if walk is planes else (length, length)
        check(rng, walk, rng.random(shape), rtol=1e-12)


def test_slices_of_one_family_keep_their_own_fingerprints():
    x = ms.zeros((12, 4))
    indices = [(j, range(4)) for j in range(12)] + [(range(j, 12), 0) for j in range(12)]
    marks = set()
    for index in indices:
        found = views.slice_p.run((x._value,), {"index": index})
        identity = views.slice_p.identity([x._value.spec], {"index": index})
        assert found.fingerprint == hash((identity, (fingerprint(x._value),)))
        assert found.spec == sliced(x._value.spec, index)
        marks.add(found.fingerprint)
    assert len(marks) == len(indices)


def test_a_walk_over_elements_shares_its_frames():
    x = ms.zeros((64, 64))
    assert len({id(x[j, j, ...]._value.frame) for j in range(64)}) == ms.rank_count()


def test_operands_that_lie_alike_need_no_partition_and_would_get_no_steps():
    rng = np.random.default_rng(1)
    for _ in range(10):
        spec = scattered(rng, np.zeros(draw.shape(rng)))._value.spec
        found = elementwise.elementwise_p.planner(spec, spec, function=np.add)
        assert callable(found.divided)
        assert not found.partition.steps
        assert found.partition.result(0).layout.same_as(spec.layout.without_halo())


def test_an_operand_travels_just_if_its_schedule_receives_something():
    rng = np.random.default_rng(2)
    for _ in range(30):
        a = np.zeros(draw.shape(rng))
        source, target = (scattered(rng, a)._value.spec for _ in range(2))
        target = target._replace(sharding=target.sharding._replace(halo=0))
        travels = plan(*source, target.sharding).cost.total_bytes > 0
        assert (travelling_step(source, target) is not None) == travels

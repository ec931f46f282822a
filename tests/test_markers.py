"""The options of the `spmd` marker. If one were ignored, the other tests would still pass."""

import pytest

from mpishard.executor.context import current
from mpishard.executor.transport.threads import ThreadTransport


@pytest.mark.spmd(2, algorithms=["native", "", "pipelined"])
def test_the_algorithm_is_the_one_asked_for(algorithm):
    assert current().world.algorithm == (algorithm or None)


@pytest.mark.spmd(algorithms=[""], real=False)
def test_a_test_may_stay_in_simulate():
    assert isinstance(current().world.transport, ThreadTransport)

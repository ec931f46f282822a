"""Whatever these tests make the surface plan must also fit into a saved program, or a message."""

import numpy as np
import pytest

from mpishard.graph.serialization.admission import Unsaveable, check_names
from mpishard.graph.serialization.values import Writer
from mpishard.ops.core.primitive import Prepared


@pytest.fixture(autouse=True)
def parameters_are_in_the_vocabulary(monkeypatch):
    planned, routine = [], Prepared.routine

    def recorded(primitive, operands, parameters):
        found = routine(primitive, operands, parameters)
        planned.append(parameters)
        return found

    monkeypatch.setattr(Prepared, "routine", recorded)
    yield
    writer, missing = Writer("cpu"), set()
    for parameters in planned:
        try:
            check_names(parameters)
            # A ufunc may be the user's. test_vocabulary.py sees to NumPy's.
            writer.value([each for each in parameters.values() if type(each) is not np.ufunc])
        except Unsaveable as error:
            missing.add(str(error))
    assert not missing, "Add these to mpishard/graph/serialization/vocabulary.py."

"""Whatever these tests make the surface plan must also fit into a saved program, or a message."""

import numpy as np
import pytest

from mpishard.graph.serialization.admission import Unsaveable
from mpishard.graph.serialization.values import Writer
from mpishard.ops.core import Primitive, spec_of


@pytest.fixture(autouse=True)
def parameters_are_in_the_vocabulary(monkeypatch):
    planned, routine = [], Primitive.routine

    def recorded(primitive, operands, parameters):
        found = routine(primitive, operands, parameters)
        if primitive.scope == "program":
            planned.append((primitive, list(map(spec_of, operands)), parameters))
        return found

    monkeypatch.setattr(Primitive, "routine", recorded)
    yield
    writer, missing = Writer("cpu"), set()
    for primitive, specs, parameters in planned:
        try:
            assert primitive.own_operands or not primitive.refusal(*specs, **parameters)
            # A ufunc may be the user's. test_vocabulary.py sees to NumPy's.
            writer.value([each for each in parameters.values() if type(each) is not np.ufunc])
        except Unsaveable as error:
            missing.add(str(error))
    assert not missing, "Name these with @composite or @record."

"""For tests of what differs between the supported versions of NumPy."""

import numpy as np
import pytest


def has_numpy(version):
    return np.lib.NumpyVersion(np.__version__) >= version


def needs_numpy(version):
    return pytest.mark.skipif(not has_numpy(version), reason=f"new in NumPy {version}")


def calls_deprecated(start):
    """For a test that makes such calls on purpose: they must work for as long as NumPy's do."""
    return pytest.mark.filterwarnings(f"ignore:{start}:DeprecationWarning")


mixes_times_and_integers = calls_deprecated("The 'generic' unit")

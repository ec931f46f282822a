"""Reports the floating-point errors of compiled loops through NumPy."""

import numpy as np

from mpishard.ops.loops.terms import Fault


def report(faults: int) -> None:
    """Commits each fault again in NumPy, which then does what `errstate` says."""
    if not faults:
        return
    if faults & Fault.DIVIDE:
        np.divide(1.0, 0.0)
    if faults & Fault.OVERFLOW:
        np.multiply(1e308, 10.0)
    if faults & Fault.INVALID:
        np.divide(0.0, 0.0)


def need_numpy() -> bool:
    """Whether an error must come before anything is stored, and name the function that met it."""
    errstate = np.geterr()
    return errstate["under"] != "ignore" or not {*errstate.values()} <= {"ignore", "warn"}

"""What NumPy says a rank should hold."""

import functools

import numpy as np

from support import device


def assert_same(found, wanted):
    found, wanted = device.seen(found), device.seen(wanted)
    assert isinstance(found, np.ndarray)
    np.testing.assert_array_equal(found, wanted, strict=True)


def assert_holds(x, whole):
    assert (x.shape, x.dtype) == (whole.shape, whole.dtype)
    assert x.index == x.sharding.index(x.shape, x.mesh.rank)
    if x.mesh.coords is None:
        assert x.local.size == 0
    else:
        assert_same(x.local, whole[(*x.index, ...)])


def owned(sharding, shape, rank):
    mask = np.zeros(shape, bool)
    mask[(*sharding.index(shape, rank), ...)] = rank in sharding.mesh.ranks
    return mask


UNTOUCHED, CONSTANT = -1, -2


def shown_elements(sharding, shape, rank, modes):
    """For each element of a rank's window, the flat index of the one that `numpy.pad` shows there."""
    halo = sharding._layout(shape).halo
    elements = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    for dim in sorted(range(len(shape)), key=lambda dim: modes[dim] is None):
        widths = [pair if d == dim else (0, 0) for d, pair in enumerate(halo)]
        if modes[dim] in (None, "constant"):
            elements = np.pad(
                elements, widths, constant_values=CONSTANT if modes[dim] else UNTOUCHED
            )
        else:
            elements = np.pad(elements, widths, modes[dim])
    index = sharding.index(shape, rank)
    return elements[(*(slice(s.start, s.stop + sum(pair)) for s, pair in zip(index, halo)), ...)]


UFUNCS = {
    "sum": np.add,
    "product": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
}


def reduced(reduction, terms):
    if reduction == "average":
        return np.asarray(np.mean(terms, axis=0), terms[0].dtype)
    return np.asarray(functools.reduce(UFUNCS[reduction], terms), terms[0].dtype)


def assert_close(found, wanted):
    """Equal, but for the rounding of floats."""
    found = device.seen(found)
    if wanted.dtype.kind in "fc":
        np.testing.assert_allclose(found, wanted, rtol=8 * np.finfo(wanted.dtype).eps, strict=True)
    else:
        assert_same(found, wanted)

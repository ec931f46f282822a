"""The rows of the table: their inputs, and the plain NumPy that says what is right."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


def columns(x):
    """Only the layout changes."""
    return x


def jacobi(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
    return u


def chain(a, b):
    return ((a - b) * (a + 2) + b * b).sum()


def softmax(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def standardise(x):
    return (x - x.mean(0)) / x.std(0)


def lookup(x, indices):
    return x[indices]


class Row(NamedTuple):
    title: str
    function: Callable
    """Each contestant has a function of this name, which takes the same arguments."""
    shape: tuple[int, ...]
    quick_shape: tuple[int, ...]
    arrays: int = 1
    steps: int = 0

    def arguments(self, shape):
        rng = np.random.default_rng(0)
        arrays = [rng.random(shape) for _ in range(self.arrays)]
        if self.function is lookup:
            return [*arrays, rng.integers(shape[0], size=shape)]
        return [*arrays, self.steps] if self.steps else arrays

    def second_result(self, shape):
        """Of two calls in a row, which also shows whether a call spoils what the next one needs."""
        arguments = self.arguments(shape)
        self.function(*arguments)
        return self.function(*arguments)


ROWS = {
    "columns": Row("rows to columns", columns, (4096, 4096), (512, 512)),
    "step": Row("one Jacobi step", jacobi, (4096, 4096), (512, 512), steps=1),
    "steps": Row("16 Jacobi steps", jacobi, (4096, 4096), (512, 512), steps=16),
    "small": Row("1,000 Jacobi steps", jacobi, (128, 128), (32, 32), steps=1000),
    "chain": Row("a chain of arithmetic and its sum", chain, (4096, 4096), (512, 512), arrays=2),
    "softmax": Row("softmax of rows", softmax, (32768, 512), (512, 512)),
    "standardise": Row("standardising columns", standardise, (1_000_000, 32), (8192, 32)),
    "matmul": Row("matmul", np.matmul, (2048, 2048), (256, 256), arrays=2),
    "rfftn": Row("rfftn", np.fft.rfftn, (256, 256, 256), (64, 64, 64)),
    "sort": Row("sort", np.sort, (1 << 22,), (1 << 16,)),
    "lookup": Row("a lookup at random indices", lookup, (1 << 22,), (1 << 16,)),
}

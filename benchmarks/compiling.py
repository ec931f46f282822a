"""Times what jit itself costs: a cached call, and compiling with and without the disk's cache."""

import os
import subprocess
import sys
from functools import partial
from tempfile import TemporaryDirectory
from time import perf_counter
from timeit import repeat

import numpy as np

import mpishard as ms
from mpishard.graph.trace.calls import traced
from mpishard.planner.units import time_text

SIDE = 512


def one_loop(x, y, operations):
    for turn in range(operations // 4):
        x = abs(x * (0.5 + turn / operations) - y) / 3
    return x


def short_loops(x, y, operations):
    """Each loop differs, and needs the sum that the one before it has made."""
    functions = (np.add, np.subtract, np.multiply)
    for turn in range(operations // 10):
        x = x / x.sum()
        for digit in np.base_repr(turn, 3).zfill(4):
            x = abs(functions[int(digit)](x, y))
    return x


STEPS = {"one loop": one_loop, "short loops": short_loops}


def ones(side):
    return ms.ones((side, side), sharding=ms.Sharding(ms.make_mesh((-1,), ("x",)), "x"))


def first_call(name, operations):
    """Beyond the time of a later call."""
    x, y = ones(SIDE), 0.7 * ones(SIDE)
    start = perf_counter()
    step = ms.jit(partial(STEPS[name], operations=operations))
    step(x, y)
    middle = perf_counter()
    step(x, y)
    return 2 * middle - start - perf_counter()


def first_loops():
    """The first loop of a process, with the compiler's import; and the slowest of the next three."""
    x, y, times = ones(SIDE), 0.7 * ones(SIDE), []
    for function in (
        lambda x, y: (x - y) * (x + 2) + y * y,
        lambda x, y: x * np.exp(-y) + np.log(x) * np.tanh(x - y),
        lambda x, y: (x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2]) / 4 - y[1:-1, 1:-1],
        lambda x, y: abs(x * y - 1).sum(),
    ):
        step = partial(ms.jit(function), x, y)
        first, second = repeat(step, number=1, repeat=2)
        times.append(first - second)
    return times[0], max(times[1:])


def in_a_new_process(cache, name, operations):
    environment = os.environ | {"MPISHARD_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, __file__, name, str(operations)]
    printed = subprocess.check_output(command, env=environment, timeout=300)
    return [time_text(float(each)) for each in printed.split()]


def cached_call():
    """On so few elements that the kernel's own work does not count."""
    x, y, step = ones(8), ones(8), ms.jit(lambda x, y: x * y + x)
    return min(repeat(lambda: step(x, y), number=1000, repeat=9)) / 1000


def traced_call():
    """The time to write one addition down."""
    x, count = ones(8), 500

    def additions(x):
        for _ in range(count):
            x = x + x
        return x

    return min(repeat(lambda: traced(additions, [x]), number=1, repeat=9)) / count


def recorded_call():
    """What each of a Jacobi step's ten operations adds, beside the cached and the plain call."""
    u, settings = ones(16), {"weight": 0.25}

    def step(u, weight):
        u[1:-1, 1:-1] = weight * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])

    cached, recorded = ms.jit(step), ms.jit(lambda u: step(u, settings["weight"]))
    calls = (lambda: recorded(u), lambda: cached(u, 0.25), lambda: step(u, 0.25))
    rounds = [[repeat(call, number=200, repeat=1)[0] / 200 for call in calls] for _ in range(15)]
    ours, *others = map(min, zip(*rounds))
    return [time_text(max(ours - each, 0) / 10) for each in others]


def main():
    first, further = in_a_new_process("0", "first loops", 0)
    print(f"the first loop: {first} (at most 250 ms); a further one: {further} (at most 60 ms)")
    for name in STEPS:
        for operations, limits in ((200, (" (at most 5 s)", " (at most 1 s)")), (400, ("", ""))):
            with TemporaryDirectory() as cache:
                cold, warm = (
                    in_a_new_process(cache, name, operations)[0] + each for each in limits
                )
            print(f"compiling {operations} operations, {name}: {cold}; from the disk: {warm}")
    print(f"a cached call, with its kernel: {time_text(cached_call())} (at most 20 us without)")
    print(
        "recording a call: {} over the cached step, {} over the plain one".format(*recorded_call())
    )
    print(f"tracing a call: {time_text(traced_call())} (at most 30 us)")


if __name__ == "__main__":
    if "first loops" in sys.argv:
        print(*first_loops())
    elif sys.argv[1:]:
        print(first_call(sys.argv[1], int(sys.argv[2])))
    else:
        main()

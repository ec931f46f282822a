"""Times a service of 2 ranks: round trips, a large operation beside a job's, and idle ranks."""

import os
import statistics
import subprocess
import sys
import time

import numpy as np
import psutil

import mpishard as ms
from mpishard.launch.launcher import launch
from mpishard.planner.units import time_text

TURNS = 7


def median_seconds(action, repeats):
    samples = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        ms.barrier()
        samples.append(time.perf_counter() - began)
    return statistics.median(samples)


def large_seconds():
    x = ms.random.default_rng(0).random((4096, 4096))
    return median_seconds(lambda: np.fft.rfft2(x), 7)


def in_a_job():
    job = launch(2, [__file__, "job"])
    printed = subprocess.check_output(job.command, env=os.environ | job.environment, timeout=300)
    return float(printed)


def main():
    with ms.connect(ranks=2):
        x, step = ms.ones((64, 64)), ms.jit(lambda u: u * u + 1)
        small = {
            "a + b": lambda: x + x,
            "a.sum()": x.sum,
            "a[3, 4]": lambda: x[3, 4],
            "a compiled call": lambda: step(x),
        }
        for name, action in small.items():
            print(f"{name}, 64²: {time_text(median_seconds(action, 2000))} (target 0.5 ms)")
        ratio = statistics.median(large_seconds() / in_a_job() for _ in range(TURNS))
        print(f"rfft2, 4096²: {ratio:.2f} of its time under mpiexec (target 1.05)")
        started = psutil.Process().children(recursive=True)
        before = [sum(each.cpu_times()[:2]) for each in started]
        time.sleep(5)
        most = max(sum(each.cpu_times()[:2]) - old for each, old in zip(started, before))
        print(f"the busiest idle rank: {most / 5:.1%} of a core (target 2%)")


if sys.argv[1:] == ["job"]:
    ms.print(large_seconds())
else:
    main()

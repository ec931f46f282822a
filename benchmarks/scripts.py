"""Times the plain NumPy scripts in programs/ under `mpishard run --numpy`, beside `python`."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

PROGRAMS = Path(__file__).with_name("programs")
SIZES = tomllib.loads((PROGRAMS / "sizes.toml").read_text())
TARGETS = {"large": (0.35, 5), "small": (1.3, 3), "long": (0.35, 0.5)}
"""The geometric mean and the worst ratio. The long runs count the whole process, with a cold cache."""
WARM = """
import importlib.util, sys, time
name = sys.argv.pop(1)
sys.path.insert(0, {folder!r})
for _ in range(3):
    spec = importlib.util.find_spec(name)
    code, start = spec.loader.get_code(name), time.perf_counter()
    exec(code, {{"__name__": "__main__"}})
    seconds = time.perf_counter() - start
print(seconds)
"""
NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")


def timed(start, name, size, folder):
    """The seconds, and the numbers that it prints."""
    script = [PROGRAMS / f"{name}.py"] if size == "long" else [folder / "warm.py", name]
    command = list(map(str, [*start, *script, *SIZES[name][size]]))
    with tempfile.TemporaryDirectory() as cache:
        settings, began = os.environ | {"MPISHARD_CACHE_DIR": cache}, time.perf_counter()
        printed = subprocess.run(
            command, env=settings, check=True, stdout=subprocess.PIPE, text=True
        )
    numbers = list(map(float, NUMBER.findall(printed.stdout)))
    return time.perf_counter() - began if size == "long" else numbers.pop(), numbers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(SIZES)}; by default, all")
    parser.add_argument("--sizes", nargs="+", choices=list(TARGETS), default=list(TARGETS))
    parser.add_argument("--rounds", type=int, default=1)
    options, folder = parser.parse_args(), tempfile.TemporaryDirectory()
    Path(folder.name, "warm.py").write_text(WARM.format(folder=str(PROGRAMS)))
    starts = [sys.executable], [sys.executable, "-m", "mpishard", "run", "-n", 2, "--numpy"]
    for size in options.sizes:
        ratios = []
        for name in (name for name in options.names or SIZES if size in SIZES[name]):
            runs = [
                [timed(start, name, size, Path(folder.name)) for start in starts]
                for _ in range(options.rounds)
            ]
            np.testing.assert_allclose(runs[0][1][1], runs[0][0][1], rtol=2e-5, err_msg=name)
            plain, ours = (median(seconds for seconds, _ in side) for side in zip(*runs))
            ratios.append(ours / plain)
            print(f"{size:6}{name:20}{plain:7.2f} s{ours:7.2f} s{ratios[-1]:7.2f}", flush=True)
        if ratios:
            (mean, worst), found = TARGETS[size], (geometric_mean(ratios), max(ratios))
            missed = " MISSED" * (found[0] > mean or found[1] > worst)
            print(
                f"{size}: mean {found[0]:.2f} (at most {mean}), "
                f"worst {found[1]:.2f} (at most {worst}){missed}"
            )


if __name__ == "__main__":
    main()

"""Lets a real landscape weather for a while, and draws it before and after. It is plain NumPy.

python examples/erosion.py [heights.npy]
mpishard run -n 4 --numpy examples/erosion.py [heights.npy]
"""

import sys
import time
from pathlib import Path

import numpy as np
from matplotlib.cbook import get_sample_data
from matplotlib.figure import Figure

STEPS, STEEPEST, POINTS = 400, 8.0, 2_000_000

if len(sys.argv) > 1:
    heights = np.load(sys.argv[1])
else:  # The Jacksboro fault, Tennessee.
    heights = get_sample_data("jacksboro_fault_dem.npz")["elevation"]
if heights.ndim != 2 or min(heights.shape) < 2 or heights.dtype.kind not in "iuf":
    sys.exit(f"This needs a 2-D array of heights, but got {heights.dtype} {heights.shape}.")

finer = max(1, round((POINTS / heights.size) ** 0.5))
before = np.repeat(np.repeat(np.nan_to_num(heights.astype(float)), finer, 0), finer, 1)


def creep(drop):
    """Soil moves downhill, and much faster on a steep slope."""
    return 0.04 * drop * (1 + np.minimum((drop / STEEPEST) ** 2, 1))


start, h = time.perf_counter(), before.copy()
for _ in range(STEPS):
    middle = h[1:-1, 1:-1]
    h[1:-1, 1:-1] += (
        creep(h[2:, 1:-1] - middle)
        + creep(h[:-2, 1:-1] - middle)
        + creep(h[1:-1, 2:] - middle)
        + creep(h[1:-1, :-2] - middle)
    )
print(f"The ground has moved by {np.abs(h - before).mean():.4f} m on average.")
print(f"{STEPS} steps on {h.shape} took {time.perf_counter() - start:.1f} s.")

figure = Figure(figsize=(10, 4), layout="constrained")
for axes, ground, title in zip(figure.subplots(1, 2), (before, h), ("Before", "After")):
    north, east = np.gradient(ground[::finer, ::finer])
    axes.imshow(north + east, cmap="gray", vmin=-50, vmax=50)
    axes.set_title(title)
Path("build").mkdir(exist_ok=True)
figure.savefig("build/erosion.png", dpi=90)
print("The picture is build/erosion.png")

"""Escape times of the Mandelbrot set on an n by n grid, with boolean masks."""

import sys

import numpy as np

n = int(sys.argv[1]) if len(sys.argv) > 1 else 200
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 50


def escape_times(n, max_iter):
    re = np.linspace(-2.0, 0.6, n)
    im = np.linspace(-1.2, 1.25, n)
    c = re[np.newaxis, :] + 1j * im[:, np.newaxis]
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, dtype=int)
    active = np.ones(c.shape, dtype=bool)
    for _ in range(max_iter):
        z[active] = z[active] ** 2 + c[active]
        active &= np.abs(z) <= 2.0
        counts[active] += 1
        if not active.any():
            break
    return counts


if __name__ == "__main__":
    counts = escape_times(n, steps)
    levels = min(steps, 100)
    shade = np.minimum(counts, levels) / levels
    black = counts >= levels
    print(f"area {black.mean() * 2.6 * 2.45:.6g} shade {shade.mean():.6g}")

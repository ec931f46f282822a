"""A pressure pulse in a layered n by n by n volume, with a seven-point stencil."""

import sys

import numpy as np

n = int(sys.argv[1]) if len(sys.argv) > 1 else 32
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 100


def main():
    dx = 1000.0 / (n - 1)
    axis = np.arange(n) * dx
    x, y, z = axis[:, None, None], axis[None, :, None], axis[None, None, :]
    c = np.full((n, n, n), 1500.0)
    c[:, :, n // 2 :] = 2500.0
    dt = 0.4 * dx / c.max()
    coeff = (c * dt / dx) ** 2

    p = np.exp(-((x - 500) ** 2 + (y - 450) ** 2 + (z - 350) ** 2) / 120.0**2)
    p_old = p.copy()
    trace = []
    for _ in range(steps):
        lap = np.zeros_like(p)
        lap[1:-1, 1:-1, 1:-1] = (
            p[2:, 1:-1, 1:-1]
            + p[:-2, 1:-1, 1:-1]
            + p[1:-1, 2:, 1:-1]
            + p[1:-1, :-2, 1:-1]
            + p[1:-1, 1:-1, 2:]
            + p[1:-1, 1:-1, :-2]
            - 6 * p[1:-1, 1:-1, 1:-1]
        )
        p_new = 2 * p - p_old + coeff * lap
        p_new[:, :, 0] = 0.0  # free surface
        p_old, p = p, p_new
        trace.append(p[n // 2, n // 2, n // 4])

    print(f"rms {np.sqrt(np.mean(p**2)):.6g} receiver {np.abs(np.array(trace)).max():.6g}")


if __name__ == "__main__":
    main()

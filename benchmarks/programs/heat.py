"""Heat conduction in an n by n plate with a hot edge, run until it stops changing."""

import sys

import numpy as np

n = int(sys.argv[1]) if len(sys.argv) > 1 else 100
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 500

alpha = 1.0e-4
dx = 1.0 / (n - 1)
dt = 0.2 * dx**2 / alpha
tol = 1e-10

T = np.full((n, n), 20.0)
T[0, :] = 100.0
T[n // 3 : n // 2, n // 4 : n // 2] = 300.0

for it in range(steps):
    Told = T.copy()
    T[1:-1, 1:-1] = Told[1:-1, 1:-1] + alpha * dt / dx**2 * (
        Told[2:, 1:-1] + Told[:-2, 1:-1] + Told[1:-1, 2:] + Told[1:-1, :-2] - 4 * Told[1:-1, 1:-1]
    )
    T[:, -1] = T[:, -2]  # insulated side
    change = np.max(np.abs(T - Told))
    if change < tol:
        print("converged at step", it)
        break

print(f"mean {T.mean():.6g} centre {T[n // 2, n // 2]:.6g} change {change:.6g}")

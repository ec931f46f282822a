"""Diffusion by alternating directions, with tridiagonal solves swept column by column."""

import sys

import numpy as np

n = int(sys.argv[1]) if len(sys.argv) > 1 else 64
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 20

h = 1.0 / (n - 1)
dt = 0.02 / max(steps, 20)
r = 0.5 * dt / h**2


def thomas(a, b, c, d):
    """Solve one tridiagonal system for each row of d."""
    m = d.shape[1]
    cp = np.zeros(m)
    x = np.empty_like(d)
    cp[0] = c / b
    x[:, 0] = d[:, 0] / b
    for j in range(1, m):
        denom = b - a * cp[j - 1]
        cp[j] = c / denom
        x[:, j] = (d[:, j] - a * x[:, j - 1]) / denom
    for j in range(m - 2, -1, -1):
        x[:, j] -= cp[j] * x[:, j + 1]
    return x


def half_step(u):
    rhs = u[1:-1, 1:-1] + r * (u[2:, 1:-1] - 2 * u[1:-1, 1:-1] + u[:-2, 1:-1])
    new = np.zeros_like(u)
    new[1:-1, 1:-1] = thomas(-r, 1 + 2 * r, -r, rhs)
    return new


X, Y = np.meshgrid(np.linspace(0, 1, n), np.linspace(0, 1, n))
u = X * (1 - X) * Y * (1 - Y) * np.exp(-20 * ((X - 0.4) ** 2 + (Y - 0.6) ** 2))
for _ in range(steps):
    u = half_step(u)
    u = half_step(u.T).T

print(f"total {u.sum() * h**2:.6g} peak {u.max():.6g}")

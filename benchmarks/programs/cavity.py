"""Lid-driven cavity flow in the stream function and vorticity formulation."""

import sys

import numpy as np

n = int(sys.argv[1]) if len(sys.argv) > 1 else 65
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 200

Re = 100.0
U = 1.0
h = 1.0 / (n - 1)
dt = min(0.2 * Re * h**2, 1.0 / Re)


def solve_stream(psi, w, sweeps=5):
    for _ in range(sweeps):
        psi[1:-1, 1:-1] = 0.25 * (
            psi[2:, 1:-1] + psi[:-2, 1:-1] + psi[1:-1, 2:] + psi[1:-1, :-2] + h**2 * w[1:-1, 1:-1]
        )
    return psi


def wall_vorticity(psi, w):
    w[0, :] = -2 * psi[1, :] / h**2
    w[-1, :] = -2 * psi[-2, :] / h**2 - 2 * U / h
    w[:, 0] = -2 * psi[:, 1] / h**2
    w[:, -1] = -2 * psi[:, -2] / h**2


psi = np.zeros((n, n))
w = np.zeros_like(psi)
for _ in range(steps):
    psi = solve_stream(psi, w)
    wall_vorticity(psi, w)
    u = (psi[2:, 1:-1] - psi[:-2, 1:-1]) / (2 * h)
    v = -(psi[1:-1, 2:] - psi[1:-1, :-2]) / (2 * h)
    dwdx = (w[1:-1, 2:] - w[1:-1, :-2]) / (2 * h)
    dwdy = (w[2:, 1:-1] - w[:-2, 1:-1]) / (2 * h)
    lap = (w[2:, 1:-1] + w[:-2, 1:-1] + w[1:-1, 2:] + w[1:-1, :-2] - 4 * w[1:-1, 1:-1]) / h**2
    w[1:-1, 1:-1] += dt * (lap / Re - u * dwdx - v * dwdy)

kinetic = 0.5 * np.sum(u**2 + v**2) * h**2
print(f"psi {psi.min():.6g} kinetic {kinetic:.6g} enstrophy {np.mean(w**2):.6g}")

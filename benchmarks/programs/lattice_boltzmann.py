"""Slow forced flow past a cylinder, by the D2Q9 lattice Boltzmann method."""

import sys

import numpy as np

n = int(sys.argv[1]) if len(sys.argv) > 1 else 40
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 200

nx, ny = 2 * n, n
tau = 0.9
u0 = 0.04
cx = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
cy = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
weights = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
opposite = [0, 3, 4, 1, 2, 7, 8, 5, 6]


def equilibrium(rho, ux, uy):
    feq = np.empty((9, nx, ny))
    usq = ux**2 + uy**2
    for i in range(9):
        cu = cx[i] * ux + cy[i] * uy
        feq[i] = weights[i] * rho * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * usq)
    return feq


X, Y = np.meshgrid(np.arange(nx), np.arange(ny), indexing="ij")
solid = (X - nx // 4) ** 2 + (Y - ny // 2) ** 2 < (ny / 6) ** 2
f = equilibrium(np.ones((nx, ny)), np.full((nx, ny), u0), np.zeros((nx, ny)))

for _ in range(steps):
    rho = f.sum(axis=0)
    ux = np.sum(f * cx[:, None, None], axis=0) / rho
    uy = np.sum(f * cy[:, None, None], axis=0) / rho
    fout = f - (f - equilibrium(rho, ux + 1e-5 * tau, uy)) / tau
    for i in range(9):
        fout[i, solid] = f[opposite[i], solid]  # bounce back
        f[i] = np.roll(np.roll(fout[i], cx[i], axis=0), cy[i], axis=1)

speed = np.sqrt(ux**2 + uy**2)
print(f"flow {ux[~solid].mean():.6g} fastest {speed.max():.6g} density {rho.max():.6g}")

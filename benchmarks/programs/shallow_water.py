"""A circular dam break by finite volumes, with Rusanov fluxes and a CFL time step."""

import sys

import numpy as np

n = int(sys.argv[1]) if len(sys.argv) > 1 else 80
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 100

g = 9.81
cfl = 0.4
dx = 10.0 / n


def rusanov(q, flux, speed):
    """Fluxes through the faces along the first axis."""
    a = np.maximum(speed[1:, 1:-1], speed[:-1, 1:-1])
    return 0.5 * (flux[1:, 1:-1] + flux[:-1, 1:-1]) - 0.5 * a * (q[1:, 1:-1] - q[:-1, 1:-1])


x = (np.arange(n) + 0.5) * dx
X, Y = np.meshgrid(x, x, indexing="ij")
h = np.where(np.hypot(X - 4.0, Y - 5.0) < 1.53, 2.0, 1.0)
hu = np.zeros((n, n))
hv = np.zeros((n, n))

t = 0.0
for _ in range(steps):
    H, HU, HV = (np.pad(q, 1, mode="edge") for q in (h, hu, hv))
    HU[0, :] *= -1  # reflecting walls
    HU[-1, :] *= -1
    HV[:, 0] *= -1
    HV[:, -1] *= -1
    u, v = HU / H, HV / H
    c = np.sqrt(g * H)
    sx, sy = np.abs(u) + c, np.abs(v) + c
    dt = cfl * dx / max(sx.max(), sy.max())
    p = 0.5 * g * H**2
    for q, Q, fx, fy in [
        (h, H, HU, HV),
        (hu, HU, HU * u + p, HU * v),
        (hv, HV, HV * u, HV * v + p),
    ]:
        F = rusanov(Q, fx, sx)
        G = rusanov(Q.T, fy.T, sy.T).T
        q -= dt / dx * (np.diff(F, axis=0) + np.diff(G, axis=1))
    t += dt

kinetic = 0.5 * np.sum((hu**2 + hv**2) / h) * dx**2
print(f"time {t:.6g} volume {h.sum() * dx**2:.6g} kinetic {kinetic:.6g}")

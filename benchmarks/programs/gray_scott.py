"""Gray-Scott reaction and diffusion on a periodic n by n grid."""

import sys

import numpy as np

n = int(sys.argv[1]) if len(sys.argv) > 1 else 100
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 500

Du, Dv = 0.16, 0.08
F, k = 0.060, 0.062
dt = 1.0


def laplacian(Z):
    return (
        np.roll(Z, 1, axis=0)
        + np.roll(Z, -1, axis=0)
        + np.roll(Z, 1, axis=1)
        + np.roll(Z, -1, axis=1)
        - 4 * Z
    )


np.random.seed(42)
U = np.ones((n, n))
V = np.zeros((n, n))
mid, r = n // 2, n // 8
U[mid - r : mid + r, mid - r : mid + r] = 0.5
V[mid - r : mid + r, mid - r : mid + r] = 0.25
U -= 0.02 * np.random.rand(n, n)
V += 0.02 * np.random.rand(n, n)

for _ in range(steps):
    uvv = U * V * V
    U += dt * (Du * laplacian(U) - uvv + F * (1 - U))
    V += dt * (Dv * laplacian(V) + uvv - (F + k) * V)

print(f"U {U.mean():.6g} V {V.mean():.6g} spread {V.std():.6g}")

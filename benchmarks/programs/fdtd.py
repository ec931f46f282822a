"""A TM pulse scattered by a dielectric cylinder in a metal box, on a Yee grid."""

import sys

import numpy as np

n = int(sys.argv[1]) if len(sys.argv) > 1 else 100
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 300


class Cavity:
    def __init__(self, n, courant=0.5):
        x = np.linspace(-1, 1, n)
        X, Y = np.meshgrid(x, x, indexing="ij")
        self.S = courant
        self.eps = np.ones((n, n))
        self.eps[(X - 0.3) ** 2 + Y**2 < 0.07] = 4.0
        self.Ez = np.exp(-((X + 0.3) ** 2 + Y**2) / 0.02)
        self.Hx = np.zeros((n, n - 1))
        self.Hy = np.zeros((n - 1, n))

    def update_H(self):
        self.Hx -= self.S * (self.Ez[:, 1:] - self.Ez[:, :-1])
        self.Hy += self.S * (self.Ez[1:, :] - self.Ez[:-1, :])

    def update_E(self):
        dHy = self.Hy[1:, 1:-1] - self.Hy[:-1, 1:-1]
        dHx = self.Hx[1:-1, 1:] - self.Hx[1:-1, :-1]
        self.Ez[1:-1, 1:-1] += self.S / self.eps[1:-1, 1:-1] * (dHy - dHx)

    def energies(self):
        return 0.5 * np.sum(self.eps * self.Ez**2), 0.5 * (np.sum(self.Hx**2) + np.sum(self.Hy**2))


sim = Cavity(n)
for t in range(steps):
    sim.update_H()
    sim.update_E()
    sim.Ez[n // 4, n // 2] += 0.1 * np.sin(0.2 * t)  # antenna

electric, magnetic = sim.energies()
print(f"electric {electric:.6g} magnetic {magnetic:.6g} peak {np.abs(sim.Ez).max():.6g}")

"""Decaying viscous vortices in a periodic box, by a pseudo-spectral method."""

import sys

import numpy as np

n = int(sys.argv[1]) if len(sys.argv) > 1 else 64
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 100

nu = 0.02
dt = min(0.005, 0.5 / n)

x = np.linspace(0, 2 * np.pi, n, endpoint=False)
X, Y = np.meshgrid(x, x, indexing="ij")
KX, KY = np.meshgrid(np.fft.fftfreq(n, 1 / n), np.fft.rfftfreq(n, 1 / n), indexing="ij")
K2 = KX**2 + KY**2
K2_inv = 1 / np.where(K2 == 0, 1, K2)
K2_inv[0, 0] = 0
dealias = (np.abs(KX) < n / 3) & (np.abs(KY) < n / 3)
decay = np.exp(-nu * K2 * dt)


def to_grid(a_hat):
    return np.fft.irfft2(a_hat, s=(n, n))


w_hat = np.fft.rfft2(2 * np.sin(X) * np.sin(Y) + 0.5 * np.cos(3 * X + Y) + 0.3 * np.sin(2 * Y))
for _ in range(steps):
    psi_hat = w_hat * K2_inv
    u = to_grid(1j * KY * psi_hat)
    v = to_grid(-1j * KX * psi_hat)
    advection = u * to_grid(1j * KX * w_hat) + v * to_grid(1j * KY * w_hat)
    w_hat = decay * (w_hat - dt * dealias * np.fft.rfft2(advection))

w = to_grid(w_hat)
print(f"energy {0.5 * np.mean(u**2 + v**2):.6g} enstrophy {0.5 * np.mean(w**2):.6g}")

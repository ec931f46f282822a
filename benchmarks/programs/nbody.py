"""The early collapse of a cloud of n softened masses, with all pairs by broadcasting."""

import sys

import numpy as np

n = int(sys.argv[1]) if len(sys.argv) > 1 else 200
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 50


def acceleration(pos, mass, softening=0.3):
    d = pos[np.newaxis, :, :] - pos[:, np.newaxis, :]
    r2 = np.sum(d**2, axis=-1) + softening**2
    inv_r3 = r2**-1.5
    np.fill_diagonal(inv_r3, 0.0)
    return np.sum(d * (mass * inv_r3)[:, :, np.newaxis], axis=1)


rng = np.random.default_rng(7)
pos = rng.normal(size=(n, 3))
vel = 0.1 * rng.normal(size=(n, 3))
mass = rng.uniform(0.5, 1.5, n) / n
vel -= np.average(vel, axis=0, weights=mass)
dt = 1.0 / max(steps, 100)

acc = acceleration(pos, mass)
for _ in range(steps):
    vel += 0.5 * dt * acc
    pos += dt * vel
    acc = acceleration(pos, mass)
    vel += 0.5 * dt * acc

kinetic = 0.5 * np.sum(mass[:, None] * vel**2)
print(f"kinetic {kinetic:.6g} radius {np.linalg.norm(pos, axis=1).mean():.6g}")

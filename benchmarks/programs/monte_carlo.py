"""Metropolis sampling of an anharmonic oscillator by n independent walkers."""

import sys

import numpy as np

n = int(sys.argv[1]) if len(sys.argv) > 1 else 10000
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 100

beta = 2.0
step_size = 1.2


def potential(x):
    x2 = x * x
    return 0.5 * x2 + 0.1 * x2 * x2


rng = np.random.default_rng(2024)
x = rng.uniform(-1, 1, size=n)
E = potential(x)
accepted = 0
energies = np.zeros(steps)

for i in range(steps):
    trial = x + step_size * rng.standard_normal(n)
    E_trial = potential(trial)
    accept = rng.random(n) < np.exp(-beta * np.maximum(E_trial - E, 0))
    x = np.where(accept, trial, x)
    E = np.where(accept, E_trial, E)
    accepted += np.count_nonzero(accept)
    energies[i] = E.mean()

print(f"energy {energies[steps // 2 :].mean():.6g} variance {x.var():.6g}")
print(f"acceptance {accepted / (n * steps):.6g}")

"""Non-negative factorisation of an n by n matrix by multiplicative updates."""

import sys

import numpy as np

n = int(sys.argv[1]) if len(sys.argv) > 1 else 200
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 100

rank = max(3, n // 16)
eps = 1e-12

rng = np.random.RandomState(0)
V = rng.rand(n, rank) @ rng.rand(rank, n) + 0.5 * rng.rand(n, n)
W = rng.rand(n, rank)
H = rng.rand(rank, n)

for _ in range(steps):
    H *= (W.T @ V) / (W.T @ W @ H + eps)
    W *= V.dot(H.T) / (np.dot(W, H @ H.T) + eps)

error = np.linalg.norm(V - W @ H) / np.linalg.norm(V)
print(f"error {error:.6g} W {W.mean():.6g} H {H.mean():.6g}")

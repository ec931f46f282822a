"""Groundwater head: Jacobi steps everywhere, and Gauss-Seidel cell by cell round a well."""

import sys

import numpy as np

n = int(sys.argv[1]) if len(sys.argv) > 1 else 40
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 50

head = np.tile(np.linspace(30.0, 20.0, n), (n, 1))
source = np.full((n, n), 0.5 / n**2)  # rain
wi, wj = n // 2, n // 3
source[wi, wj] = -2.0
reach = min(25, n // 4)

for _ in range(steps):
    neighbours = head[2:, 1:-1] + head[:-2, 1:-1] + head[1:-1, 2:] + head[1:-1, :-2]
    head[1:-1, 1:-1] = 0.25 * (neighbours + source[1:-1, 1:-1])
    head[0, :] = head[1, :]  # no flow through the valley's sides
    head[-1, :] = head[-2, :]

    for i in range(wi - reach, wi + reach + 1):
        for j in range(wj - reach, wj + reach + 1):
            total = head[i + 1, j] + head[i - 1, j] + head[i, j + 1] + head[i, j - 1]
            head[i, j] = 0.25 * (total + source[i, j])

print(f"well {head[wi, wj]:.6g} mean {head.mean():.6g} spread {head.std():.6g}")

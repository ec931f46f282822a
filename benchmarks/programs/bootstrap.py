"""Bootstrap the covariance, percentiles and histogram of n readings of eight sensors."""

import sys

import numpy as np

n = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 50

sensors = 8
rng = np.random.default_rng(11)
weather = rng.normal(size=(n, 1))
data = 15 + weather * np.linspace(1, 3, sensors) + rng.gamma(2.0, 1.0, size=(n, sensors))

leading, spreads = [], []
density = np.zeros(40)
for _ in range(steps):
    sample = data[rng.integers(0, n, size=n)]
    z = (sample - sample.mean(axis=0)) / sample.std(axis=0)
    cov = np.cov(z, rowvar=False)
    leading.append(np.linalg.eigvalsh(cov)[-1])
    low, high = np.percentile(sample, [5, 95], axis=0)
    spreads.append(np.mean(high - low))
    counts, edges = np.histogram(z, bins=40, range=(-4, 4))
    density += counts / (z.size * np.diff(edges))

print(f"eigenvalue {np.mean(leading):.6g} spread {np.median(spreads):.6g}")
print(f"peak density {density.max() / steps:.6g}")

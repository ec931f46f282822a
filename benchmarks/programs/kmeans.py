"""Lloyd's k-means on n points in four dimensions."""

import sys

import numpy as np

n = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 20


class KMeans:
    def __init__(self, k, iterations):
        self.k = k
        self.iterations = iterations

    def fit(self, X):
        self.centres = X[: self.k].copy()
        for _ in range(self.iterations):
            distances = ((X[:, None, :] - self.centres[None, :, :]) ** 2).sum(axis=2)
            self.labels = np.argmin(distances, axis=1)
            for j in range(self.k):
                members = X[self.labels == j]
                if len(members) > 0:
                    self.centres[j] = members.mean(axis=0)
        self.inertia = distances.min(axis=1).mean()
        return self


np.random.seed(3)
true_centres = 3 * np.random.randn(5, 4)
X = true_centres[np.random.randint(0, 5, n)] + np.random.randn(n, 4)

model = KMeans(5, steps).fit(X)
largest = np.bincount(model.labels).max() / n
print(f"inertia {model.inertia:.6g} largest {largest:.6g}")
print(f"centres {np.linalg.norm(model.centres):.6g}")

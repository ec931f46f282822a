"""The generator, with NumPy's methods."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from mpishard.arrays.core.calling import arraylike
from mpishard.arrays.core.dispatch import unsupported
from mpishard.arrays.creation.converting import asarray
from mpishard.arrays.random.choosing import Choosing, near
from mpishard.arrays.reducing import complain
from mpishard.layout.sharding import Sharding, checked_shape

Where: TypeAlias = Sharding | None


class Generator(Choosing):
    """As `numpy.random.Generator`, but each method takes `sharding=` and gives a sharded array.

    A value depends on the seed, on the number of the call and on its index in the whole array, but
    not on the layout or the number of ranks. The values are not NumPy's. All ranks make each call.
    """

    def random(
        self, size: Any = None, dtype: DTypeLike = float, out: Any = None, *, sharding: Where = None
    ) -> Any:
        """Uniform in [0, 1)."""
        name = "random_float32" if _real(dtype) == np.float32 else "random"
        return self._draw(name, (), size, sharding, dtype, out)

    def standard_normal(
        self, size: Any = None, dtype: DTypeLike = float, out: Any = None, *, sharding: Where = None
    ) -> Any:
        """Normal, with mean 0 and standard deviation 1."""
        return self._draw("standard_normal", (), size, sharding, _real(dtype), out)

    def standard_exponential(
        self,
        size: Any = None,
        dtype: DTypeLike = float,
        method: str = "zig",
        out: Any = None,
        *,
        sharding: Where = None,
    ) -> Any:
        """Exponential, with mean 1. Both of NumPy's methods give the same values here."""
        return self._draw("standard_exponential", (), size, sharding, _real(dtype), out)

    def standard_gamma(
        self,
        shape: Any,
        size: Any = None,
        dtype: DTypeLike = float,
        out: Any = None,
        *,
        sharding: Where = None,
    ) -> Any:
        """Gamma, with mean `shape`."""
        return self._draw("gamma", (shape, 1.0), size, sharding, _real(dtype), out)

    def uniform(
        self, low: Any = 0.0, high: Any = 1.0, size: Any = None, *, sharding: Where = None
    ) -> Any:
        """Uniform from `low` up to `high`."""
        return self._draw("uniform", (low, high), size, sharding)

    def normal(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, *, sharding: Where = None
    ) -> Any:
        """Normal, with mean `loc` and standard deviation `scale`."""
        return self._draw("normal", (loc, scale), size, sharding)

    def lognormal(
        self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None, *, sharding: Where = None
    ) -> Any:
        """Values whose logarithm is normal."""
        return self._draw("lognormal", (mean, sigma), size, sharding)

    def exponential(self, scale: Any = 1.0, size: Any = None, *, sharding: Where = None) -> Any:
        """Exponential, with mean `scale`."""
        return self._draw("exponential", (scale,), size, sharding)

    def laplace(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, *, sharding: Where = None
    ) -> Any:
        """Exponential on both sides of `loc`."""
        return self._draw("laplace", (loc, scale), size, sharding)

    def logistic(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, *, sharding: Where = None
    ) -> Any:
        """Logistic about `loc`."""
        return self._draw("logistic", (loc, scale), size, sharding)

    def gumbel(
        self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, *, sharding: Where = None
    ) -> Any:
        """Gumbel's distribution of maxima, with mode `loc`."""
        return self._draw("gumbel", (loc, scale), size, sharding)

    def rayleigh(self, scale: Any = 1.0, size: Any = None, *, sharding: Where = None) -> Any:
        """Rayleigh, with mode `scale`."""
        return self._draw("rayleigh", (scale,), size, sharding)

    def weibull(self, a: Any, size: Any = None, *, sharding: Where = None) -> Any:
        """Weibull, with shape `a`."""
        return self._draw("weibull", (a,), size, sharding)

    def pareto(self, a: Any, size: Any = None, *, sharding: Where = None) -> Any:
        """Pareto of the second kind (Lomax), with shape `a`."""
        return self._draw("pareto", (a,), size, sharding)

    def triangular(
        self, left: Any, mode: Any, right: Any, size: Any = None, *, sharding: Where = None
    ) -> Any:
        """Triangular, with its peak at `mode`."""
        return self._draw("triangular", (left, mode, right), size, sharding)

    def standard_cauchy(self, size: Any = None, *, sharding: Where = None) -> Any:
        """Cauchy about 0, with half width 1."""
        return self._draw("standard_cauchy", (), size, sharding)

    def gamma(
        self, shape: Any, scale: Any = 1.0, size: Any = None, *, sharding: Where = None
    ) -> Any:
        """Gamma, with mean `shape * scale`."""
        return self._draw("gamma", (shape, scale), size, sharding)

    def beta(self, a: Any, b: Any, size: Any = None, *, sharding: Where = None) -> Any:
        """Beta, with mean `a / (a + b)`."""
        return self._draw("beta", (a, b), size, sharding)

    def chisquare(self, df: Any, size: Any = None, *, sharding: Where = None) -> Any:
        """Chi-square, with `df` degrees of freedom."""
        return self._draw("chisquare", (df,), size, sharding)

    def standard_t(self, df: Any, size: Any = None, *, sharding: Where = None) -> Any:
        """Student's t, with `df` degrees of freedom."""
        return self._draw("standard_t", (df,), size, sharding)

    def geometric(self, p: Any, size: Any = None, *, sharding: Where = None) -> Any:
        """The number of trials up to the first success."""
        return self._draw("geometric", (p,), size, sharding, np.int64)

    def poisson(self, lam: Any = 1.0, size: Any = None, *, sharding: Where = None) -> Any:
        """Poisson, with mean `lam`."""
        return self._draw("poisson", (lam,), size, sharding, np.int64)

    def binomial(self, n: Any, p: Any, size: Any = None, *, sharding: Where = None) -> Any:
        """The number of successes in `n` trials."""
        return self._draw("binomial", (n, p), size, sharding, np.int64)

    def multivariate_normal(
        self,
        mean: Any,
        cov: Any,
        size: Any = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
        sharding: Where = None,
    ) -> Any:
        """Normal vectors along a new last dimension. Every rank factors the whole of `cov`."""
        mean, cov = arraylike(mean), arraylike(cov)
        if mean.ndim != 1 or cov.shape != mean.shape * 2:
            raise ValueError(
                f"mean and cov need shapes (n,) and (n, n), but have {mean.shape} and {cov.shape}."
            )
        if "c" in (mean.dtype.kind, cov.dtype.kind):
            raise unsupported("multivariate_normal with a complex mean or cov")
        factor = _square_root(cov.astype(float), method, check_valid, tol)
        shape = (*(() if size is None else checked_shape(size)), len(mean))
        white = self.standard_normal(shape, sharding=sharding or near(shape, None, mean))
        return asarray(white @ factor.T + mean, sharding=sharding)


def default_rng(seed: Any = None) -> Generator:
    """A generator. All ranks give the same seed; if they give none, they agree on one."""
    return seed if isinstance(seed, Generator) else Generator(seed)


def _real(dtype: DTypeLike) -> np.dtype[Any]:
    if (found := np.dtype(dtype)) not in (np.float32, np.float64):
        raise TypeError(f"these values are drawn as float32 or float64, but not as {found}.")
    return found


def _square_root(cov: Any, method: str, check_valid: str, tol: float) -> Any:
    """A matrix that gives `cov` when multiplied by its transpose."""
    if method not in ("svd", "eigh", "cholesky") or check_valid not in ("warn", "raise", "ignore"):
        raise ValueError(
            "method must be 'svd', 'eigh' or 'cholesky', and check_valid 'warn', 'raise' or "
            f"'ignore', but they are {method!r} and {check_valid!r}."
        )
    if method == "cholesky":
        return np.linalg.cholesky(cov)
    # The symmetric root is unique, so it does not depend on the signs that LAPACK picks.
    values, vectors = np.linalg.eigh(cov)
    root = (vectors * np.sqrt(np.abs(values))) @ vectors.T
    if check_valid != "ignore":
        complain(
            ~np.all(np.isclose(root @ root.T, cov, rtol=tol, atol=tol)),
            "cov is not symmetric and positive semidefinite.",
            ValueError if check_valid == "raise" else None,
        )
    return root

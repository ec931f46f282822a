"""The methods of NumPy's generators that ranks may call, with their signatures."""

from typing import NamedTuple


class Method(NamedTuple):
    parameters: str = ""
    """Those before `size`, as they are written in a `def`."""
    options: str = ""
    """Those after it."""
    broadcasts: bool = True
    """Whether each value has its own element of the parameters. Else every value takes them whole."""
    gives_rows: bool = False
    """Whether a value is a vector, which adds a last dimension."""

    @property
    def names(self) -> list[str]:
        return names_in(self.parameters)


def names_in(signature: str) -> list[str]:
    return [each.partition("=")[0] for each in signature.split(", ") if each not in ("", "*")]


_LOCATED = Method("loc=0.0, scale=1.0")
_COMMON = {
    "beta": Method("a, b"),
    "binomial": Method("n, p"),
    "chisquare": Method("df"),
    "dirichlet": Method("alpha", "", False, True),
    "exponential": Method("scale=1.0"),
    "f": Method("dfnum, dfden"),
    "gamma": Method("shape, scale=1.0"),
    "geometric": Method("p"),
    "gumbel": _LOCATED,
    "hypergeometric": Method("ngood, nbad, nsample"),
    "laplace": _LOCATED,
    "logistic": _LOCATED,
    "lognormal": Method("mean=0.0, sigma=1.0"),
    "logseries": Method("p"),
    "multinomial": Method("n, pvals", "", False, True),
    "negative_binomial": Method("n, p"),
    "noncentral_chisquare": Method("df, nonc"),
    "noncentral_f": Method("dfnum, dfden, nonc"),
    "normal": _LOCATED,
    "pareto": Method("a"),
    "poisson": Method("lam=1.0"),
    "power": Method("a"),
    "rayleigh": Method("scale=1.0"),
    "standard_cauchy": Method(),
    "standard_t": Method("df"),
    "triangular": Method("left, mode, right"),
    "uniform": Method("low=0.0, high=1.0"),
    "vonmises": Method("mu, kappa"),
    "wald": Method("mean, scale"),
    "weibull": Method("a"),
    "zipf": Method("a"),
}
_FLOATS, _COVARIANCE = "dtype=np.float64, out=None", "check_valid='warn', tol=1e-8"

GENERATOR = _COMMON | {
    "choice": Method("a", "replace=True, p=None, axis=0, shuffle=True", False),
    "integers": Method("low, high=None", "dtype=np.int64, endpoint=False"),
    "multivariate_hypergeometric": Method("colors, nsample", "method='marginals'", False, True),
    "multivariate_normal": Method("mean, cov", f"{_COVARIANCE}, *, method='svd'", False, True),
    "random": Method("", _FLOATS),
    "standard_exponential": Method("", "dtype=np.float64, method='zig', out=None"),
    "standard_gamma": Method("shape", _FLOATS),
    "standard_normal": Method("", _FLOATS),
}
LEGACY = _COMMON | {
    "choice": Method("a", "replace=True, p=None", False),
    "multivariate_normal": Method("mean, cov", _COVARIANCE, False, True),
    "randint": Method("low, high=None", "dtype=int"),
    "random": Method(),
    "random_sample": Method(),
    "standard_exponential": Method(),
    "standard_gamma": Method("shape"),
    "standard_normal": Method(),
    "tomaxint": Method(),
}

UNIFORM = frozenset({"random", "random_sample", "uniform"})
"""Each value takes as many bits as it has."""
BOUNDED = frozenset({"integers", "randint"})


def methods_of(legacy: bool) -> dict[str, Method]:
    return LEGACY if legacy else GENERATOR

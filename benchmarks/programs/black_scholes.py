"""The value of a book of n European options under a range of volatility shocks."""

import sys

import numpy as np

n = int(sys.argv[1]) if len(sys.argv) > 1 else 10000
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 20


def norm_cdf(x):
    t = 1.0 / (1.0 + 0.2316419 * np.abs(x))
    poly = t * (
        0.31938153 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429)))
    )
    tail = np.exp(-0.5 * x**2) / np.sqrt(2 * np.pi) * poly
    return np.where(x > 0, 1.0 - tail, tail)


def black_scholes(S, K, T, r, sigma):
    sqrtT = np.sqrt(T)
    d1 = (np.log(S / K) + (r + 0.5 * sigma**2) * T) / (sigma * sqrtT)
    d2 = d1 - sigma * sqrtT
    discounted = K * np.exp(-r * T)
    call = S * norm_cdf(d1) - discounted * norm_cdf(d2)
    put = call - S + discounted
    return call, put


np.random.seed(1)
S = np.random.uniform(80, 120, n)
K = np.random.uniform(70, 130, n)
T = np.random.uniform(0.25, 3, n)
vol = np.random.uniform(0.1, 0.4, n)

values = []
for shock in np.linspace(0.8, 1.5, steps):
    call, put = black_scholes(S, K, T, 0.03, vol * shock)
    values.append(np.mean(call + put))

print(f"lowest {min(values):.6g} highest {max(values):.6g} call {call.mean():.6g}")

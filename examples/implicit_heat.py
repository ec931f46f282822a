"""Heat spreads through a plate with an insulating wall, in steps far too long for an explicit method.

Each step of backward Euler solves a sparse system, by conjugate gradients with Jacobi's preconditioner.
"""

import numpy as np

import mpishard as ms
from mpishard import print

N, DT, STEPS = 12, 0.01, 2
sparse = ms.sparse
temperature = ms.zeros((N, N))

# Plain NumPy and SciPy from here on.
temperature[N // 4 : N // 2, N // 8 : N // 4] = 100
conductivity = np.ones_like(temperature)
conductivity[: 3 * N // 4, N // 2] = 0.01

# Differences and means across the faces between cells. No heat leaves by the plate's edges.
difference = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(N - 1, N))
same = sparse.eye_array(N)
system = sparse.eye_array(N * N)
for gradient in (sparse.kron(difference, same), sparse.kron(same, difference)):
    resistance = abs(gradient) @ (0.5 / conductivity.ravel())
    system = system + DT * N**2 * (gradient.T @ sparse.diags_array(1 / resistance) @ gradient)
jacobi = sparse.diags_array(1 / system.diagonal())


def step(u):
    u, info = sparse.linalg.cg(system, u, x0=u, rtol=1e-10, M=jacobi)
    assert info == 0, "the solver did not converge"
    return u


u = temperature.ravel()
for number in range(1, STEPS + 1):
    u = step(u)
    behind = u.reshape(N, N)[:, N // 2 + 1 :].sum() / u.sum()
    print(
        f"t = {number * DT:.2f}: peak {u.max():.3f}, heat {u.sum():.3f}, {behind:.2%} behind the wall"
    )

"""The work that run.py times, as plain NumPy. Some take a rank's rows, with a way to fill ghost rows."""

import numpy as np

GAMMA = 5 / 3


def jacobi(u):
    u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4


def heat(u):
    inner = u[1:-1, 1:-1, 1:-1]
    around = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
    inner += 0.1 * (around + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2] - 6 * inner)
    u[0] = u[1]
    u[:, :, -1] = 0.5


def fdtd(ez, hx, hy):
    hx[:, :-1] -= 0.5 * (ez[:, 1:] - ez[:, :-1])
    hy[:-1] += 0.5 * (ez[1:] - ez[:-1])
    ez[1:, 1:] += 0.5 * (hy[1:, 1:] - hy[:-1, 1:] - (hx[1:, 1:] - hx[1:, :-1]))
    ez[-1] = 0


def reaction(a, b, c, d):
    return a * np.exp(-b / c) + np.log(d) * np.tanh(a - b)


def distance(a, b, c, d):
    north, east = np.sin((c - a) / 2), np.sin((d - b) / 2)
    return 2 * np.arcsin(np.sqrt(north**2 + np.cos(a) * np.cos(c) * east**2))


def phase(a, b, c, d):
    return abs(a * np.exp(1j * b) + (c + 1j * d))


def softmax(a):
    e = np.exp(a - a.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def masked_mean(x):
    return x[x > 0.5].mean()


def masked_update(z, c):
    near = abs(z) < 0.8
    z[near] = z[near] ** 2 * 0.5 + c[near] * 0.25


def limited_slope(f, axis):
    """The monotonised central limiter."""
    back, ahead = f - np.roll(f, 1, axis), np.roll(f, -1, axis) - f
    least = np.minimum(np.minimum(abs(back), abs(ahead)) * 2, abs(back + ahead) / 2)
    return np.where(back * ahead > 0, np.copysign(least, back), 0)


def rusanov(left, right, axis):
    """The fluxes of mass, both momenta and energy through faces between these primitive states."""

    def conserved_and_flux(rho, vx, vy, p):
        v, energy = (vx, vy)[axis], p / (GAMMA - 1) + 0.5 * rho * (vx**2 + vy**2)
        state = [rho, rho * vx, rho * vy, energy]
        flux = [state[1 + axis], state[1] * v, state[2] * v, (energy + p) * v]
        flux[1 + axis] = flux[1 + axis] + p
        return state, flux, np.sqrt(GAMMA * p / rho) + abs(v)

    (ql, fl, cl), (qr, fr, cr) = conserved_and_flux(*left), conserved_and_flux(*right)
    speed = np.maximum(cl, cr)
    return [0.5 * (f + g - speed * (r - q)) for f, g, q, r in zip(fl, fr, ql, qr)]


def euler(rho, mx, my, energy, everywhere=lambda fastest: fastest):
    """A periodic finite-volume step, on cells of width 1. It reads two rows to either side."""
    vx, vy = mx / rho, my / rho
    p = (GAMMA - 1) * (energy - 0.5 * (mx * vx + my * vy))
    dt = 0.2 / everywhere(np.max(np.sqrt(GAMMA * p / rho) + np.sqrt(vx**2 + vy**2)))
    changes = [0] * 4
    for axis in (0, 1):
        slopes = [limited_slope(f, axis) for f in (rho, vx, vy, p)]
        left = [f + 0.5 * s for f, s in zip((rho, vx, vy, p), slopes)]
        right = [np.roll(f - 0.5 * s, -1, axis) for f, s in zip((rho, vx, vy, p), slopes)]
        fluxes = rusanov(left, right, axis)
        changes = [old + (f - np.roll(f, 1, axis)) for old, f in zip(changes, fluxes)]
    for field, change in zip((rho, mx, my, energy), changes):
        field -= dt * change

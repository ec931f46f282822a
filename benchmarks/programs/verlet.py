"""A star and three planets by Verlet's method, stirring a distant ring of n dust grains."""

import sys

import numpy as np

n = int(sys.argv[1]) if len(sys.argv) > 1 else 50
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 100

mass = np.array([1.0, 3e-6, 1e-5, 1e-4])
radii = [1.0, 1.9, 3.6]
dt = 0.005
substeps = 20


def forces(pos):
    acc = np.zeros((4, 2))
    for i in range(4):
        for j in range(i + 1, 4):
            d = pos[j] - pos[i]
            r3 = np.linalg.norm(d) ** 3
            acc[i] += mass[j] * d / r3
            acc[j] -= mass[i] * d / r3
    return acc


pos = np.zeros((4, 2))
vel = np.zeros((4, 2))
for i, a in enumerate(radii, start=1):
    pos[i, 0] = a
    vel[i, 1] = 1 / np.sqrt(a)

phase = np.linspace(0, 2 * np.pi, n, endpoint=False)
ring = np.linspace(8, 12, n)
x, y = ring * np.cos(phase), ring * np.sin(phase)
vx, vy = -y / ring**1.5, x / ring**1.5

acc = forces(pos)
for _ in range(steps):
    for _ in range(substeps):
        new_pos = pos + vel * dt + 0.5 * acc * dt**2
        new_acc = forces(new_pos)
        vel += 0.5 * (acc + new_acc) * dt
        pos, acc = new_pos, new_acc
    for i in range(4):
        dx, dy = pos[i, 0] - x, pos[i, 1] - y
        kick = substeps * dt * mass[i] / (dx**2 + dy**2) ** 1.5
        vx += kick * dx
        vy += kick * dy
    x += substeps * dt * vx
    y += substeps * dt * vy

print(f"planets {np.linalg.norm(pos):.6g} speeds {np.linalg.norm(vel):.6g}")
print(f"ring {np.hypot(x, y).mean():.6g}")

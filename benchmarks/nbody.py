"""The accelerations of examples/nbody.py: all pairs of 4096 bodies, in strict float32."""

import numpy as np

from benchmarks.harness import Comparison, Side, Step, checked
from benchmarks.peers import start_numba
from examples.nbody import SOFTENING, cluster, kick

N = 4096
F = np.float32


def reference(position: np.ndarray, velocity: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """The velocities after a kick of length 1."""
    offsets = (position.astype(np.float64) - here for here in position)
    return velocity + [mass * ((offset**2).sum(1) + SOFTENING**2) ** -1.5 @ offset for offset in offsets]


def plait_nbody() -> Step:
    bodies = cluster(N)
    return checked(lambda: kick(*bodies, 1.0), lambda: bodies[1], reference(*bodies), tolerance=1e-4)


def numba_nbody() -> Step:
    jit, prange = start_numba()
    bodies = cluster(N)

    @jit
    def step(position, velocity, mass, dt):
        for i in prange(len(mass)):
            x, y, z = position[i, 0], position[i, 1], position[i, 2]
            ax = ay = az = F(0)
            for j in range(len(mass)):
                dx, dy, dz = position[j, 0] - x, position[j, 1] - y, position[j, 2] - z
                square = dx * dx + dy * dy + dz * dz + F(SOFTENING**2)
                strength = mass[j] / (square * np.sqrt(square))
                ax, ay, az = ax + dx * strength, ay + dy * strength, az + dz * strength
            velocity[i, 0] += dt * ax
            velocity[i, 1] += dt * ay
            velocity[i, 2] += dt * az

    return checked(lambda: step(*bodies, F(1)), lambda: bodies[1], reference(*bodies), tolerance=1e-4)


SPEED = [
    Comparison(
        "N-body step, 4096 bodies",
        Side("Plait", plait_nbody),
        Side("Numba", numba_nbody, peer="numba"),
        speedup_at_least=3,
    )
]

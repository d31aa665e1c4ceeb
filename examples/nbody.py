"""Integrate a cluster of stars under gravity, summing over all pairs, and check that its energy is conserved."""

import argparse
import time

import numpy as np

import plait as pt

SOFTENING = 0.05


@pt.kernel
def kick(position, velocity, mass, dt):
    for i in mass:
        here = position[i]
        pull = np.zeros(3)
        for j in range(len(mass)):
            offset = position[j] - here
            square = offset @ offset + SOFTENING**2
            pull += offset * (mass[j] / (square * np.sqrt(square)))
        velocity[i] += dt * pull


@pt.kernel
def drift(position, velocity, dt):
    for i in pt.grid(len(position)):
        position[i] += dt * velocity[i]


@pt.kernel
def energy(position, velocity, mass):
    total = 0.0
    for i in mass:
        potential = 0.0
        for j in range(len(mass)):
            if j != i:
                offset = position[j] - position[i]
                potential -= mass[j] / np.sqrt(offset @ offset + SOFTENING**2)
        total += mass[i] * (velocity[i] @ velocity[i] + potential) / 2
    return total


def cluster(count, seed=0):
    """Positions, velocities and masses of a flattened, rotating cloud."""
    rng = np.random.default_rng(seed)
    position = rng.normal(size=(count, 3)) * (1, 1, 0.3)
    velocity = np.cross((0, 0, 0.3), position) + 0.2 * rng.normal(size=(count, 3))
    return position.astype(np.float32), velocity.astype(np.float32), np.full(count, 1 / count, np.float32)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bodies", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()
    if min(args.bodies, args.steps) < 1:
        parser.error("--bodies and --steps must be at least 1")

    position, velocity, mass = cluster(args.bodies)
    before, dt, times = energy(position, velocity, mass), 0.01, []
    for _ in range(args.steps):  # the leapfrog scheme
        start = time.perf_counter()
        drift(position, velocity, dt / 2)
        kick(position, velocity, mass, dt)
        drift(position, velocity, dt / 2)
        times.append(time.perf_counter() - start)
    print(f"{args.bodies} bodies, {args.steps} steps, {np.median(times) * 1e3:.2f} ms a step")
    print(f"energy {before:.6f} before, {energy(position, velocity, mass):.6f} after")


if __name__ == "__main__":
    main()

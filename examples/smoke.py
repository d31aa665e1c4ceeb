"""Warm smoke rises in a closed box: stable fluids with `pt.sample`. `--live` shows it in a window of Matplotlib's."""

import argparse

import numpy as np
from PIL import Image

import plait as pt


@pt.kernel
def advect(velocity, old, new):
    for p in new:
        midway = p - 0.5 * velocity[p]
        new[p] = pt.sample(old, p - pt.sample(velocity, midway))


@pt.kernel
def heat(velocity, smoke, step):
    rows, columns = smoke.shape
    for i, j in smoke:
        if (i - 0.9 * rows) ** 2 + (j - columns / 2) ** 2 < (columns / 16) ** 2:
            smoke[i, j] = 1
            velocity[i, j][1] += pt.Generator(step, i // 4, j // 4).normal(0, 0.1)
        smoke[i, j] *= 0.996
        velocity[i, j][0] -= 0.02 * smoke[i, j]


@pt.kernel
def project(velocity, pressure, spare, sources, sweeps):
    """Take out what would compress the air. The pressure of the last step is the first guess."""
    rows, columns = pressure.shape
    for i, j in velocity:
        if not (0 < i < rows - 1 and 0 < j < columns - 1):
            velocity[i, j] = 0
    for i, j in sources:
        sources[i, j] = (
            velocity[i + 1, j][0] - velocity[i - 1, j][0] + velocity[i, j + 1][1] - velocity[i, j - 1][1]
        ) / 2
    for _ in range(sweeps):
        for old, new in (pressure, spare), (spare, pressure):
            for i, j in new:
                new[i, j] = (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1] - sources[i, j]) / 4
    for i, j in velocity:
        velocity[i, j] -= (
            np.array([pressure[i + 1, j] - pressure[i - 1, j], pressure[i, j + 1] - pressure[i, j - 1]]) / 2
        )


def frames(size, count):
    shape = size * 3 // 2, size
    velocity, moved = (pt.field(shape, (np.float32, 2), boundary="clamp", planar=True) for _ in range(2))
    smoke, carried, pressure, spare, sources = (pt.field(shape, boundary="clamp") for _ in range(5))
    for step in range(count):
        heat(velocity, smoke, step)
        project(velocity, pressure, spare, sources, 30)
        advect(velocity, smoke, carried)
        advect(velocity, velocity, moved)
        velocity, moved, smoke, carried = moved, velocity, carried, smoke
        yield smoke.to_numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=192)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--live", action="store_true", help="show each step in a window")
    args = parser.parse_args()
    if args.live:
        import matplotlib.pyplot as plt

        window = plt.imshow(np.zeros((args.size * 3 // 2, args.size)), "inferno", vmin=0, vmax=1)
    smoke = np.zeros((1, 1))
    for smoke in frames(args.size, args.steps):
        if args.live:
            if not plt.get_fignums():
                break
            window.set_data(smoke)
            plt.pause(0.001)
    Image.fromarray(np.uint8(255 * np.sqrt(np.clip(smoke, 0, 1)))).save("smoke.png")
    top = (smoke > 0.05).any(axis=1).argmax()
    print(f"The smoke has risen through {1 - top / len(smoke):.0%} of the box. Wrote smoke.png")


if __name__ == "__main__":
    main()

"""Drop blocks of jelly and snow with the material point method, and write a GIF. Every run has the same bits."""

import argparse
import hashlib
import time

import numpy as np
from PIL import Image

import plait as pt

F = np.float32
N = 128
DT, GRAVITY, STEPS_A_FRAME = 1e-4, 30.0, 60
MU, LAMBDA = 416.0, 278.0
WALL = 3
PIXELS = 384
JELLY, SNOW = 1, 2
PALETTE = [17, 32, 48, 240, 110, 80, 240, 245, 255]


def neighbours(position):
    """The first of a particle's 3 x 3 grid nodes, its distance from there in cells, and the weights of each axis."""
    first = (position * N - 0.5).astype(np.int32)
    f = position * N - first
    return first, f, (0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2)


@pt.kernel
def step(x, v, affine, strain, packing, material, velocity, mass):
    for node in mass:
        velocity[node], mass[node] = 0, 0

    for p in material:  # particles to the grid: a scatter
        U, stretch, Vh = np.linalg.svd((np.eye(2) + DT * affine[p]) @ strain[p])
        stiffness = 0.3
        if material[p] == SNOW:  # it breaks where it is stretched, and hardens where it is packed
            elastic = np.clip(stretch, 0.975, 1.0045)
            packing[p] *= stretch.prod() / elastic.prod()
            stretch, stiffness = elastic, np.exp(min(10 * (1 - packing[p]), 1.5))
        strain[p] = D = (U * stretch) @ Vh
        J = stretch.prod()
        stress = stiffness * (2 * MU * (D - U @ Vh) @ D.T + LAMBDA * J * (J - 1) * np.eye(2))
        momentum = affine[p] - 4 * DT * N * N * stress
        first, f, w = neighbours(x[p])
        for a, b in np.ndindex(3, 3):
            weight = w[a][0] * w[b][1]
            velocity[first + (a, b)] += weight * (v[p] + momentum @ ((a, b) - f) / N)
            mass[first + (a, b)] += weight

    for node in mass:
        if mass[node] > 0:
            u = velocity[node] / mass[node] - (0, DT * GRAVITY)
            velocity[node] = np.where(((node < WALL) & (u < 0)) | ((node >= N - WALL) & (u > 0)), 0, u)

    for p in material:  # and back: a gather
        first, f, w = neighbours(x[p])
        mean, gradient = np.zeros(2), np.zeros((2, 2))
        for a, b in np.ndindex(3, 3):
            u = w[a][0] * w[b][1] * velocity[first + (a, b)]
            mean += u
            gradient += 4 * N * np.outer(u, (a, b) - f)
        v[p], affine[p] = mean, gradient
        x[p] = np.clip(x[p] + DT * mean, 1 / N, 1 - 2 / N)


def scene(count):
    """The state of four blocks, each a little above and beside the last."""
    block = np.arange(count) * 4 // count
    corners = np.array([(0.25, 0.05), (0.38, 0.28), (0.3, 0.51), (0.5, 0.74)])
    x = (corners[block] + 0.2 * np.random.default_rng(0).random((count, 2))).astype(F)
    strain, material = np.tile(np.eye(2, dtype=F), (count, 1, 1)), np.where(block % 2, SNOW, JELLY).astype(np.uint8)
    return x, np.zeros_like(x), np.zeros_like(strain), strain, np.ones(count, F), material


def picture(x, material):
    pixels = np.zeros((PIXELS + 1, PIXELS + 1), np.uint8)
    column, row = (x * PIXELS).astype(int).T
    for down, right in np.ndindex(2, 2):
        pixels[PIXELS - 1 - row + down, column + right] = material
    image = Image.fromarray(pixels)
    image.putpalette(PALETTE)
    return image


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--particles", type=int, default=16_000)
    parser.add_argument("--frames", type=int, default=120)
    parser.add_argument("--out", default="mpm.gif")
    args = parser.parse_args()
    if min(args.particles, args.frames) < 1:
        parser.error("--particles and --frames must be at least 1")

    state, grid = scene(args.particles), (np.zeros((N, N, 2), F), np.zeros((N, N), F))
    x, material, frames, times = state[0], state[-1], [], []
    for _ in range(args.frames):
        frames.append(picture(x, material))
        for _ in range(STEPS_A_FRAME):
            start = time.perf_counter()
            step(*state, *grid)
            times.append(time.perf_counter() - start)
    try:
        frames[0].save(args.out, "GIF", save_all=True, append_images=frames[1:], duration=30, loop=0)
    except OSError as error:
        raise SystemExit(f"cannot write {args.out}: {error.strerror}") from None
    print(f"{args.particles} particles, {len(times)} steps, {np.median(times) * 1e3:.2f} ms a step; wrote {args.out}")
    print(f"checksum {hashlib.sha256(x).hexdigest()[:16]} on {pt.get_threads()} threads; try another PLAIT_THREADS")


if __name__ == "__main__":
    main()

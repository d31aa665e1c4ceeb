"""A flower melts by curvature flow. Only a narrow band around the curve is stored and computed.

`phi` is the signed distance to the curve, negative inside. Off the band it reads as the background, `BAND`, on both
sides; so such a neighbour takes the sign of the cell that asks.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

import plait as pt

BAND = 5.0
DT = 0.2
STEPS_BETWEEN_MOVES = 5
SNAPSHOTS = 8


def make_band(size):
    """Two distances, for this step and the next, that share which cells are active."""
    blocks = -(-size // 16)
    tree = pt.root.pointer("ij", blocks).bitmasked("ij", 16)
    options = {"shape": (size, size), "origin": -(size // 2), "background": BAND, "boundary": "constant"}
    return tree.place(np.float32, np.float32, **options)


@pt.kernel
def draw_flower(phi, radius):
    low, n = phi.origin[0], phi.shape[0]
    for i, j in pt.grid(range(low, low + n), range(low, low + n)):
        angle, r = np.arctan2(np.float32(i), np.float32(j)), np.sqrt(np.float32(i * i + j * j))
        slope = 0.3 * 7 * radius * np.sin(7 * angle) / max(r, radius / 2)
        distance = (r - radius * (1 + 0.3 * np.cos(7 * angle))) / np.sqrt(1 + slope * slope)
        if abs(distance) < BAND:
            phi[i, j] = distance


def neighbourhood(phi, i, j):
    """The 3 x 3 cells around one."""
    near = phi[i - 1 : i + 2, j - 1 : j + 2]
    return np.where(near == BAND, np.copysign(BAND, near[1, 1]), near)


@pt.kernel
def flow(phi, out):
    """Move each level curve by its curvature."""
    for i, j in phi:
        p = neighbourhood(phi, i, j)
        x, y = (p[2, 1] - p[0, 1]) / 2, (p[1, 2] - p[1, 0]) / 2
        xx, yy = p[2, 1] - 2 * p[1, 1] + p[0, 1], p[1, 2] - 2 * p[1, 1] + p[1, 0]
        xy = (p[2, 2] - p[2, 0] - p[0, 2] + p[0, 0]) / 4
        out[i, j] = p[1, 1] + DT * (xx * y * y - 2 * xy * x * y + yy * x * x) / (x * x + y * y + 1e-6)


@pt.kernel
def redistance(phi, out):
    """Give each cell its distance by way of its neighbours. Those next to the curve stay, so that it does not move."""
    for i, j in phi:
        near = phi[i - 1 : i + 2, j - 1 : j + 2]
        own, cross = near[1, 1], np.array([near[0, 1], near[2, 1], near[1, 0], near[1, 2]])
        a, b = min(abs(cross[0]), abs(cross[1])), min(abs(cross[2]), abs(cross[3]))
        distance = min(a, b) + 1 if abs(a - b) >= 1 else (a + b + np.sqrt(2 - (a - b) ** 2)) / 2
        is_inside = own < 0 or (own == BAND and cross.min() < 0)
        out[i, j] = own if abs(own) < 2 else min(distance, BAND) * (-1 if is_inside else 1)


@pt.kernel
def prune(phi):
    for p in phi:
        if abs(phi[p]) >= BAND:
            phi.deactivate(p)


def advance(phi, spare):
    """Some steps of the flow, after which the band follows the curve."""
    for _ in range(STEPS_BETWEEN_MOVES):
        flow(phi, spare)
        flow(spare, phi)
    phi.dilate()
    redistance(phi, spare)
    redistance(spare, phi)
    prune(phi)


def area(phi):
    """Of the inside, from where each row of cells crosses the curve."""
    i, j = phi.active()
    here, right = phi[i, j].astype(np.float64), phi[i, j + 1]
    crosses = ((here < 0) != (right < 0)) & (right != BAND)
    return np.sum((j + here / np.where(crosses, here - right, 1))[crosses] * np.sign(right - here)[crosses])


def paint(image, phi, age):
    i, j = phi.active()
    colour, weight = (1 - age) * np.array([31, 95, 168]) + age * np.array([214, 69, 39]), 1 - abs(phi[i, j]) / 1.5
    at, weight = (i - phi.origin[0], j - phi.origin[1]), np.clip(weight, 0.08, 1)[:, None]
    image[at] = (1 - weight) * image[at] + weight * colour


def main():
    from PIL import Image

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=512, help="cells a side")
    parser.add_argument("--time", type=float, default=1400, help="for how long the curve flows")
    parser.add_argument("--output", type=Path, default=Path("level_set.png"), help="where to write the picture")
    args = parser.parse_args()
    if not 64 <= args.size <= 8192 or not 0 <= args.time < 1e9:
        parser.error("--size must be from 64 to 8192, and --time from 0 to a billion")

    phi, spare = make_band(args.size)
    draw_flower(phi, 0.35 * args.size)
    image, first, duration = np.full((*phi.shape, 3), 255.0), area(phi), 2 * STEPS_BETWEEN_MOVES * DT
    moves, start = round(args.time / duration / SNAPSHOTS), time.perf_counter()
    paint(image, phi, 0)
    for snapshot in range(1, SNAPSHOTS + 1):
        for _ in range(moves):
            advance(phi, spare)
        paint(image, phi, snapshot / SNAPSHOTS)
    print(f"{len(phi.active()[0]):,} of {args.size**2:,} cells are active after {time.perf_counter() - start:.2f} s")
    expected = min(2 * np.pi * moves * SNAPSHOTS * duration, first)
    print(f"The area fell by {first - area(phi):.0f}; in theory it falls by 2 pi t = {expected:.0f}")
    try:
        Image.fromarray(np.rint(image).astype(np.uint8)).save(args.output, format="PNG")
    except OSError as error:
        sys.exit(f"error: cannot write {args.output}: {error.strerror or error}; name another file with --output")
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()

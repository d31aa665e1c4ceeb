"""Render a ring and a ball on a chequered floor by marching rays through a distance field, with soft shadows."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

import plait as pt

EYE = (0.0, 1.6, -4.0)
SUN = (-0.48, 0.8, -0.36)
HORIZON = 30.0
STEPS = 96


def unit(v):
    return v * (1 / np.linalg.norm(v))


def distance(p):
    """From a point to the nearest surface."""
    ball = np.linalg.norm(p - (0, 1, 0)) - 0.6
    ring = np.linalg.norm(np.array([np.linalg.norm(p[::2]) - 1.2, p[1] - 0.45])) - 0.25
    return min(ball, ring, p[1])


def march(origin, direction):
    """How far a ray goes."""
    travelled = 0.0
    for _ in range(STEPS):
        gap = distance(origin + travelled * direction)
        if gap < 0.001 * travelled or travelled > HORIZON:
            break
        travelled += gap
    return travelled


def sunlight(p):
    """From 0 in full shadow to 1, by how narrowly the ray to the sun clears everything."""
    light, travelled = 1.0, 0.05
    while travelled < 4 and light > 0:
        gap = distance(p + travelled * np.array(SUN, np.float32))
        light = min(light, 10 * gap / travelled)
        travelled += max(gap, 0.02)
    return max(light, 0)


def shade(eye, direction):
    sky = (0.6, 0.75, 0.95) - 0.9 * direction[1]
    travelled = march(eye, direction)
    if travelled > HORIZON:
        return sky
    p = eye + travelled * direction
    normal = unit(np.array([distance(p + 0.002 * axis) for axis in np.eye(3)]) - distance(p))
    dark = (np.floor(p[0]) + np.floor(p[2])) % 2
    colour = np.where(p[1] < 0.1, 0.6 - 0.35 * dark, (0.85, 0.25, 0.1))
    lit = colour * (0.12 + 0.1 * normal[1] + 0.85 * max(normal @ SUN, 0) * sunlight(p))
    return sky + (lit - sky) * np.exp(-0.006 * travelled * travelled)


@pt.kernel
def render(image):
    height, width, _ = image.shape
    for i, j in pt.grid(height, width):
        u, v = np.float32(j - width / 2) / height, np.float32(height / 2 - i) / height
        direction = unit(np.array([u, v - 0.25, 1.1]))
        image[i, j] = np.sqrt(np.clip(shade(np.array(EYE, np.float32), direction), 0, 1))


def main():
    from PIL import Image  # only the picture needs it, not whoever imports the kernel

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=1280)
    parser.add_argument("--height", type=int, default=720)
    parser.add_argument("--output", type=Path, default=Path("raymarch.png"), help="where to write the picture")
    args = parser.parse_args()
    if min(args.width, args.height) < 1:
        parser.error("--width and --height must be at least 1")

    image = np.zeros((args.height, args.width, 3), np.float32)
    render(image)  # the first call compiles
    start = time.perf_counter()
    render(image)
    print(f"{args.width} x {args.height} pixels in {(time.perf_counter() - start) * 1e3:.1f} ms")
    try:
        Image.fromarray(np.rint(255 * image).astype(np.uint8)).save(args.output, format="PNG")
    except OSError as error:
        sys.exit(f"error: cannot write {args.output}: {error.strerror or error}; name another file with --output")
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()

"""Smooth a level set from a .vdb file, save it, and render it before and after. By default it makes a rough ball."""

import argparse
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import plait as pt

SIZE = 384
AXES = ((1, 0, 0), (0, 1, 0), (0, 0, 1))


def rough_ball(radius=48, width=3):
    """Distances up to `width` from the surface. The cells further out are inactive."""
    at = np.indices((3 * radius,) * 3, np.float32) - 1.5 * radius
    distance = np.linalg.norm(at, axis=0) - radius + 2 * np.sin(at / 3).prod(axis=0)
    x = pt.root.pointer("ijk", 3 * radius // 8).bitmasked("ijk", 8).place(np.float32, background=width)
    pt.copy(np.clip(distance, -width, width), x)
    x.attrs["class"] = "level set"
    return x


@pt.kernel
def smooth(x, y, steps):
    """Each active voxel becomes the mean of itself and its six neighbours."""
    for _ in range(steps):
        for p in x:
            y[p] = (x[p] + sum([x[p + axis] + x[p - axis] for axis in AXES])) / 7
        for p in x:
            x[p] = y[p]


@pt.kernel
def render(x, centre, radius, voxel):
    """Parallel rays, each of which steps by the distance that it samples."""
    forward, right, up = np.array([-2, -1, -2]) / 3, np.array([1, 0, -1]) / 2**0.5, np.array([-1, 4, -1]) / 18**0.5
    light, image = np.array([0.3, 0.8, 0.52]), np.zeros((SIZE, SIZE))
    for i, j in image:
        start, t = centre + radius * ((2 * j / SIZE - 1) * right + (1 - 2 * i / SIZE) * up - forward), 0.0
        while t < 2 * radius:
            distance = pt.sample(x, start + t * forward) / voxel
            if distance < 0.02:
                break
            t += 0.7 * distance
        if t < 2 * radius:
            hit = start + t * forward
            normal = np.array([pt.sample(x, hit + axis) - pt.sample(x, hit - axis) for axis in AXES])
            image[i, j] = 0.15 + 0.85 * max(normal @ light / np.linalg.norm(normal), 0)
    return image


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a .vdb file with a level set")
    parser.add_argument("--steps", type=int, default=20)
    args = parser.parse_args()
    if not args.file:
        pt.save(path := "rough.vdb", surface=rough_ball())
    try:
        grids = pt.load(path := args.file or path)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    name = next((name for name, x in grids.items() if x.attrs.get("class") == "level set" and len(x.blocks())), None)
    if name is None:
        sys.exit(f"error: {path} has no level set; `plait show` says what it has")
    x = grids[name]
    low, high = x.blocks().min(axis=0), x.blocks().max(axis=0) + 8
    view = (low + high) / 2, np.linalg.norm(high - low) / 2, np.linalg.norm(x.attrs["transform"][:3, 0])
    before = render(x, *view)
    smooth(x, x.layout.place(x.dtype, origin=x.origin), args.steps)
    pt.save("smoothed.vdb", **grids)
    Image.fromarray(np.uint8(255 * np.hstack([before, render(x, *view)]))).save("volume.png")
    print(f"Smoothed {len(x.active()[0]):,} voxels of {name}, and wrote smoothed.vdb and volume.png")


if __name__ == "__main__":
    main()

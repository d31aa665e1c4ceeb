"""A column of water collapses in a tank: weakly compressible SPH on a field of records, with `pt.neighbours`."""

import argparse

import numpy as np
from PIL import Image, ImageDraw

import plait as pt

PARTICLE = np.dtype([("x", np.float32, 2), ("v", np.float32, 2), ("a", np.float32, 2), ("density", np.float32)])
TANK, GRAVITY, SOUND, VISCOSITY = (1.6, 0.9), 9.8, 30.0, 0.05


@pt.kernel
def step(water, index, spacing, dt):
    h, mass = 2.5 * spacing, spacing**2
    for p in water:
        total = 0.0
        for q in index.around(water[p].x):
            r = np.linalg.norm(water[p].x - water[q].x) / h
            total += ((1 - r) ** 2) ** 2 * (1 + 4 * r)  # Wendland's kernel
        water[p].density = total * mass * 7 / (np.pi * h**2)
    for p in water:
        own, a = water[p], np.array([0, -GRAVITY], np.float32)
        for q in index.around(own.x):
            other = water[q]
            gap = own.x - other.x
            pressure = SOUND**2 * (max(own.density - 1.01, 0) + max(other.density - 1.01, 0))
            friction = -VISCOSITY * SOUND * h * min((own.v - other.v) @ gap, 0) / (gap @ gap + 0.01 * h**2)
            a += (pressure + friction) * mass * 140 / (np.pi * h**4) * (1 - np.linalg.norm(gap) / h) ** 3 * gap
        own.a = a + (SOUND / h) ** 2 * (np.clip(own.x, 0, np.array(TANK)) - own.x)  # the walls are springs
    for p in water:
        water[p].v += dt * water[p].a
        water[p].x += dt * water[p].v


def frame(water, scale=400):
    image = Image.new("RGB", (int(scale * TANK[0]), int(scale * TANK[1])), "#101820")
    pen = ImageDraw.Draw(image)
    for (x, y), speed in zip(water["x"].to_numpy() * scale, np.linalg.norm(water["v"], axis=1), strict=True):
        foam = int(min(speed / 4, 1) * 200)
        pen.ellipse((x - 2, image.height - y - 2, x + 2, image.height - y + 2), (40 + foam, 130 + foam // 2, 255))
    return image


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=40, help="the particles along the column's base")
    parser.add_argument("--frames", type=int, default=40)
    args = parser.parse_args()
    spacing = 0.4 / args.side
    water, dt = pt.field(args.side * args.side * 3 // 2, PARTICLE), 0.5 * spacing / SOUND
    water["x"] = (np.stack(np.divmod(np.arange(water.shape[0]), args.side)[::-1], axis=1) + 0.5) * spacing
    frames = []
    with pt.profile() as profile:
        for _ in range(args.frames):
            for _ in range(round(0.03 / dt)):
                step(water, pt.neighbours(water["x"], 2.5 * spacing), spacing, dt)
            frames.append(frame(water))
    frames[0].save("dam_break.gif", save_all=True, append_images=frames[1:], duration=40, loop=0)
    print(f"{profile}\nThe front is at {water['x'][:, 0].max():.2f} m. Wrote dam_break.gif")


if __name__ == "__main__":
    main()

"""Conway's Life on a grid of a million cells a side, of which only the blocks near live cells are in memory."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

import plait as pt

SIDE = 2**20
GRID = pt.root.pointer("ij", 64).pointer("ij", 32).pointer("ij", 16).dense("ij", 32)
BLOCK = 32
PATTERNS = {
    "acorn": [".#.....", "...#...", "##..###"],
    "r-pentomino": [".##", "##.", ".#."],
    "glider": [".#.", "..#", "###"],
}


@pt.kernel
def step(old, new):
    """One generation into the empty field `new`. Gives the population."""
    for i, j in old:
        on_edge = (i + 1) % BLOCK < 2 or (j + 1) % BLOCK < 2
        if on_edge and old[i, j]:  # make room for a birth in the next block
            for a, b in np.ndindex(2, 2):
                old.activate((i + 2 * a - 1, j + 2 * b - 1))
    population = 0
    for i, j in old:
        around = sum([old[i + a - 1, j + b - 1] for a, b in np.ndindex(3, 3)])
        if around == 3 or (around == 4 and old[i, j]):
            new[i, j] = 1
            population += 1
    return population


def play(pattern, generations):
    """The last generation, and its population."""
    old, new = (GRID.place(np.uint8, origin=-SIDE // 2, boundary="wrap") for _ in range(2))
    cells = np.array([list(row) for row in pattern]) == "#"
    old[np.nonzero(cells)], population = 1, cells.sum()
    for _ in range(generations):
        population = step(old, new)
        old.clear()
        old, new = new, old
    return old, population


def picture(world, radius=160):
    """The middle of the world, with the blocks that are in memory tinted."""
    window = np.ix_(*[np.arange(-radius, radius)] * 2)
    colours = np.array([(255, 255, 255), (219, 232, 246), (16, 42, 82)], np.uint8)
    return colours[world.is_active(window) + world[window]].repeat(2, axis=0).repeat(2, axis=1)


def main():
    from PIL import Image

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pattern", choices=PATTERNS, default="acorn")
    parser.add_argument("--generations", type=int, default=5206)
    parser.add_argument("--output", type=Path, default=Path("life.png"), help="where to write the picture")
    args = parser.parse_args()
    if args.generations < 0:
        parser.error("--generations must be at least 0")

    play(PATTERNS[args.pattern], 1)  # the first call compiles
    start = time.perf_counter()
    world, population = play(PATTERNS[args.pattern], args.generations)
    print(f"{args.generations} generations in {time.perf_counter() - start:.2f} s")
    print(f"{population} live cells of {SIDE:,} x {SIDE:,}, in {world.nbytes / 1e3:,.0f} kB")
    try:
        Image.fromarray(picture(world)).save(args.output, format="PNG")
    except OSError as error:
        sys.exit(f"error: cannot write {args.output}: {error.strerror or error}; name another file with --output")
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()

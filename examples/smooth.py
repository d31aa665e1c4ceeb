"""Diffuse a mostly empty 3-D volume with one kernel on a NumPy array, on 8^3 tiles and on a sparse tree.

Prints the time and memory that each takes, checks that the results have the same bits, and draws a slice.
"""

import argparse
import hashlib
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table

import plait as pt

BLOCK = 8


@pt.kernel
def smooth(x, y):
    for i, j, k in x:
        y[i, j, k] = (
            x[i - 1, j, k] + x[i + 1, j, k] + x[i, j - 1, k] + x[i, j + 1, k] + x[i, j, k - 1] + x[i, j, k + 1]
        ) / 6


def in_arrays(volume):
    return pt.asfield(volume.copy(), boundary="constant"), pt.asfield(np.zeros_like(volume), boundary="constant")


def in_tiles(volume):
    return in_tree(pt.root.dense("ijk", blocks_of(volume)).dense("ijk", BLOCK), volume)


def in_sparse_tree(volume):
    return in_tree(pt.root.pointer("ijk", blocks_of(volume)).dense("ijk", BLOCK), volume)


def blocks_of(volume):
    return [-(-extent // BLOCK) for extent in volume.shape]


def in_tree(tree, volume):
    x, y = tree.place(np.float32, np.float32, shape=volume.shape, boundary="constant")
    for i, plane in enumerate(volume):
        j, k = np.nonzero(plane.view(np.uint32))  # by bits, so that a -0.0 is stored too
        x[i, j, k] = plane[j, k]
    return x, y


LAYOUTS = {"NumPy array": in_arrays, "8^3 tiles": in_tiles, "sparse tree": in_sparse_tree}


@dataclass
class Run:
    first_call_seconds: float
    step_seconds: float
    nbytes: int
    digest: str
    plane: np.ndarray


def diffuse(fields, steps, plane, advance):
    x, y = fields
    start = time.perf_counter()
    smooth(x, y)
    first_call = time.perf_counter() - start

    elapsed = 0.0
    for step in range(steps):
        start = time.perf_counter()
        if step % BLOCK == 0:
            x.dilate(BLOCK)  # room for the next steps to spread into; a dense field has it already
        smooth(x, y)
        x, y = y, x
        elapsed += time.perf_counter() - start
        advance()

    result = x.to_numpy()
    result[np.isnan(result)] = np.nan  # only a NaN's sign and payload may depend on the layout
    digest = hashlib.sha256(result).hexdigest()
    return Run(first_call, elapsed / steps, x.nbytes + y.nbytes, digest, result[plane].copy())


def generated(side=256):
    """Three strands, plaited, in an otherwise empty cube."""
    volume = np.zeros((side,) * 3, np.float32)
    t = np.linspace(0, 1, 4 * side)
    ball = np.argwhere(np.linalg.norm(np.indices((11, 11, 11)) - 5, axis=0) <= 5) - 5
    for strand, density in enumerate((1.0, 0.75, 0.5)):
        angle = 2 * np.pi * (2 * t + strand / 3)
        path = np.stack([0.5 + 0.015 * np.sin(2 * angle), 0.5 + 0.12 * np.sin(angle), 0.1 + 0.8 * t], axis=1)
        volume[tuple((np.rint(side * path).astype(int)[:, None] + ball).T)] = density
    return volume


def loaded(path):
    """The volume in a file as float32, less its background, or a ValueError that says what is wrong with the file."""
    try:
        array = {".vdb": from_fields, ".npz": from_archive}.get(path.suffix.lower(), from_npy)(path)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror or error}") from None
    array = array[..., 0] if array.ndim == 4 and array.shape[3] == 1 else array
    if array.ndim != 3 or array.size == 0:
        raise ValueError(f"{path} holds an array of shape {array.shape}; a volume has three axes, none of them empty")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{path} holds {array.dtype}; a volume holds real numbers")
    with np.errstate(over="ignore"):
        volume = np.array(array, np.float32, order="C")
    if np.isinf(volume).any():
        raise ValueError(f"{path} has values that are infinite or too large for float32; clip them first")
    # A scan's background, such as the -1000 of air, is the commonest value at its corners. NaN is background too.
    values, counts = np.unique(volume[np.ix_(*[[0, -1]] * 3)], return_counts=True)
    background = values[counts.argmax()] if counts.max() > 2 else 0
    return np.nan_to_num(volume - background if background and not np.isnan(background) else volume)


def from_npy(path):
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except OSError:
        raise
    except Exception as error:  # a damaged header makes NumPy raise errors of many kinds
        raise ValueError(f"{path} is not a whole .npy file of numbers ({error}); write it with np.save") from None


def from_archive(path):
    """The largest array of one from `np.savez`, or the first volume of one from `pt.save`."""
    try:
        with np.load(path) as archive:
            arrays = None if "plait" in archive else list(archive.values())
    except OSError:
        raise
    except Exception as error:
        raise ValueError(f"{path} is not a whole .npz file of numbers ({error})") from None
    return from_fields(path) if arrays is None else max(arrays, key=np.size, default=np.zeros(0))


def from_fields(path):
    """The box around the active cells of the first field that has three axes. A vector gives its length."""
    fields = [x for x in pt.load(path).values() if x.ndim == 3 and not x.dtype.names and len(x.blocks())]
    if not fields:
        raise ValueError(f"{path} has no field with three axes and active cells")
    x, cells = fields[0], fields[0].active()
    values = x[
        tuple(
            slice(axis.min(initial=low + n - 1), axis.max(initial=low) + 1)
            for axis, low, n in zip(cells, x.origin, x.shape, strict=True)
        )
    ]
    return np.linalg.norm(values.reshape(*values.shape[:3], -1), axis=3) if x.cell not in ((), (1,)) else values


def draw(plane, path):
    plane = np.nan_to_num(plane).astype(np.float64)
    level = (plane - plane.min()) / (np.ptp(plane) or 1)
    colours = np.clip(3 * level[..., None] - (0, 1, 2), 0, 1)  # black, red, yellow, white
    zoom = max(768 // max(plane.shape), 1)
    pixels = np.rint(255 * colours).astype(np.uint8).repeat(zoom, axis=0).repeat(zoom, axis=1)
    Image.fromarray(pixels).save(path, format="PNG")


def report(runs):
    headings = ("first call", "a step", "memory", "result's SHA-256")
    table = Table("layout", *(Column(heading, justify="right") for heading in headings))
    for name, run in runs.items():
        times = f"{run.first_call_seconds * 1e3:.0f} ms", f"{run.step_seconds * 1e3:.2f} ms"
        table.add_row(name, *times, f"{run.nbytes / 1e6:.1f} MB", run.digest[:16])
    return table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("volume", nargs="?", type=Path, help="a .npy, .npz or .vdb file; by default one is generated")
    parser.add_argument("--steps", type=int, default=16, help="how many times to apply the kernel")
    parser.add_argument("--output", type=Path, default=Path("smooth.png"), help="where to write the picture")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    try:
        volume = loaded(args.volume) if args.volume else generated()
    except ValueError as error:
        sys.exit(f"error: {error}")

    filled = np.count_nonzero(volume, axis=(1, 2))
    plane = int(np.argmax([each.std(dtype=np.float64) for each in volume]))  # the one with the most to see
    size = " x ".join(map(str, volume.shape))
    print(f"{size} cells, {filled.sum() / volume.size:.1%} filled; {args.steps} steps on {pt.get_threads()} threads")

    console, runs = Console(), {}
    with Progress(console=console) as progress:
        for name, store in LAYOUTS.items():
            task = progress.add_task(name, total=args.steps)
            runs[name] = diffuse(store(volume), args.steps, plane, partial(progress.advance, task))
    console.print(report(runs))
    if len({run.digest for run in runs.values()}) > 1:
        sys.exit("error: the results differ, which is a fault in Plait; please report it with this volume")
    print("All three results have the same bits.")

    try:
        draw(runs["sparse tree"].plane, args.output)
    except OSError as error:
        sys.exit(f"error: cannot write {args.output}: {error.strerror or error}; name another file with --output")
    print(f"Wrote the slice i = {plane} to {args.output}")


if __name__ == "__main__":
    try:
        main()
    except MemoryError as error:
        sys.exit(f"error: out of memory ({error}); try a smaller volume")

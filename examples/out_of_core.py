"""Measure the roughness of a memory-mapped volume that is larger than the memory of the workers that read it.

    python examples/out_of_core.py [--size 640] [--memory 400]

Each worker process maps one slab at a time. The total has the same bits for every thickness of the slabs.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import plait as pt
from plait.dask import map_kernel


@pt.kernel
def waves(slab: Any, first: int) -> None:
    for i, j, k in slab:
        slab[i, j, k] = np.sin(np.float32(first + i + 2 * j + 3 * k) / 50)


@pt.kernel
def roughness(x: Any, out: Any) -> None:
    for i, j, k in out:
        slope = np.array([x[i + 1, j, k], x[i, j + 1, k], x[i, j, k + 1]]) - x[i, j, k]
        out[i, j, k] = slope @ slope


def write_volume(path: Path, size: int) -> None:
    plane = np.empty((1, size, size), np.float32)
    with path.open("wb") as file:
        for first in range(size):
            waves(plane, first)
            plane.tofile(file)


def read_slab(path: Path, size: int, block_info: Any = None) -> Any:
    start, stop = block_info[None]["array-location"][0]
    return np.array(np.memmap(path, np.float32, "r", 4 * start * size**2, (stop - start, size, size)))


def open_volume(path: Path, size: int, thickness: int) -> Any:
    chunks = da.core.normalize_chunks((thickness, -1, -1), (size,) * 3)
    return da.map_blocks(read_slab, path, size, chunks=chunks, meta=np.empty((0, 0, 0), np.float32))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=640, help="the cells along each axis")
    parser.add_argument("--memory", type=int, default=400, help="the limit of each of the two workers, in MB")
    args = parser.parse_args()
    if args.size < 1 or args.memory < 1:
        parser.error("--size and --memory must be at least 1")

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "volume.f32")
        write_volume(path, args.size)
        print(f"The volume takes {path.stat().st_size / 1e6:.0f} MB, and each of 2 workers may use {args.memory} MB.")
        options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": folder}
        with (
            LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=args.memory * 10**6, **options) as cluster,
            Client(cluster),
        ):
            for thickness in (8, 5):
                rough = map_kernel(roughness, open_volume(path, args.size, thickness), halo=1, boundary="clamp")
                total = pt.sum(rough).compute()
                print(f"slabs of {thickness}: {total:.6g}, with the bits {total.tobytes().hex()}")


if __name__ == "__main__":
    main()

"""A narrow band of 3M voxels beside OpenVDB, and a million points beside SciPy's k-d tree.

OpenVDB is optional: `volumes.cpp` needs a C++ compiler, and its headers, as from Debian's `libopenvdb-dev`.
"""

import ctypes
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import plait as pt
from benchmarks import report
from benchmarks.harness import Comparison, Side, Step, checked, measure, with_reset

RADIUS, WIDTH, POINTS, REACH = 200, 3, 1_000_000, 0.02
SOURCE = Path(__file__).with_suffix(".cpp")
LIBRARY = SOURCE.parents[1] / "build" / "volumes.so"


def has_openvdb() -> bool:
    if LIBRARY.exists() and LIBRARY.stat().st_mtime >= SOURCE.stat().st_mtime:
        return True
    LIBRARY.parent.mkdir(exist_ok=True)
    flags = "-O3 -march=native -std=c++17 -shared -fPIC"
    return not subprocess.run(
        f"c++ {flags} '{SOURCE}' -o '{LIBRARY}' -lopenvdb -ltbb", shell=True, capture_output=True
    ).returncode


@cache
def openvdb(path: str):
    library = ctypes.CDLL(str(LIBRARY))
    library.start(int(os.environ.get("BENCHMARK_THREADS", 1)))
    library.load(path.encode())
    library.reset()
    return library


@pt.kernel
def draw_band(x):
    for i, j, k in pt.grid(*[range(-RADIUS - WIDTH, RADIUS + WIDTH + 1)] * 3):
        if abs(distance := np.sqrt(np.float32(i * i + j * j + k * k)) - RADIUS) < WIDTH:
            x[i, j, k] = distance


def band_file(folder: str) -> str:
    """As OpenVDB writes it by default, with Blosc."""
    x = pt.root.pointer("ijk", 64).bitmasked("ijk", 8).place(np.float32, origin=-256, background=WIDTH)
    draw_band(x)
    pt.save(path := f"{folder}/band.vdb", band=x)
    openvdb(path).save(path.encode())
    return path


def dilate(path: str, cells: int, is_plait: bool) -> Step:
    peer = openvdb(path)
    peer.dilate(cells)
    if not is_plait:
        peer.reset()
        return with_reset(lambda: peer.dilate(cells), peer.reset)
    held = pt.load(path)
    step = checked(lambda: held["band"].dilate(cells), lambda: len(held["band"].active()[0]), peer.voxels())
    held.update(pt.load(path))
    return with_reset(step, lambda: held.update(pt.load(path)))


def load(path: str, is_plait: bool) -> Step:
    if not is_plait:
        return lambda: openvdb(path).load(path.encode())
    return checked(lambda: pt.load(path), lambda: len(pt.load(path)["band"].active()[0]), openvdb(path).voxels())


def save(path: str, is_plait: bool) -> Step:
    if not is_plait:
        return lambda: openvdb(path).save(f"{path}.theirs".encode())
    fields, ours = pt.load(path), f"{path}.ours.vdb"
    return checked(lambda: pt.save(ours, **fields), lambda: openvdb(ours).voxels(), len(fields["band"].active()[0]))


def sample(path: str, is_ordered: bool, is_plait: bool) -> Step:
    rng, x, peer = np.random.default_rng(0), pt.load(path)["band"], openvdb(path)
    voxels = np.stack(x.active(), axis=1)
    voxels = voxels[rng.integers(0, len(voxels), POINTS)]
    voxels = voxels[np.lexsort([*voxels.T[::-1], *voxels.T[::-1] // 8])] if is_ordered else voxels
    points, values = np.ascontiguousarray(voxels + rng.random((POINTS, 3)), np.float32), np.empty(POINTS, np.float32)

    def theirs() -> None:
        peer.sample(*(ctypes.c_void_p(each.ctypes.data) for each in (points, values)), ctypes.c_long(POINTS))

    theirs()
    return checked(lambda: pt.sample(x, points), lambda: pt.sample(x, points), values, 1e-4) if is_plait else theirs


@pt.kernel
def count_neighbours(index, points):
    counts = np.zeros(len(points), np.int64)
    for p in pt.prange(len(points)):
        for _ in index.around(points[p]):
            counts[p] += 1
    return counts


def neighbours(is_plait: bool) -> Step:
    from scipy.spatial import cKDTree

    points, workers = np.random.default_rng(0).random((POINTS, 3)), int(os.environ["BENCHMARK_THREADS"])

    def theirs(queries: np.ndarray = points) -> np.ndarray:
        tree = cKDTree(points, balanced_tree=False)
        return tree.query_ball_point(queries, REACH, workers=workers, return_length=True)

    def ours() -> np.ndarray:
        return count_neighbours(pt.neighbours(points, REACH), points)

    return checked(ours, lambda: ours()[::50], theirs(points[::50])) if is_plait else theirs


def pair(title: str, peer: str, least: float, prepare, *args) -> Comparison:
    sides = Side("Plait", prepare, (*args, True)), Side(peer, prepare, (*args, False))
    return Comparison(title, *sides, speedup_at_least=least)


NEIGHBOURS = [pair("index 1M points, and visit the 33 neighbours of each", "SciPy's cKDTree", 5, neighbours)]


def main() -> None:
    if not has_openvdb():
        print("The volumes are left out: they need a C++ compiler, and OpenVDB with its headers.")
        return
    with tempfile.TemporaryDirectory() as folder:
        path, threads = band_file(folder), report.cores()
        print(report.HEADING)
        for each in (
            *(pair(f"dilate the band by {cells}", "OpenVDB", 1.5, dilate, path, cells) for cells in (1, 3)),
            pair("load the band", "OpenVDB", 0.7, load, path),
            pair("save the band", "OpenVDB", 0.7, save, path),
            pair("sample it at 1M random points", "OpenVDB", 4, sample, path, False),
            pair("sample it at 1M ordered points", "OpenVDB", 2.5, sample, path, True),
        ):
            print(report.row(each, threads, measure([each.ours, each.other], threads, 3)), flush=True)
        ours, theirs, voxels = pt.load(path)["band"].nbytes, openvdb(path).bytes(), openvdb(path).voxels()
        print(f"\nEach of its {voxels:,} voxels takes {ours / voxels:.2f} bytes, {ours / theirs:.2f}x OpenVDB's.")

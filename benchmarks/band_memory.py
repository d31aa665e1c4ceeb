"""The memory that the sparse band's two fields take, beside that of their blocks alone."""

import gc
import mmap
from pathlib import Path

from benchmarks import band
from benchmarks.report import outcome
from benchmarks.stencil import sweep

LIMIT = 1.15
STATM = Path("/proc/self/statm")


def resident() -> int:
    """The bytes of this process that are in memory, or 0 where the system does not say."""
    gc.collect()
    return int(STATM.read_text().split()[1]) * mmap.PAGESIZE if STATM.exists() else 0


def main() -> None:
    blocks = 2 * len(band.blocks()) * 8**3 * band.F().itemsize
    u, v = band.plait_fields()
    sweep(u, v)
    sizes = {"`nbytes`": u.nbytes + v.nbytes}
    if before := resident():
        del u, v
        sizes["resident memory, freed by dropping them"] = before - resident()

    print("| the band's two fields | size | their blocks | ratio | target |\n|---|--:|--:|--:|---|")
    for measure, size in sizes.items():
        target = f"at most {LIMIT}x: {outcome(0 < size <= LIMIT * blocks)}"
        print(f"| {measure} | {size / 1e6:.1f} MB | {blocks / 1e6:.1f} MB | {size / blocks:.2f}x | {target} |")

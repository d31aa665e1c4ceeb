"""How the stencil, the band, MPM and a sum scale from one thread to all cores, beside Numba and Taichi."""

from benchmarks import band, dense, mpm, reductions
from benchmarks.harness import Side, measure
from benchmarks.report import cores

ROUNDS = 3

WORKLOADS = {
    "stencil, 256^3": ((dense.plait_arrays, (dense.N, True)), dense.numba_arrays, dense.taichi_tiles),
    "stencil, sparse band": ((band.plait_band, ()), band.numba_band, band.taichi_band),
    "MPM step": ((mpm.plait_step, ()), mpm.numba_step, mpm.taichi_step),
    "sum of 64M": ((reductions.plait_sum, (reductions.LARGE,)), reductions.numba_sum, reductions.taichi_sum),
}


def main() -> None:
    rows = {
        title: [Side("Plait", *ours), Side("Numba", numba, peer="numba"), Side("Taichi", taichi, peer="taichi")]
        for title, (ours, numba, taichi) in WORKLOADS.items()
    }
    counts = sorted({cores(), *(1 << power for power in range(cores().bit_length()))})
    seconds = {threads: measure([side for row in rows.values() for side in row], threads, ROUNDS) for threads in counts}
    print("| workload | threads | Plait | against one thread | against Numba | against Taichi |")
    print("|---|--:|--:|--:|--:|--:|")
    for title, (ours, *peers) in rows.items():
        for threads, times in seconds.items():
            others = seconds[1][ours], *(times[peer] for peer in peers)
            ratios = " | ".join(f"{other / times[ours]:.2f}x" for other in others)
            print(f"| {title} | {threads} | {times[ours] * 1e3:.2f} ms | {ratios} |")

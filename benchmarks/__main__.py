"""Time Plait beside its peers, with every result checked, and print Markdown tables.

To add a workload, write a module with a list of `Comparison`s and name it in `WORKLOADS`.
"""

import argparse
import fnmatch
import importlib
import os
import tempfile

from benchmarks import (
    band,
    dense,
    latency,
    loops,
    mandelbrot,
    math_functions,
    mpm,
    nbody,
    ordering,
    pipelines,
    ported,
    products,
    ragged,
    raymarch,
    reductions,
    relayout,
    report,
    scatters,
    time_steps,
    topology,
    volumes,
    whole_arrays,
)
from benchmarks.harness import Failure, measure

WORKLOADS = {
    "dense": dense.ON_ARRAYS,
    "tiles": dense.ON_TILES,
    "band": band.SPEED,
    "masked": topology.STENCIL,
    "activation": topology.SCATTER,
    "one-block": topology.ONE_BLOCK,
    "mandelbrot": mandelbrot.SPEED,
    "ragged": ragged.SPEED,
    "math": math_functions.SPEED,
    "nbody": nbody.SPEED,
    "raymarch": raymarch.SPEED,
    "ported": ported.SPEED,
    **{f"loop-{name}": comparisons for name, comparisons in loops.STRICT.items()},
    **{f"fastmath-{name}": comparisons for name, comparisons in loops.FAST.items()},
    "naive-products": loops.PRODUCTS,
    **{f"pipeline-{name}": comparisons for name, comparisons in pipelines.SPEED.items()},
    "time-steps": time_steps.SPEED,
    **{f"ordering-{name}": comparisons for name, comparisons in ordering.SPEED.items()},
    "neighbours": volumes.NEIGHBOURS,
    "sums": reductions.SUMS,
    "band-sum": reductions.BAND,
    "softmax": reductions.SOFTMAX,
    "histogram": reductions.HISTOGRAM,
    "mpm": mpm.SPEED,
    "sparse-mpm": mpm.SPARSE,
    "bins": scatters.MANY_BINS,
    "mpm-3d": scatters.DENSE_GRIDS,
    "sparse-mpm-3d": scatters.SPARSE_GRIDS,
    "transpose": relayout.TRANSPOSES,
    "channels": relayout.CHANNELS,
    "images": relayout.IMAGES,
    "matmul": products.LARGE,
    "small-matmul": products.SMALL,
    "conv": products.CONV,
    **{f"numpy-{name}": comparisons for name, comparisons in whole_arrays.SPEED.items()},
    "calls": latency.CALLING,
    "indexing": latency.INDEXING,
    "crowded": latency.CROWDED,
}

SUITES = {"loop-*": (2.0, 0.9), "fastmath-*": (1.7, 0.7), "pipeline-*": (1.0, 0.8)}
"""Workloads whose targets are for the geometric mean of their ratios, and for the worst."""

TABLES = {
    "first-call": "benchmarks.latency",
    "simulations": "benchmarks.simulations",
    "volumes": "benchmarks.volumes",
    "gradients": "benchmarks.gradients",
    "scaling": "benchmarks.scaling",
    "growth": "benchmarks.growth",
    "permutations": "benchmarks.relayout",
    "memory": "benchmarks.band_memory",
    "layouts": "benchmarks.layout_algebra",
}
"""Modules whose `main()` prints a table of its own."""

AGAINST_PEERS = ("first-call", "gradients", "layouts", "permutations", "scaling", "simulations", "volumes")


def parse_arguments() -> argparse.Namespace:
    names = [*WORKLOADS, *TABLES]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__.splitlines()[0])
    parser.add_argument(
        "names", nargs="*", metavar="name", help=f"any of {', '.join(names)}, or a pattern; by default all"
    )
    parser.add_argument("--threads", type=int, nargs="+", help="thread counts; by default all cores, and 1")
    parser.add_argument("--rounds", type=int, default=7, help="how many turns each side gets")
    parser.add_argument("--only-plait", action="store_true", help="leave the peers out")
    args = parser.parse_args()
    args.names = [each for given in args.names for each in fnmatch.filter(names, given) or [given]]
    if unknown := [name for name in args.names if name not in names]:
        parser.error(f"no benchmark is called {unknown[0]!r}; choose from {', '.join(names)}")
    args.names = args.names or [name for name in names if not (args.only_plait and name in AGAINST_PEERS)]
    args.threads = args.threads or sorted({report.cores(), 1}, reverse=True)
    if min(args.rounds, *args.threads) < 1:
        parser.error("--threads and --rounds must be at least 1")
    return args


def main() -> None:
    args = parse_arguments()
    print(report.machine())
    if workloads := {name: WORKLOADS[name] for name in args.names if name in WORKLOADS}:
        print(f"\n{report.HEADING}")
    for threads in args.threads:
        ratios = {}
        for name, comparisons in workloads.items():
            sides = dict.fromkeys(side for each in comparisons for side in (each.ours, each.other))
            seconds = measure([side for side in sides if not (args.only_plait and side.peer)], threads, args.rounds)
            for comparison in comparisons:
                print(report.row(comparison, threads, seconds), flush=True)
                if comparison.other in seconds:
                    ratios[name] = seconds[comparison.other] / seconds[comparison.ours]
        for pattern, targets in SUITES.items():
            if (members := fnmatch.filter(WORKLOADS, pattern)) == fnmatch.filter(ratios, pattern):
                peer = WORKLOADS[members[0]][0].other.label
                print(report.summary(f"`{pattern}`", threads, peer, [ratios[name] for name in members], *targets))
    for name in args.names:
        if name in TABLES:
            print()
            importlib.import_module(TABLES[name]).main()


if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory(prefix="plait-cache-") as cache:
            os.environ["PLAIT_CACHE"] = cache
            main()
    except Failure as failure:
        raise SystemExit(f"error: {failure}") from None

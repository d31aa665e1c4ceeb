"""The Markdown table of times, ratios and targets."""

import os
import platform
import statistics
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

import plait as pt
from benchmarks.harness import Comparison, Side

HEADING = "| workload | threads | Plait | against | its time | ratio | target |\n|---|--:|--:|---|--:|--:|---|"


def cores() -> int:
    """The threads that Plait uses by default."""
    return pt.get_threads()


def machine() -> str:
    """The processor and the versions that the figures belong to."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    versions = [
        f"{name} {installed[name]}" for name in ("plait", "numpy", "llvmlite", "numba", "taichi") if name in installed
    ]
    processor = names[0] if names else platform.machine()
    return f"{processor}, {os.cpu_count()} cores; Python {platform.python_version()}, {', '.join(versions)}"


def row(comparison: Comparison, threads: int, seconds: Mapping[Side, float]) -> str:
    """One comparison. A side that was not measured leaves its columns empty."""
    ours, other = comparison.ours, comparison.other
    cells = [comparison.title, str(threads), _time(ours, seconds[ours])]
    if other in seconds:
        speedup = (seconds[other] / (other.cells or 1)) / (seconds[ours] / (ours.cells or 1))
        ratio, target = _verdict(comparison, speedup)
        cells += [other.label, _time(other, seconds[other]), ratio, target if threads == cores() else ""]
    else:
        cells += [""] * 4
    return f"| {' | '.join(cells)} |"


def summary(title: str, threads: int, peer: str, ratios: Sequence[float], mean: float, worst: float) -> str:
    """Rows for the geometric mean of some ratios and for the worst, with their targets."""
    figures = ("geometric mean", statistics.geometric_mean(ratios), mean), ("the worst", min(ratios), worst)
    return "\n".join(
        f"| {title}, {what} | {threads} | | {peer} | | {ratio:.2f}x the speed "
        f"| {f'at least {least:g}x: {outcome(ratio >= least)}' if threads == cores() else ''} |"
        for what, ratio, least in figures
    )


def outcome(met: bool) -> str:
    return "met" if met else "**missed**"


def _verdict(comparison: Comparison, speedup: float) -> tuple[str, str]:
    if (most := comparison.cost_at_most) is not None:
        return f"{1 / speedup:.2f}x the cost", f"at most {most:g}x: {outcome(1 / speedup <= most)}"
    least = comparison.speedup_at_least
    return f"{speedup:.2f}x the speed", "" if least is None else f"at least {least:g}x: {outcome(speedup >= least)}"


def _time(side: Side, seconds: float) -> str:
    if side.cells:
        return f"{seconds / side.cells * 1e9:.3f} ns a cell"
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-4 else f"{seconds * 1e3:.2f} ms"

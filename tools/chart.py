"""Draw the README's chart from the tables of docs/performance.md: `python tools/chart.py`."""

import math
import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
FIGURES, CHART = DOCS / "performance.md", DOCS / "images" / "benchmarks.svg"

BARS = [
    ("stencil, 256^3 arrays, interior", "Numba"),
    ("stencil, 8^3 tiles, interior", "Taichi on those tiles"),
    ("stencil, sparse band", "Taichi's struct-for"),
    ("stencil, sparse band", "Numba, blocked by hand"),
    ("Mandelbrot, strict float32", "Numba"),
    ("N-body step, 4096 bodies", "Numba"),
    ("ray marcher, 640 x 360", "Numba"),
    ("MPM step", "Taichi"),
    ("MPM step", "Numba, expanded by hand"),
    ("path tracer with a BVH: a step", "Taichi"),
    ("`harris`, 2560 x 1536", "Halide"),
    ("24 steps of heat on 256^3, in NumPy", "C, tiled in time"),
    ("sum of 256K", "NumPy"),
    ("sum of 64M", "PyTorch"),
    ("transpose, 4096 x 4096 float32", "torch"),
    ("matmul, 1024 x 1024 x 1024 float32", "NumPy"),
    ("3 x 3 conv, 56 x 56, 64 to 64 channels, stride 1", "torch"),
    ("first call, cache off", "Taichi"),
]
"""A workload and its peer, as the tables name them. Each bar is the first row that has both."""

# There is no background, so these are midway between a white page and a black one.
INK, FASTER, SLOWER = "#737c87", "#2f81f7", "#c9741c"
WIDTH, ROW, TOP = 840, 24, 48
PEERS, LEFT, RIGHT = 330, 530, 800
"""Where the column of peers starts, and the ends of the scale."""


def ratios(page: str) -> list[float]:
    found: dict[tuple[str, str], float] = {}
    for line in page.splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if len(cells) == 6 and (ratio := re.fullmatch(r"([\d.]+)x the speed", cells[5])):
            found.setdefault((cells[0], cells[3]), float(ratio[1]))
    if missing := [bar for bar in BARS if bar not in found]:
        raise SystemExit(f"error: {FIGURES.name} has no row for {missing[0]}; change BARS in {Path(__file__).name}")
    return [found[bar] for bar in BARS]


def chart(page: str) -> str:
    """Bars that start at the peer's speed, on a logarithmic scale."""
    speeds = ratios(page)
    low, high = min(math.floor(math.log2(min(speeds))), -1), max(math.ceil(math.log2(max(speeds))), 1)
    bottom = TOP + ROW * len(BARS)

    def place(ratio: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * (math.log2(ratio) - low) / (high - low))

    def text(x: int, y: int, words: str, style: str = "") -> str:
        return f'<text x="{x}" y="{y}"{style}>{escape(words)}</text>'

    bold, even = ' font-weight="bold"', place(1)
    parts = [text(0, 16, "workload", bold), text(PEERS, 16, "against", bold), text(LEFT, 16, "Plait's speed", bold)]
    for ratio in (2.0**power for power in range(low, high + 1)):
        x, opacity = place(ratio), 1 if ratio == 1 else 0.2
        parts.append(f'<path d="M{x} {TOP - 4}V{bottom}" stroke="{INK}" opacity="{opacity}"/>')
        parts.append(text(x, TOP - 10, f"{ratio:g}x", ' text-anchor="middle" font-size="11"'))
    for number, ((workload, peer), ratio) in enumerate(zip(BARS, speeds, strict=True)):
        y, (start, end), colour = TOP + ROW * number, sorted((even, place(ratio))), FASTER if ratio >= 1 else SLOWER
        parts += text(0, y + 15, workload.replace("^3", "³").replace("`", "")), text(PEERS, y + 15, peer)
        parts.append(f'<rect x="{start}" y="{y + 3}" width="{end - start}" height="16" fill="{colour}"/>')
        parts.append(text(end + 5, y + 15, f"{ratio:.{0 if ratio >= 10 else 1 if ratio >= 2 else 2}f}x", bold))
    size = f'width="{WIDTH}" height="{bottom}" viewBox="0 0 {WIDTH} {bottom}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="{INK}">'
    return "\n".join([head, "<title>Plait's speed as a multiple of its peers'</title>", *parts, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(chart(FIGURES.read_text("utf-8")), "utf-8", newline="\n")

"""Plait on a GPU, beside Triton and PyTorch: `python -m benchmarks.gpu`.

A side's time is the wall clock over many calls in a row and a wait for the last, so the host's work counts. The calls
go round several sets of buffers, which together are far larger than the GPU's cache.
"""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from typing import NamedTuple

import numpy as np
import torch

import plait as pt
from benchmarks.reductions import softmax_in_one_write
from benchmarks.report import outcome
from benchmarks.stencil import sweep, swept
from benchmarks.triton_stencil import triton_stencil

ROUNDS, CALLS = 7, 60
SPREAD_BYTES = 400e6
TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)

Step = Callable[[], object]


class Case(NamedTuple):
    title: str
    ours: list[Step]
    peer: str
    theirs: list[Step]
    """A step for each set of buffers."""
    nbytes: int
    """What one call must read and write."""
    least: float | None


def inputs(shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> list[torch.Tensor]:
    count = math.ceil(SPREAD_BYTES / (math.prod(shape) * dtype.itemsize))
    return [(255 * torch.rand(shape, device="cuda")).to(dtype) for _ in range(min(count, 16))]


def sized(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))


def stencil(*shape: int) -> Case:
    xs = inputs(shape)
    ys, zs = ([torch.full_like(x, math.nan) for x in xs] for _ in range(2))
    ours = [partial(sweep, pt.asfield(x, boundary="constant"), pt.asfield(y)) for x, y in zip(xs, ys, strict=True)]
    theirs = [partial(triton_stencil, x, z) for x, z in zip(xs, zs, strict=True)]
    ours[0](), theirs[0]()
    expected = swept(xs[0].cpu().numpy())
    assert np.array_equal(ys[0].cpu().numpy(), expected)
    assert np.allclose(zs[0].cpu().numpy(), expected)
    return Case(f"stencil, {sized(shape)}", ours, "Triton", theirs, 2 * xs[0].nbytes, 1.0)


def total(shape: tuple[int, ...], axis: int | None = None) -> Case:
    xs = inputs(shape)
    ours = [partial(pt.sum, pt.asfield(x), axis) for x in xs]
    theirs = [x.sum if axis is None else partial(x.sum, axis) for x in xs]
    torch.testing.assert_close(torch.from_numpy(ours[0]().to_numpy()), xs[0].double().sum(axis).float().cpu())
    title = f"sum of {sized(shape)}" + ("" if axis is None else f" over axis {axis}")
    return Case(title, ours, "torch", theirs, xs[0].nbytes, 0.9 if axis is None else None)


def relayout(
    title: str, shape: tuple[int, ...], order: tuple[int, ...], dtype: torch.dtype = torch.float32, wrap=pt.asfield
) -> Case:
    xs = [x.permute(order) for x in inputs(shape, dtype)]
    ys = [torch.zeros(x.shape, dtype=dtype, device="cuda") for x in xs]
    ours = [partial(pt.copy, wrap(x), wrap(y)) for x, y in zip(xs, ys, strict=True)]
    ours[0]()
    assert torch.equal(xs[0], ys[0])
    theirs = [partial(y.copy_, x) for x, y in zip(xs, ys, strict=True)]
    least = 1.2 if dtype == torch.float32 and wrap is pt.asfield else None
    return Case(f"{title}, {sized(shape)} {str(dtype)[6:]}", ours, "torch", theirs, 2 * xs[0].nbytes, least)


def softmax(*shape: int) -> Case:
    xs = [x / 64 for x in inputs(shape)]
    ys = [torch.zeros_like(x) for x in xs]
    ours = [partial(softmax_in_one_write, pt.asfield(x), pt.asfield(y)) for x, y in zip(xs, ys, strict=True)]
    ours[0]()
    torch.testing.assert_close(ys[0], xs[0].softmax(1))
    return Case(
        f"row softmax, {sized(shape)}", ours, "torch", [partial(x.softmax, 1) for x in xs], 2 * xs[0].nbytes, None
    )


def cases() -> Iterator[Case]:
    yield from (stencil(256, 256, 256), stencil(512, 512, 512), stencil(509, 511, 507))
    yield from (total((2**26,)), total((64_000_001,)), total((4096, 4096), 0), total((4096, 4096), 1))
    yield relayout("transpose", (4096, 4096), (1, 0))
    yield relayout("transpose", (4001, 3989), (1, 0))
    yield relayout("transpose of tensors as they are", (4096, 4096), (1, 0), wrap=lambda tensor: tensor)
    yield relayout("NCHW to NHWC", (32, 64, 56, 56), TO_NHWC)
    yield relayout("NCHW to NHWC", (31, 67, 57, 55), TO_NHWC)
    yield relayout("NHWC to NCHW", (32, 56, 56, 64), TO_NCHW)
    yield relayout("NCHW to NHWC", (256, 3, 224, 224), TO_NHWC, torch.uint8)
    yield softmax(4096, 4096)


def seconds(*sides: list[Step]) -> list[float]:
    """The best time of a call of each side. The sides take turns."""
    best = [math.inf] * len(sides)
    for _ in range(ROUNDS):
        for number, steps in enumerate(sides):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for call in range(CALLS):
                steps[call % len(steps)]()
            torch.cuda.synchronize()
            best[number] = min(best[number], (time.perf_counter() - start) / CALLS)
    return best


def copy_bandwidth() -> float:
    """Bytes read and written in a second."""
    x, y = torch.rand(2**28, device="cuda"), torch.empty(2**28, device="cuda")
    return 2 * x.nbytes / seconds([partial(y.copy_, x)])[0]


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("error: PyTorch finds no GPU")
    bandwidth = copy_bandwidth()
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("torch", "triton", "llvmlite"))
    print(f"{torch.cuda.get_device_name()}, which copies {bandwidth / 1e9:.0f} GB/s; {versions}\n")
    print(
        "| workload | Plait | of copy bandwidth | against | its time | ratio | target |\n|---|--:|--:|---|--:|--:|---|"
    )
    for case in cases():
        ours, theirs = seconds(case.ours, case.theirs)
        target = f"at least {case.least:g}x: {outcome(theirs / ours >= case.least)}" if case.least else ""
        cells = case.title, f"{ours * 1e6:.1f} us", f"{case.nbytes / ours / bandwidth:.0%}", case.peer
        print(f"| {' | '.join(cells)} | {theirs * 1e6:.1f} us | {theirs / ours:.2f}x | {target} |", flush=True)


if __name__ == "__main__":
    main()

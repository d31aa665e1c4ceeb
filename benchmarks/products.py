"""`pt.matmul` beside NumPy's BLAS, and `pt.conv` beside torch in channels-last, on the layers of ResNet-18."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import plait as pt
from benchmarks.harness import Comparison, Side, Step, checked
from benchmarks.peers import start_torch

BATCH = 8
LAYERS = [
    (56, 64, 64, 1),
    (56, 64, 128, 2),
    (28, 128, 128, 1),
    (28, 128, 256, 2),
    (14, 256, 256, 1),
    (14, 256, 512, 2),
    (7, 512, 512, 1),
    (29, 101, 117, 1),
]
"""The side of the image, the channels in and out, and the stride. The last is ragged, and not one of ResNet's."""


def multiply(ours: bool, rows: int, depth: int, columns: int, dtype: str) -> Step:
    rng, matmul = np.random.default_rng(1), pt.matmul if ours else np.matmul
    a, b = (rng.standard_normal(shape).astype(dtype) for shape in ((rows, depth), (depth, columns)))
    c = np.zeros((rows, columns), dtype)
    return checked(lambda: matmul(a, b, c), lambda: c, a.astype(np.float64) @ b, 4 * depth * np.finfo(dtype).eps)


def layer(side: int, channels: int, filters: int, stride: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The input, the filters and the result."""
    rng = np.random.default_rng(1)
    x, w = (rng.standard_normal((*shape, channels), np.float32) for shape in ((BATCH, side, side), (filters, 3, 3)))
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))[:, ::stride, ::stride]
    return x, w, np.tensordot(windows, w, ((4, 5, 3), (1, 2, 3)))


def plait_conv(*size: int) -> Step:
    x, w, expected = layer(*size)

    def step():
        return pt.conv(x, w, stride=size[-1], padding=1)

    return checked(step, step, expected, 1e-2)


def torch_conv(*size: int) -> Step:
    torch, (*operands, expected) = start_torch(), layer(*size)
    x, w = (torch.from_numpy(array).permute(0, 3, 1, 2) for array in operands)

    def step():
        return torch.nn.functional.conv2d(x, w, stride=size[-1], padding=1)

    return checked(step, lambda: step().permute(0, 2, 3, 1).numpy(), expected, 1e-2)


def matmuls(*sizes: tuple[int, int, int]) -> list[Comparison]:
    return [
        Comparison(
            f"matmul, {' x '.join(map(str, size))} {dtype}",
            Side("Plait", multiply, (True, *size, dtype)),
            Side("NumPy", multiply, (False, *size, dtype), peer="numpy"),
            speedup_at_least=0.9,
        )
        for dtype in ("float32", "float64")
        for size in sizes
    ]


def times_vector(ours: bool, rows: int, depth: int, order: str) -> Step:
    rng, matmul = np.random.default_rng(1), pt.matmul if ours else np.matmul
    a, b = np.asarray(rng.standard_normal((rows, depth), np.float32), order=order), rng.random(depth, np.float32)
    c = np.zeros(rows, np.float32)
    return checked(lambda: matmul(a, b, c), lambda: c, a.astype(np.float64) @ b, 1e-2)


VECTOR = [
    Comparison(
        f"matrix times vector, 4001 x 3989 float32, {name}",
        Side("Plait", times_vector, (True, 4001, 3989, order)),
        Side("NumPy", times_vector, (False, 4001, 3989, order), peer="numpy"),
    )
    for order, name in (("C", "row-major"), ("F", "column-major"))
]
LARGE = [*matmuls((1024, 1024, 1024), (1001, 997, 1013)), *VECTOR]
SMALL = matmuls((64, 64, 64), (61, 67, 63))
CONV = [
    Comparison(
        "3 x 3 conv, {0} x {0}, {1} to {2} channels, stride {3}".format(*size),
        Side("Plait", plait_conv, size),
        Side("torch", torch_conv, size, peer="torch"),
        speedup_at_least=0.8,
    )
    for size in LAYERS
]

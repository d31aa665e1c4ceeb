"""Sums, a softmax and a histogram. Plait's float sums are in the even-odd order; the peers' are in any."""

import numpy as np

import plait as pt
from benchmarks import band
from benchmarks.harness import Comparison, Side, Step, checked
from benchmarks.peers import start_numba, start_taichi, start_torch

F = np.float32
SMALL, LARGE, SQUARE = (2**18,), (2**26,), (4000, 4000)


def values(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).random(shape, dtype=F)


def _summing(step: Step, a: np.ndarray, axis: int | None = None, tolerance: float = 1e-5) -> Step:
    expected = a.sum(axis, dtype=np.float64)
    return checked(step, step, expected, tolerance * expected.max())


def plait_sum(shape: tuple[int, ...], axis: int | None = None) -> Step:
    a = values(shape)
    return _summing(lambda: pt.sum(a, axis), a, axis)


def numpy_sum(shape: tuple[int, ...]) -> Step:
    a = values(shape)
    return _summing(a.sum, a)


def torch_sum(shape: tuple[int, ...], axis: int | None = None) -> Step:
    a = values(shape)
    tensor = start_torch().from_numpy(a)
    return _summing(lambda: tensor.sum(axis), a, axis)


def numba_sum() -> Step:
    (jit, prange), a = start_numba(), values(LARGE)

    @jit(fastmath=True)
    def total(a):
        s = F(0)
        for i in prange(len(a)):
            s += a[i]
        return s

    return _summing(lambda: total(a), a, tolerance=1e-2)


def taichi_sum() -> Step:
    ti, a = start_taichi(), values(LARGE)

    @ti.kernel
    def total(a: ti.types.ndarray()) -> ti.f32:
        s = 0.0
        for row in range(LARGE[0] // 4096):  # a task for each cell would leave one long chain to each thread
            own = 0.0
            for i in range(4096):
                own += a[row * 4096 + i]
            s += own
        return s

    return _summing(lambda: total(a), a, tolerance=1e-3)


@pt.kernel
def softmax(x, y):
    for i in pt.grid(x.shape[0]):
        top = -np.inf
        for j in pt.grid(x.shape[1]):
            top = max(top, x[i, j])
        total = 0
        for j in pt.grid(x.shape[1]):
            y[i, j] = power = np.exp(x[i, j] - top)
            total += power
        for j in pt.grid(x.shape[1]):
            y[i, j] /= total


@pt.kernel
def softmax_in_one_write(x, y):
    """For a GPU, where a second `exp` costs less than a second trip to memory."""
    for i in pt.grid(x.shape[0]):
        top = -np.inf
        for j in pt.grid(x.shape[1]):
            top = max(top, x[i, j])
        total = 0.0
        for j in pt.grid(x.shape[1]):
            total += np.exp(x[i, j] - top)
        for j in pt.grid(x.shape[1]):
            y[i, j] = np.exp(x[i, j] - top) / total


def _softened(step: Step, x: np.ndarray, y: np.ndarray) -> Step:
    powers = np.exp(x, dtype=np.float64)
    return checked(step, lambda: y, powers / powers.sum(axis=1, keepdims=True), 1e-8)


def plait_softmax() -> Step:
    x, y = values(SQUARE), np.empty(SQUARE, F)
    return _softened(lambda: softmax(x, y), x, y)


def torch_softmax() -> Step:
    """Into an array that exists, as Plait's is."""
    torch, x, y = start_torch(), values(SQUARE), np.empty(SQUARE, F)
    source, out = torch.from_numpy(x), torch.from_numpy(y)
    return _softened(lambda: torch.softmax(source, 1, out=out), x, y)


def plait_band() -> Step:
    u, _ = band.plait_fields()
    return _summing(lambda: pt.sum(u), band.shell()[1])


def taichi_band() -> Step:
    ti = start_taichi()
    (u,) = band.taichi_fields(ti, count=1)

    @ti.kernel
    def total() -> ti.f32:
        s = 0.0
        ti.loop_config(block_dim=512)  # one task for each block
        for p in ti.grouped(u):
            s += u[p]
        return s

    return _summing(total, band.shell()[1], tolerance=1e-3)


@pt.kernel
def histogram(x, counts):
    for k in counts:
        counts[k] = 0
    for i in x:
        counts[x[i]] += 1


def _bytes() -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, LARGE, np.uint8)


def plait_histogram() -> Step:
    x, counts = _bytes(), np.empty(256, np.int64)
    return checked(lambda: histogram(x, counts), lambda: counts, np.bincount(x))


def numpy_histogram() -> Step:
    x = _bytes()
    return lambda: np.bincount(x, minlength=256)


def _row(title: str, ours: Side, other: Side, least: float) -> list[Comparison]:
    return [Comparison(title, ours, other, speedup_at_least=least)]


SUMS = [
    *_row("sum of 256K", Side("Plait", plait_sum, (SMALL,)), Side("NumPy", numpy_sum, (SMALL,), "numpy"), 2),
    *_row("sum of 64M", Side("Plait", plait_sum, (LARGE,)), Side("PyTorch", torch_sum, (LARGE,), "torch"), 0.9),
    *_row(
        "sum over axis 0, 4000 x 4000",
        Side("Plait", plait_sum, (SQUARE, 0)),
        Side("PyTorch", torch_sum, (SQUARE, 0), "torch"),
        1.8,
    ),
]
SOFTMAX = _row(
    "row softmax, 4000 x 4000", Side("Plait", plait_softmax), Side("PyTorch", torch_softmax, (), "torch"), 1.2
)
BAND = _row("sum, sparse band", Side("Plait", plait_band), Side("Taichi", taichi_band, (), "taichi"), 6)
HISTOGRAM = _row(
    "histogram of 64M bytes", Side("Plait", plait_histogram), Side("np.bincount", numpy_histogram, (), "numpy"), 3
)

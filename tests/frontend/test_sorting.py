"""Sorts and searches of long arrays, whose numbers are spread in ways that take each path of the algorithm."""

import numpy as np
import pytest

import plait as pt

SPREADS = {
    "normal": lambda rng, n: rng.standard_normal(n) * 1000,
    "few": lambda rng, n: rng.integers(-3, 4, n),
    "equal": lambda _, n: np.full(n, 5),
    "descending": lambda _, n: np.arange(n)[::-1],
    "one outlier": lambda rng, n: np.append(rng.random(n - 1) * 9, 2e9),
    "clusters": lambda rng, n: rng.integers(0, 40, n) * 1e7 + rng.random(n) * 1e-3,
    "every exponent": lambda rng, n: rng.standard_normal(n) * 10.0 ** rng.integers(-30, 9, n),
    "special": lambda rng, n: rng.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, 5e-324], n),
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.uint8, np.float16])
def test_argsort_is_numpys_stable_one(dtype):
    kernel, rng = pt.kernel(lambda x: np.argsort(x)), np.random.default_rng(0)
    for name, spread in SPREADS.items():
        for n in (32, 33, 700, 8193, 200_000):
            with np.errstate(all="ignore"):
                x = spread(rng, n).astype(dtype)
            np.testing.assert_array_equal(kernel(x), np.argsort(x, kind="stable"), f"{name}, {n}")


def test_sort_leaves_its_argument_as_it_is():
    kernel, rng = pt.kernel(lambda x: np.sort(x)), np.random.default_rng(0)
    for name, spread in SPREADS.items():
        for n in (32, 700, 200_000):
            x = spread(rng, n).astype(float)
            given = x.tobytes()
            assert (kernel(x).tobytes(), x.tobytes()) == (np.sort(x, kind="stable").tobytes(), given), f"{name}, {n}"


def test_long_strided_lines_are_sorted_in_place_with_their_zeros_in_order():
    @pt.kernel
    def sort_columns(x):
        x.sort(axis=0)

    rng = np.random.default_rng(0)
    x = np.stack([spread(rng, 70_000) for spread in SPREADS.values()], axis=1)
    expected = np.sort(x, axis=0, kind="stable")
    sort_columns(x)
    assert x.tobytes() == expected.tobytes()


@pytest.mark.parametrize("shape", [(100_001,), (300, 77), (3, 20_000), (9,)])
def test_argmin_and_argmax_give_the_first_place_and_prefer_nan(shape):
    kernel, rng = pt.kernel(lambda x: (np.argmin(x), np.argmax(abs(x - 3)))), np.random.default_rng(0)
    x = rng.integers(0, 5000, shape).astype(np.float32)
    for _ in range(3):
        assert kernel(x) == (np.argmin(x), np.argmax(abs(x - 3)))
        x.flat[rng.integers(x.size)] = np.nan


def sorted_every_way(x):
    return (
        np.sort(x),
        np.sort(x[:, 5]),
        np.argsort(x, 0, kind="stable"),
        np.median(x[3]),
        x[x > 5],
        np.nonzero(x > 5)[1],
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["tiles", "boundary", "broadcast", "reversed"])
def test_any_array_is_sorted_where_it_lies(kind):
    a = np.random.default_rng(0).integers(0, 9, (48, 40)).astype(np.float32)
    if kind in ("broadcast", "reversed"):
        x = a = np.broadcast_to(a[0], a.shape) if kind == "broadcast" else a[::-1, ::-2]
    else:
        tiles = pt.root.dense("ij", (6, 5)).dense("ij", 8)
        x = pt.field(tiles) if kind == "tiles" else pt.field(a.shape, boundary="wrap")
        x[...] = a
    for ours, theirs in zip(pt.kernel(sorted_every_way)(x), sorted_every_way(a), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_histogram_puts_values_at_and_beside_its_edges_where_numpy_does(dtype):
    kernel, rng = pt.kernel(lambda x, bins: np.histogram(x, bins)), np.random.default_rng(0)
    for low, width in (0, 1), (-0.3, 0.7), (1000.1, 3), (-77, 1e-1), (0, 1e-30):
        for bins in 7, 100, 999:
            ends = np.array([low, low + width], dtype)
            edges = np.histogram_bin_edges(ends, bins)
            near = [edges, np.nextafter(edges, ends[0]), np.nextafter(edges, ends[1])]
            x = np.concatenate([*near, (low + width * rng.random(5000)).astype(dtype).clip(*ends)])
            for ours, theirs in zip(kernel(x, bins), np.histogram(x, bins), strict=True):
                np.testing.assert_array_equal(ours, theirs, strict=True)

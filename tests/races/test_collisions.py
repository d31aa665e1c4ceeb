"""Updates that may meet in a cell become scatters and lose nothing. Those that cannot meet stay ordinary."""

import itertools

import numpy as np
import pytest

import plait as pt
from tests.passes.orders import threads

COLLIDING = [
    ("n", "i, 0", "i + k, 0"),
    ("n", "i + k, 0", "i + n, 0"),
    ("n", "i + k, 0", "i + 2 * k, 0"),
    ("n", "i + k // 2, 0", "i + k // 3, 0"),
    ("n", "i + q[1], 0", "i + q[2], 0"),
    ("n", "i, 0", "i + len(q) - 9, 0"),
    ("n", "2 * i, 0", "2 * i + k - 1, 0"),
    ("n", "2 * i, 0", "2 * i + 2, 0"),
    ("n", "2 * i, 0", "3 * i, 0"),
    ("n", "i, 0", "i * k, 0"),
    ("n", "i, 0", "n - i, 0"),
    ("n", "i, 0", "i + n - 1, 0"),
    ("n", "i, 1", "2, i"),
    ("n", "i, k", "i + 1, 3"),
    ("n", "i, :2", "i + k, 1"),
    ("n", "i, 0", "i + k : i + k + 2, 0"),
    ("n", "i, j", "i + 1, j + 1"),
    ("n", "i, 0", "i + j, 0"),
    ("range(0, n, 2)", "i, 0", "i + 2, 0"),
    ("range(0, n, k)", "i, 0", "i + 3, 0"),
    ("range(n, 0, -1)", "i, 0", "i + n - 1, 0"),
]
APART = [
    ("n", "i + k, 0", "k + i, 0"),
    ("n", "i + len(q) // 2, 0", "i + len(q) // 2, 0"),
    ("n", "i + q[k], j", "i + q[k], 0"),
    ("n", "2 * i + k + 1, 0", "2 * i + k + 2, 0"),
    ("n", "i, 0", "i + k, 1"),
    ("n", "i, 0", "i + n, 0"),
    ("n", "i, i", "0, i"),
    ("n", "i, 1", "1, i"),
    ("n", "i, :2", "i, k"),
    ("len(q)", "i + len(q), 0", "i, 0"),
    ("range(1, n, 2)", "i, 0", "i + 1, 0"),
    ("range(n, 0, -1)", "i, 0", "i + n, 0"),
]


@pytest.fixture
def two_updates(program):
    """Makes a function that updates two places. Plain Python can run it, with `range` for `pt.grid`."""

    def make(axis, first, second, *, is_parallel=True, last="pass"):
        serial = axis if axis.startswith("range") else f"range({axis})"
        return program(f"""
            def f(x, q, n, k):
                for i in {f"pt.grid({axis})" if is_parallel else serial}:
                    for j in range(2):
                        x[{first}] += i + 1
                        x[{second}] -= 100 * (i + 1)
                        {last}
        """).f

    return make


def arguments():
    return np.zeros((40, 40), int), np.arange(12), 10, 3


def is_scattered(kernel, *args):
    return "scatter:" in kernel.inspect(*args, target="x86-64-v3").report


@pytest.mark.parametrize("case", COLLIDING + APART, ids=" | ".join)
def test_two_updates_are_scatters_where_iterations_meet(two_updates, case):
    kernel, got, expected = pt.kernel(two_updates(*case)), arguments(), arguments()
    assert is_scattered(kernel, *got) == (case in COLLIDING)
    kernel(*got)
    two_updates(*case, is_parallel=False)(*expected)
    np.testing.assert_array_equal(got[0], expected[0])


@pytest.mark.parametrize("second", ["i + 1, 0", "i + k, 0", "i + q[1], 0"])
def test_a_field_whose_updates_collide_cannot_be_read(interpreter, two_updates, second):
    with pytest.raises(pt.CompileError, match=r"cannot read `x`.*scatters into `x`"):
        pt.kernel(two_updates("n", "i, 0", second, last="x[i, 0] + 1"))(*arguments())


def test_a_butterfly_may_read_the_halves_that_it_updates(target):
    @pt.kernel
    def lift(x):
        half = len(x) // 2
        for i in pt.grid(half):
            x[i] += x[i + half]
            x[i + len(x) // 2] -= 2 * x[i]

    x = np.arange(40)
    lift(x)
    assert x.tolist() == [*(2 * i + 20 for i in range(20)), *(-3 * i - 20 for i in range(20))]


def test_halves_of_a_field_that_wraps_may_meet():
    @pt.kernel
    def halves(x, n):
        for i in pt.grid(n):
            x[i] += 1
            x[i + n] += 1

    x = pt.field(10, np.int32, boundary="wrap")
    assert is_scattered(halves, x, 8)
    halves(x, 8)
    assert x.to_numpy().tolist() == [2] * 6 + [1] * 4


def test_one_array_under_two_names():
    @pt.kernel
    def both(a, b, k):
        for i in pt.grid(20):
            a[i] += 1
            b[i + k] += 1

    x = np.zeros(30, np.int32)
    assert is_scattered(both, x, x, 5)
    assert not is_scattered(both, x, x.copy(), 5)


def test_scatters_of_inner_loops_that_collide_in_the_outer_one(target):
    @pt.kernel
    def tally(q, counts):
        for i in pt.grid(len(q)):
            for j in pt.grid(q.shape[1]):
                counts[i, q[i, j]] += 1
                counts[i + 1, q[i, j]] += 2

    q, counts = np.random.default_rng(0).integers(0, 5, (40, 9)), np.zeros((41, 5), np.int32)
    tally(q, counts)
    rows = np.array([np.bincount(row, minlength=5) for row in q])
    np.testing.assert_array_equal(counts, np.pad(rows, ((0, 1), (0, 0))) + 2 * np.pad(rows, ((1, 0), (0, 0))))
    assert target != "native" or is_scattered(tally, q, counts)


@pt.kernel
def spread(u, w, s):
    for p in w:
        u[p] += w[p]
        u[p + s] += 2 * w[p]


def test_short_distances_on_every_target(target):
    for s in 0, 1, 5, 40:
        u, w = np.zeros(140, np.int32), np.arange(100, dtype=np.int32)
        spread(u, w, s)
        np.testing.assert_array_equal(u, np.pad(w, (0, 40)) + 2 * np.pad(w, (s, 40 - s)))


@pytest.mark.parametrize("shape", [(1 << 18,), (600, 500)], ids=["row", "plane"])
@pytest.mark.parametrize("is_sparse", [False, True], ids=["dense", "sparse"])
def test_long_loops_on_many_threads(shape, is_sparse):
    values = np.random.default_rng(0).integers(1, 9, shape, np.int32)
    axes = "ij"[: len(shape)]
    for s, count in itertools.product((1, 64, shape[-1] // 2), (2, 5)):
        u, w = (
            pt.field(
                pt.root.pointer(axes, shape[0] // 4).dense(axes, 8) if is_sparse else tuple(2 * n for n in shape),
                np.int32,
            )
            for _ in range(2)
        )
        w = w if is_sparse else values.copy()
        w[tuple(map(slice, shape))] = values
        with threads(count):
            spread(u, w, s)
        expected = np.pad(values, (0, s)) + 2 * np.pad(values, (s, 0))
        np.testing.assert_array_equal(u[tuple(map(slice, expected.shape))], expected)


def test_logged_updates_a_run_time_distance_apart():
    @pt.kernel
    def deposit(q, u, s):
        for i in q:
            u[i] += 1
            u[i + s] += 2
            u[q[i]] += 4
            u[q[i] + 1] += 8
            u[q[i] + s] += 16

    q = np.random.default_rng(0).integers(0, 1 << 21, 1 << 17)
    counts, ones = np.bincount(q, minlength=1 << 22), np.arange(1 << 22) < len(q)
    assert "through logs" in deposit.inspect(q, np.zeros(1 << 22, np.int32), 1).report
    for s in 1, 1024, 1 << 16:
        with threads(4):
            deposit(q, u := np.zeros(1 << 22, np.int32), s)
        np.testing.assert_array_equal(
            u, ones + 4 * counts + 8 * np.roll(counts, 1) + np.roll(2 * ones + 16 * counts, s)
        )


def test_updates_that_provably_stay_apart_may_read_their_field(target):
    def butterflies(f, h):
        for i in pt.grid(range(0, len(f), 2 * h)):
            f[i] += f[i + h]
            f[i + h] -= f[i]

    def reverse(f):
        n = len(f)
        for i in pt.grid(n // 2):
            d = f[n - 1 - i] - f[i]
            f[i] += d
            f[n - 1 - i] -= d

    for function, length, *rest in [(butterflies, 96, 3), (reverse, 96), (reverse, 97)]:
        pt.kernel(function)(ours := np.arange(length) ** 2, *rest)
        function(theirs := np.arange(length) ** 2, *rest)
        assert ours.tolist() == theirs.tolist()


def test_mirrored_updates_that_reach_the_middle_are_scatters(interpreter):
    @pt.kernel
    def fold(f):
        n = len(f)
        for i in pt.grid((n + 2) // 2):
            f[i] += f[0]
            f[n - 1 - i] += 1

    with pytest.raises(pt.CompileError, match="scatters into `f`"):
        fold(np.ones(8))

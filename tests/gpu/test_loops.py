"""Each way of mapping a loop to threads gives the CPU's bits."""

import math
import re

import ml_dtypes
import numpy as np
import pytest

import plait as pt
from benchmarks.reductions import softmax_in_one_write as softmax
from tests.gpu.support import LAYOUTS, assert_same_bits, check, on, random
from tests.vector.support import WIDE_FLOATS, samples

pytestmark = pytest.mark.slow


@pt.kernel
def axpy(x, y, a):
    for p in x:
        y[p] += a * x[p]


@pt.kernel
def smooth(x, y):
    for i, j, k in x:
        y[i, j, k] = x[i - 1, j, k] + x[i + 1, j, k] + x[i, j - 1, k] + x[i, j, k - 1] * x[i, j, k + 1]


@pt.kernel
def interior(x, y):
    for i, j in pt.grid(range(1, x.shape[0] - 1), range(2, x.shape[1] - 1)):
        if x[i, j] > 0:
            y[i, j] = x[i - 1, j] - x[i, j - 2]
        else:
            y[i, j] = x[i + 1, j + 1]


@pt.kernel
def transpose(x, y):
    for i, j in y:
        y[i, j] = x[j, i] + y[i, j]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.float16, ml_dtypes.bfloat16])
def test_every_length_and_alignment(gpu, dtype):
    for length in (0, 1, 3, 16, 1023, 1024, 4112):
        check(axpy, gpu, random(length, dtype), random(length, dtype, 1), 3)


@pytest.mark.parametrize("dtype", [np.float64, np.int16, np.bool_])
def test_a_vector_that_is_the_same_for_all_threads_comes_from_the_host(gpu, dtype):
    @pt.kernel
    def fill(x, y, value, other):
        for i in x:
            x[i], y[i] = value, i + other

    check(fill, gpu, np.zeros(64, dtype), np.zeros(64, dtype), dtype(1), 3)


def test_a_view_that_starts_inside_a_vector_leaves_its_neighbours_alone(gpu):
    x, y = random(4100), random(4100, seed=1)
    there = on(gpu, x, y)
    axpy(*(pt.asfield(field, layout=pt.Layout(4096, 1, offset=1)) for field in there), 2)
    y[1:4097] += 2 * x[1:4097]
    assert_same_bits(there[1], y)


@pytest.mark.parametrize("shape", [(70, 3), (64, 2), (16, 12, 3)])
def test_short_axes_and_cells(gpu, shape):
    check(axpy, gpu, random(shape), random(shape, seed=1), 3)
    check(axpy, gpu, pt.asfield(random(shape), cell=1), pt.asfield(random(shape, seed=1), cell=1), 3)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_stencil_on_any_layout(gpu, layout):
    for shape in [(9, 16, 24)] + [(5, 7, 13)] * (layout == "rows"):
        x = LAYOUTS[layout](random(shape), boundary="constant", background=2)
        check(smooth, gpu, x, LAYOUTS[layout](np.zeros(shape, np.float32)))


@pytest.mark.parametrize("boundary", ["constant", "clamp", "wrap"])
def test_boundaries_and_origins(gpu, boundary):
    for shape, origin in [((6, 5, 16), (-8, 4, 12)), ((6, 5, 16), (-1, 3, 1)), ((5, 9, 7), (1, 1, 1))]:
        x, y = pt.asfield(random(shape), boundary=boundary, origin=origin), pt.asfield(random(shape), origin=origin)
        check(smooth, gpu, x, y)


def test_a_loop_over_a_part_writes_only_that(gpu):
    for shape in [(9, 32), (10, 33), (5, 8)]:
        check(interior, gpu, random(shape), random(shape, seed=1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8, np.int16])
def test_a_transpose_through_shared_memory(gpu, dtype):
    for rows, columns in [(64, 128), (70, 9), (131, 67)]:
        check(transpose, gpu, random((rows, columns), dtype), random((columns, rows), dtype, 1))


@pytest.mark.parametrize("layout", ["rows", "columns", "tiles"])
def test_loops_inside_a_loop(gpu, layout):
    for shape in [(5, 1000), (40, 8), (7, 67)] if layout == "rows" else [(19, 70)]:
        check(softmax, gpu, LAYOUTS[layout](random(shape)), LAYOUTS[layout](np.zeros(shape, np.float32)))


def test_serial_code_between_inner_loops_runs_once(gpu):
    @pt.kernel
    def rows(starts, values, out, counts, order):
        for i in out:
            counts[i] += 1
            total = out[i]
            for k in pt.grid(range(starts[i], starts[i + 1])):
                total += values[k]
                values[k] = -values[k]
            if total > 0:
                out[i] = total + values[starts[i]]
            ticket = pt.atomic_add(order, 0, 1)
            for k in pt.grid(range(starts[i], starts[i + 1])):
                values[k] = values[k] + (ticket < len(out))

    starts = np.cumsum([0, 1, 70, 300, 33, 2, 1])
    check(rows, gpu, starts, random(starts[-1]), random(6), np.zeros(6, np.int32), np.zeros(1, np.int32))


def test_the_host_keeps_the_loops_around_and_the_device_the_serial_accesses(gpu):
    @pt.kernel
    def relax(x, y, history):
        steps, change = 0, math.inf
        while change > 0.5 and steps < len(history):
            change = 0.0
            for i in pt.grid(range(1, len(x) - 1)):
                y[i] = (x[i - 1] + x[i + 1]) / 2
                change = max(change, abs(y[i] - x[i]))
            history[steps] = change + x[0]
            for i in range(1, len(x) - 1):
                x[i] = y[i]
            steps += 1
        for i in range(1, len(x)):
            y[i] += y[i - 1]
        return steps, y[len(y) - 1]

    check(relax, gpu, random(50), random(50, seed=1), np.zeros(6, np.float32))


def test_a_divergent_loop_with_small_matrices(gpu):
    @pt.kernel
    def escape(points, counts, turn):
        for i in counts:
            p, n = points[i], 0
            while n < 20 and p @ p < 1e4:
                p, n = np.linalg.inv(turn) @ p * np.sin(p[0]) + 3, n + 1
            counts[i], points[i] = n, p

    turn, arguments = np.array([[1, 2], [-3, 0.5]], np.float32), (random((100, 2)), np.zeros(100, np.int32))
    there = on(gpu, *arguments)
    escape(*there, turn), escape(*arguments, turn)
    for got, expected in zip(there, arguments, strict=True):
        assert_same_bits(got, expected)


@pytest.mark.parametrize("dtype", WIDE_FLOATS, ids=str)
def test_the_math_functions_are_plaits_own(gpu, dtype):
    @pt.kernel
    def evaluate(x, out):
        for i in x:
            v = x[i]
            out[i] = np.exp(v), np.log(v), np.sin(v), np.tanh(v), np.sqrt(v), 1 / v, np.rint(v), np.minimum(v, -0.0)

    check(evaluate, gpu, samples(dtype, 300), np.zeros((300, 8), dtype))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64])
def test_a_test_of_a_minimum_or_a_maximum(gpu, dtype):
    @pt.kernel
    def extremes(a, b, out):
        for i in a:
            x, y, zero = a[i], b[i], a.dtype.type(0)
            out[i] = (
                min(x, zero) == 0,
                max(x, zero) != 0,
                min(x, y) == y,
                (x if x > y else y) == x,
                (y if y < 0 else zero) == 0,
            )

    a, b = (np.random.default_rng(seed).integers(-2, 3, 203).astype(dtype) for seed in (0, 1))
    check(extremes, gpu, a, b, np.zeros((203, 5), bool))
    assert not re.search(r"(min|max)\.[su]16", extremes.inspect(a, b, np.zeros((203, 5), bool), target="sm_90").asm)


def test_division_by_an_argument_is_numpys(gpu):
    @pt.kernel
    def divide(x, quotients, remainders, divisor):
        for i in x:
            quotients[i], remainders[i] = x[i] // divisor, x[i] % divisor

    edges = [sign * 2**power + shift for sign in (1, -1) for power in (0, 15, 30, 31, 32, 62) for shift in (-1, 0, 1)]
    x = np.array([*edges, *np.random.default_rng(0).integers(0, 2**31, 500)])
    for divisor in (1, 2, 3, 7, 641, 2**16 + 1, 2**31 - 1, 2**31, 2**31 + 1, 2**40, -1, -5):
        _, quotients, remainders = there = on(gpu, x, 0 * x, 0 * x)
        divide(*there, divisor)
        assert_same_bits(quotients, x // divisor)
        assert_same_bits(remainders, x % divisor)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int8, np.uint16, np.int64])
def test_a_scatter_loses_no_update(gpu, dtype):
    @pt.kernel
    def deposit(index, values, bins):
        for i in index:
            bins[index[i]] += values[i]

    index, values = random(600, np.int32) % 8, (random(600, np.int8, 1) % 3).astype(dtype)
    check(deposit, gpu, index, values, np.ones(8, dtype))


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_histogram_is_counted_in_shared_memory_while_it_fits(gpu, dtype):
    @pt.kernel
    def histogram(x, counts):
        for i in x:
            counts[x[i] % 16, x[i] // 16] += 1

    x = random(40_000, np.uint8)
    for counts in (np.ones((16, 7), dtype), np.ones((16, 40), dtype)[:, ::2], np.ones((16, 2000), dtype)):
        check(histogram, gpu, x, counts)
    check(histogram, gpu, x[:-1], np.ones((16, 16), dtype)[::-1])
    assert re.search(r"(atom|red)\S*\.shared", histogram.inspect(x, counts, target="sm_80").asm)
    x[31_000] = 200
    with pytest.raises(IndexError, match=r"counts\[8, 12\] is out of bounds"):
        histogram(*on(gpu, x, np.ones((16, 7), dtype)))


def test_updates_of_one_cell_become_a_reduction(gpu):
    @pt.kernel
    def tally(x, total, counts, last):
        for i, j in x:
            total[()] += x[i, j]
            if x[i, j] > 50:
                counts[0] -= 1
                if x[i, j] > 1000:
                    counts[last] += 1
            else:
                counts[1] += j

    arguments = random((30, 70), np.int32).astype(np.float32), np.ones((), np.float32), np.ones(2, np.int64), 9
    check(tally, gpu, *arguments)
    assert "shfl" in tally.inspect(*arguments, target="sm_80").asm
    with pytest.raises(IndexError, match=r"counts\[9\] is out of bounds"):
        tally(*on(gpu, 100 * arguments[0], *arguments[1:]))


def test_a_float_scatter_keeps_subnormals(gpu):
    @pt.kernel
    def deposit(values, bins):
        for i in values:
            bins[i // 4] += values[i]

    tiny = np.float32(2**-149)
    check(deposit, gpu, np.float32([tiny, tiny, 0, 3 * tiny, 0, 0, 0, 0, 0, 0, -0.0, 0]), np.float32([0, tiny, -0.0]))


def test_atomics_give_each_thread_its_own_old_value(gpu):
    @pt.kernel
    def draw(x, counter, tickets, extremes, owner):
        for i in x:
            tickets[pt.atomic_add(counter, 0, 1)] += 1
            pt.atomic_min(extremes, 0, x[i])
            pt.atomic_max(extremes, 1, x[i])
            if pt.atomic_cas(owner, 0, 0, 1) == 0:
                pt.atomic_add(owner, 1, 1)

    check(
        draw, gpu, random(300), np.zeros(1, np.int64), *(np.zeros(n, t) for n, t in [(300, "i4"), (2, "f4"), (2, "u1")])
    )


@pytest.mark.gpu
def test_offsets_past_32_bits(hardware):
    @pt.kernel
    def stripes(x):
        for i, j in x:
            x[i, j] = (i + j) % 251

    for shape in [(3, 2**31 + 16), (2**16 + 1, 2**16 + 1)]:
        x = pt.field(shape, np.uint8, device=hardware)
        stripes(x)
        rows, columns = (np.bincount(np.arange(251), (n - np.arange(251) + 250) // 251).astype(np.int64) for n in shape)
        assert pt.sum(x)[()] == rows @ (np.add.outer(np.arange(251), np.arange(251)) % 251) @ columns
        assert x[shape[0] - 1, shape[1] - 1] == (sum(shape) - 2) % 251


@pt.kernel
def cross_sums(x, other, y):
    """The loop keeps its indices inside `x`, but not inside `other`."""
    for i, j in x:
        y[i, j] = x[i, j] + x[i - 1, j] + x[i + 1, j] + x[i, j + 1] + 2 * other[i, j] + other[i + 1, j - 1]


@pytest.mark.parametrize("boundary", ["constant", "clamp", "wrap"])
@pytest.mark.parametrize("origin", [0, (-3, 8)])
def test_only_the_field_of_a_loop_is_known_to_hold_its_cells(gpu, boundary, origin):
    for shape, smaller in [((9, 40), (8, 36)), ((7, 37), (6, 35)), ((12, 8), (12, 8))]:
        x, other = (pt.asfield(random(each), boundary=boundary, origin=origin) for each in (shape, smaller))
        check(cross_sums, gpu, x, other, pt.field(shape, origin=origin))


def test_a_serial_loop_that_keeps_totals_becomes_a_grid(gpu):
    @pt.kernel
    def tally(x):
        total, top = 5, x[0]
        for i in range(len(x)):
            total -= x[i] * i
            top = max(top, x[i])
        return total, top

    for length in (100, 5001):
        check(tally, gpu, random(length, np.int32))
    assert "shfl.sync" in tally.inspect(random(9, np.int32), target="sm_90").asm

"""Reductions have the bits of the even-odd tree, on every layout, thread count and instruction set."""

import platform
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plait as pt
from plait.ir.machine import Planned
from plait.layout import Swizzle, composition
from tests.passes.orders import assert_same_bits, even_odd, spread, threads
from tests.passes.watching import verifying, watching

F = np.float32
seeded = settings(max_examples=40, deadline=None, derandomize=True, database=None)
lengths = st.integers(5, 70) | st.sampled_from([127, 128, 129, 513, 1100])
thread_counts = st.integers(1, 7)


@pt.kernel
def total(x):
    s = F(-0.0)
    for p in x:
        s += x[p]
    return s


@pt.kernel
def column_sums(x, out):
    for j in out:
        s = F(-0.0)
        for i in pt.grid(x.shape[0]):
            s += x[i, j]
        out[j] = s


@pt.kernel
def softmax(x, y):
    for i in pt.grid(x.shape[0]):
        top = -np.inf
        for j in pt.grid(x.shape[1]):
            top = max(top, x[i, j])
        s = 0
        for j in pt.grid(x.shape[1]):
            y[i, j] = e = np.exp(x[i, j] - top)
            s += e
        for j in pt.grid(x.shape[1]):
            y[i, j] /= s


@seeded
@given(st.integers(5, 300) | st.integers(300, 300_000), thread_counts)
def test_one_axis(length, count):
    a = spread(length, seed=length)
    with threads(count):
        assert_same_bits(total(a), even_odd(a))


@pytest.mark.parametrize("view", [np.ascontiguousarray, np.asfortranarray, lambda a: a[::-1, ::-1]])
@seeded
@given(lengths, lengths, thread_counts)
def test_two_axes(view, rows, columns, count):
    a = view(spread((rows, columns)))
    out = np.empty(columns, F)
    with threads(count):
        assert_same_bits(total(a), even_odd(a))
        column_sums(a, out)
    assert_same_bits(out, even_odd(a, [0]))


@pytest.mark.parametrize("shape", [(70_001, 3), (2, 70_001), (37, 41, 43)])
def test_short_and_many_axes_in_float64(shape):
    a = spread(shape, np.float64)
    with threads(3):
        assert_same_bits(total(a), even_odd(a))


@pt.kernel
def sum_and_count(x):
    s, positive = F(-0.0), 0
    for p in x:
        s += x[p]
        positive += x[p] > 0
    return s, positive


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0), (2, 0, 1)])
def test_tasks_that_merge_many_tiles(order):
    for shape in (5, 7, 33_000), (2100, 5, 131), (9, 1100, 130), (1500, 140, 5):
        a = spread([shape[axis] for axis in order]).transpose(np.argsort(order))
        expected, planes = even_odd(a), even_odd(a, [1, 2])
        for count in 1, 2, 7:
            with threads(count):
                s, positive = sum_and_count(a)
                assert_same_bits(pt.sum(a, (1, 2)), planes)
            assert_same_bits(s, expected)
            assert positive == (a > 0).sum()


LAYOUTS = {
    "tiles": pt.root.dense("ij", 12).dense("ij", 8),
    "odd tiles": pt.root.dense("ji", 20).dense("ij", (5, 7)),
    "swizzled": composition(Swizzle(2, 3, 3), pt.layout.row_major((128, 128))),
    "blocks": pt.root.pointer("ij", 12).dense("ij", 8),
    "odd blocks": pt.root.pointer("ij", 4).pointer("ji", 5).dense("ij", (6, 5)),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts_count_from_their_origin(layout):
    x, rng = pt.field(layout, shape=(90, 93), origin=(-5, 3)), np.random.default_rng(1)
    x[rng.integers(-5, 85, 30), rng.integers(3, 96, 30)] = 1
    x[x.active()] = spread(len(x.active()[0]))
    for count in (1, 2, 7):
        with threads(count):
            assert_same_bits(total(x), even_odd(x.to_numpy()))


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="these are x86's instruction sets")
@pytest.mark.parametrize("name", ["x86-64-v2", "x86-64-v3"])
def test_instruction_sets(name, monkeypatch):
    monkeypatch.setenv("PLAIT_TARGET", name)
    a, out = spread((301, 203)), np.empty(203, F)
    column_sums(a, out)
    assert_same_bits(out, even_odd(a, [0]))
    assert_same_bits(total(a), even_odd(a))


@seeded
@given(st.lists(st.sampled_from([np.nan, np.inf, -np.inf, 0.0, 3e38, 1e-45]), max_size=3), lengths)
def test_special_values(values, length):
    a = np.full(length, -0.0, F)
    a[np.random.default_rng(length).choice(length, len(values), replace=False)] = values
    assert_same_bits(total(a), even_odd(a))


def test_nothing_to_reduce():
    out = np.ones(9, F)
    column_sums(np.empty((0, 9), F), out)
    assert_same_bits(out, np.full(9, -0.0, F))
    assert_same_bits(total(np.empty(0, F)), F(-0.0))
    assert_same_bits(total(pt.field(LAYOUTS["blocks"], shape=(90, 93), origin=(-5, 3))), F(-0.0))


def test_several_at_once_under_conditions():
    @pt.kernel
    def moments(x):
        sums, factor, least, count = np.zeros(2), 1, np.inf, 0
        for i in pt.grid(range(3, len(x))):
            if x[i] > 0:
                sums += np.array([x[i], x[i] * x[i]])
                count += 1
            factor *= 1 + x[i] / 4096
            least = min(least, x[i])
        return sums, factor, least, count

    a = spread(50_003)
    with threads(3):
        sums, factor, least, count = moments(a)
    a = a[3:]
    positive = np.where(a > 0, a, F(0))
    assert_same_bits(sums, np.array([even_odd(positive), even_odd(positive * positive)]))
    assert_same_bits(factor, even_odd(1 + a / 4096, combine=np.multiply))
    assert (least, count) == (a.min(), (a > 0).sum())


@pytest.mark.parametrize("order", "CF")
def test_softmax_gets_lanes_along_memory(order):
    a = np.asarray(spread((75, 333)), order=order)
    got, powers = np.empty_like(a), pt.vector.exp(a - a.max(axis=1, keepdims=True))
    with threads(3):
        softmax(a, got)
    assert_same_bits(got, powers / even_odd(powers, [1])[:, None])
    assert "gather" not in softmax.inspect(a, got).report


def test_a_loop_that_is_cut_keeps_what_each_iteration_read():
    @pt.kernel
    def subtract_first(x, y, first):
        for j in pt.grid(x.shape[1]):
            first[j] = base = x[0, j]
            for i in pt.grid(x.shape[0]):
                y[i, j] = x[i, j] - base

    a = spread((6, 300_000))
    expected, first = a - a[0], np.empty(300_000, F)
    subtract_first(a, a.view(), first)
    assert_same_bits(a, expected)
    assert_same_bits(first, spread((6, 300_000))[0])


def test_deactivation_waits_for_the_whole_loop():
    @pt.kernel
    def drain(x, out):
        for j in out:
            x.deactivate((0, j))
            s = 0
            for i in pt.grid(x.shape[0]):
                s += x[i, j]
            out[j] = s

    x, out = pt.field(pt.root.bitmasked("ij", 40)), np.empty(40, F)
    x[...] = 1
    drain(x, out)
    assert (out.tolist(), pt.sum(x)) == ([40] * 40, 39 * 40)


def test_an_error_inside_a_reduction_names_its_index():
    with pytest.raises(IndexError, match=r"x\[0, 9\]"):
        column_sums(np.ones((50, 9), F), np.empty(10, F))


def test_fastmath_adds_in_any_order():
    a = np.random.default_rng(2).integers(-9, 9, (300, 301)).astype(F)
    out = np.empty(301, F)
    pt.kernel(column_sums, fastmath=True)(a, out)
    assert pt.kernel(total, fastmath=True)(a) == a.sum()
    np.testing.assert_array_equal(out, a.sum(axis=0))
    assert "even-odd" not in pt.kernel(total, fastmath=True).inspect(a).report


MISUSES = {
    "read": ("s += x[i]; x[i] = s", "cannot read `s`.*read it after the loop"),
    "two operators": ("s += x[i]; s *= 2", "both \\+= and \\*=.*one variable for each operator"),
}


@pytest.mark.parametrize(("body", "words"), MISUSES.values(), ids=MISUSES)
def test_misuse_is_explained(program, body, words):
    module = program(f"@pt.kernel\ndef k(x):\n    s = 0\n    for i in x:\n        {body}\n    return s")
    with pytest.raises(pt.CompileError, match=f"(?s){words}"):
        module.k(np.ones(9, F))


SCRATCH = """
import resource, numpy as np, plait as pt

@pt.kernel
def scatter(index, target):
    for i in index:
        target[index[i]] += 1

def work(a, target):
    for view in (a, a.T, a.reshape(-1, 10), a.reshape(40, -1)):
        pt.sum(view)
    pt.sum(a, axis=0), pt.sum(a, axis=1)
    scatter(a.reshape(-1).view(np.uint16), target)

def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

target = np.ones(1_000_000, np.float32)
work(np.ones((200, 200), np.float32), target)
a = np.ones((6000, 6000), np.float32)
before = peak()
work(a, target)
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read in Linux's units")
def test_scratch_memory_is_small(tmp_path):
    (tmp_path / "peak.py").write_text(SCRATCH, "utf-8")
    done = subprocess.run([sys.executable, tmp_path / "peak.py"], capture_output=True, encoding="utf-8", check=True)
    assert int(done.stdout) < 16 * 10**6


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_inner_loops_of_every_short_length(dtype):
    @pt.kernel
    def by_rows(starts, values, sums, peaks):
        for i in sums:
            total, peak = -0.0, -np.inf
            for k in pt.grid(range(starts[i], starts[i + 1])):
                total += values[k]
                peak = max(peak, values[k])
            sums[i], peaks[i] = total, peak

    starts = np.cumsum([0, *range(300, 0, -1)])
    values, (sums, peaks) = spread(starts[-1], dtype), np.empty((2, 300), dtype)
    values[-6:] = -0.0
    by_rows(starts, values, sums, peaks)
    rows = np.split(values, starts[1:-1])
    assert_same_bits(sums, np.array([even_odd(row) for row in rows]))
    assert_same_bits(peaks, np.array([row.max() for row in rows]))


def product_by_sums(a, b, c):
    for i, j in c:
        total = 0
        for k in pt.grid(len(b)):
            total += a[i, k] * b[k, j]
        c[i, j] = total


def product_by_scatters(a, b, c):
    for i, j, k in pt.grid(*c.shape, len(b)):
        c[i, j] += a[i, k] * b[k, j]


@pytest.mark.parametrize("function", [product_by_sums, product_by_scatters])
def test_the_lanes_of_a_matrix_product_go_where_nothing_is_gathered(function):
    a, b = (np.random.default_rng(0).integers(0, 9, shape).astype(np.float32) for shape in ((19, 37), (37, 21)))
    kernel, c = pt.kernel(function), np.zeros((19, 21), np.float32)
    kernel(a, b, c)
    np.testing.assert_array_equal(c, a @ b)
    assert "gather" not in kernel.inspect(a, b, c, target="x86-64-v3").report


@pytest.mark.parametrize("side", [9, 70, 131])
def test_the_residual_of_a_stencil_has_the_bits_of_its_sum(side):
    @pt.kernel
    def residual(x, y):
        total = 0
        for i, j in x:
            y[i, j] = x[i - 1, j] + x[i, j - 1] + x[i, j + 1]
            total += y[i, j]
        return total

    x = np.random.default_rng(side).random((7, side), np.float32)
    y, padded = np.zeros_like(x), np.pad(x, 1)
    assert residual(pt.asfield(x, boundary="constant"), y) == pt.sum(y)
    np.testing.assert_array_equal(y, padded[:-2, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:])


@pt.kernel
def row_totals(x, sums, tops):
    for i in sums:
        s, top, scale = F(-0.0), F(-np.inf), x[i, 0]
        for j in pt.grid(x.shape[1]):
            s += x[i, j] * scale
            top = max(top, x[i, j])
        sums[i], tops[i] = s, top


def test_threads_share_the_rows_where_there_are_few():
    with verifying():
        for rows, length in (5, 70001), (5, 9), (9, 1300), (40, 300):
            x, (sums, tops) = spread((rows, length)), np.zeros((2, rows), F)
            for count in 1, 7:
                with threads(count):
                    row_totals(x, sums, tops)
                assert_same_bits(sums, even_odd(x * x[:, :1], [1]))
                assert_same_bits(tops, x.max(1))


def test_the_joint_loop_is_planned_only_when_it_is_taken():
    kernel, joint = pt.kernel(row_totals.__wrapped__), []
    x, (sums, tops) = spread((5, 999), np.float64), np.zeros((2, 5))
    with watching(lambda function, _: joint.extend(loop for loop in function.body.find(Planned) if loop.kept)):
        for count in 1, 7:
            with threads(count):
                kernel(x, sums, tops)
            assert bool(joint) == (count > 1)


@pytest.mark.parametrize("width", [2, 3, 4])
def test_tiny_rows_are_summed_inside_a_lane(width):
    x = spread((1001, 5))[:, :width]
    assert_same_bits(total(x), even_odd(x, [0, 1]))
    assert "(8 along axis 0)" in total.inspect(x, target="x86-64-v3").report

"""Iteration, views and aliases of arrays, against the same functions run as plain Python."""

import copy
import math
import random
from functools import partial

import numpy as np
import pytest

import plait as pt
from plait.ir.operations import Check
from tests.passes.watching import watching

N = 1500  # more than a vector holds


def floats(*shape):
    """Whole numbers, so that their sums are exact in any order."""
    return integers(*shape).astype(float)


def integers(*shape, below=100):
    return np.random.default_rng(shape).integers(0, below, shape)


def listed(value):
    return [*map(listed, value)] if isinstance(value, tuple | list) else np.asarray(value).tolist()


def as_python(function, *args, kernel=None):
    """The kernel must return, and leave in its arrays, what plain Python does."""
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    assert listed((kernel or pt.kernel(function))(*ours)) == listed(function(*theirs))
    assert listed(ours) == listed(theirs)


def given_to(programs, *args):
    def register(function):
        programs.append(pytest.param(function, args, id=function.__name__))
        return function

    return register


PROGRAMS = []
given = partial(given_to, PROGRAMS)


# Iteration


@given(floats(N))
def total(a):
    s = 0.0
    for v in a:
        s += v
    return s


@given(np.array([0.25, 0.5, 0.25]), np.ones(3))
def blend(weights, x):
    s = 0.0
    for k, w in enumerate(weights):
        s += w * x[k]
    return s


@given(integers(N))
def first_above(a):
    for k, v in enumerate(a, 1):
        if v > 97:
            return k
    return -1


@given(integers(50))
def leading_run(a):
    count = 0
    for v in a:
        if v > 90:
            break
        count += 1
    else:
        count = -1
    return count


@given(floats(N), floats(N + 7), np.zeros(N))
def zipped(a, b, out):
    for k, (u, v, step) in enumerate(zip(a, reversed(b), range(5, 10**6, 3), strict=False)):
        out[k] = u * v + step


@given(floats(N))
def zipped_with_a_tuple(a):
    s = 0.0
    for v, w in zip(a, (1, 10, 100), strict=False):
        s += v * w
    return s


@given(floats(N))
def neighbours(a):
    s = 0.0
    for before, after in zip(a[:-2], a[2:], strict=True):
        s += abs(after - before)
    return s


@given(floats(40))
def sees_its_own_writes(a):
    for k, v in enumerate(a[:-1]):
        a[k + 1] += v


@given(floats(3, N))
def rows_then_values(table):
    best = 0.0
    for row in table:
        s = 0.0
        for v in row:
            s += v
        row[-1] = s
        best = max(best, s)
    return best


@given(floats(N, 2))
def unpacked_rows(points):
    reach = 0.0
    for x, y in points:
        reach = max(reach, x * y)
    return reach


@given(floats(50), np.zeros((4, 100), int))
def converted_values_are_no_coordinates(a, counts):
    for v in a:
        counts[0, int(v)] += 1
    for v in a:
        counts[1, math.floor(v) // 2] += 1
    for v in a:
        counts[2, np.int64(v)] += 1
    for v in a:
        counts[3, round(v) if v > 20 else 0] += 1


@given(integers(50), np.zeros(100, int), np.zeros(5000, int))
def integer_values(keys, counts, marks):
    for key in keys:
        counts[key % 10] += 1
    for key in keys[:]:
        counts[key] += 1
    end = 0
    for key in keys:
        end += key
        marks[end] = 1


@given(floats(6), floats(3, 2))
def comprehensions(a, m):
    return sum(v * v for v in a), [v + 1 for v in a[::-2]], [row.sum() for row in m], max(map(abs, a))


@given(floats(5000), integers(40, 3), np.zeros(0))
def folds(a, rows, empty):
    scale, dot = a[1], sum(u * v for u, v in zip(a, a[::-1], strict=True))
    tests = any(v > 98 for v in a), all(v > 0 for v in a), any(empty), all(empty), all(a[:-1]), any(a)
    extremes = max(a), min(a[7:]), max(k * scale - v for k, v in enumerate(a))
    return dot, tests, extremes, sum(a), sum(rows), sum(empty), math.prod(v % 2 + 1 for v in rows[:, 0])


@given(floats(50, 2), np.zeros((100, 100), int))
def converted_rows_are_no_coordinates(points, counts):
    for p in points:
        cell = p.astype(np.int64)
        counts[cell[0], cell[1]] += 1
    for x, y in points:
        counts[np.array([x], np.int64)[0], int(y)] += 1


@given(integers(9, below=4).cumsum(), floats(40), np.zeros(8))
def ragged_rows(starts, data, out):
    for i in pt.prange(len(out)):
        for v in data[starts[i] : starts[i + 1]]:
            out[i] += v


# Views


@given(np.zeros((2, 2)), np.ones((2, 2)))
def advance(pos, vel):
    for i in range(len(pos)):
        p = pos[i]
        p += vel[i]


@given(np.zeros(3))
def asarray_with_its_own_dtype(a):
    a = np.asarray(a, np.float64)
    a[0] = 9
    b = np.asarray(a, np.float32)
    b[1] = 8
    c = np.array(a)
    c[2] = 7


@given(floats(5, 3))
def row_sees_later_writes(table):
    s = 0.0
    for i in range(len(table)):
        row = table[i]
        for k in range(3):
            s += row[0] + row.sum()
            table[i, 0] = k
        s += row[0]
    return s


def bubble(values):
    for k in range(len(values) - 1):
        if values[k] > values[k + 1]:
            values[k], values[k + 1] = values[k + 1], values[k]


@given(floats(20, 12))
def helper_writes_views(table):
    for i in pt.prange(len(table)):
        bubble(table[i])
    bubble(table[:, 3])
    bubble(table.T[-1, ::-2])


@given(floats(40, 60), np.zeros((40, 60)))
def strided_interior(a, b):
    inner, out = a[1:-1, ::2], b.T[::2, 1:-1]
    for i, j in pt.grid(inner.shape):
        out[j, i] = inner[i, j] + inner[-1, -1 - j]
    return inner.shape, out.size, out.ndim, len(out)


@given(floats(N), floats(3))
def new_axes(a, b):
    column = a[:, None]
    column[5, 0] = -1
    return column.shape, a[None, 2:, None][0, 3, 0], b[:, None] * b, np.flip(a)[0], np.expand_dims(a, 0).shape


@given(floats(N), 3)
def from_the_end(a, k):
    a[-2] = a[-k] + a[-k - 1] + a[~k] + a[-(k - 3)]
    return a[-1], a[-3:], a[-k:][0], len(a[:-k]), len(a[: -(k - 3)]), a[-4:-2].sum()


@given(floats(30, 8))
def best_row(table):
    best = table[0]
    for row in table[1:]:
        if row[0] > best[0]:
            best = row
    best[1] = -1


def halves(a):
    if len(a) % 2:
        return a[: len(a) // 2], a[len(a) // 2 + 1 :]
    return a[: len(a) // 2], a[len(a) // 2 :]


@given(np.arange(float(N)), 700.0)
def shrinking_view(a, wanted):
    while len(a) > 2:
        low, high = halves(a)
        a = low if wanted < high[0] else high
    a[0] = -1


@given(floats(8, 2))
def views_in_a_list(a):
    rows = [a[0], a[1], a[2]]
    rows[0] += 1
    rows[1][0] = 5
    rows[2] = a[3]
    rows[2] *= 2


@given(floats(4, 3))
def swap_with_a_copy(a):
    a[0], a[2] = a[2], a[0].copy()
    kept = a[1].copy()
    a[1] = a[3]
    a[3] = kept
    a[1:] += a[:-1]


@given(floats(6, 3), floats(6, 3))
def a_row_or_a_new_vector(pos, vel):
    for i in pt.prange(len(pos)):
        v = vel[i]
        if v[0] > 50:
            v = -v
        vel[i] = v
        pos[i] += v


# Aliases of local arrays


@given()
def alias():
    v = np.zeros(2)
    w = v
    w[0] = 1
    return v[0]


@given(floats(3))
def local_views(a):
    m = np.zeros((3, 3))
    row, column, flat, apart = m[1], m.T[2], m.reshape(9), +m
    row += a
    column[::2] = 5
    flat[0] = row[2] + column[0]
    first, _, _ = m
    first[1] = 7
    return m, row, column, flat, apart


@given(5)
def alias_in_loops_and_branches(n):
    v = np.zeros(3, np.int64)
    tail, s = v[1:], 0
    for i in range(n):
        s += v[2]
        if i % 2:
            tail[i % 3 - 1] += i
    for i in pt.prange(n):
        tail[0] += i
    return v, s


@given(2)
def alias_from_inside_a_loop(n):
    v = np.zeros(3, np.int64)
    for _ in range(n):
        tail = v[1:]
    v[2] = 5
    return tail


@given()
def rows_of_a_local_matrix():
    m = np.eye(3)
    for i in range(3):
        row = m[i]
        row[0] += i
    for row in m:
        row *= 2
    return m


def push(stack, size, value):
    if value < 30:
        return size
    stack[size] = value
    return size + 1


def clear(v):
    v[:] = 0
    v = v + 1
    v[0] = 9
    return v


@given(floats(8))
def helpers_write_local_arrays(a):
    stack, size = np.zeros(8), 0
    for value in a:
        size = push(stack, size, value)
    bubble(stack)
    other = clear(stack[:2])
    return stack, size, other


@given()
def operands_and_loops_see_writes():
    v, s = np.arange(4.0), 0.0
    w = v
    for x in w[1:]:
        s += x
        v[3] += 1
    for u in (v, w):
        u += 1
    for x in w:
        w = v[::-1]
        v[-1] += x
    return s, v + push(v, 0, 40), w, push(w, 1, 50)


@given(4)
def new_arrays_are_apart(n):
    previous, current = np.zeros(2), np.ones(2)
    for i in range(n):
        previous = current
        current = previous * 1
        current[0] += i
    kept = current.astype(np.float64), np.array(current), current.flatten(), current[[0, 1]]
    current[1] = 5
    return previous, current, kept


# Integer vectors


@given(np.arange(4.0).reshape(2, 2))
def list_picks_rows(a):
    a[[0, 1]] = a[[1, 0]]


@given(floats(N, 3), integers(5, 3), np.array([7, -1]))
def picks(xyz, triangles, few):
    xyz[few, 1] = 0
    return xyz[triangles[2]], xyz[few], xyz[few[::-1]], xyz[np.array([1, 2])], xyz[[4, 5], [0, 2]], xyz[3:][[0, -1], 1:]


@given(floats(3, 4, 2))
def picks_apart(a):
    return a[[0, 2], :, [1, 0]], a[:, [1, 3], 0], a[1, :, [0, 1]], a[..., [[0], [1]]], a[[True, False, True]]


@pytest.mark.parametrize(("function", "args"), PROGRAMS)
def test_as_python(target, function, args):
    as_python(function, *args)


@pytest.mark.parametrize("seed", range(6))
def test_slices_of_slices(interpreter, program, seed):
    """Only a slice of constant length, or a bound that turns out negative, may raise where NumPy does not."""
    rng = random.Random(seed)
    bounds = ["", "", "", "0", "1", "3", "9", "-1", "-2", "-9", "k[0]", "k[1]", "-k[0]", "-k[1] - 1", "k[0] + 2"]
    answered = 0
    for _ in range(15):
        steps = ["", "", "2", "-1", "-3", "k[1] + 1"]
        keys = "".join(f"[{rng.choice(bounds)}:{rng.choice(bounds)}:{rng.choice(steps)}]" for _ in range(1 + seed % 2))
        source = f"def f(a, k):\n s, v = 0, a{keys}\n for x in v:\n  s = s * 16 + x\n return s, len(v)"
        function = program(source).f
        kernel = pt.kernel(function)
        for n in (0, 3, 7, 12):
            for k in ([0, 0], [1, 4], [5, 2], [20, 1]):
                try:
                    as_python(function, np.arange(1, n + 1), np.array(k), kernel=kernel)
                    answered += 1
                except IndexError:
                    assert n < 12 or k[0] == 20 or seed % 2, source
    assert answered > 120


def test_the_loop_over_coordinates_is_decided_after_inlining(target):
    def double(a, p):
        a[p] *= 2

    @pt.kernel
    def run(keys, x, out):
        for i in keys:  # only the next loop shows what this one means
            out[i] = 1
        for i in keys:
            double(keys, i)
        for i in x:
            double(out, i + 1)

    keys, out = np.array([2, 2, 0]), np.zeros(3)
    run(keys, np.zeros(2), out)
    assert keys.tolist() == [4, 4, 0] and out.tolist() == [1, 2, 2]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("for k in keys:\n  a[k, 0] += 1", r"pt.grid\(keys.shape\).*keys\[:\]"),
        ("for k in keys:\n  a[k - 1, 0] += 1", r"pt.grid\(keys.shape\)"),
        ("for k in keys:\n  if k < 0: break\n  a[k, 0] += 1", r"pt.grid\(keys.shape\)"),
        ("for i, j in edges:\n  keys[i] += 1", r"pt.grid\(edges.shape\)"),
        ("a[0], a[1] = a[1], a[0]", r"\.copy\(\)"),
        ("old = a[keys[0]]\n a[keys[0]] = 0\n return old", r"\.copy\(\)"),
        ("m = np.eye(2)\n m[0], m[1] = m[1], m[0]", r"\.copy\(\)"),
        ("v = np.ones(2)\n w = v\n v += 1\n return w", r"\.copy\(\)"),
        ("return a[edges[0]]", "could pick rows or be one coordinate"),
        ("a[[0, 1]][0] = 1", "would be lost"),
        ("keys[1][None][...] = 1", "would be lost"),
        ("pairs = zip(a, keys)\n for _ in pairs: pass\n for _ in pairs: pass", "used up"),
    ],
)
def test_refused(interpreter, program, body, words):
    function = program(f"def f(a, keys, edges):\n {body}").f
    with pytest.raises(pt.CompileError, match=f"(?s){words}"):
        pt.kernel(function)(floats(5, 2), np.arange(3), np.zeros((3, 2), int))


@pytest.mark.parametrize("first", [0, 2])
@pytest.mark.parametrize(
    "body",
    [
        "v = np.ones(2)\n w = v if keys[0] else v + 1\n w[0] = 5\n return v",
        "v, w = np.ones(2), np.ones(2)\n for _ in keys:\n  v[0] += 1\n  v[1] += w[0]\n  w = v\n return v",
        "row = a[0] if keys[0] else np.ones(2)\n a[0, 0] = 1\n return row",
        "flat = a.ravel()\n def zero(b): b[0, 0] = 0\n zero(a)\n return flat[0]",
        "row = a[:2, 0] if keys[0] else np.ones(2)\n a[1] = row\n return row",
        "flat = a.ravel()\n flat[0] = 1",
        "row = a[0] if keys[0] else np.ones(2)\n row[0] = 1",
        "return a[: keys[0]].sum()",
    ],
)
def test_a_small_array_moves_to_memory_where_registers_would_not_do(target, program, body, first):
    as_python(program(f"def f(a, keys):\n {body}").f, floats(5, 2), np.arange(3) + first)


@pytest.mark.parametrize(
    "body",
    [
        "return a[1:-1][n - 2, 0]",
        "return a[1:][n - 9, 0]",
        "return a[n - 9, 0]",
        "row = a[n]",
        "return len(a[n - 1 : n + 1])",
        "return a[:, None][0, n, 0]",
        "return a[2:][[0, n - 2], 0]",
        "v = a[0, :n]\n for i in pt.prange(n + 1):\n  v[i] = 1",
    ],
)
def test_an_index_outside_a_view(target, program, body):
    with pytest.raises(IndexError):
        pt.kernel(program(f"def f(a, n):\n {body}").f)(floats(8, 300), 8)


def test_a_new_length_does_not_compile_again(monkeypatch):
    kernel = pt.kernel(rows_then_values)
    as_python(rows_then_values, floats(7, 9), kernel=kernel)
    monkeypatch.setattr("plait.runtime.kernels.translate", None)
    as_python(rows_then_values, floats(11, N), kernel=kernel)


def test_views_keep_lanes_and_an_interior_without_checks():
    @pt.kernel
    def difference(a, b, n):
        left, right, out = a[:-2], a[2:], b[1:-1]
        for i in range(n):
            out[i] = right[i] - left[i]

    loops = []
    with watching(lambda function, _: loops.extend(op for op in function.body.walk() if op.name == "partitioned")):
        difference.inspect(floats(N), floats(N), N - 2, target="x86-64-v3")
    edge, interior = loops[0].regions
    assert loops[0].plan.lanes and edge.find(Check) and not interior.find(Check)


@pytest.mark.parametrize("layout", [(8, 12), pt.root.dense("ij", (2, 3)).dense("ij", 4)])
def test_a_slice_of_a_field_is_indexed_from_zero_and_follows_the_boundary(target, layout):
    @pt.kernel
    def run(x, n):
        corner, s = x[-1:n, -2:n], 0.0
        for v in corner[0]:
            s += v
        corner[1, 2] = s
        return corner.shape

    x, a = pt.field(layout, np.float64, boundary="wrap"), floats(8, 12)
    x[...] = a
    assert run(x, 3) == (4, 5) and x[0, 0] == a[-1, [-2, -1, 0, 1, 2]].sum()


def test_a_change_to_the_copy_of_a_cell_must_be_read(interpreter):
    def lost(x):
        for p in x:
            v = x[p]
            v[0] = 1

    def lost_in_a_helper(x):
        for p in x:
            bubble(x[p])

    for function in (lost, lost_in_a_helper):
        with pytest.raises(pt.CompileError, match="would be lost"):
            pt.kernel(function)(pt.field(4, (np.float32, 2)))


def test_integer_vectors_that_are_coordinates(target):
    @pt.kernel
    def run(a, at, offsets, out):
        for p in pt.grid(out.shape):
            out[p] = a[p + offsets[1]]
        cell = at.astype(np.int32)
        for _ in range(len(offsets)):
            cell[0] += 1
        return a[cell], a[np.array(a.shape) - 1]

    a, out = floats(6, 6), np.zeros((2, 2))
    assert run(a, np.array([1.5, 2.5]), np.array([[0, 0], [1, 2]]), out) == (a[3, 2], a[5, 5])
    assert out.tolist() == a[1:3, 2:4].tolist()

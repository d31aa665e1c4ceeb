"""Every spelling of an update loses nothing. The reference is the same function in plain Python."""

import textwrap

import numpy as np
import pytest

import plait as pt
from tests.passes.orders import threads

HELPERS = """
def plus(a, b):
    return a + b

def bump(table, at, amount):
    table[at] = plus(table[at], amount)

def find(value):
    low = 0
    while 2 * low < value:
        low += 1
    return low
"""

SCALARS = [
    "h[k[i]] = h[k[i]] + 1",
    "h[k[i]] = x[i] + h[k[i]] - i",
    "h[k[i]] = h[k[i]] * (x[i] | 1)",
    "h[k[i]] *= x[i] | 1",
    "h[k[i]] = h[k[i]] & ~(1 << i % 30)",
    "h[k[i]] = 1 << i % 30 | h[k[i]]",
    "h[k[i]] = h[k[i]] ^ x[i]",
    "h[k[i]] = np.add(h[k[i]], x[i])",
    "h[0] = h[0] + x[i]",
    "h[i // 400] = h[i // 400] + x[i]",
    "h[i % 3] = h[i % 3] - x[i]",
    "h[k[i]] = min(h[k[i]], x[i])",
    "h[k[i]] = max(x[i], h[k[i]], -i)",
    "h[k[i]] = min(h[k[i]], 2**40 * (i % 2) - i)",
    "h[k[i]] = np.maximum(h[k[i]], x[i])",
    "if x[i] > h[k[i]]: h[k[i]] = x[i]",
    "if h[k[i]] >= x[i]: h[k[i]] = x[i]",
    "if h[0] < x[i] - i and i % 2: h[0] = x[i] - i",
    "if i % 3 and x[i] < h[k[i]]: h[k[i]] = x[i]",
    "if x[i] <= h[k[i]]: continue\nh[k[i]] = x[i]",
    "h[k[i]] = x[i] if x[i] > h[k[i]] else h[k[i]]",
    "h[k[i]] = np.where(h[k[i]] < x[i], h[k[i]], x[i])",
    "t = h[k[i]]\nif x[i] > t: t = x[i]\nh[k[i]] = t",
    "t = h[k[i]]\nif x[i] > 0: t += x[i] // 3\nh[k[i]] = t",
    "t = h[k[i]]\nfor j in range(k[i]): t += j\nh[k[i]] = t",
    "t = h[k[i]]\nif i % 3: h[k[i]] = t + 1\nelse: h[k[i]] = t - 5",
    "h[k[i]] = h[k[i]] + 1 if x[i] > 0 else h[k[i]]",
    "h[k[i]] = h[k[i]] + 1\nh[k[i]] = h[k[i]] + 2\nh[3 - k[i]] -= 1",
    "h[k[i]], h[k[i] + 4] = h[k[i]] + 1, h[k[i] + 4] - 1",
    "for j in range(k[i]): h[j] = h[j] + 1",
    "for j in pt.grid(5): h[j] = h[j] + x[i]",
    "bump(h, k[i], x[i])",
    "h[find(k[i])] = h[find(k[i])] + 1",
    "k[i] = 3 - k[i]\nh[k[i]] = h[k[i]] + 1",
    "j = k[i]\nh[j : j + 3] = h[j : j + 3] + np.arange(3)",
]
FLOATS = [
    "h[k[i]] = h[k[i]] + x[i]",
    "h[k[i]] = h[k[i]] - np.float64(x[i])",
    "h[k[i]] = h[k[i]] * (2 if i % 50 == 1 else 1)",
    "h[0] = max(h[0], x[i])",
    "h[k[i]] = min(h[k[i]], x[i] if i % 7 else np.nan)",
    "h[k[i]] = min(x[i], h[k[i]])",
    "h[k[i]] = np.maximum(h[k[i]], x[i] if i != 77 else np.nan)",
    "h[k[i]] = max(h[k[i]], i)",
    "if abs(x[i]) > h[k[i]]: h[k[i]] = abs(x[i])",
    "if h[k[i]] > np.float64(x[i]) / 4: h[k[i]] = np.float64(x[i]) / 4",
    "if i > h[0]: h[0] = i",
]
VECTORS = [
    "h[k[i]] = h[k[i]] + x[i] * np.arange(3)",
    "h[k[i]] = np.maximum(h[k[i]], x[i] * np.array([1, -1, 0]))",
    "h[k[i]][1] = h[k[i], 1] + 1",
    "h[k[i]][x[i] % 3] = h[k[i]][x[i] % 3] + 1",
    "v = h[k[i]].copy()\nv[0] += 1\nv[2] -= x[i]\nh[k[i]] = v",
    "a, b, c = h[k[i]]\nh[k[i]] = a + 1, b, c + x[i]",
    "for j in range(3): h[k[i], j] = min(h[k[i], j], x[i] + j)",
]
BOOLS = [
    "h[k[i]] = h[k[i]] | (i == 77)",
    "h[k[i]] = h[k[i]] or k[i] == x[i]",
    "h[k[i]] = h[k[i]] and x[i] != 5",
    "h[k[i]] = i == 78 or h[k[i]]",
    "h[k[i]] = h[k[i]] ^ (x[i] > 0)",
    "h[k[i]] += i == 77",
]
CASES = [
    *((body, np.int32, ()) for body in SCALARS),
    *((body, np.float32, ()) for body in FLOATS),
    *((body, np.int64, (3,)) for body in VECTORS),
    *((body, bool, ()) for body in BOOLS),
    *((body, np.uint8, ()) for body in ("h[k[i]] = h[k[i]] + 1", "if i % 200 > h[k[i]]: h[k[i]] = i % 200")),
]


@pytest.fixture
def loop(program):
    return lambda body: (
        program(f"def f(h, k, x):\n  for i in pt.prange(len(x)):\n{textwrap.indent(body, '    ')}\n{HELPERS}").f
    )


def arguments(dtype, cell, count):
    rng = np.random.default_rng(0)
    x = rng.integers(-900, 900, count).astype(np.float32 if dtype == np.float32 else np.int32)
    return (np.arange(8 * np.prod(cell, dtype=int)) % 3).reshape(8, *cell).astype(dtype), rng.integers(0, 4, count), x


def agrees_with_python(function, dtype, cell, count):
    got, expected = arguments(dtype, cell, count), arguments(dtype, cell, count)
    pt.kernel(function)(*got)
    with np.errstate(all="ignore"):
        function(*expected)
    np.testing.assert_array_equal(got[0], expected[0])


@pytest.mark.parametrize(("body", "dtype", "cell"), CASES)
def test_a_spelling_is_a_scatter(interpreter, loop, body, dtype, cell):
    """The interpreter would report a race if it were not."""
    agrees_with_python(loop(body), dtype, cell, 80)


@pytest.mark.parametrize("case", [2, 11, 15, 37, 39, 43, 47, 54, 60], ids=lambda case: CASES[case][0])
def test_each_operator_in_machine_code(machine, loop, case):
    body, dtype, cell = CASES[case]
    with threads(3):
        agrees_with_python(loop(body), dtype, cell, 3000)


@pytest.mark.parametrize(
    "body",
    [
        "h[k[i]] = h[k[i]] + 1\nx[i] = h[0]",
        "h[k[i]] = h[k[i]] + h[0]",
        "slot = h[k[i]]\nh[k[i]] = slot + 1\nx[i] = slot",
        "h[k[i]] += h[k[i]]",
        "if h[k[i]] < 9: h[k[i]] = h[k[i]] + 1",
        "h[k[i]] = h[k[i]] + 1 if h[k[i]] < 9 else h[k[i]]",
        "if x[i] > h[0]:\n  h[0] = x[i]\n  k[0] = i",
        "if x[i] > h[0]: h[0] = x[i]\nelse: x[i] = 0",
        "t = h[k[i]]\nassert t < 9\nh[k[i]] = t + 1",
        "t = h[k[i]]\nh[k[i]] = t + 1\nh[k[i]] = t + 2",
        "t = h[k[i]]\nfor j in range(k[i]): h[k[i]] = t + j",
        "h[k[i]] = h[k[i]] + 1\nh[7] = 0",
        "h[k[i]] = min(h[k[i]], x[i])\nh[1] = max(h[1], x[i])",
        "h[k[i]] = h[k[i]] + 1\nh[k[i]] = h[k[i]] * 2",
    ],
)
def test_another_use_of_the_field_is_refused(interpreter, loop, body):
    with pytest.raises(pt.CompileError, match="scatters into `h`"):
        pt.kernel(loop(body))(*arguments(np.int32, (), 20))


@pytest.mark.parametrize(
    "body",
    [
        "h[k[i]] = 2 * h[k[i]] + 1",
        "h[k[i]] = h[k[i]] + h[k[i]] // 2",
        "if i % 2: h[k[i]] = h[k[i]] + 1\nelse: h[k[i]] = 0",
        "a, b = k[i], k[i] + 4\nh[a], h[b] = h[a] + h[b], h[a] - h[b]",
        "a, b = k[i], 7 - k[i]\nif h[a] > h[b]: h[a], h[b] = h[b], h[a]",
        "a, b = k[i], 7 - k[i]\nh[a], h[b] = min(h[a], h[b]), max(h[a], h[b])",
        "t = 0\nfor j in range(2 * k[i], 2 * k[i] + 2): t += h[j]\nfor j in range(2 * k[i], 2 * k[i] + 2): h[j] *= t",
    ],
)
def test_a_function_of_an_iterations_own_cells_is_taken_at_its_word(interpreter, loop, body):
    got, expected = ((np.array([5, 1, 7, 3, 2, 8, 0, 4]), np.array([2, 0, 3, 1]), np.zeros(4)) for _ in range(2))
    pt.kernel(loop(body))(*got)
    loop(body)(*expected)
    assert got[0].tolist() == expected[0].tolist()


def test_the_rows_of_a_sparse_matrix_belong_to_their_iterations():
    @pt.kernel
    def scale(starts, values, sums):
        for i in sums:
            for k in range(starts[i], starts[i + 1]):
                values[k] *= i
                sums[i] += values[k]

    arguments = np.array([0, 1, 1, 4], np.int32), np.ones(4), np.zeros(3)
    scale(*arguments)
    assert arguments[2].tolist() == [0, 0, 6] and "scatter" not in scale.inspect(*arguments).report


def test_a_bounding_box_in_one_array(target):
    @pt.kernel
    def bounds(points, box, stats):
        for i in pt.prange(len(points)):
            box[0] = np.minimum(box[0], points[i])
            box[1] = np.maximum(box[1], points[i])
            stats[i % 2, 0] += 1
            if i > stats[i % 2, 1]:
                stats[i % 2, 1] = i

    points = np.random.default_rng(0).standard_normal((300, 3), np.float32)
    bounds(points, box := np.zeros((2, 3), np.float32), stats := np.zeros((2, 2), int))
    assert box.tolist() == [points.min(0).tolist(), points.max(0).tolist()]
    assert stats.tolist() == [[150, 298], [150, 299]]


def test_histogram_spelled_out(target):
    @pt.kernel
    def histogram(keys, counts):
        for i in keys:
            counts[keys[i]] = counts[keys[i]] + 1

    histogram(np.arange(1000) % 2, counts := np.zeros(2, int))
    assert counts.tolist() == [500, 500]


def test_maximum_into_a_cell(target):
    @pt.kernel
    def largest(x, best):
        for i in x:
            best[0] = max(best[0], x[i])

    largest(np.roll(np.arange(1000.0), 1), best := np.zeros(1))
    assert best[0] == 999


@pytest.mark.parametrize("keys", [1 << 21, 50], ids=["logs", "copies"])
@pytest.mark.parametrize("is_sparse", [False, True], ids=["dense", "sparse"])
def test_a_depth_buffer_on_many_threads(keys, is_sparse):
    @pt.kernel
    def draw(pixels, depths, nearest):
        for i in pixels:
            if depths[i] < nearest[pixels[i]]:
                nearest[pixels[i]] = depths[i]

    rng = np.random.default_rng(0)
    pixels, depths = rng.integers(0, keys, 1 << 17) // 8 * 8, rng.random(1 << 17, np.float32)
    nearest = pt.field(pt.root.pointer("i", keys // 32 + 1).dense("i", 32) if is_sparse else keys, background=0.5)
    with threads(3):
        draw(pixels, depths, nearest)
    np.minimum.at(expected := np.full(nearest.shape, 0.5, np.float32), pixels, depths)
    np.testing.assert_array_equal(nearest.to_numpy(), expected)


def test_going_round_a_wrapped_field(target):
    @pt.kernel
    def fold(x, ring):
        for i in x:
            ring[i] += x[i]

    for length, size in (40, 40), (30, 40), (41, 40), (40, 40), (1000, 2):
        fold(np.ones(length), pt.asfield(ring := np.zeros(size), boundary="wrap"))
        assert ring.tolist() == np.bincount(np.arange(length) % size, minlength=size).tolist()


def test_a_loop_that_stays_inside_a_wrapped_field_is_no_scatter():
    @pt.kernel
    def grow(u, n, m):
        for i, j in pt.grid(n, m):
            u[i, j] += u[i, j] + 1

    u = pt.field((20, 30), boundary="wrap")
    for _ in range(3):
        grow(u, 20, 30)
    assert "scatter" not in grow.inspect(u, 20, 30).report
    with pytest.raises(pt.CompileError, match="scatters into `u`"):
        grow(u, 20, 31)
    assert (u.to_numpy() == 7).all()


def test_rows_that_overlap_only_for_some_pitches(target):
    @pt.kernel
    def add(flat, n, pitch):
        for i, j in pt.grid(n, n):
            flat[i * pitch + j] = flat[i * pitch + j] + 1

    for pitch in 20, 25, 3, 20:
        assert target != "native" or pitch != 25 or "scatter" not in add.inspect(np.zeros(600), 20, pitch).report
        add(flat := np.zeros(600), 20, pitch)
        assert flat.tolist() == np.bincount((np.arange(20)[:, None] * pitch + np.arange(20)).flat, None, 600).tolist()


@pytest.mark.parametrize(
    "body",
    [
        "s = s + x[i]",
        "s = x[i] + s - 2 * i",
        "s = (x[i] | 1) * s",
        "s = s ^ x[i]",
        "s = max(max(s, x[i]), -x[i])",
        "if x[i] > s: s = x[i]",
        "if s >= x[i]: s = x[i]",
        "s, v = s + 1, v + x[i]",
        "v[1] = v[1] + x[i]",
        "for j in range(3): s = s + j * x[i]",
    ],
)
def test_a_spelled_out_reduction(interpreter, program, body):
    source = (
        f"def f(x):\n  s, v = x[3], np.zeros(2, int)\n  for i in pt.prange(1, len(x), 2):\n    {body}\n  return s, v"
    )
    function, x = program(source).f, np.random.default_rng(0).integers(-9, 9, 30)
    assert repr(pt.kernel(function)(x)) == repr(function(x))


@pytest.mark.parametrize("body", ["s = x[i] - s", "s = s * 2 + x[i]", "s = s + s", "s = s / 2", "s = abs(s)"])
def test_what_only_looks_like_a_reduction_is_refused(interpreter, program, body):
    function = program(f"def f(x):\n  s = 1.0\n  for i in pt.prange(len(x)):\n    {body}\n  return s").f
    with pytest.raises(pt.CompileError, match="`s`"):
        pt.kernel(function)(np.ones(9))


def test_numbas_prange_is_a_parallel_loop():
    numba = pytest.importorskip("numba")

    @pt.kernel
    def total(x):
        s = 0.0
        for i in numba.prange(len(x)):
            s = s + x[i]
        return s

    x = np.random.default_rng(0).random(5000)
    assert total(x) == pt.sum(x) and "SIMD lanes" in total.inspect(x).report


@pytest.mark.parametrize("value", ["np.fmax(h[k[i]], x[i])", "np.fmin(x[i], h[k[i]])", "np.fmax(h[k[i]], 2.0)"])
def test_an_extreme_that_replaces_nan_is_refused_only_where_it_may_collide(interpreter, loop, value):
    with pytest.raises(pt.CompileError, match=f"{value[:7]} cannot"):
        pt.kernel(loop(f"h[k[i]] = {value}"))(*arguments(np.float32, (), 20))
    agrees_with_python(loop(f"h[i] = {value.replace('k[i]', 'i')}"), np.float32, (), 8)
    agrees_with_python(loop(f"h[k[i]] = {value.replace('2.0', '2')}"), np.int32, (), 20)


@pytest.mark.parametrize("width", [3, 2000])
@pytest.mark.parametrize("update", ["row[x[i] % 3] += 1", "row[1] += x[i]", "row[x[i] % 3] = row[x[i] % 3] + 1"])
def test_a_scatter_through_a_row(target, loop, update, width):
    with threads(3):
        agrees_with_python(loop(f"row = h[k[i]]\n{update}"), np.int32, (width,), 3000)
    with pytest.raises(IndexError):
        pt.kernel(loop(f"row = h[k[i] + 8]\nif i < 0: {update}"))(*arguments(np.int32, (width,), 30))

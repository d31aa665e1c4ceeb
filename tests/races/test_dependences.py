"""Iterations that provably depend on each other are refused, and those that do not keep running."""

import itertools
import textwrap

import numpy as np
import pytest

import plait as pt

HELPERS = """
def before(x, i):
    return x[i - 1]
"""


@pytest.fixture
def function(program):
    return lambda body: program(f"def f(x, y, k):\n  n = len(x)\n{textwrap.indent(body, '  ')}\n{HELPERS}").f


INNER, PLANE = "for i in pt.prange(1, n - 1):", "for i, j in pt.grid(range(1, n - 1), range(1, n - 1)):"
DEPENDENT = [
    (1, f"{INNER} x[i] += x[i - 1]"),
    (1, f"{INNER} x[i] = x[i + 1]"),
    (1, f"{INNER} x[i + 1] += x[i]"),
    (1, f"{INNER} x[i] = y[i] + before(x, i)"),
    (1, f"{INNER} x[i] = max(x[i], x[i - 1])"),
    (1, f"{INNER}\n  if x[i - 1] > x[i]: x[i] = x[i - 1]"),
    (1, f"{INNER}\n  if i % 3: x[i] = x[i - 1]"),
    (1, f"{INNER}\n  if i % 2: x[i] = x[i - 2]"),
    (1, f"{INNER}\n  if 1 & i: x[i] = x[i - 2]"),
    (1, f"{INNER} x[i] = x[i - 1 : i + 2].sum()"),
    (1, f"{INNER}\n  x[i] = i\n  y[i] = x[i - 1]"),
    (1, f"{INNER}\n  if x[i - 1] > 0: y[i] = 1\n  x[i] = 0"),
    (1, f"{INNER}\n  x[0] = y[i]\n  y[i] = x[0] + 1"),
    (1, f"{INNER} x[0] = 2 * x[0] + y[i]"),
    (1, f"{INNER}\n  for j in range(i): x[i] -= x[j]"),
    (1, f"for t in range(k):\n  {INNER} x[i] = x[i - 1]"),
    (1, f"while y[0] < 99:\n  y[0] += 50\n  {INNER} x[i] = x[i - 1]"),
    (1, "for i in pt.prange(1, int(y[9])): x[i] = x[i - 1]"),
    (1, f"{INNER} x[i] = max(x[i - 1], 0.5)"),
    (1, f"{INNER} x[i] = x[i - 1] if y[i] > 5 else 2 * x[i - 1]"),
    (1, f"{INNER}\n  v = x[i - 1]\n  if v > 5: x[i] = 1\n  elif y[i]: x[i] = 2\n  else: x[i] = v"),
    (1, "for i in x: x[i] /= x[0]"),
    (1, "for i in x: x[i] = x[n - 1 - i]"),
    (1, "for i in x: x[i] = x[(i + 1) % n]"),
    (1, "for i in x: x[i] = x[min(i + 1, n - 1)]"),
    (1, "for i in x: x[i] = x[i // 2]"),
    (1, "for i in pt.prange(n // 2): x[2 * i] = x[i]"),
    (1, "for i in pt.prange(n - 2, -1, -1): x[i] += x[i + 1]"),
    (1, "for i in pt.prange(2, n, 2): x[i] += x[i - 2]"),
    (1, "for i in pt.prange(5, n): x[i] += x[i - 5]"),
    (2, f"{PLANE} x[i, j] = x[i - 1, j] + x[i, j + 1]"),
    (2, f"{PLANE} x[i, j] = x[j, i]"),
    (2, f"{PLANE}\n  if (i + j) % 2: x[i, j] = x[i - 1, j - 1]"),
    (2, "for p in pt.grid(n - 1, n): x[p] = x[p + (1, 0)]"),
    (2, f"{INNER} x[i] = x[i - 1]"),
    (2, f"{INNER} x[i, :2] = x[i - 1, 1:3]"),
    (2, f"{INNER}\n  for j in range(n): x[i, j] += x[i - 1, j]"),
    (2, "for i in pt.prange(n):\n  for j in pt.prange(1, n): x[i, j] += x[i, j - 1]"),
    (2, "for i, j in x: x[i, j] -= x[i, 0]"),
]
INDEPENDENT = [
    (1, f"{INNER}\n  if i % 2 == k: x[i] = x[i - 1] + x[i + 1]"),
    (1, f"{INNER}\n  if i & 1: continue\n  x[i] += x[i - 1]"),
    (1, f"{INNER}\n  if y[i] % 2: x[i] = x[i - 1]"),
    (1, f"{INNER}\n  v = x[i - 1]\n  if y[i] % 2: x[i] = v\n  else: x[i] = x[i]"),
    (1, f"{INNER} x[i] = np.where(y[i] % 2, x[i - 1], x[i])"),
    (1, f"{INNER}\n  v = x[i - 1] + x[i + 1]\n  if i % 2 == k: x[i] = v"),
    (1, f"{INNER} x[i] = x[i - 1] if i % 2 else x[i]"),
    (1, f"{INNER} x[i] = np.where(i % 2 == k, x[i - 1] + x[i + 1], x[i])"),
    (1, f"{INNER} x[i] += np.where(i % 2 == k, x[i - 1], 0)"),
    (1, f"{INNER}\n  if y[i] > 5 and x[0] == 0: x[0] = 1"),
    (1, f"{INNER} x[i] /= x[n - 1]"),
    (1, "for i in x: x[i] = x[min(max(i, 1), n - 2)]"),
    (1, "for i in pt.prange(k, n - 1, 2): x[i] += x[i - 1] + x[i + 1]"),
    (1, "for i in pt.prange(n // 2): x[i], x[n - 1 - i] = x[n - 1 - i], x[i]"),
    (1, "for i in pt.prange(n // 2): x[i] += x[i + n // 2]"),
    (1, "for i in pt.prange(n // 2): x[2 * i] = x[2 * i + 1]"),
    (1, "for i in pt.prange(3 * k): x[i] = x[i + 3]"),
    (1, "for i in x:\n  if i != k: x[i] -= x[k]"),
    (1, "for i in x: x[i] = 1 + x[i + k - 1]"),
    (1, "if k > 5:\n  for i in pt.prange(n - 1): x[i] = x[i + 1]"),
    (
        1,
        "k *= 2\nfor t in pt.grid(n // 2):\n  i = t + t // k * k\n  x[i], x[i + k] = x[i] + x[i + k], x[i] - x[i + k]",
    ),
    (2, f"{PLANE}\n  if (i + j) % 2 == k: x[i, j] += x[i - 1, j] + x[i, j + 1] - x[i, j]"),
    (2, "for i, j in x:\n  if i < j: x[i, j] = x[j, i]"),
    (2, f"{INNER} x[i, 0] = x[i - 1, 1]"),
    (2, f"{INNER}\n  row = x[i - 1]\n  x[i, 0] = row[1]"),
    (2, f"{INNER}\n  for j in range(1, n): x[i, j] += x[i, j - 1]"),
    (2, "for c in range(2):\n  for i, j in x: x[i, j] = min(x[i, j], x[i, c] + x[c, j])"),
    (2, "for c in range(2):\n  for i, j in pt.grid(range(c + 1, n), range(c + 1, n)): x[i, j] -= x[i, c] * x[c, j]"),
]


def arguments(rank):
    return np.arange(12.0**rank).reshape((12,) * rank) ** 2 % 17, np.arange(12.0), 1


@pytest.mark.parametrize(("rank", "body"), DEPENDENT)
def test_a_dependence_is_refused(interpreter, function, rank, body):
    with pytest.raises(pt.CompileError, match=r"(?s)`x`.*\^.*\^.*range"):
        pt.kernel(function(body))(*arguments(rank))


@pytest.mark.parametrize(("rank", "body"), INDEPENDENT)
def test_what_only_looks_like_one_runs(interpreter, function, rank, body):
    got, expected = arguments(rank), arguments(rank)
    pt.kernel(function(body))(*got)
    function(body.replace("in x:", "in pt.grid(x.shape):"))(*expected)
    np.testing.assert_array_equal(got[0], expected[0])


def test_prefix_sum(target):
    @pt.kernel
    def scan(a):
        for i in pt.grid(range(1, len(a))):
            a[i] += a[i - 1]

    with pytest.raises(pt.CompileError, match="range"):
        scan(np.ones(100, np.int32))


def test_a_dependence_that_turns_on_an_argument_fails_in_the_calls_that_have_it(target):
    @pt.kernel
    def move(x, count, gap):
        for i in pt.prange(20, 20 + count):
            x[i] = x[i + gap] + 1

    for count, gap in itertools.product((0, 1, 2, 10), (-11, -10, -9, -1, 0, 1, 9, 10)):
        x, expected = np.arange(50), np.arange(50)
        if 0 < abs(gap) < count:
            with pytest.raises(ValueError, match="depend on each other through `x` in this call"):
                move(x, count, gap)
        else:
            move(x, count, gap)
            expected[20 : 20 + count] += gap + 1
        assert x.tolist() == expected.tolist()
    with pytest.raises(IndexError):
        move(x, 5, 2**62)


@pytest.mark.parametrize(
    "body",
    [
        "while k < n:\n  for i in pt.prange(k, n): x[i] += x[i - k]\n  k *= 2",
        "for i in pt.prange(k + 1, n, k + 1): x[i] += x[i - k - 1]",
        "for i, j in pt.grid(range(1, 4), k + 2): x[i * (k + 2) + j] = x[(i - 1) * (k + 2) + j]",
        "for i in x: x[i] = x[(i + k) % n]",
    ],
)
def test_a_run_time_stride(interpreter, function, body):
    with pytest.raises(ValueError, match="depend on each other"):
        pt.kernel(function(body))(*arguments(1))


TILES, BLOCKS = pt.root.dense("i", 3).dense("i", 4), pt.root.pointer("i", 3).dense("i", 4)
MASKS = pt.root.pointer("i", 3).bitmasked("i", 4)


@pytest.mark.parametrize("layout", [12, TILES, BLOCKS, MASKS], ids=["strided", "tiles", "blocks", "masks"])
@pytest.mark.parametrize("boundary", ["constant", "clamp", "wrap"])
def test_a_stencil_in_place_in_any_field(interpreter, function, layout, boundary):
    x = pt.field(layout, (np.float32, 2), boundary=boundary)
    with pytest.raises(pt.CompileError, match="depend on each other"):
        pt.kernel(function("for i in x: x[i] = x[i - 1] + x[i + 1]"))(x, None, 1)


def test_active_cells_may_keep_iterations_apart(interpreter, function):
    x, red = pt.field(BLOCKS), pt.field(MASKS)
    x[:4], red[1], red[3] = [1, 2, 3, 4], 1, 1
    pt.kernel(function("for i in x: x[i + 4] = x[i]"))(x, None, 1)
    pt.kernel(function("for i in y: x[i] = x[i - 1] + x[i + 1]"))(x, red, 1)
    assert x[:8].tolist() == [1, 4, 3, 4, 1, 2, 3, 4]


def test_twice_round_a_wrapped_field(interpreter, function):
    kernel, ring = pt.kernel(function("for i in y: x[i] = 2 * x[i] + 1")), pt.field(8, boundary="wrap")
    kernel(ring, np.zeros(8), 0)
    with pytest.raises(ValueError, match="depend on each other"):
        kernel(ring, np.zeros(9), 0)


def test_red_black_flags_and_in_place(target):
    @pt.kernel
    def sweep(u, flag, colour):
        for i in pt.grid(range(1, len(u) - 1)):
            if i % 2 == colour:
                u[i] = u[i - 1] + u[i + 1]
            if i > 5 and flag[0] == 0:
                flag[0] = 1

    @pt.kernel
    def double(x, y):
        for i in y:
            y[i] = 2 * x[i]

    sweep(u := np.ones(101), flag := np.zeros(1), 1)
    double(u, u)
    assert u.tolist() == [2, 4] * 50 + [2] and flag[0] == 1
    if target == "native":
        for code in sweep.inspect(u, flag, 1), double.inspect(u, u):
            assert "SIMD lanes" in code.report and "scatter" not in code.report


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for i in x: x[i] = x[int(y[i]) // 2] + 1", r"(?s)Iteration 0 writes x\[0\].*Iteration 1 reads x\[0\]"),
        ("for i in x: x[i] = x[int(y[n - 1 - i])] + 1", r"(?s)Iteration 5 writes x\[5\].*Iteration 6 reads x\[5\]"),
        ("for i in x: x[int(y[i]) // 2] = i + 20", r"(?s)Iteration 0 writes x\[0\].*Iteration 1 writes x\[0\]"),
        ("for i in x:\n  if y[i] < 9: x[i] = x[i + 1]", r"(?s)Iteration 0 reads x\[1\].*Iteration 1 writes x\[1\]"),
        ("for i, j in pt.grid(2, 2): x[i + j] = j", r"Iteration \(1, 0\) writes x\[1\]"),
        ("for i in pt.grid(2):\n  for j in pt.grid(2): x[2 * i] = j", r"Iteration 1 writes x\[0\]"),
    ],
)
def test_the_interpreter_reports_what_cannot_be_proved(interpreter, function, body, message):
    with pytest.raises(RuntimeError, match=message):
        pt.kernel(function(body))(*arguments(1))


def test_the_interpreter_follows_views_of_one_array(interpreter, function):
    a = np.arange(13.0)
    with pytest.raises(RuntimeError, match=r"(?s)writes x\[0\].*reads y\[1\]"):
        pt.kernel(function("for i in x:\n  if y[i] < 99: x[i] = -1 - i"))(a[1:], a, 0)


def test_a_value_that_is_read_before_an_inner_loop_is_no_race(interpreter, function):
    x = np.full((3, 5), 2.0)
    pt.kernel(function("for i in pt.grid(n):\n  t = x[i, 0]\n  for j in pt.grid(5): x[i, j] /= t"))(x, None, 0)
    assert (x == 1).all()

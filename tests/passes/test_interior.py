"""What the interior of a loop leaves out: borders that are handled by hand, and loads that never change."""

import threading

import numpy as np
import pytest

import plait as pt
from tests.passes.watching import interior_of

F = np.float32
SIDE = 40


def field_of(array, layout):
    if layout == "array":
        return array.copy()
    tree = (pt.root.dense if layout == "tiles" else pt.root.pointer)("ij", SIDE // 8).dense("ij", 8)
    x = pt.field(tree, array.dtype)
    x[...] = array
    return x


def random_grid(seed=0):
    return np.random.default_rng(seed).integers(0, 99, (SIDE, SIDE)).astype(F)


@pt.kernel
def each(cell, x, y, *more):
    for i, j in x:
        y[i, j] = cell(x, i, j, *more)


def check(cell, layout, *more):
    x = random_grid()
    each(cell, field_of(x, layout), y := field_of(0 * x, layout), *more)
    expected = [cell(x, i, j, *more) for i, j in np.ndindex(x.shape)]
    assert pt.asfield(y).to_numpy().ravel().tolist() == expected


def guarded(x, i, j):
    n, m = x.shape
    if 0 < i < n - 1 and 0 < j < m - 1:
        return x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1]
    return F(-1)


def excluded(x, i, j):
    n = x.shape[0]
    if i == 0 or j == 0 or i == n - 1 or j >= n - 1:
        return x[i, j]
    return x[i - 1, j + 1] - x[i + 1, j - 1]


def chosen(x, i, j):
    last = x.shape[1] - 1
    return x[i - 1 if i else last, j] + 2 * x[i, 0 if j == last else j + 1]


def mended(x, i, j):
    left, right = j - 1, j + 2
    if left < 0:
        left += SIDE
    if right >= SIDE:
        right = j
    return x[i, left] - 2 * x[i + 1 if i != SIDE - 1 else 0, right]


def lapped(x, i, j):
    n, m = x.shape
    return x[(i + n - 1) % n, j] + 2 * x[i, (j - 2 + m) % m] + x[(i + 1) % n, j % m]


def clipped(x, i, j):
    last = x.shape[0] - 1
    first, second = (np.clip(np.array([i, j]) + shift, 0, last) for shift in ((1, 0), (0, -1)))
    return x[first[0], first[1]] - x[second[0], second[1]]


def windowed(x, i, j):
    total = F(0)
    for a in range(max(i - 1, 0), min(i + 2, x.shape[0])):
        for b in range(max(j - 2, 0), min(j + 1, x.shape[1])):
            total = 2 * total + x[a, b]
    return total


BY_HAND = [guarded, excluded, chosen, mended, lapped, clipped, windowed]


@pytest.mark.parametrize("layout", ["array", "tiles", "sparse"])
@pytest.mark.parametrize("cell", BY_HAND)
def test_a_border_by_hand_is_that_of_python(cell, layout):
    check(cell, layout)


@pytest.mark.parametrize("layout", ["array", "tiles"])
@pytest.mark.parametrize("cell", BY_HAND)
def test_the_interior_is_free_of_it(cell, layout):
    x, y = (field_of(random_grid(seed), layout) for seed in range(2))
    names = [op.name for op in interior_of(each, cell, x, y).walk()]
    assert "load" in names
    assert not {"if", "select", "mod", "minimum", "maximum"} & {*names}


@pytest.mark.parametrize("layout", ["array", "tiles"])
@pytest.mark.parametrize("gap", [-1, 0, 1, 3])
def test_every_comparison_with_an_end_changes_at_the_right_cell(gap, layout):
    def cell(x, i, j):
        total = 0
        for index, limit in (j, gap), (i + 1, x.shape[0] - gap), (-i, -gap), (x.shape[1] - 1 - j, gap):
            for outcome in index < limit, index <= limit, index == limit:
                total = 2 * total + int(outcome)
        return F(total) + x[max(i - 1, 0), max(j - 1, 0)] * 4096

    check(cell, layout)


def test_a_choice_of_neighbour_turns_at_any_limit():
    def cell(x, i, j, limit):
        return x[i - 1 if i > limit and i else i, j] + 100 * x[i, j + 1 if j + 1 < limit else 0]

    for limit in -(2**63), -1, 0, 17, SIDE:
        check(cell, "array", limit)
    with pytest.raises(IndexError):
        each(cell, random_grid(), random_grid(), 2**63 - 1)


def test_a_window_of_any_radius_is_read_in_rows():
    def cell(x, i, j, radius):
        total = F(0)
        for b in range(j - radius, j + radius + 1):
            total += x[i, min(max(b, 0), x.shape[1] - 1)] * (b - j)
        return total

    for radius in -1, 0, 3, 50:
        check(cell, "array", radius)
    assert "gather" not in each.inspect(cell, random_grid(), random_grid(), 3, target="x86-64-v3").report


def test_a_loop_over_many_directions_is_unrolled_for_its_table_and_its_vector():
    def cell(x, i, j, table):
        seen = np.zeros(19, F)
        for q in range(19):
            seen[q] = x[(i + table[q, 0]) % SIDE, (j + table[q, 1]) % SIDE]
        return seen[3] - 2 * seen[18]

    table = np.random.default_rng(0).integers(-2, 3, (19, 2))
    check(cell, "array", table)
    assert not {"for", "select"} & {
        op.name for op in interior_of(each, cell, random_grid(), random_grid(), table).walk()
    }


def test_a_branch_for_the_end_of_a_row_keeps_its_checks():
    def cell(x, i, j):
        return x[i + 5, j] if j == 0 else x[i, j - 1]

    with pytest.raises(IndexError, match=r"x\[i \+ 5, j\]"):
        each(cell, random_grid(), random_grid())


def test_a_period_too_long_to_add_wraps_first():
    def cell(x, i, j, n):
        return F((j + n - 1) % n) + x[i, min((j + n - 1) % n, 0)]

    each(cell, x := random_grid(), y := 0 * x, np.int64(2**63 - 1))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(y[0], ((np.arange(SIDE) + (2**63 - 2)) % (2**63 - 1)).astype(F) + x[0, 0])


def shifted(x, i, j, table, scale):
    total = F(0)
    for k in range(2):
        a, b = i + table[k, 0], j + table[k, 1]
        total += x[a % SIDE, b % SIDE] * (scale[0] / scale[1])
    return total


@pytest.mark.parametrize("layout", ["array", "tiles", "sparse"])
def test_offsets_from_a_table_are_its_current_ones(layout):
    table = np.zeros((2, 2), np.int32)
    for table[...] in [[1, 0], [0, -1]], [[-9, 3], [2, 11]], [[SIDE, 0], [0, -2000]]:
        check(shifted, layout, table, np.array([3, 2], F))


def test_a_table_is_read_before_the_loop():
    interior = interior_of(each, shifted, random_grid(), random_grid(), np.eye(2, dtype=int), np.ones(2, F))
    names = [op.name for op in interior.walk()]
    assert names.count("load") == 2
    assert not {"div", "mod"} & {*names}


def test_a_bad_index_into_a_table_raises_only_if_it_is_reached():
    @pt.kernel
    def kernel(x, table, k):
        for i in x:
            if x[i] < 0:
                x[i] = table[table[k]]

    x, table = np.arange(99), np.array([1, 7, 0, 0, 0])
    for k in 1, 2**40:
        kernel(x, table, k)
        with pytest.raises(IndexError, match="table"):
            kernel(-x, table, k)
    kernel(y := -x, table, 0)
    assert y.tolist() == [0] + [7] * 98


def test_an_iteration_sees_its_own_write_through_another_argument():
    @pt.kernel
    def kernel(x, first, at, out):
        k = at[0]  # which no proof can know
        for i in x:
            x[i] = 5
            out[i] = first[k] * 2

    x, out = np.zeros(99, int), np.zeros(99, int)
    kernel(x, x[50:51], np.zeros(1, int), out)
    assert out[50] == 10


def test_a_loop_that_waits_for_another_thread_keeps_looking():
    @pt.kernel
    def wait(flag, turns):
        for i in turns:
            while flag[0] == 0:
                turns[i] += 1

    flag, turns = np.zeros(1, int), np.zeros(64, int)
    thread = threading.Thread(target=wait, args=(flag, turns), daemon=True)
    thread.start()
    while not turns.any():
        thread.join(0.01)
    flag[0] = 1
    thread.join(60)
    assert not thread.is_alive()

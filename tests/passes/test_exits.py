"""Loops that lanes leave at different times: their counters, their searches, and what they cost."""

import re

import numpy as np
import pytest

import plait as pt

TOP = 2**63 - 1


def broken(table, x, start):
    k = start
    while k < len(table):
        if table[k] > x:
            break
        k += 1
    return k


def returned(table, x, start):
    k = start
    while k < len(table):
        if table[k] > x:
            return k
        k += 2
    return -k


def downward(table, x, start):
    k = len(table) - 1 - start
    while True:
        if k < 0 or table[k] < x:
            break
        k -= 1
    return k


def left_twice(table, x, start):
    k, total = start, 0
    while True:
        if total > 3 * x:
            break
        total += table[k] // 7
        k += 1
        if k >= len(table):
            break
    return 100 * total + k


def guarded_by_memory(table, x, start):
    k = start
    while table[k] < 90:
        if table[k] % 7 == x % 7:
            break
        k += 1
    return k


def stepping_sometimes(table, x, start):
    k, turns = start, 0
    while turns < 20 and k < len(table):
        if table[k] == x:
            break
        if (x + turns) % 3:
            k += 1
        turns += 1
    return 100 * turns + k


def from_its_own_start(table, x, start):
    k, total = x & 15, start
    while k < 24:
        if table[k] * 3 == x:
            break
        total = total * 5 + table[k] * k - (table[k] >> 2) + (k ^ total)
        total &= 1023
        k += 1
    return 100 * total + k


def sticky(table, x, start):
    found = -1
    for k in range(start % 4, len(table)):
        if table[k] > x:
            found = k
            break
    return found


def far_up(table, x, start):
    k = TOP - 9 + start
    while k < TOP:
        if TOP - k == x % 12:
            break
        k += 1
    return k


def far_down(table, x, start):
    k, found = -(2**31) + 4 - start, 0
    while k >= -(2**31) - 5:
        if k % 16 == x % 16:
            found = k
            break
        k -= 1
    return found


@pt.kernel
def each(search, table, x, out, start):
    for i in out:
        out[i] = search(table, x[i], start)


def arguments(search):
    return search, np.sort(np.arange(24) * 37 % 100), np.arange(-3, 104) * 29 % 107, np.zeros(107, np.int64)


SEARCHES = [broken, returned, downward, left_twice, guarded_by_memory, stepping_sometimes, from_its_own_start]


@pytest.mark.parametrize("search", [*SEARCHES, sticky, far_up, far_down])
def test_each_lane_leaves_with_what_python_gives(search):
    _, table, x, out = arguments(search)
    for start in (0, 3):
        each(search, table, x, out, start)
        assert out.tolist() == [search(table.tolist(), value, start) for value in x.tolist()]


def test_a_counter_that_passes_its_limit_by_wrapping_is_not_taken_to_be_bounded():
    def search(table, x, start):
        k, turns = np.int64(TOP - 2 + start), 0
        while k <= TOP and turns < x % 6:
            k, turns = k + 1, turns + 1
        return k < 0

    _, table, x, out = arguments(search)
    each(search, table, x, out, 0)
    np.testing.assert_array_equal(out, x % 6 > 2)


def test_lanes_that_have_left_read_nothing_although_their_counter_goes_on():
    @pt.kernel
    def kernel(table, starts, out):
        for i in out:
            k, total = np.int64(starts[i]), np.float32(0)
            while k < 256:
                total = np.tanh(total + table[k * 4096])
                k += 1
            out[i] = total

    table, starts = pt.field(pt.Layout(2**20), np.float32, background=9), np.arange(255, 0, -16, dtype=np.uint8)
    kernel(table, starts, out := np.zeros(16, np.float32))
    np.testing.assert_allclose(out, 1, 1e-6)


@pytest.mark.parametrize("search", [broken, returned, downward, sticky])
def test_lanes_that_search_in_step_share_their_loads(search):
    report = each.inspect(*arguments(search), 0, target="x86-64-v3").report
    assert "read table[k]: one element" in report
    assert "gather" not in report


def test_the_place_of_a_find_is_carried_in_32_bits():
    llvm = each.inspect(*arguments(sticky), 0, target="x86-64-v3").llvm
    assert not re.search(r"select <16 x i1> \S+ <16 x i64>", llvm)


def test_a_break_puts_no_blend_into_the_chain_of_a_recurrence():
    @pt.kernel
    def escape(c, out):
        for i in out:
            z, n = c[i], 0
            while n < 200:
                if z > 4:
                    break
                z, n = z * z + c[i], n + 1
            out[i] = n

    llvm = escape.inspect(np.zeros(99, np.float32), np.zeros(99, np.int32), target="x86-64-v3").llvm
    assert "fmul <16 x float>" in llvm
    assert not re.search(r"select <16 x i1> \S+ <16 x float>", llvm)


def smallest_factor(table, x, start):
    for k in range(2, x):
        if x % k == 0:
            return k
    return x


def euclid(table, x, start):
    other = 360 + start
    while x:
        x, other = other % x, x
    return other


def in_its_own_row(table, x, start):
    for k in range(x % 9, 24):
        if table[k] % 4 == 1:
            return k
    return -1


@pytest.mark.parametrize(
    ("search", "lanes"), [(smallest_factor, "one lane"), (in_its_own_row, "one lane"), (euclid, "SIMD lanes")]
)
def test_lanes_are_kept_for_slow_operations_only_where_they_form_a_chain(search, lanes):
    _, table, x, out = arguments(search)
    assert lanes in each.inspect(search, table, x, out, 0, target="x86-64-v3").report
    each(search, table, x, out, 0)
    assert out.tolist() == [search(table.tolist(), value, 0) for value in x.tolist()]

"""Arrays that kernels make, choose, grow and return, against the same functions run as plain Python."""

from functools import partial

import numpy as np
import pytest

import plait as pt
from plait.layout import make_layout, tile_to_shape
from tests.frontend.test_arrays import as_python, floats, given_to, integers

PROGRAMS = []
given = partial(given_to, PROGRAMS)


@given(floats(40), 5)
def swapped_buffers(a, steps):
    old, new = a, np.zeros_like(a)
    for _ in range(steps):
        new[1:-1] = old[:-2] + old[2:]
        old, new = new, old
    return old


@given(floats(30))
def shrinking(a):
    while len(a) > 1:
        a = a[1::2] + a[:-1:2]
    return a


@given(floats(3))
def outgrows_registers(a):
    while len(a) < 2000:
        a = np.concatenate((a, a + 1))
    return a


@given(floats(20, 37))
def number_becomes_an_array(a):
    total = 0
    for row in a:
        total += row
    return total, sum(a), sum(row * 2 for row in a)


@given(floats(20, 37))
def rows_add_up_in_parallel(a):
    total = np.zeros(a.shape[1])
    for i in pt.prange(len(a)):
        total += a[i]
    return total


@given(floats(20, 8))
def least_row_in_parallel(a):
    low = np.full(a.shape[1], np.inf)
    for i in pt.prange(len(a)):
        low = np.minimum(low, a[i])
    return low


@given(floats(20, 37), integers(20, below=4))
def rows_scatter(a, keys):
    sums = np.zeros((4, a.shape[1]))
    for i in pt.prange(len(a)):
        sums[keys[i]] += a[i]
    return sums


@given(floats(12, 60))
def room_for_each_iteration(a):
    out = np.empty(len(a))
    for i in pt.prange(len(a)):
        work = np.sort(a[i, : 10 + i])
        out[i] = work[3] + (work * work).max()
    return out


@given(integers(300, below=9))
def stack(keys):
    items, depth = np.zeros(300, np.int64), 0
    for key in keys:
        while depth and items[depth - 1] < key:
            depth -= 1
        items[depth] = key
        depth += 1
    return items[:depth]


@given(floats(300))
def growing_list(a):
    peaks = [0]
    for i in range(1, len(a) - 1):
        if a[i - 1] < a[i] > a[i + 1]:
            peaks.append(i)
    peaks[0] = peaks.pop()
    return peaks, len(peaks), a[peaks], np.array(peaks), max(peaks)


@given(floats(9, 11))
def path_of_pairs(a):
    path = [(0, 0)]
    while path[-1] != (len(a) - 1, 10):
        i, j = path[-1]
        path.append((i + 1, j) if j == 10 or (i < len(a) - 1 and a[i + 1, j] < a[i, j + 1]) else (i, j + 1))
    return path, path[::-1], np.array(path), sum(a[i, j] for i, j in path)


@given(floats(5000), 4500)
def long_comprehensions(a, n):
    squares, pairs = [v * v for v in a], [(i, -i) for i in range(n) if a[i] > 90 if i % 2]
    squares.append(1.0)
    return (
        np.array(squares),
        pairs,
        sum(a[i] for i in range(n)),
        max(v for v in a if v < 50),
        np.mean([2 * i for i in range(n)]),
    )


@given(floats(9), floats(70, 3))
def short_and_nested_comprehensions(a, b):
    return (
        [v for v in a if v > 40],
        [k for k in range(len(a)) if k % 2],
        np.array([row * 2 for row in b]),
        tuple([-k for k in range(len(b))]),
    )


@given(floats(7, 9))
def every_index(a):
    total = 0.0
    for i, j in np.ndindex(a.shape):
        total = total * 0.5 + a[i, j]
    return total


@given(floats(9, 9), floats(9, 9))
def chosen_by_data(a, b):
    larger = a if a.sum() > b.sum() else b.T
    larger[0] = 0
    return larger[1:]


@given(floats(21, 18), floats(21, 21))
def column_by_column(b, a):
    for i in range(len(b)):
        for j in range(b.shape[1]):
            b[i, j] = (b[i, j] + a[i + 1 :, i] @ b[i + 1 :, j]) % 7


@given(floats(6, 7, 9))
def sweep(a):
    work = np.empty(a.shape)
    work[:, :, 0] = a[:, :, 0]
    for k in range(1, a.shape[2]):
        work[:, :, k] = a[:, :, k] - work[:, :, k - 1]
        a[:, :, k - 1] = work[:, :, k]


@pytest.mark.parametrize(("function", "args"), PROGRAMS)
def test_as_python(target, function, args):
    if target.endswith("gpu"):
        pytest.skip("a GPU cannot make arrays")
    as_python(function, *args)


def test_what_is_returned_is_the_argument_or_a_view_of_it():
    a = floats(30, 40)
    same, part, new = pt.kernel(lambda a: (a, a[2:, ::-2], a + 1))(a)
    assert same is a and np.shares_memory(part, a) and part.strides == a[2:, ::-2].strides
    assert not np.shares_memory(new, a) and new.flags.writeable and new.flags.c_contiguous


def test_raise_gives_the_exception_and_the_line(target):
    @pt.kernel
    def checked(a):
        if a[0] < 0:
            raise KeyError(f"{a[0]} is negative")
        return a[0]

    assert checked(np.ones(9)) == 1
    with pytest.raises(KeyError, match=r"-1\.0 is negative"):
        checked(-np.ones(9))


@pytest.mark.parametrize("layout", [None, tile_to_shape(make_layout((4, 8)), (24, 40))])
def test_a_field_of_any_layout_is_an_array(layout):
    @pt.kernel
    def diffuse(x, steps):
        y = x.copy()
        for _ in range(steps):
            y[:, :] = x[-1:23, :] + x[1:25, :] - x
            x, y = y, x
        return x, x.sum(0), np.sort(x, None), x[x > 50]

    values = floats(24, 40)
    x = pt.field((24, 40) if layout is None else layout, np.float64, boundary="wrap")
    x[...] = values
    result, sums, ordered, large = diffuse(x, 3)
    for _ in range(3):
        values = np.roll(values, 1, 0) + np.roll(values, -1, 0) - values
    assert result.layout == x.layout and pt.kernel(lambda x: x[-1, 0])(result) == values[-1, 0]
    for ours, theirs in ((result, values), (sums, values.sum(0)), (ordered, np.sort(values, None))):
        np.testing.assert_array_equal(np.array(ours), theirs)
    np.testing.assert_array_equal(large, values[values > 50])


def test_a_new_size_does_not_compile_again():
    @pt.kernel
    def centred(a, n):
        return a[:n] - a[:n].mean() + np.zeros(n)

    for size in 5, 100, 1025, 5000:
        np.testing.assert_allclose(centred(a := floats(size + 1), size), a[:size] - a[:size].mean(), atol=1e-9)
    assert len(centred._specialisations) == 1


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_the_bits_are_those_of_the_library_on_any_threads(threads):
    a, b = np.random.default_rng(0).random((2, 300, 1100), np.float32)
    before = pt.get_threads()
    pt.set_threads(threads)
    try:
        total, product, row = pt.kernel(lambda a, b: (a.sum(), a @ b.T, a @ b[0]))(a, b)
    finally:
        pt.set_threads(before)
    assert total == pt.sum(a) and np.array_equal(product, pt.matmul(a, b.T)) and np.array_equal(row, pt.matmul(a, b[0]))


def least_in_place(x, z, k):
    for _ in range(k):
        for i in pt.prange(len(z)):
            x[i % 2] = min(x[i % 2], z[i])
        x = x * 2
    return x.sum()


def added_in_place(x, z, k):
    for _ in range(k):
        for i in pt.prange(len(z)):
            x += z[i]
        x = x * 2
    return x.sum()


@pytest.mark.parametrize("function", [least_in_place, added_in_place])
def test_a_reduction_reaches_a_short_argument_whose_name_is_later_rebound(target, function):
    ours, theirs, z = np.ones(3), np.ones(3), np.arange(-4.0, 4.0)
    assert pt.kernel(function)(ours, z, 3) == function(theirs, z, 3)
    np.testing.assert_array_equal(ours, theirs)

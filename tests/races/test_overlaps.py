"""Arguments that share memory: a ValueError before anything is written if iterations then meet, and else no change."""

import itertools
from unittest import mock

import numpy as np
import pytest

import plait as pt
from plait.races import Overlaps


def smooth(x, y, log):
    for i in log:
        log[i] += 1
    for i in pt.grid(range(1, len(y) - 1)):
        y[i] = (x[i - 1] + x[i + 1]) / 2


def test_one_array_as_input_and_output(target):
    kernel, a, log = pt.kernel(smooth), np.arange(64.0) ** 2, np.zeros(9)
    for _ in range(3):  # so that the launcher has the call
        kernel(a, np.zeros(64), np.zeros(9))
    for x, y in (a, a), (a, a[:]), (a[2:], a[:-2]), (pt.asfield(a, boundary="clamp"), a), (a[::-1], a):
        for _ in range(3):
            with pytest.raises(ValueError, match=r"(?s)`x` and `y` overlap.*x\[i . 1\].*y\[i\].*range"):
                kernel(x, y, log)
    assert not log.any() and a.tolist() == (np.arange(64) ** 2).tolist()


def test_one_array_twice_with_a_run_time_shift(target):
    @pt.kernel
    def shift(x, y, log, k):
        for _ in range(2):
            log[0] += 1
            for i in pt.prange(10):
                y[i] = x[i + k]

    a = np.arange(40)
    for other, k in itertools.product((a, a[:]), (0, 10, 10, 9, 20, 1)):
        if 0 < k < 10:
            with pytest.raises(ValueError, match="overlap"):
                shift(a, other, log := np.zeros(1), k)
            assert not log.any()
        else:
            shift(a, other, np.zeros(1), k)
            assert a[:10].tolist() == a[k : k + 10].tolist()


def test_a_branch_that_the_call_does_not_take(interpreter):
    @pt.kernel
    def step(x, y, mode):
        if mode == 1:
            smooth(x, y, y)

    a = np.zeros(20)
    for other in a, a[:]:
        step(a, other, 0)
        with pytest.raises(ValueError, match="overlap"):
            step(a, other, 1)


def addresses(view):
    return view.ctypes.data + np.tensordot(view.strides, np.indices(view.shape), 1)


@pytest.mark.parametrize("rank", [1, 2])
def test_random_views_against_their_addresses(interpreter, rank):
    @pt.kernel
    def double(x, y):
        for p in y:
            y[p] = 2 * x[p] + 1

    rng, outcomes, memory = np.random.default_rng(0), [], np.zeros((40,) if rank == 1 else (14, 14))

    def view():
        steps = rng.choice([1, 1, 2, -1, -2], rank)
        whole = memory[tuple(slice(None, None, step) for step in steps)]
        part = whole[tuple(slice(start, start + 5) for start in rng.integers(0, 3, rank))]
        return part.T if rng.random() < 0.3 else part

    for _ in range(80):
        x, y = view(), view()
        meets = addresses(x).reshape(-1, 1) == addresses(y).ravel()
        outcomes.append(races := bool((meets & ~np.eye(x.size, dtype=bool)).any()))
        memory[...] = before = rng.random(memory.shape)
        if races:
            with pytest.raises(ValueError, match="overlap"):
                double(x, y)
            np.testing.assert_array_equal(memory, before)
        else:
            expected = 2 * x + 1
            double(x, y)
            np.testing.assert_array_equal(y, expected)
    assert 10 < sum(outcomes) < 70


def test_views_of_other_item_sizes(interpreter):
    @pt.kernel
    def widen(x, y):
        for i in y:
            y[i] = x[i]

    a = np.arange(16)
    widen(a.view(np.int32)[::2], a)
    with pytest.raises(ValueError, match="overlap"):
        widen(a.view(np.int32), a)


@pytest.mark.parametrize("tree", [pt.root.dense("i", 4).dense("i", 4), pt.root.pointer("i", 4).dense("i", 4)])
def test_one_tree_under_two_boundaries(interpreter, tree):
    a = pt.field(tree)
    with pytest.raises(ValueError, match="overlap"):
        pt.kernel(smooth)(pt.asfield(a, boundary="wrap"), a, np.zeros(1))


def test_siblings_and_columns_do_not_overlap(interpreter):
    table = np.ones((16, 2))
    for x, y in pt.root.pointer("i", 4).dense("i", 4).place(float, float), table.T:
        x[...] = 4
        pt.kernel(smooth)(x, y, np.zeros(1))
        assert y[5] == 4


def test_a_histogram_of_its_own_counts(interpreter):
    @pt.kernel
    def tally(keys, counts):
        for i in keys:
            counts[keys[i]] += 1

    with pytest.raises(ValueError, match="`keys` and `counts` overlap"):
        tally(a := np.zeros(9, int), a)


def test_the_launcher_takes_only_what_python_has_examined():
    @pt.kernel
    def scale(x, y, factor, shift):
        for i in pt.prange(len(y) - 5):
            y[i] = factor * x[i + shift]

    a, table = np.ones(50), np.ones((20, 2))
    harmless = (a, a[:]), (a[:25], a[25:]), (a[25:], a[:25]), table.T, (a[:10], a[5:15])
    with mock.patch.object(Overlaps, "_prove", autospec=True, side_effect=Overlaps._prove) as prove:
        for views, factor in itertools.product(harmless, range(1, 6)):
            scale(*views, factor, 0)
    assert prove.call_count == 2 and a[20] == 120 and table[0, 1] == 5
    with mock.patch.object(Overlaps, "check") as check:
        for views in harmless:
            scale(*views, 7, 0)
    assert not check.called
    for x, y, shift in (a, a[:], 1), (a[1:], a[:-1], 0), (a[:11], a[5:16], 0), (table[1:, 0], table[:-1, 0], 0):
        with pytest.raises(ValueError, match="overlap"):
            scale(x, y, 1, shift)

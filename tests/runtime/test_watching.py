"""`pt.profile` and `pt.debug`."""

import numpy as np
import pytest

import plait as pt


def two_loops(x, y):
    for i in pt.prange(len(x)):
        y[i] = x[i] * 2
    for _ in range(3):
        for i in pt.prange(len(x)):
            y[i] += 1
    return np.sort(y)[0]


def test_a_profile_counts_kernels_and_their_outermost_loops_and_then_leaves_no_trace():
    kernel, x, line = pt.kernel(two_loops), np.ones(50), two_loops.__code__.co_firstlineno
    for _ in range(3):
        kernel(x, x.copy())
    with pt.profile() as profile:
        assert [kernel(x, x.copy()) for _ in range(4)] == [5] * 4
    for _ in range(3):
        kernel(x, x.copy())
    whole, first, second = profile.rows
    assert [(row.name, row.line, row.calls) for row in profile.rows] == [
        ("two_loops", at, 4) for at in (None, line + 1, line + 3)
    ]
    assert whole.seconds >= first.seconds + second.seconds > 0 and whole.compile_seconds > 0
    assert f"loop on line {line + 3}" in str(profile)
    assert kernel.__call__ != kernel._call and "plait_print" not in kernel.inspect(x, x.copy()).asm


@pt.kernel
def normalise(x, y):
    for i, j in y:
        v = x[i, j] + 1
        y[i, j] = v / np.linalg.norm(v) + np.exp(v) % 2


def test_the_first_nan_is_found_with_its_line_and_its_cell():
    x, y = (pt.field((40, 50), (np.float32, 2)) for _ in range(2))
    x[2, 3], x[17, 9] = np.nan, -1
    normalise(x, y)
    with (
        pt.debug(),
        pytest.raises(FloatingPointError, match=r"(?s)div\(0.0, 0.0\) is NaN, at \(17, 9\).*v / np.linalg"),
    ):
        normalise(x, y)
    x[17, 9] = 0
    normalise(x, y)
    expected = y.to_numpy()
    with pt.debug():
        normalise(x, y)
    np.testing.assert_array_equal(y.to_numpy(), expected)


@pytest.mark.parametrize(
    ("function", "words"), [(lambda x: np.log(x - 2)[0], r"log\(-1.0\)"), (lambda x: (x * np.inf).sum(), "total")]
)
def test_a_nan_is_found_in_whole_arrays_and_in_totals(function, words):
    x = np.ones(5000)
    x[-1] = -1
    with pt.debug(), pytest.raises(FloatingPointError, match=words):
        pt.kernel(function)(x)


def test_a_race_through_indices_from_data_is_found():
    @pt.kernel
    def place(x, where):
        for i in pt.prange(len(where)):
            x[where[i]] = i

    x, where = np.zeros(9), np.arange(9)
    with pt.debug():
        place(x, where)
        where[7] = 2
        with pytest.raises(RuntimeError, match=r"Iteration 7 writes x\[2\]"):
            place(x, where)

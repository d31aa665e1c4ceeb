"""Rows that lanes would gather from again and again are transposed first, and nobody can tell."""

import numpy as np
import pytest

import plait as pt


def nearest(points, centres, best, count):
    for i in pt.prange(3, count):
        lowest = np.inf
        for c in range(centres.shape[0]):
            distance = 0.0
            for d in range(centres.shape[1]):
                distance += (points[i, d] - centres[c, d]) ** 2
            if distance < lowest:
                lowest = distance
        best[i] = lowest


kernel = pt.kernel(nearest)


def operands(rows, columns):
    rng = np.random.default_rng(rows)
    return rng.random((rows, columns)), rng.random((5, columns)), np.zeros(rows)


def test_the_report_names_the_rows():
    assert "rows of `points` are transposed" in kernel.inspect(*operands(99, 17), 99).report


@pytest.mark.parametrize(("rows", "columns"), [(2, 17), (131, 17), (300, 33), (40, 256), (40, 257)])
def test_it_has_the_bits_of_python_for_whole_and_ragged_chunks(rows, columns):
    points, centres, best = operands(rows, columns)
    nearest(points, centres, expected := best.copy(), rows)
    kernel(points, centres, best, rows)
    np.testing.assert_array_equal(best, expected)


def test_a_result_in_a_column_of_the_rows_leaves_the_others_alone():
    points, centres, _ = operands(200, 18)
    expected = points.copy()
    nearest(expected[:, :17], centres[:, :17], expected[:, 17], 200)
    kernel(points[:, :17], centres[:, :17], points[:, 17], 200)
    np.testing.assert_array_equal(points, expected)


@pytest.mark.parametrize(("rows", "columns"), [(150, 17), (200, 16)])
def test_an_index_past_the_rows_or_the_columns_raises(rows, columns):
    _, centres, best = operands(200, 17)
    with pytest.raises(IndexError, match="points"):
        kernel(np.ones((rows, columns)), centres, best, 200)

"""Large pipelines of whole-array statements run in strips, and keep only a few rows of each temporary."""

import numpy as np
import pytest

import plait as pt
from benchmarks.pipelines import gauss, harris, unsharp
from tests.passes.orders import threads
from tests.passes.watching import compiled_versions, result_and_peak


def images(pipeline, height, width):
    margin, rng = 4 if pipeline is harris else 6, np.random.default_rng(width)
    image = rng.random((*[3] * (pipeline is not gauss), height + margin, width + margin), np.float32) + 1
    return image, np.zeros((*[3] * (pipeline is unsharp), height, width), np.float32)


@pytest.mark.parametrize("pipeline", [gauss, unsharp, harris])
def test_a_pipeline_has_numpys_bits_in_strips_of_any_shape(pipeline):
    kernel = pt.kernel(pipeline)
    with compiled_versions() as versions:
        for count, height, width in (1, 700, 301), (3, 41, 9000), (8, 5, 70_001), (2, 9, 9):
            image, out = images(pipeline, height, width)
            pipeline(image, expected := out.copy())
            with threads(count):
                kernel(image, out)
            np.testing.assert_array_equal(out, expected)
    assert versions


@pytest.mark.parametrize("shape", [(3000, 3000), (60, 150_000)])
def test_its_scratch_stays_small_whatever_the_size(shape):
    kernel, (image, out) = pt.kernel(harris), images(harris, *shape)
    with threads(2):
        kernel(*images(harris, 400, 400))
        _, peak = result_and_peak(kernel, image, out)
    assert 10_000 < peak < 2**21


def smoothed_twice(x, y):
    first = np.sqrt(x[:-2] * x[1:-1] + x[2:] * x[2:] + 1) / (x[1:-1] + 2) * (x[2:] - x[:-2] + 3) - x[2:] * 0.25
    y[2:-2] = first[:-2] + first[1:-1] + first[2:]


@pytest.mark.parametrize("shape", [(200_000,), (500, 400), (90, 50, 60)])
@pytest.mark.parametrize("in_place", [False, True])
def test_arrays_of_any_rank_and_those_that_overlap_get_numpys_answer(shape, in_place):
    got, expected = (np.random.default_rng(0).random((2, *shape)) for _ in range(2))
    pt.kernel(smoothed_twice)(got[0], got[1 - in_place])
    smoothed_twice(expected[0], expected[1 - in_place])
    np.testing.assert_array_equal(got, expected)


def test_the_report_says_what_is_kept_and_why():
    @pt.kernel
    def shared(x):
        first = np.exp(x)
        return first[1:] + first[:-1], first[2:] - first[:-2]

    assert "strips, which keep 3 rows of it" in pt.kernel(harris).inspect(*images(harris, 9, 9)).report
    assert "more than one statement needs it" in shared.inspect(np.ones((9, 9))).report

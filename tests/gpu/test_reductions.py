"""Reductions on a GPU follow the even-odd tree, however lanes, warps and blocks share it."""

import ml_dtypes
import numpy as np
import pytest

import plait as pt
from tests.gpu.support import LAYOUTS, assert_same_bits, check, on, random

pytestmark = pytest.mark.slow


def even_odd(x, axes):
    for axis in sorted(axes, reverse=True):
        x = np.moveaxis(x, axis, 0)
        while len(x) > 1:
            x = np.concatenate([x[0 : len(x) - 1 : 2] + x[1::2], x[len(x) & ~1 :]])
        x = x[0]
    return x


@pt.kernel
def total(x):
    result = 0.0
    for p in x:
        result += x[p]
    return result


SHAPES = [(5,), (33,), (512,), (4099,), (70_000,), (150_001,), (9, 8), (37, 129), (300, 260), (5, 20_000), (9000, 3)]


@pytest.mark.parametrize("shape", [*SHAPES, (7, 9, 11), (33, 17, 65), (40, 50, 3)])
def test_a_sum_has_the_bits_of_the_definition(gpu, shape):
    x = random(shape)
    assert_same_bits(total(*on(gpu, x)), even_odd(x, range(x.ndim)))


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(2**26,), (50_000_017,), (4001, 3989), (3, 10_000_001), (5000, 3, 1000), (257,) * 3])
def test_so_has_a_large_one(hardware, shape):
    x = random(shape)
    for layout in ("rows", "columns"):
        field = LAYOUTS[layout](x).to(hardware)
        for axes in [tuple(range(x.ndim)), *[(axis,) for axis in range(x.ndim)] * (x.ndim > 1)]:
            assert_same_bits(pt.sum(field, axes), even_odd(x, axes))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_does_not_show(gpu, layout):
    x = random((45, 200))
    assert_same_bits(total(LAYOUTS[layout](x, origin=(-3, 5)).to(gpu)), even_odd(x, (0, 1)))


def test_several_at_once_with_conditions_vectors_and_checks(gpu):
    @pt.kernel
    def statistics(x, index):
        moment, least, count, product, mask, half = np.zeros(2, np.float32), np.inf, 0, 1.0, np.uint8(0), np.float16(0)
        for i in index:
            value = x[index[i]]
            moment += np.array([value, value * value])
            least = min(least, value)
            half += np.float16(value)
            if value > 1:
                count += 1
                product *= 1 + 1 / np.float64(value) / 64
                mask ^= np.uint8(index[i])
        return moment, least, count, product, mask, half

    for length in (0, 7, 20_001):
        check(statistics, gpu, random(100), random(length, np.int32))


def test_a_reduction_of_reductions(gpu):
    @pt.kernel
    def norms(x):
        result = 0.0
        for i in pt.grid(x.shape[0]):
            square = 0.0
            for j in pt.grid(x.shape[1]):
                square += x[i, j] ** 2
            result += np.sqrt(square)
        return result

    check(norms, gpu, random((37, 300)))
    check(norms, gpu, np.asfortranarray(random((300, 37))))


def test_signed_zeros_and_nans(gpu):
    for x in (np.full(100, -0.0, np.float32), np.float32([1, np.nan] * 50), np.float32([0.0, -0.0] * 50)):
        for function in (pt.sum, pt.min, pt.max):
            assert_same_bits(function(*on(gpu, x)), function(x))


@pytest.mark.parametrize(
    ("function", "dtype"),
    [(pt.sum, np.uint8), (pt.sum, ml_dtypes.bfloat16), (pt.prod, np.float64), (pt.min, np.int16), (pt.max, np.bool_)],
)
def test_the_library_gives_a_field_with_numpys_type(gpu, function, dtype):
    x = random((12, 48), dtype)
    for axis in (None, 0):
        result = function(*on(gpu, x), axis)
        assert result.device == gpu
        assert_same_bits(result, function(x, axis))


@pytest.mark.parametrize(
    ("shape", "axes"), [((300, 40), 0), ((6, 300), 1), ((5, 17_000), 1), ((9, 7, 50), (0, 2)), ((0, 7), 0), ((0, 7), 1)]
)
def test_sums_over_axes(gpu, shape, axes):
    x = random(shape)
    for keepdims in (False, True):
        assert_same_bits(pt.sum(*on(gpu, x), axes, keepdims=keepdims), pt.sum(x, axes, keepdims=keepdims))


def test_cells_stay_cells(gpu):
    x = pt.asfield(random((200, 6, 2)), cell=1, origin=(4, -2))
    for axis in (None, 0):
        result = pt.sum(x.to(gpu), axis)
        assert result.cell == (2,)
        assert_same_bits(result, pt.sum(x, axis))


def test_a_maximum_over_unpacked_rows(gpu):
    """The check that each row has two elements raises from a cold branch, which names the array's shape."""

    def reach(points):
        most = 0.0
        for i in range(len(points)):
            x, y = points[i]
            most = max(most, x * y)
        return most

    points = random((1500, 2))
    assert pt.kernel(reach)(*on(gpu, points)) == reach(points)

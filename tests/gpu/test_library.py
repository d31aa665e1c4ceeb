"""`copy`, `matmul` and `conv` on a GPU."""

import numpy as np
import pytest

import plait as pt
from plait import layout as L
from tests.gpu.support import LAYOUTS, assert_same_bits, on, random
from tests.library.layouts import holding

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", LAYOUTS)
def test_copy_between_layouts(gpu, source):
    x = random((20, 70))
    for goal in ("columns", "tiles") if source == "rows" else ("rows",):
        dst = LAYOUTS[goal](np.zeros_like(x), origin=(5, -5)).to(gpu)
        assert pt.copy(LAYOUTS[source](x).to(gpu), dst) is dst
        assert_same_bits(dst, x)


@pytest.mark.parametrize(("extent", "dtype"), [((2, 9, 11, 70), np.float32), ((2, 8, 12, 3), np.uint8)])
def test_copy_between_tensor_layouts(gpu, extent, dtype):
    x = random(extent, dtype)
    fields = [holding(L.nchw(extent), x).to(gpu)]
    for layout in (L.nhwc(extent), L.nchw(extent), L.ncxhwx(extent, 4)):
        fields.append(pt.copy(fields[-1], pt.field(layout, dtype, shape=extent, device=gpu)))
        assert_same_bits(fields[-1], x)


def test_copy_casts_and_takes_cells_and_overlaps(gpu):
    x = random((40, 40))
    assert_same_bits(pt.copy(*on(gpu, x), pt.field(40, (np.float16, 40), device=gpu)), x.astype(np.float16))
    (flat,) = on(gpu, x.ravel())
    rows, columns = (pt.asfield(flat, layout=layout((40, 40))) for layout in (L.row_major, L.column_major))
    assert_same_bits(pt.copy(columns, rows), x.T)
    assert_same_bits(pt.copy(*on(gpu, x[0, 0, ...], np.zeros((), np.float32))), x[0, 0])


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        ((9, 17), (17, 35), np.float32),
        ((2, 1, 5, 7), (3, 7, 6), np.float16),
        ((7,), (2, 7, 6), np.int32),
        ((5, 7), (7,), np.float64),
        ((7,), (7,), np.float32),
        ((5, 0), (0, 6), np.float32),
    ],
)
def test_matmul_has_the_cpus_bits(gpu, left, right, dtype):
    a, b = random(left, dtype), random(right, dtype, 1)
    result = pt.matmul(*on(gpu, a, b))
    assert result.device == gpu
    assert_same_bits(result, pt.matmul(a, b))


def test_matmul_into_tiles_and_into_an_operand(gpu):
    a, b = random((16, 16)), random((16, 16), seed=1)
    left, right, tiled = on(gpu, a, LAYOUTS["swizzled"](b), LAYOUTS["tiles"](0 * a))
    for out in (tiled, left):
        assert pt.matmul(left, right, out) is out
        assert_same_bits(out, pt.matmul(a, b))


@pytest.mark.parametrize(
    ("image", "filters", "options"),
    [
        ((2, 7, 6, 5), (6, 3, 2, 5), {"padding": (1, 2), "stride": (2, 1)}),
        ((1, 5, 5, 6, 2), (3, 2, 2, 3, 2), {"dilation": 2, "padding": 1}),
    ],
)
def test_conv_has_the_cpus_bits(gpu, image, filters, options):
    x, w = random(image), random(filters, seed=1)
    assert_same_bits(pt.conv(*on(gpu, LAYOUTS["columns"](x), w), **options), pt.conv(x, w, **options))


def test_operands_on_two_devices_are_refused(gpu):
    here = np.ones((5, 5), np.float32)
    (there,) = on(gpu, here)
    with pytest.raises(ValueError, match=r"`src` is on 'cpu' and `dst` on 'cuda'.*pt.asfield\(src\).to\('cuda'\)"):
        pt.copy(here, there)
    with pytest.raises(ValueError, match="`out` is on 'cpu' and `a` on 'cuda'"):
        pt.matmul(there, there, here)
    with pytest.raises(ValueError, match="`out` is on 'cuda' and the operands on 'cpu'"):
        pt.matmul(here, here, there)
    with pytest.raises(ValueError, match="`w` is on 'cpu' and `x` on 'cuda'"):
        pt.conv(*on(gpu, here[None, None]), here[None, None])


@pytest.mark.parametrize(
    ("left", "right"),
    [((16,), (16,)), ((1025,), (1025,)), ((6, 17), (17,)), ((70,), (2, 70, 5)), ((2, 2049), (2049, 3))],
)
def test_long_products_have_the_cpus_bits(gpu, left, right):
    a, b = random(left), random(right, seed=1)
    assert_same_bits(pt.matmul(*on(gpu, a, b)), pt.matmul(a, b))


def test_a_long_convolution_has_the_cpus_bits(gpu):
    x, w = random((1, 3, 4, 115)), random((2, 3, 3, 115), seed=1)
    assert_same_bits(pt.conv(*on(gpu, x, w)), pt.conv(x, w))

"""`pt.conv` against its definition, and against torch."""

import numpy as np
import pytest

import plait as pt
from plait import layout as L
from plait import vector
from tests.library.layouts import holding, same_bits, values

F = np.float32


def defined(x, w, stride=1, padding=0, dilation=1):
    stride, padding, dilation = (np.broadcast_to(option, x.ndim - 2) for option in (stride, padding, dilation))
    padded = np.pad(x, [(0, 0), *zip(padding, padding, strict=True), (0, 0)])
    counts = (padded.shape[1:-1] - (np.array(w.shape[1:-1]) - 1) * dilation - 1) // stride + 1
    total = np.zeros((len(x), *counts, len(w)), x.dtype)
    for *tap, c in np.ndindex(w.shape[1:]):
        window = [slice(t * d, t * d + n * s, s) for t, d, n, s in zip(tap, dilation, counts, stride, strict=True)]
        left, right = padded[:, *window, c, None], w[:, *tap, c]
        total = vector.fma(left, right, total) if x.dtype.kind == "f" else left * right + total
    return total


def random_case(seed, rank):
    rng = np.random.default_rng(seed)
    channels = rng.choice([5, 8, 19])
    x = values(rng, (2, *rng.integers(5, 12, rank), channels))
    w = values(rng, (rng.choice([5, 16, 37]), *[3, 2, 2][:rank], channels))
    lows = {"stride": 1, "padding": 0, "dilation": 1}
    return x, w, {name: tuple(rng.integers(low, 3, rank)) for name, low in lows.items()}


@pytest.mark.parametrize(("seed", "rank"), [*((seed, 2) for seed in range(8)), (8, 3), (9, 3)])
def test_the_bits_are_those_of_the_chain(seed, rank):
    x, w, options = random_case(seed, rank)
    assert same_bits(pt.conv(x, w, **options), defined(x, w, **options))


@pytest.mark.parametrize(("seed", "rank"), [(20, 2), (21, 2), (22, 3)])
def test_against_torch(seed, rank):
    torch = pytest.importorskip("torch", reason="torch is not installed")
    x, w, options = random_case(seed, rank)
    convolve = torch.nn.functional.conv2d if rank == 2 else torch.nn.functional.conv3d
    expected = convolve(*(torch.from_numpy(array).movedim(-1, 1) for array in (x, w)), **options).movedim(1, -1)
    assert np.allclose(pt.conv(torch.from_numpy(x), w, **options), expected.numpy(), atol=1e-4)


def test_the_bits_depend_on_neither_layout_nor_threads(set_threads):
    rng = np.random.default_rng(1)
    x, w = values(rng, (2, 9, 7, 101)), values(rng, (21, 3, 2, 101))
    expected = defined(x, w, padding=1)
    for threads in 1, 3:
        set_threads(threads)
        assert same_bits(pt.conv(x, w, padding=1), expected)
    out = pt.field(L.nchw(expected.shape))
    fields = holding(L.ncxhwx(x.shape, 8), x, boundary="clamp"), holding(L.cxrskx(w.shape, 4), w, origin=(0, -1, -1, 0))
    assert pt.conv(*fields, out, padding=1) is out
    assert same_bits(out.to_numpy(), expected)


def test_integer_images_of_three_channels_in_place():
    rng = np.random.default_rng(2)
    x, w = values(rng, (1, 11, 13, 3), np.int16), values(rng, (3, 5, 5, 3), np.int16)
    expected = defined(x, w, padding=2)
    assert same_bits(pt.conv(x, w, x, padding=2), expected)


def test_padding_is_multiplied_like_any_zero():
    x, w = np.ones((2, 5, 5, 5), F), np.ones((5, 3, 2, 5), F)
    w[0, 0, 0, 0] = np.inf
    assert np.array_equal(pt.conv(x, w, padding=1), defined(x, w, padding=1), equal_nan=True)


@pytest.mark.parametrize(
    ("x", "w"),
    [
        ((0, 4, 4, 2), (3, 2, 2, 2)),
        ((1, 4, 4, 2), (0, 2, 2, 2)),
        ((1, 4, 4, 0), (3, 2, 2, 0)),
        ((1, 1, 1, 1), (1, 1, 1, 1)),
    ],
)
def test_sizes_0_and_1(x, w):
    x, w = np.full(x, 2, F), np.full(w, 3, F)
    assert same_bits(pt.conv(x, w), defined(x, w))


@pytest.mark.parametrize(
    ("w", "options", "error", "message"),
    [
        ((2, 3, 3), {}, ValueError, r"\(n,h,w,c\)"),
        ((2, 3, 3, 4), {}, ValueError, "channels"),
        ((2, 0, 3, 3), {}, ValueError, "no taps"),
        ((2, 3, 3, 3), {"dilation": 3}, ValueError, r"spans \(7, 7\)"),
        ((2, 3, 3, 3), {"stride": 0}, ValueError, "stride"),
        ((2, 3, 3, 3), {"padding": -1}, ValueError, "padding"),
        ((2, 3, 3, 3), {"stride": (1, 1, 1)}, ValueError, "2 spatial axes"),
        ((2, 3, 3, 3), {"padding": "same"}, TypeError, "padding"),
        ((2, 3, 3, 3), {"padding": 1}, ValueError, "`out` has the shape"),
    ],
)
def test_refusals_write_nothing(w, options, error, message):
    out = np.zeros((1, 3, 3, 2))
    with pytest.raises(error, match=message):
        pt.conv(np.ones((1, 5, 5, 3)), np.ones(w), out, **options)
    assert not out.any()

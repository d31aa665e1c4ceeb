"""`pt.copy` against NumPy's assignment, and the code of transposing loops."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import plait as pt
from plait import layout as L
from plait import vector
from tests.library.layouts import holding, same_bits, scrambled, swizzled, tiles, values

F = np.float32
EXTENT = (2, 5, 7, 11)
NAMED = {"nhwc": L.nhwc(EXTENT), "nchw": L.nchw(EXTENT), "ncxhwx": L.ncxhwx(EXTENT, 4), "cxrskx": L.cxrskx(EXTENT, 8)}


@pytest.mark.parametrize("seed", range(25))
def test_permutations(seed):
    rng = np.random.default_rng(seed)
    rank = 2 + seed % 5
    shape = rng.choice([1, 2, 5, 8, 13, 31, 67, 300][: 10 - rank], rank)
    src = values(rng, shape).transpose(rng.permutation(rank))
    dst = np.zeros(src.shape, F)
    assert pt.copy(src, dst) is dst
    assert same_bits(dst, src)


@pytest.mark.parametrize(("run", "dtype"), [(3, "u1"), (5, "u1"), (4, "i2"), (3, F), (23, F), (70, F), (130, F)])
def test_runs_that_both_sides_share(run, dtype):
    array = values(np.random.default_rng(run), (2, 7, 67, run), dtype)
    for src in array.transpose(0, 2, 1, 3), np.rot90(array, axes=(1, 2)):
        assert same_bits(pt.copy(src, np.zeros(src.shape, dtype)), src)


@pytest.mark.parametrize("seed", range(12))
def test_strided_views_keep_their_gaps(seed):
    rng = np.random.default_rng(seed)
    array = values(rng, rng.choice([7, 16, 37], 1 + seed % 3))
    dst = scrambled(rng, np.zeros_like(array))
    pt.copy(scrambled(rng, array), dst)
    assert same_bits(dst, array)
    assert np.count_nonzero(dst.base) == array.size


@pytest.mark.parametrize(
    ("shape", "order", "dtype"),
    [
        ((2601, 2503), (1, 0), F),
        ((7, 64, 57, 53), (0, 2, 3, 1), F),
        ((7, 57, 53, 40), (0, 3, 1, 2), F),
        ((23, 256, 14, 13), (0, 2, 3, 1), F),
        ((2301, 2003), (1, 0), np.uint8),
        ((40, 35, 57, 55), (0, 2, 3, 1), np.uint8),
        ((40, 57, 55, 35), (0, 3, 1, 2), np.uint8),
        ((801, 703), (1, 0), np.float64),
        ((3, 3, 61, 67), (0, 2, 3, 1), np.uint8),
        ((3, 61, 67, 3), (0, 3, 1, 2), np.uint8),
    ],
)
def test_large_and_ragged(shape, order, dtype):
    src = values(np.random.default_rng(1), shape, dtype).transpose(order)
    memory = np.zeros(src.size + 6, dtype)
    assert same_bits(pt.copy(src, memory[3:-3].reshape(src.shape)), src)
    assert not memory[:3].any() and not memory[-3:].any()


@pytest.mark.parametrize("shape", [(), (0,), (1,), (3, 0), (1, 1, 1), (1, 9)])
def test_sizes_0_and_1(shape):
    src = values(np.random.default_rng(2), shape)
    assert same_bits(pt.copy(src, pt.field(shape)).to_numpy(), src)


@pytest.mark.parametrize(("first", "second"), [("nhwc", "ncxhwx"), ("ncxhwx", "cxrskx"), ("cxrskx", "nchw")])
def test_named_layouts(first, second):
    array = values(np.random.default_rng(3), EXTENT)
    dst = pt.copy(holding(NAMED[first], array), pt.field(NAMED[second], shape=EXTENT))
    assert same_bits(dst.to_numpy(), array)


@pytest.mark.parametrize("layout", [tiles((29, 32), (8, 4)), tiles((29, 32), (3, 5)), swizzled((32, 32))], ids=str)
def test_tiles_swizzles_and_origins(layout):
    array = values(np.random.default_rng(4), (29, 30))
    src = holding(tiles(array.shape, (4, 8)), array, origin=(-3, 9))
    dst = pt.copy(src, pt.field(layout, shape=array.shape, origin=(5, -1)))
    assert same_bits(dst.to_numpy(), array)
    assert same_bits(pt.copy(dst, np.empty(array.shape, F, order="F")), array)


def test_cells_count_as_axes():
    array = values(np.random.default_rng(5), (9, 10, 3))
    field = pt.copy(array, pt.field(tiles((9, 10), (4, 4)), (F, 3), shape=(9, 10)))
    tree = pt.copy(field, pt.root.pointer("ij", 3).dense("ij", 4).place((F, 3), shape=(9, 10)))
    assert same_bits(pt.copy(tree, np.empty_like(array)), array)


@pytest.mark.parametrize(
    ("first", "second"), [("f8", "f2"), ("u1", "f4"), ("i8", "i1"), ("?", "i2"), (bfloat16, "f4"), ("i2", "i2")]
)
def test_casts(first, second):
    src = values(np.random.default_rng(6), (37, 41), first).T
    assert same_bits(pt.copy(src, np.empty(src.shape, second)), src.astype(second))


def test_broadcast_and_misaligned_sources():
    row = np.arange(21, dtype=F)
    assert same_bits(pt.copy(np.broadcast_to(row, (9, 21)), np.empty((9, 21), F)), np.tile(row, (9, 1)))
    records = np.zeros(21, [("flag", "u1"), ("value", F)])
    pt.copy(row, records["value"])
    assert same_bits(records["value"], row) and not records["flag"].any()


@pytest.mark.parametrize("pick", [lambda a: (a.T, a), lambda a: (a[:-1], a[1:]), lambda a: (a[::-1], a)])
def test_overlap(pick):
    src, dst = pick(values(np.random.default_rng(7), (70, 70)))
    expected = src.copy()
    assert same_bits(pt.copy(src, dst), expected)


def test_sparse_destination_gets_what_differs_from_its_background():
    dst = pt.root.pointer("ij", 4).dense("ij", 4).place(F, origin=(-8, 0))
    dst[7, 15] = 5
    array = np.zeros((16, 16), F)
    array[1, 1], array[9, 2] = 3, -0.0
    pt.copy(array, dst)
    assert same_bits(dst.to_numpy(), array)
    assert len(dst.active()[0]) == 32


def test_sparse_to_sparse_keeps_the_active_cells():
    src = pt.root.pointer("ij", 4).dense("ij", 4).place(F, background=7)
    src[5, 5], src[12, 0] = 0, 1
    dst = pt.copy(src, pt.root.pointer("ij", 8).dense("ij", 2).place(np.float64))
    assert np.array_equal(dst.active(), src.active())
    assert np.array_equal(dst[dst.active()], src[src.active()])
    assert same_bits(pt.copy(src, np.empty((16, 16), F)), src.to_numpy())


SHARED_TREES = {
    "blocks": pt.root.pointer("i", 4).dense("i", 4),
    "masks": pt.root.pointer("i", 4).bitmasked("i", 4),
    "list": pt.root.dynamic("i", 16),
}


@pytest.mark.parametrize("tree", SHARED_TREES.values(), ids=SHARED_TREES)
@pytest.mark.parametrize("kind", ["sibling", "itself", "other tree", "dense"])
def test_a_copy_keeps_the_values_of_the_fields_placed_with_its_destination(tree, kind):
    old, new, pressure = tree.place(F, F, F, background=1)
    old[2], new[5], pressure[6] = 3, 5, 7
    other = tree.place(F, background=1)
    other[13] = 9
    src = {"sibling": new, "itself": old, "other tree": other, "dense": other.to_numpy()}[kind]
    expected, were_active = [np.array(x) for x in (src, new, pressure)], old.active()
    pt.copy(src, old)
    assert all(map(same_bits, [x.to_numpy() for x in (old, new, pressure)], expected))
    assert pressure.is_active(were_active).all()


@pytest.mark.parametrize("tree", SHARED_TREES.values(), ids=SHARED_TREES)
def test_a_copy_into_a_trimmed_view_keeps_the_cells_beyond_it(tree):
    x = tree.place(F)
    x[...] = 2
    pt.copy(np.array([0, 1, 0, 0, 0, 4], F), pt.asfield(x, shape=6))
    assert x.to_numpy().tolist() == [0, 1, 0, 0, 0, 4] + [2] * 10


@pytest.mark.parametrize(
    ("src", "dst", "error", "message"),
    [
        (np.ones((2, 3)), np.zeros((3, 2)), ValueError, r"\(3, 2\).*\(2, 3\)"),
        (np.ones(3), np.zeros((2, 3)), ValueError, "shape"),
        (np.ones(3), np.zeros(3, int), TypeError, "same_kind"),
        (np.ones(3), np.broadcast_to(0.0, 3), ValueError, "read-only"),
        (np.ones(3), [0, 0, 0], TypeError, "list"),
        (np.ones(3, complex), np.zeros(3, complex), TypeError, "complex"),
    ],
)
def test_refusals_write_nothing(src, dst, error, message):
    with pytest.raises(error, match=message):
        pt.copy(src, dst)
    assert not np.any(dst)


def test_torch_tensors():
    torch = pytest.importorskip("torch", reason="torch is not installed")
    src = torch.arange(2 * 9 * 5 * 7.0).reshape(2, 9, 5, 7)
    dst = torch.empty_like(src, memory_format=torch.channels_last)
    assert pt.copy(src, dst) is dst
    assert torch.equal(dst, src)


@pytest.mark.parametrize("name", ["ncxhwx", "cxrskx", "swizzled"])
def test_ordinary_kernels_on_these_layouts(name):
    @pt.kernel
    def difference(x, y):
        for n, h, w, c in y:
            y[n, h, w, c] = x[n, h, w + 1, c] - x[n, h, w, c]

    array = values(np.random.default_rng(8), EXTENT)
    layout = NAMED.get(name) or swizzled((2, 5, 8, 16))
    x, y = holding(layout, array, boundary="constant"), pt.field(NAMED["nchw"])
    difference(x, y)
    assert same_bits(y.to_numpy(), np.diff(array, axis=2, append=F(0)))


@pt.kernel
def transpose(x, y):
    for i, j in y:
        y[i, j] = x[j, i]


@pt.kernel
def transpose_tiles(x, y):
    for i, j in pt.grid(range(0, y.shape[0], 8), range(0, y.shape[1], 8)):
        vector.store(y, (i, j), vector.load(x, (j, i), (8, 8), fill=0).T)


@pytest.mark.parametrize("kernel", [transpose, transpose_tiles])
def test_a_users_transpose_takes_three_stages_of_shuffles(kernel):
    x, y = values(np.random.default_rng(9), (203, 141)), np.zeros((141, 203), F)
    kernel(x, y)
    assert same_bits(y, x.T)
    code = kernel.inspect(x, y, target="x86-64-v3")
    assert "gather" not in code.report
    assert "vinsertps" not in code.asm
    assert code.asm.count("prefetch") >= 16
    for stage in (0, 8, 1, 9, 4, 12, 5, 13), (0, 1, 8, 9, 4, 5, 12, 13), (0, 1, 2, 3, 8, 9, 10, 11):
        assert code.llvm.count(f"<{', '.join(f'i32 {lane}' for lane in stage)}>") >= 4

"""`pt.matmul` against NumPy, and against its definition as chains of fused multiply-adds."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ml_dtypes import bfloat16

import plait as pt
from plait import vector
from tests.library.layouts import holding, same_bits, swizzled, tiles, values

F = np.float32


def chain(a, b):
    """The definition, on matrices."""
    wide = np.promote_types(a.dtype, F)
    sums = np.zeros((-(-len(b) // 1024), len(a), b.shape[1]), wide)
    for k in range(len(b)):
        sums[k // 1024] = vector.fma(a[:, k, None].astype(wide), b[k].astype(wide), sums[k // 1024])
    return np.cumsum(sums, axis=0)[-1].astype(a.dtype)


def operands(rows, depth, columns, dtype=F):
    rng = np.random.default_rng([rows, depth, columns])
    return values(rng, (rows, depth), dtype), values(rng, (depth, columns), dtype)


@pytest.mark.parametrize(
    "size",
    [
        (5, 7, 5),
        (64, 64, 64),
        (13, 31, 37),
        (5, 297, 13),
        (53, 1031, 41),
        (541, 7, 13),
        (5, 67, 541),
        (37, 101, 1),
        (1, 101, 37),
        (1, 11, 67),
        (1, 300, 1),
        (1, 131, 541),
        (5, 11, 13),
        (19, 11, 9),
    ],
)
def test_the_bits_are_those_of_the_chain(size):
    a, b = operands(*size)
    assert same_bits(pt.matmul(a, b), chain(a, b))


@pytest.mark.parametrize("dtype", [np.float64, np.float16, bfloat16])
def test_other_floats(dtype):
    a, b = operands(13, 601, 47, dtype)
    assert same_bits(pt.matmul(a, b), chain(a, b))


@pytest.mark.parametrize(("first", "second"), [("i1", "i1"), ("u4", "i2"), ("?", "?")])
def test_integers_wrap_as_in_numpy(first, second):
    a, b = operands(11, 67, 5, first)[0], operands(5, 67, 23, second)[1]
    assert same_bits(pt.matmul(a, b), a @ b)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((7,), (7,)),
        ((50, 3, 3), (3, 3)),
        ((2, 1, 9, 11), (5, 11, 19)),
        ((5, 5, 140), (5, 140, 7)),
        ((5, 37, 21), (21,)),
        ((21,), (5, 21, 37)),
        ((0, 3), (3, 4)),
        ((9, 0), (0, 17)),
        ((0,), (0,)),
        ((0, 2, 3), (3, 5)),
        ((1, 1), (1, 1)),
    ],
)
def test_shapes_follow_numpy(first, second):
    rng = np.random.default_rng(1)
    a, b = (rng.integers(-9, 9, shape).astype(F) for shape in (first, second))
    got, expected = pt.matmul(a, b), a @ b
    assert (type(got), got.shape, got.dtype) == (type(expected), expected.shape, F)
    assert np.array_equal(got, expected)


def test_the_bits_depend_on_neither_layout_nor_threads(set_threads):
    a, b = operands(61, 530, 93)
    expected = chain(a, b)
    for threads in 1, 3, 7:
        set_threads(threads)
        assert same_bits(pt.matmul(a, b), expected)
    assert same_bits(pt.matmul(np.asfortranarray(a), np.asfortranarray(b), np.empty((93, 61), F).T), expected)
    out = pt.field(swizzled((64, 96)), shape=expected.shape, origin=(4, -4))
    assert pt.matmul(holding(tiles(a.shape, (8, 8)), a, origin=(-1, 2)), b[::-1].copy()[::-1], out) is out
    assert same_bits(out.to_numpy(), expected)


def test_a_column_major_matrix_times_a_short_vector():
    a, b = operands(4211, 16, 1)
    assert same_bits(pt.matmul(np.asfortranarray(a), b[:, 0]), chain(a, b)[:, 0])


def test_a_sparse_operand_reads_as_its_background():
    a = pt.root.pointer("ij", 2).dense("ij", 4).place(F, background=2)
    a[1, 6] = 5
    assert np.array_equal(pt.matmul(a, np.arange(8, dtype=F)), a.to_numpy() @ np.arange(8))


def test_out_may_be_an_operand():
    a, _ = operands(40, 40, 40)
    expected = chain(a, a)
    assert pt.matmul(a, a, a) is a
    assert same_bits(a, expected)


def test_out_gets_the_rounded_result():
    a, b = operands(5, 7, 5)
    assert same_bits(pt.matmul(a, b, np.empty((5, 5))), chain(a, b).astype(np.float64))


def test_calls_from_several_threads():
    pairs = [operands(50 + n, 530, 93) for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda pair: pt.matmul(*pair), pairs))
    assert all(same_bits(result, pt.matmul(*pair)) for result, pair in zip(results, pairs, strict=True))


@pytest.mark.parametrize(
    ("first", "second", "out", "error", "message"),
    [
        ((2, 3), (4, 5), np.zeros((2, 5)), ValueError, r"\(2, 3\).*\(4, 5\)"),
        ((), (3,), np.zeros(3), ValueError, "at least one axis"),
        ((2, 3, 3), (5, 3, 3), np.zeros((5, 3, 3)), ValueError, "broadcast"),
        ((2, 3), (3, 5), np.zeros((5, 2)), ValueError, "`out` has the shape"),
        ((2, 3), (3, 5), np.zeros((2, 5), int), TypeError, "same_kind"),
        ((2, 3), (3, 5), np.broadcast_to(0.0, (2, 5)), ValueError, "read-only"),
    ],
)
def test_refusals_write_nothing(first, second, out, error, message):
    with pytest.raises(error, match=message):
        pt.matmul(np.ones(first), np.ones(second), out)
    assert not out.any()


def test_a_users_tile_stays_in_registers_and_broadcasts_from_memory():
    @pt.kernel
    def multiply(a, b, c):
        for i, j in pt.grid(range(0, c.shape[0], 6), range(0, c.shape[1], 16)):
            sums = np.zeros((6, 16), F)
            for k in range(len(b)):
                sums = vector.outerproduct(vector.load(a, (k, i), 6, fill=0), vector.load(b, (k, j), 16, fill=0), sums)
            vector.store(c, (i, j), sums)

    a, b = operands(20, 9, 37)
    arguments = a.T.copy(), b, np.empty((20, 37), F)
    multiply(*arguments)
    assert same_bits(arguments[2], chain(a, b))
    blocks = re.split(r"^\.LBB", multiply.inspect(*arguments, target="x86-64-v3").asm, flags=re.MULTILINE)
    loops = [block.partition("\tj")[0] for block in blocks]
    assert any(s.count("vfmadd") == 12 and s.count("vbroadcastss") == 6 and "vperm" not in s for s in loops)


def test_each_broadcast_of_a_tile_comes_just_before_its_products():
    """Twelve at once, beside 24 sums, would not fit the registers."""

    @pt.kernel
    def multiply(a, b, c):
        sums = np.zeros((12, 32), F)
        for k in range(len(b)):
            sums = vector.outerproduct(vector.load(a, (0, k), (12, 1))[:, 0], vector.load(b, (k, 0), 32), sums)
        vector.store(c, (0, 0), sums)

    a, b = operands(12, 40, 32)
    arguments = a, b, np.empty((12, 32), F)
    multiply(*arguments)
    assert same_bits(arguments[2], chain(a, b))
    llvm = multiply.inspect(*arguments, target="x86-64-v4").llvm
    steps = re.findall(r"(insertelement|call) <16 x float> (?:poison|@llvm.fma)", llvm)
    assert " ".join(["insertelement", "call", "call"] * 12) in " ".join(steps)

"""Reductions, products and the operations that move lanes, against their definitions."""

from functools import partial
from itertools import product

import numpy as np
import pytest

from plait import ir, ops, vector
from tests.vector.support import DTYPES, FLOATS, assert_same, samples, traced

pytestmark = pytest.mark.filterwarnings("error")

V = np.arange(24, dtype=np.int32).reshape(2, 3, 4)


def both(function, *operands):
    """The eager result, which the traced one must equal."""
    result = function(*operands)
    assert_same(traced(function, *operands), result)
    return result


def normal(dtype, *shape):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


def padded_tree(values):
    values = [*values, *[values.dtype.type(-0.0)] * (2 ** (len(values) - 1).bit_length() - len(values))]
    while len(values) > 1:
        values = [a + b for a, b in zip(values[0::2], values[1::2], strict=True)]
    return values[0]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("axis", "order"), [(None, (2, 1, 0)), (1, (1,)), (-1, (2,)), ((0, 2), (2, 0)), ((), ())])
def test_sums_are_even_odd_and_take_the_last_axis_first(axis, order, dtype):
    expected = v = normal(dtype, 3, 13, 6)
    for k in order:
        expected = np.apply_along_axis(padded_tree, k, expected)
    assert_same(both(partial(vector.reduce_add, axis=axis), v), expected)


def test_reductions_of_nothing_and_of_one():
    assert_same(both(partial(vector.reduce_mul, axis=1), np.ones((2, 0), np.int8)), np.ones(2, np.int8))
    assert_same(both(vector.reduce_and, np.ones(0, bool)), np.True_)
    assert_same(both(vector.reduce_add, np.float32(-0.0)), np.float32(-0.0))
    assert_same(both(vector.reduce_min, np.array([True, False])), np.False_)


def test_a_kind_says_how_to_read_the_sign():
    assert vector.reduction(np.array([-1, 1], np.int8), kind="minui") == 1
    assert vector.reduction(np.array([255, 1], np.uint8), kind="minsi") == 255


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_contract_is_a_chain_of_fma(dtype):
    a, b, acc = normal(dtype, 2, 3, 5), normal(dtype, 5, 4, 3), normal(dtype, 4, 2)
    wide = np.float32 if dtype.itemsize == 2 else dtype
    expected = acc.astype(wide)
    for i, j, k, l in product(range(2), range(4), range(3), range(5)):
        expected[j, i] = ops.fma(a[i, k, l].astype(wide), b[l, j, k].astype(wide), expected[j, i])
    assert_same(both(partial(vector.contract, einsum="ikl,ljk->ji"), a, b, acc), expected.astype(dtype))


def test_contract_starts_from_plus_zero_and_widens_to_its_accumulator():
    assert_same(vector.contract([-0.0], [1.0], einsum="k,k->"), np.float64(0))
    assert_same(vector.contract(2, 3, 4, einsum=",->"), np.int64(10))
    bytes_ = np.full(3, 100, np.int8)
    assert_same(both(partial(vector.contract, einsum="k,k->"), bytes_, bytes_, np.int32(1)), np.int32(30001))


def test_outerproduct_at_any_rank():
    for a, b in product([V[0, 0, 1], V[0, 0], V[0]], repeat=2):
        assert_same(both(vector.outerproduct, a, b), np.multiply.outer(a, b))


@pytest.mark.parametrize("position", [(), (1,), (0, 2), (1, 1, 3)])
def test_positions_known_at_run_time(position):
    lanes, expected = np.array(position, np.uint8), V.copy()
    expected[position] = -1
    assert_same(both(vector.extract, V, lanes), V[position])
    assert_same(both(partial(vector.insert, -1), V, lanes), expected)


@pytest.mark.parametrize("lane", [-1, 3, 2**40])
@pytest.mark.parametrize("function", [vector.extract, partial(vector.insert, 0)])
def test_a_lane_out_of_range(function, lane):
    message = f"index {lane} is out of bounds for axis 1 of a vector, which has size 3"
    with pytest.raises(IndexError, match=message):
        function(V, (0, lane))
    with pytest.raises(ir.Fault) as fault:
        traced(function, V, np.array([0, lane]))
    assert (type(fault.value.error), str(fault.value.error)) == (IndexError, message)


def test_shufflevector_in_each_spelling():
    a, b, expected = V[0, 0], V[1, 0], np.array([15, 0, 1], np.int32)
    assert_same(vector.shufflevector(a, b, 7, -1, 1), expected)
    assert_same(vector.shufflevector(a, b, indices=[7, 0, 1]), expected)
    assert_same(both(vector.shufflevector, a, b, np.array([7, -1, 1])), expected)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_bitcast_keeps_the_bytes(source):
    v = samples(source, 128).reshape(2, 64)
    raw = np.packbits(v, axis=-1, bitorder="little") if source.kind == "b" else v.view(np.uint8)
    for target in DTYPES:
        expected = np.unpackbits(raw, axis=-1, bitorder="little") if target.kind == "b" else raw
        assert_same(both(partial(vector.bitcast, dtype=target), v), expected.view(target))


def test_steps_slices_and_masks():
    assert_same(vector.step(3), np.array([0, 1, 2]))
    assert_same(vector.step((), np.int8), np.int8(0))
    assert_same(vector.extract_strided_slice(V, [1, 0], [1, 2], [1, 2]), V[1:2, 0:3:2])
    assert_same(both(partial(vector.create_mask, shape=300), np.int8(127)), np.arange(300) < 127)
    assert vector.create_mask(np.uint64(2**64 - 1), shape=2).all()


@pytest.mark.parametrize(
    "function",
    [
        vector.transpose,
        vector.extract,
        vector.floor,
        partial(vector.broadcast, shape=V.shape),
        partial(vector.shape_cast, shape=24),
        partial(vector.bitcast, dtype=np.uint32),
        partial(vector.convertvector, dtype=np.int32),
        partial(vector.reduce_add, axis=()),
        lambda v: vector.deinterleave(v)[0],
    ],
)
def test_a_result_is_a_new_array(function):
    result = function(V)
    assert result.flags.writeable
    assert not np.shares_memory(result, V)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: vector.broadcast(V, (3, 4)), ValueError, "does not broadcast"),
        (lambda: vector.shape_cast(V, (5, 5)), ValueError, "numbers of elements differ"),
        (lambda: vector.shape_cast(V, (-1, -24)), ValueError, "negative"),
        (lambda: vector.transpose(V, (0, 0, 1)), ValueError, "no permutation"),
        (lambda: vector.bitcast(V[..., :3], np.int64), ValueError, "whole elements"),
        (lambda: vector.interleave(V, V[0]), ValueError, "one shape"),
        (lambda: vector.deinterleave(V[..., :3]), ValueError, "even size"),
        (lambda: vector.shuffle(V, V, [4]), IndexError, "index 4 is out of bounds"),
        (lambda: vector.shuffle(V, V[0], [0]), ValueError, "differ after the first axis"),
        (lambda: vector.extract(V, (0, 0, 0, 0)), IndexError, "too long"),
        (lambda: vector.extract(V, 1.0), TypeError, "must be integers"),
        (lambda: vector.insert(1.5, V, 0), TypeError, "convert it with astype"),
        (lambda: vector.insert(V[0], V, (0, 0)), ValueError, "does not broadcast"),
        (lambda: vector.extract_strided_slice(V, [1], [2]), IndexError, "leaves axis 0"),
        (lambda: vector.insert_strided_slice(V[0], V, [0, 1, 0]), IndexError, "leaves axis 1"),
        (lambda: vector.create_mask(1, shape=(2, 2)), ValueError, "takes 2 sizes"),
        (lambda: vector.reduce_add(V, axis=3), np.exceptions.AxisError, "axis 3"),
        (lambda: vector.reduce_min(V[:0]), ValueError, "no elements"),
        (lambda: vector.reduce_xor([1.5]), TypeError, "takes integers or bools"),
        (lambda: vector.reduction(V, kind="sum"), ValueError, "unknown kind 'sum'"),
        (lambda: vector.scan(V, inclusive=False), TypeError, "needs an initial value"),
        (lambda: vector.contract(V[0], V[0], einsum="ik,kj->ij"), ValueError, "axis 'k' .* has sizes 4 and 3"),
        (lambda: vector.contract(V, V, einsum="ik,kj"), ValueError, "must look like"),
        (lambda: traced(vector.broadcast, V, np.int64(4)), TypeError, "known at compile time"),
    ],
)
def test_misuse(call, error, message):
    with pytest.raises(error, match=message):
        call()

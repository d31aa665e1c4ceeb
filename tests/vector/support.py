"""Shared by the tests of code over the primitives: operands, comparison by bits, and running a function traced."""

import ml_dtypes
import numpy as np

from plait import ir, ops

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
HALVES = [np.dtype(np.float16), BFLOAT16]
WIDE_FLOATS = [np.dtype(np.float32), np.dtype(np.float64)]
FLOATS = HALVES + WIDE_FLOATS
INTEGERS = [np.dtype(f"{letter}{size}") for letter in "iu" for size in (1, 2, 4, 8)]
DTYPES = [np.dtype(bool), *INTEGERS, *FLOATS]


def special_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return np.array([0, 1, 2, 7, info.bits, info.max, info.max - 1, info.min, -1 if info.min else 3], dtype)
    info = ml_dtypes.finfo(dtype)
    limits = [float(limit) for limit in (info.smallest_subnormal, info.tiny, info.max)]
    sizes = np.array([0, 0.5, 1, 1.5, 2, 3, *limits, np.inf])
    return np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)


def samples(dtype, count, seed=0):
    """Special values, random bit patterns and moderate numbers, shuffled together."""
    rng = np.random.default_rng(seed)
    if dtype.kind == "b":
        return rng.random(count) < 0.5
    patterns = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    moderate = (rng.normal(size=count) * 4 if ops.kind(dtype) == "f" else rng.integers(0, 70, count)).astype(dtype)
    pool = np.concatenate([rng.choice(special_values(dtype), count // 2 + 1), patterns, moderate])
    return pool[rng.permutation(len(pool))[:count]]


def assert_same(actual, expected):
    """The same dtypes, shapes and bits, except that any NaN matches any other."""
    if isinstance(expected, tuple | list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    bits = f"u{actual.dtype.itemsize}"
    with np.errstate(all="ignore"):
        differ = (actual.view(bits) != expected.view(bits)) & ((actual == actual) | (expected == expected))
    assert not differ.any(), f"{actual[differ][:5]} for {expected[differ][:5]} at {np.argwhere(differ)[:5].tolist()}"


def trace(function, *operands):
    """The IR of a function whose operands are all known only at run time."""
    builder = ir.Builder()

    def body(*values):
        results = function(*values)
        return results if isinstance(results, tuple | list) else [results]

    region = builder.region(*(ir.Type(operand.dtype, operand.shape) for operand in operands))
    return ir.Function("traced", (), builder.fill(region, body))


def traced(function, *operands):
    results = ir.interpret(trace(function, *operands), [], operands)
    return results[0] if len(results) == 1 else tuple(results)

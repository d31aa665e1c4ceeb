"""Compute float16 and bfloat16 in wider floats, and convert them with integer code.

Assumes that no reduction or scatter is left. Guarantees that a 16-bit float is only ever moved, selected or bitcast,
so a back end can hold it as an integer and needs no conversion instruction or library call.

A float32 has more than twice the precision of either, so a sum, product, quotient or root rounded to it and then to
16 bits is rounded correctly. Anything else is first rounded to odd, which keeps a trace of all that it loses.
"""

import math
from collections.abc import Sequence

import numpy as np

from plait import ops
from plait.ir import Function, Op, Value
from plait.ops import FLOAT32, FLOAT64, INT32, DType, Vector, kind
from plait.passes.core.peephole import Peephole

_FLOAT16 = np.dtype(np.float16)
_INT16 = np.dtype(np.int16)
_MOVES = frozenset({"select", "bitcast"})

_DROPPED = 13
"""The bits of a float32's significand that a float16 lacks."""
_REBIAS = (127 - 15) << 23
_INFINITY, _QUIET_NAN = 0x7C00, 0x7E00


def widen_halves(function: Function) -> Function:
    return _Widener().run(function)


class _Widener(Peephole):
    def wants(self, op: Op) -> bool:
        is_computed = op.name in ops.PRIMITIVES and op.name not in _MOVES
        return is_computed and (_is_half(op.operands[0].dtype) or _is_half(op.results[0].dtype))

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        return [_compute(op.name, operands, op.results[0].dtype)] if self.wants(op) else self.copy(op, operands)


def _is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and kind(dtype) == "f"


def _compute(name: str, operands: Sequence[Value], dtype: DType) -> Vector:
    if name in ("neg", "abs"):
        bits = ops.bitcast(operands[0], to=_INT16)
        return ops.bitcast(bits ^ -0x8000 if name == "neg" else bits & 0x7FFF, to=dtype)
    wide = [_widen(operand) for operand in operands]
    if name == "cast":
        return _narrow(_to_float32(wide[0], dtype), dtype) if _is_half(dtype) else ops.cast(wide[0], to=dtype)
    if name == "fma":
        # The product is exact, though one of bfloat16 values may leave the range of float32.
        a, b, c = wide if dtype == _FLOAT16 else (ops.cast(operand, to=FLOAT64) for operand in wide)
        return _narrow(_to_float32(_odd_sum(a * b, c), dtype), dtype)
    result = ops.PRIMITIVES[name](*wide)
    return _narrow(result, dtype) if _is_half(dtype) else result


def _widen(x: Vector) -> Vector:
    """A 16-bit float as a float32, and anything else as it is."""
    if not _is_half(x.dtype):
        return x
    bits = ops.cast(ops.bitcast(x, to=_INT16), to=INT32)
    if x.dtype != _FLOAT16:
        return ops.bitcast(bits << 16, to=FLOAT32)
    size = bits & 0x7FFF
    normal = (size << _DROPPED) + ops.select(size >= _INFINITY, np.int32(2 * _REBIAS), _REBIAS)
    subnormal = ops.bitcast(ops.cast(size, to=FLOAT32) * 2.0**-24, to=INT32)
    return ops.bitcast(ops.select(size < 0x400, subnormal, normal) | (bits & -(2**31)), to=FLOAT32)


def _narrow(x: Vector, dtype: DType) -> Vector:
    """Round a float32 to the nearest 16-bit float."""
    bits = ops.bitcast(x, to=INT32)
    if dtype != _FLOAT16:
        half = ops.select(ops.ne(x, x), 0x7FC0, _shift_to_nearest(bits, 16))
    else:
        size = ops.absolute(x)
        normal = ops.minimum(_shift_to_nearest(ops.bitcast(size, to=INT32) - _REBIAS, _DROPPED), _INFINITY)
        # The last place of 0.5 is the smallest float16, so this sum rounds to a whole number of them.
        subnormal = ops.bitcast(size + 0.5, to=INT32) & 0x7FF
        half = ops.select(size < 2.0**-14, subnormal, ops.select(size <= math.inf, normal, _QUIET_NAN))
        half = half | ((bits >> 16) & 0x8000)
    return ops.bitcast(ops.cast(half, to=_INT16), to=dtype)


def _shift_to_nearest(bits: Vector, places: int) -> Vector:
    """Ties go to even."""
    return (bits + ((1 << places - 1) - 1) + ((bits >> places) & 1)) >> places


def _to_float32(x: Vector, half: DType) -> Vector:
    """A float32 that rounds to the same 16-bit float as x does."""
    if x.dtype == FLOAT32:
        return x
    if kind(x.dtype) != "f":
        if half == _FLOAT16 or x.dtype.itemsize <= 2:  # exact, or far past the largest float16
            return ops.cast(x, to=FLOAT32)
        x = ops.cast(x if x.dtype.itemsize == 4 else _to_53_bits(x), to=FLOAT64)
    nearest = ops.cast(x, to=FLOAT32)
    wide = ops.cast(nearest, to=FLOAT64)
    return _to_odd(nearest, (wide < x) | (x < wide), ops.absolute(x) < ops.absolute(wide))


def _to_53_bits(x: Vector) -> Vector:
    """Round a 64-bit integer to odd, if a float64 cannot hold it."""
    large = (x >= 2**53) | (x <= -(2**53)) if kind(x.dtype) == "i" else x >= 2**53
    return ops.select(large, (x | ((x & 0x7FF) + 0x7FF)) >> 11 << 11, x)


def _odd_sum(a: Vector, b: Vector) -> Vector:
    total = a + b
    part = total - a
    error = (a - (total - part)) + (b - part)
    inexact = ops.absolute(error) > 0
    return _to_odd(total, inexact, inexact & ((error < 0) ^ (total < 0)))


def _to_odd(nearest: Vector, inexact: Vector, too_large: Vector) -> Vector:
    bits = ops.bitcast(nearest, to=f"i{nearest.dtype.itemsize}")
    odd = (bits - ops.cast(too_large, to=bits.dtype)) | ops.cast(inexact, to=bits.dtype)
    return ops.bitcast(odd, to=nearest.dtype)

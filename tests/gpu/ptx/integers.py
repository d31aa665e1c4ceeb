"""The integer and bit operations that are more than one NumPy function."""

import numpy as np

from tests.gpu.ptx.values import S32, U8, U32, UNSIGNED, bits, poison

_LOW = 0xFFFFFFFF


def wider(dtype):
    return np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")


def multiply_wide(a, b):
    return np.multiply(a, b, dtype=wider(a.dtype))


def multiply_high(a, b):
    if a.itemsize < 8:
        return (multiply_wide(a, b) >> 8 * a.itemsize).astype(a.dtype)
    x, y = bits(a), bits(b)
    middle = (x >> 32) * (y & _LOW) + ((x & _LOW) * (y & _LOW) >> 32)
    high = (x >> 32) * (y >> 32) + (middle >> 32) + ((x & _LOW) * (y >> 32) + (middle & _LOW) >> 32)
    return (high - y * (a < 0) - x * (b < 0)).view(a.dtype)


def divide(a, b):
    return _unless_zero(b, a // b if a.dtype.kind == "u" else (a - np.fmod(a, b)) // b)


def remainder(a, b):
    return _unless_zero(b, np.fmod(a, b))


def _unless_zero(divisor, result):
    return result if np.count_nonzero(divisor) == len(divisor) else np.where(divisor, result, poison(1, result.dtype))


def _amount(count, dtype):
    """NumPy gives a shift by the width or more the result that PTX does, provided that the count fits the type."""
    if len(count) == 1:
        return min(count.item(), 64)
    return count if dtype == U32 else np.minimum(count, 64).astype(dtype)


def shift_left(a, count):
    return a << _amount(count, a.dtype)


def shift_right(a, count):
    return a >> _amount(count, a.dtype)


def funnel_shift(low, high, count, *, left, clamp):
    both, count = join(low, high), np.minimum(count, 32) if clamp else count & 31
    return (both << count >> 32 if left else both >> count).astype(U32)


def popcount(a):
    return np.bitwise_count(a).astype(U32)


def leading_zeros(a):
    for step in range((8 * a.itemsize).bit_length() - 1):
        a = a | a >> (1 << step)
    return popcount(~a)


def find_bit(a, *, as_shift):
    zeros = leading_zeros(bits(np.where(a < 0, ~a, a)))
    position = 8 * a.itemsize - 1 - zeros
    return np.where(position.view(S32) < 0, position, zeros) if as_shift else position


def reverse_bits(a):
    return np.packbits(np.unpackbits(a.byteswap().view(U8)), bitorder="little").view(a.dtype)


def _ones(count, dtype):
    return ~shift_left(~np.zeros(1, dtype), count)


def extract_field(a, start, length):
    start, length = start & 0xFF, length & 0xFF
    mask = _ones(length, a.dtype)
    field = shift_right(a, start) & mask
    if a.dtype.kind == "u":
        return field
    return np.where((length != 0) & (shift_right(a, start + length - 1) & 1 != 0), field | ~mask, field)


def insert_field(field, base, start, length):
    mask = shift_left(_ones(length & 0xFF, base.dtype), start & 0xFF)
    return base & ~mask | shift_left(field, start & 0xFF) & mask


def make_mask(start, length, *, clamp):
    if not clamp:
        start, length = start & 31, length & 31
    return shift_left(_ones(length, U32), start)


def extend(a, length, *, clamp):
    return extract_field(a, np.zeros(1, U32), np.minimum(length, 32) if clamp else length & 31)


def permute(a, b, selectors):
    if len(selectors) == 1 and not (chosen := selectors.item()) & 0x8888:
        both = np.empty((max(len(a), len(b)), 2), U32)
        both[:, 0], both[:, 1] = a, b
        return both.view(U8).take([chosen >> shift & 7 for shift in (0, 4, 8, 12)], axis=1).view(U32).ravel()
    both, result = join(a, b), 0
    for place in range(4):
        selector = selectors >> 4 * place
        byte = (both >> 8 * (selector & 7)).astype(U32) & 0xFF
        if np.count_nonzero(signs := selector & 8):
            byte = np.where(signs, (byte >> 7) * 0xFF, byte)
        result = result | byte << 8 * place
    return result


def look_up(a, b, c, table):
    result = np.zeros(1, U32)
    for row in range(8):
        if table[0] >> row & 1:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


def dot(a, b, c, *, parts, first):
    """`dp4a` and `dp2a`: the parts of `a` times the bytes of `b` from `first` on, added to `c`."""

    def part(x, size, index):
        return (x >> 8 * size * index).astype(f"{x.dtype.kind}{size}").astype(U32)

    return sum((part(a, 4 // parts, i) * part(b, 1, first + i) for i in range(parts)), c)


def join(*parts):
    size = parts[0].itemsize
    whole = parts[0].astype(UNSIGNED[size * len(parts)])
    for index, part in enumerate(parts[1:], 1):
        whole = whole | part.astype(whole.dtype) << 8 * size * index
    return whole


def split(whole, count):
    size = whole.itemsize // count
    return [(whole >> 8 * size * index).astype(UNSIGNED[size]) for index in range(count)]


def saturate(a, dtype):
    source, target = np.iinfo(a.dtype), np.iinfo(dtype)
    return a.clip(max(source.min, target.min), min(source.max, target.max)).astype(dtype)

"""`pt.random`: Philox4x32-10 of Salmon, Moraes, Dror and Shaw (SC 2011), as a function of any number of counters.

These bits are part of the interface and can never change.

- Every integer is taken modulo 2^64 and split into two 32-bit words, the low one first. The seed's are the key.
- The message is the number of counters, then their words, then zeros, then a block number as the last word of a group
  of four. The state starts at zero; each group is xored into it, and the state enciphered.
- The stream is the four words of block 0, of block 1, and so on. Elements take them in row-major order.
- A float with p significant bits is the top p bits of a word, over 2^p. A float64 takes two words, the high one first.

Philox permutes its states, so with one seed and at most one counter no two blocks are the same. Longer messages
start with their length, so none is a prefix of another, and two blocks agree only by a chance of 2^-128.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from plait import ops
from plait.ops import FLOAT32, FLOAT64, UINT64, DType, Vector, kind
from plait.vector import _floats as floats
from plait.vector._bits import multiply_wide
from plait.vector._operands import Integers, as_vector, common_shape, constant_shape, convert, element_type, fresh
from plait.vector._shapes import reshape

_WORD = np.dtype(np.uint32)
_ROUNDS = 10
_MULTIPLIERS = np.uint32(0xD2511F53), np.uint32(0xCD9E8D57)
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def random(seed: Vector, *counters: Vector, dtype: DTypeLike = np.float32, shape: Integers = ()) -> Vector:
    """Uniform numbers in [0, 1) that depend only on the integers given, with the same bits in Python and in kernels.

    The seed and the counters may be integer vectors, which are broadcast; the axes of `shape` come after theirs.
    """
    result_type, extents = element_type(dtype), constant_shape(shape)
    if kind(result_type) != "f":
        raise TypeError(f"random gives floats, not {result_type}; scale and convert its result")
    batch, count = common_shape("random", *map(_integer, (seed, *counters))), math.prod(extents)
    if count == 0:
        return np.zeros(batch + extents, result_type)
    each = 2 if result_type == FLOAT64 else 1
    stream = words((seed, *counters), count * each)
    return fresh(reshape(unit_interval([stream[..., k::each] for k in range(each)], result_type), batch + extents))


@ops.composite(lambda state, key: [state])
def philox(state: Sequence[Vector], key: Sequence[Vector]) -> list[Vector]:
    """Encipher four uint32 words under a key of two."""
    a, b, c, d = state
    for _ in range(_ROUNDS):
        (a_high, a_low), (c_high, c_low) = multiply_wide(a, _MULTIPLIERS[0]), multiply_wide(c, _MULTIPLIERS[1])
        a, b, c, d = c_high ^ b ^ key[0], c_low, a_high ^ d ^ key[1], a_low
        key = [ops.add(word, step) for word, step in zip(key, _KEY_STEPS, strict=True)]
    return [a, b, c, d]


def _integer(operand: Vector) -> Vector:
    vector = as_vector(operand)
    if kind(vector.dtype) == "f":
        raise TypeError(f"the seed and counters of random must be integers, not {vector.dtype}")
    return convert(vector, UINT64)


def words(integers: Sequence[Vector], length: int) -> Vector:
    """The first words of the stream for a seed and its counters, along a new last axis."""
    key, *others = ([convert(n, _WORD), convert(ops.shr(n, 32), _WORD)] for n in map(_integer, integers))
    message: list[Vector] = [np.uint32(len(others)), *(word for pair in others for word in pair)]
    blocks = np.arange(-(-length // 4), dtype=_WORD)
    key, message = [word[..., None] for word in key], [word[..., None] for word in message]
    message += [np.uint32(0)] * (3 - len(message) % 4) + [blocks]
    state = philox(message[:4], key)
    for start in range(4, len(message), 4):
        state = philox([a ^ b for a, b in zip(state, message[start : start + 4], strict=True)], key)
    return reshape(ops.stack(state, -1), (*state[0].shape[:-1], 4 * len(blocks)))[..., :length]


def unit_interval(words: Sequence[Vector], dtype: DType) -> Vector:
    """From one word, or for float64 from two."""

    def fraction(bits: Vector, places: int, result: DType) -> Vector:
        return ops.cast(floats.signed(bits), to=result) * 2.0**-places

    if dtype == FLOAT64:
        # In two pieces that each fit an int32, which converts in one instruction.
        high, low = words
        return fraction(high >> 8, 24, dtype) + fraction(((high & 0xFF) << 21) | (low >> 11), 53, dtype)
    precision = floats.format_of(dtype.type(0)).mantissa + 1
    return convert(fraction(words[0] >> 32 - precision, precision, FLOAT32), dtype)

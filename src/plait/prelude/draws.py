"""The number at each place in the stream of a `pt.Generator`. These bits are part of the interface.

The first four words of `pt.random`'s stream for the same integers are a key and a nonce. The 128 bits of a place are
Philox of its two words and the nonce's, under that key.
"""

import math

import numpy as np

from plait import ops, vector
from plait.ops import FLOAT32, FLOAT64, UINT32, UINT64, Vector
from plait.prelude import philox
from plait.vector._bits import multiply_wide
from plait.vector._operands import as_vector, convert


def stream(seed: Vector, *counters: Vector) -> tuple[Vector, Vector]:
    """The key and the nonce, each a uint64."""
    words = philox.words((seed, *counters), 4)
    if words.shape != (4,):
        raise TypeError("the seed and counters of a Generator are single integers; write *p for a coordinate")
    return _joined(words[0], words[1]), _joined(words[2], words[3])


def single(key: Vector, nonce: Vector, place: Vector) -> Vector:
    return philox.unit_interval(_words(key, nonce, place)[:1], FLOAT32)


def double(key: Vector, nonce: Vector, place: Vector) -> Vector:
    return philox.unit_interval(_words(key, nonce, place)[:2], FLOAT64)


def normal(key: Vector, nonce: Vector, place: Vector) -> Vector:
    """By Box and Muller's transform."""
    words = _words(key, nonce, place)
    radius, turn = (philox.unit_interval(pair, FLOAT64) for pair in (words[:2], words[2:]))
    return ops.mul(ops.sqrt(vector.log(ops.sub(1.0, radius)) * -2.0), vector.cos(turn * math.tau))


@np.errstate(over="ignore")
def between(key: Vector, nonce: Vector, place: Vector, first: Vector, last: Vector) -> Vector:
    """Modulo 2^64. The count times a fraction of 128 bits, so that no result is more likely than another by 2^-64."""
    a, b, c, d = _words(key, nonce, place)
    count, upper = ops.add(ops.sub(last, first), np.uint64(1)), _joined(a, b)
    (whole, rest), (carry, _) = multiply_wide(upper, count), multiply_wide(_joined(c, d), count)
    offset = ops.add(whole, ops.cast(ops.lt(ops.add(rest, carry), rest), to=UINT64))
    return ops.add(first, ops.select(ops.eq(count, np.uint64(0)), upper, offset))


def _words(key: Vector, nonce: Vector, place: Vector) -> list[Vector]:
    state = [*_halves(place), *_halves(nonce)]
    return list(philox.philox([ops.broadcast(word, state[0].shape) for word in state], _halves(key)))


def _halves(number: Vector) -> list[Vector]:
    wide = convert(as_vector(number), UINT64)
    return [convert(wide, UINT32), convert(ops.shr(wide, 32), UINT32)]


def _joined(low: Vector, high: Vector) -> Vector:
    return ops.or_(ops.cast(low, to=UINT64), ops.shl(ops.cast(high, to=UINT64), 32))

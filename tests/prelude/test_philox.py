"""`pt.random` is Philox4x32-10, with the documented mapping from its integers to key and counter."""

from functools import partial

import numpy as np
import pytest

import plait as pt
from plait.prelude.philox import philox
from tests.vector.support import BFLOAT16, FLOATS, assert_same, traced

pytestmark = pytest.mark.filterwarnings("error")

WORD = 2**32

# Counter, key and result, as published with the Random123 library.
KNOWN_ANSWERS = [
    ("00000000 00000000 00000000 00000000", "00000000 00000000", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
    ("ffffffff ffffffff ffffffff ffffffff", "ffffffff ffffffff", "408f276d 41c83b0e a20bc7c6 6d5451fd"),
    ("243f6a88 85a308d3 13198a2e 03707344", "a4093822 299f31d0", "d16cfe09 94fdcceb 5001e420 24126ea1"),
]


@pytest.mark.parametrize("line", KNOWN_ANSWERS)
def test_known_answers(line):
    counter, key, result = ([np.uint32(int(word, 16)) for word in words.split()] for words in line)
    assert philox(counter, key) == result


def documented_stream(seed, counters, blocks):
    def words(n):
        return [n % WORD, n // WORD % WORD]

    for block in range(blocks):
        message = [len(counters), *(word for counter in counters for word in words(counter))]
        while len(message) % 4 != 3:
            message.append(0)
        state = np.zeros(4, np.uint32)
        for group in np.array([*message, block], np.uint32).reshape(-1, 4):
            state = np.array(philox(state ^ group, np.array(words(seed), np.uint32)))
        yield from state.tolist()


@pytest.mark.parametrize("counters", [(), (7,), (1, 2), (-1, 2**64 - 1, 2**40), (0, 0, 0, 0), tuple(range(7))])
def test_the_mapping_is_as_documented(counters):
    seed = 0x123456789ABCDEF
    words = list(documented_stream(seed, counters, 3))
    for dtype, bits in [(np.float32, 24), (np.float16, 11), (BFLOAT16, 8)]:
        expected = np.array([(word >> 32 - bits) / 2**bits for word in words[:6]]).astype(dtype)
        assert_same(pt.random(seed, *counters, dtype=dtype, shape=(2, 3)), expected.reshape(2, 3))
    doubles = [(high * WORD + low >> 11) / 2**53 for high, low in zip(words[0::2], words[1::2], strict=True)]
    assert pt.random(seed, *counters, dtype=float, shape=6).tolist() == doubles
    assert_same(pt.random(seed, *counters), np.float32((words[0] >> 8) / 2**24))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_vectors_of_counters_broadcast_and_their_dtype_does_not_matter(dtype):
    draw = partial(pt.random, dtype=dtype, shape=5)
    rows, columns = np.array([[-1], [2]], np.int8), np.arange(3, dtype=np.uint16)
    expected = np.array([[draw(4, i, j) for j in range(3)] for i in (-1, 2)])
    assert_same(draw(4, rows, columns), expected)
    assert_same(traced(draw, np.int32(4), rows, columns), expected)


def test_uniform_and_independent():
    n = np.arange(20_000)
    streams = [pt.random(0, n), pt.random(1, n), pt.random(n), pt.random(0, n, 0), pt.random(0, 0, n + 1)]
    for stream in streams:
        counts = np.bincount((stream * 50).astype(int), minlength=50)
        assert len(counts) == 50
        assert ((counts - 400) ** 2 / 400).sum() < 95  # the 99.99th percentile of chi-squared
    assert np.abs(np.corrcoef(streams) - np.eye(5)).max() < 0.03


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (partial(pt.random, 0.5), TypeError),
        (partial(pt.random, 0, dtype=int), TypeError),
        (partial(pt.random, 2**64), OverflowError),
        (partial(pt.random, 0, shape=-1), ValueError),
    ],
)
def test_misuse(call, error):
    with pytest.raises(error):
        call()

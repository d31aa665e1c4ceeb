"""Random layouts, trees and arrays, and a reader that knows only a field's type and words."""

import ctypes
from math import prod

import ml_dtypes
import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

import plait as pt
from plait.layout import Swizzle
from plait.storage import Header, Word

DTYPES = [*map(np.dtype, "?bhiqBHIQefd"), np.dtype(ml_dtypes.bfloat16)]


def seeded(examples):
    return settings(
        max_examples=examples, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )


dtypes = st.sampled_from(DTYPES)
cells = st.sampled_from([(), (), (1,), (3,), (2, 2), (5,)])
boundaries = st.sampled_from(["error", "constant", "clamp", "wrap"])


def origins(ndim):
    return st.tuples(*[st.sampled_from([0, 0, -1, -7, 3, 10**12])] * ndim)


def numbered(shape, dtype):
    """Values that tell neighbouring elements apart in every dtype, and are never zero except in bool."""
    values = np.arange(prod(shape)).reshape(shape)
    return np.asarray(values % 3 == 0 if np.dtype(dtype) == bool else values % 113 + 1).astype(dtype)


@st.composite
def layouts(draw, ndim=None):
    """One-to-one layouts: nested, in any order, with gaps, reversed modes, an offset and perhaps a swizzle."""
    ndim = draw(st.integers(0, 3)) if ndim is None else ndim
    shape = [draw(st.lists(st.integers(1, 4), min_size=1, max_size=3 if ndim < 3 else 2)) for _ in range(ndim)]
    strides = [[0] * len(mode) for mode in shape]
    step, offset = 1, draw(st.sampled_from([0, 0, 5]))
    for axis, leaf in draw(st.permutations([(a, n) for a in range(ndim) for n in range(len(shape[a]))])):
        sign = draw(st.sampled_from([1, 1, 1, -1]))
        strides[axis][leaf] = sign * step
        offset += (shape[axis][leaf] - 1) * step * (sign < 0)
        step = step * shape[axis][leaf] + draw(st.sampled_from([0, 0, 0, 1]))
    swizzle = draw(st.sampled_from([None, None, None, Swizzle(1, 0, 2), Swizzle(2, 1, 2), Swizzle(1, 1, -2)]))
    nested = [tuple(mode[0] if len(mode) == 1 else tuple(mode) for mode in modes) for modes in (shape, strides)]
    return pt.Layout(*nested, offset=offset, swizzle=swizzle)


@st.composite
def arrays(draw, dtype=None):
    """Views with their axes in any order, stepped and reversed, sometimes of one member of a packed record."""
    dtype = draw(dtypes) if dtype is None else np.dtype(dtype)
    shape = draw(st.lists(st.integers(0, 7), max_size=3))
    whole = np.zeros(shape, [("pad", "u1"), ("x", dtype)])["x"] if draw(st.booleans()) else np.zeros(shape, dtype)
    whole[...] = numbered(shape, dtype)
    steps = [slice(None, None, draw(st.sampled_from([1, 1, -1, 2, -3]))) for _ in shape]
    return whole[(*steps, ...)].transpose(draw(st.permutations(range(len(shape)))))


@st.composite
def level_lists(draw, limit=3000):
    """Levels as (kind, axes, sizes), with at least one pointer and at most `limit` cells."""
    letters = draw(st.sampled_from(["i", "ij", "ij", "ijk", "jn", "ijklmn"]))
    levels, room = [], limit
    for _ in range(draw(st.integers(1, 4))):
        axes = "".join(draw(st.lists(st.sampled_from(letters), min_size=1, unique=True)))
        sizes = []
        for _ in axes:
            sizes.append(draw(st.integers(1, min(5, room))))
            room //= sizes[-1]
        levels.append([draw(st.sampled_from(["dense", "pointer"])), axes, sizes])
    draw(st.sampled_from(levels))[0] = "pointer"
    return levels


def tree_of(levels):
    tree = pt.root
    for kind, axes, sizes in levels:
        tree = getattr(tree, kind)(axes, sizes)
    return tree


def peek(address, dtype, count=1):
    return np.frombuffer(ctypes.string_at(int(address), count * np.dtype(dtype).itemsize), dtype)


def header_word(field, word):
    return int(peek(field._words[Word.HEADER] + 8 * word, np.int64)[0])


def address_as_compiled(field, position):
    """An element's address by the scheme that `FieldType` documents, checking the type's promises on the way."""
    kind, words = field._type, field._words

    def total(digits):
        terms = []
        for digit in digits:
            value = position[digit.axis] // digit.divisor
            stride = words[Word.STRIDE.of(digit.axis)] if digit.stride is None else digit.stride
            terms.append((value if digit.size is None else value % digit.size) * stride)
        return sum(terms)

    slot = 0
    for n, hop in enumerate(kind.hops):
        assert 0 <= total(hop.digits) < hop.size
        entry = slot * hop.size + total(hop.digits)
        slot = int(peek(header_word(field, Header.TABLE.of(n)) + 4 * entry, np.int32)[0])
        assert 0 <= slot < header_word(field, Header.USED.of(n)) <= header_word(field, Header.CAPACITY.of(n))
    offset = kind.offset + total(digit for digit in kind.block.digits if digit.axis < kind.ndim)
    offset = (kind.swizzle(offset) if kind.swizzle else offset) * kind.pitch
    offset += total(digit for digit in kind.block.digits if digit.axis >= kind.ndim)
    assert kind.block.size is None or 0 <= offset < kind.block.size
    return words[Word.DATA] + (slot * (kind.block.size or 0) + offset) * kind.unit


def read_as_compiled(field):
    """All elements, found from the type and the words alone."""
    kind, words = field._type, field._words
    assert len(words) == 2 + 3 * kind.rank
    extents = [words[Word.EXTENT.of(axis)] for axis in range(kind.rank)]
    for axis in range(kind.rank):
        assert kind.extents[axis] in (None, extents[axis])
        assert kind.origin[axis] in (None, words[Word.ORIGIN.of(axis)])
        digits = [digit for stage in (*kind.hops, kind.block) for digit in stage.digits if digit.axis == axis]
        digits.sort(key=lambda digit: digit.divisor)
        assert [digit.divisor for digit in digits] == [1, *(digit.divisor * digit.size for digit in digits[:-1])]
        assert digits[-1].size is None
    values = [peek(address_as_compiled(field, position), kind.dtype)[0] for position in np.ndindex(*extents)]
    return np.array(values, kind.dtype).reshape(extents)


def assert_same(got, want):
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert got.tobytes() == want.tobytes(), f"{got} != {want}"

"""Sort one line of numbers into another, and perhaps items with them. The sort is stable, and puts NaN last.

Numbers count by unsigned keys of the same order. All threads deal a long line into buckets of about equal size, which
fit the caches. Each bucket is then ordered by the leading bits in which its keys differ, with two passes of a radix
sort over small words. Few keys still tie. Insertion settles those, and a long run is ordered again by its next bits.

A *line* here is the numbers and, unless there are none, the items.
"""

from typing import Any

import numpy as np

from plait import vector
from plait._language import grid, new_array, prange, task_count
from plait.algorithms.indices import ceiling

_SHORT = 32
"""So many are sorted by insertion."""
_LONG = 1 << 16
"""The most in a bucket that is not dealt again."""
_BUCKETS = 1024
"""With many more, dealing would miss the cache of page addresses for every number."""
_LEAST_BUCKET = 2048
_BIN_BITS = 16
_DIGITS = 1 << 10
_QUEUE_BYTES = 256
"""Numbers wait in the cache until so many bytes of them can go to their bucket at once."""
_BATCH = 1024
"""Keys are computed for so many at a time, in lanes, before they are counted one by one."""


def sort_line(source: Any, target: Any) -> None:
    """The two lines do not overlap."""
    if len(target[0]) <= _SHORT:
        _copy(source, target)
        _by_insertion(target, 0, len(target[0]))
    else:
        _by_buckets(source, target)


def sort_line_in_place(line: Any) -> None:
    if len(line[0]) <= _SHORT:
        _by_insertion(line, 0, len(line[0]))
    else:
        _by_buckets(_copied(line), line)


def _by_buckets(source: Any, target: Any) -> None:
    length = len(target[0])
    pending, count = new_array((length // _LONG + 1, 2), np.int64), 0
    given, first, stop = _part(source, 0, length), np.int64(0), np.int64(length)
    while True:
        own = _part(target, first, stop)
        starts = _deal(given, own)
        for bucket in prange(len(starts) - 1):
            if starts[bucket + 1] - starts[bucket] <= _LONG:
                dealt = _part(own, starts[bucket], starts[bucket + 1])
                _settle(_copied(dealt), dealt)
        for bucket in range(len(starts) - 1):
            if starts[bucket + 1] - starts[bucket] > _LONG:
                pending[count], count = (first + starts[bucket], first + starts[bucket + 1]), count + 1
        while count > 0 and _are_equal(target[0][pending[count - 1, 0] : pending[count - 1, 1]]):
            count -= 1
        if count == 0:
            return
        count -= 1
        first, stop = pending[count, 0], pending[count, 1]
        given = _copied(_part(target, first, stop))


def _copied(line: Any) -> Any:
    copy = tuple([new_array(len(each), each.dtype) for each in line])
    _copy(line, copy)
    return copy


def _copy(source: Any, target: Any) -> None:
    for i in grid(len(source[0])):
        for mine, theirs in zip(target, source, strict=True):
            mine[i] = theirs[i]


def _part(line: Any, first: Any, stop: Any) -> Any:
    return tuple([each[first:stop] for each in line])


def _are_equal(numbers: Any) -> Any:
    return _range_of(numbers, _key)[1] == 0


def _key(x: Any) -> Any:
    """Zeros of both signs have one key, and so have all NaNs."""
    bits = 8 * x.dtype.itemsize
    unsigned = (np.uint8, np.uint16, np.uint32, np.uint32, np.uint64)[bits // 16]
    sign, wide = unsigned(1 << (bits - 1)), np.uint64 if bits == 64 else np.uint32
    if x.dtype.kind in "bu":
        return wide(x)
    if x.dtype.kind == "i":
        return wide(unsigned(x) ^ sign)
    raw = vector.bitcast(x, unsigned)
    return wide(~unsigned(0) if x != x else unsigned(0) - raw if raw >= sign else raw | sign)


def _bit_length(number: Any) -> Any:
    return 64 - np.int64(vector.clzg(np.uint64(number), np.uint64(64)))


def _without_gap(numbers: Any) -> Any:
    """A key for these numbers. Most float64 keys belong to tiny numbers, and would leave the others few bins."""
    if numbers.dtype != np.float64:
        return _key
    zero, gap = np.uint64(1 << 63), ~np.uint64(0)
    for i in prange(len(numbers)):
        gap = min(gap, vector.bitcast(abs(numbers[i]), np.uint64) - np.uint64(1))

    def closer(x: Any) -> Any:
        key = _key(x)
        return key - gap if key > zero else key + gap if key < zero else key

    return closer


def _range_of(numbers: Any, key: Any) -> tuple[Any, Any]:
    """The least key, and the bits that the others need beyond it."""
    low = high = key(numbers[0])
    for i in prange(len(numbers)):
        own = key(numbers[i])
        low, high = min(low, own), max(high, own)
    return low, _bit_length(high - low)


def _rank(key: Any, low: Any, shift: Any) -> Any:
    return np.uint32((key - low) >> (shift & (8 * low.dtype.itemsize - 1)).astype(low.dtype))


def _by_insertion(line: Any, first: Any, stop: Any) -> None:
    for i in range(first + 1, stop):
        held, j = [each[i] for each in line], i
        while j > first and _key(line[0][j - 1]) > _key(held[0]):
            for each in line:
                each[j] = each[j - 1]
            j -= 1
        for each, element in zip(line, held, strict=True):
            each[j] = element


def _deal(source: Any, target: Any) -> Any:
    """Give where each bucket starts, and the last ends."""
    numbers, length = source[0], len(source[0])
    starts = new_array(2 * _BUCKETS + 2, np.int64)
    starts[0], starts[1] = 0, length
    if length <= 4 * _LEAST_BUCKET:
        _copy(source, target)
        return starts[:2]
    key = _without_gap(numbers)
    low, spread = _range_of(numbers, key)
    if spread == 0:
        _copy(source, target)
        return starts[:2]
    bits = min(_bit_length(length) - 4, _BIN_BITS, spread)
    chunks = max(task_count(4 * length), ceiling(length, 1 << 31))
    size, counts = ceiling(length, chunks), new_array((chunks, 1 << bits), np.uint32)

    def for_each(chunk: Any, visit: Any) -> None:
        bins = new_array(_BATCH, np.uint32)
        for first in range(chunk * size, min((chunk + 1) * size, length), _BATCH):
            batch = _part(source, first, min(first + _BATCH, (chunk + 1) * size))
            for i in grid(len(batch[0])):
                bins[i] = _rank(key(batch[0][i]), low, spread - bits)
            for i in range(len(batch[0])):
                visit(batch, i, bins[i])

    for chunk in prange(chunks):
        _count(for_each, chunk, counts[chunk])
    buckets, places, used = _buckets_of(counts, max(ceiling(length, _BUCKETS), _LEAST_BUCKET), starts)
    for chunk in prange(chunks):
        _move(for_each, chunk, buckets, places[chunk, :used], target)
    return starts[: used + 1]


def _count(for_each: Any, chunk: Any, counts: Any) -> None:
    def count(_: Any, i: Any, number: Any) -> None:
        counts[number] += 1

    counts[:] = 0
    for_each(chunk, count)


def _move(for_each: Any, chunk: Any, buckets: Any, free: Any, target: Any) -> None:
    """`free` has where the chunk's share of each bucket starts."""
    room = _QUEUE_BYTES // max([4, *(each.dtype.itemsize for each in target)])
    queues, waiting = [new_array((len(free), room), each.dtype) for each in target], new_array(len(free), np.uint8)

    def move(batch: Any, i: Any, number: Any) -> None:
        bucket = buckets[number]
        place = waiting[bucket] & (room - 1)
        waiting[bucket] = place + 1
        for queue, theirs in zip(queues, batch, strict=True):
            queue[bucket, place] = theirs[i]
        if place == room - 1:
            for mine, queue in zip(target, queues, strict=True):
                mine[np.int64(free[bucket]) :][:room] = vector.load(queue, (bucket, 0), room)
            free[bucket] += np.uint64(room)

    waiting[:] = 0
    for_each(chunk, move)
    for bucket in range(len(free)):
        for mine, queue in zip(target, queues, strict=True):
            for k in range(waiting[bucket] & (room - 1)):
                mine[np.int64(free[bucket]) + k] = queue[bucket, k]


def _buckets_of(counts: Any, most: Any, starts: Any) -> tuple[Any, Any, Any]:
    """Join bins into buckets, which have at most so many or else one bin, and fill in their starts.

    Gives the bucket of each bin, where each chunk's share of each bucket starts, and the number of buckets.
    """
    chunks, bins = counts.shape
    buckets, places = new_array(bins, np.uint16), new_array((chunks, len(starts)), np.uint64)
    places[:] = 0
    last, filled = 0, np.int64(0)
    for number in range(bins):
        count = np.int64(0)
        for chunk in range(chunks):
            count += np.int64(counts[chunk, number])
        if count > 0:
            if filled > 0 and filled + count > most:
                last, filled = last + 1, np.int64(0)
            for chunk in range(chunks):
                places[chunk, last] += np.uint64(counts[chunk, number])
            buckets[number], filled = last, filled + count
    total = np.uint64(0)
    for bucket in range(last + 1):
        for chunk in range(chunks):
            places[chunk, bucket], total = total, total + places[chunk, bucket]
        starts[bucket + 1] = np.int64(total)
    return buckets, places, last + 1


def _settle(source: Any, target: Any) -> None:
    """Sort a bucket into the target, spoiling the source."""
    length = len(source[0])
    pending, count = new_array((length // _SHORT + 1, 2), np.int64), 1
    pending[0] = 0, length
    while count > 0:
        count -= 1
        first, stop = pending[count, 0], pending[count, 1]
        given, own = _part(source, first, stop), _part(target, first, stop)
        words, place_bits, is_exact = _ranked(given[0])
        for i in grid(len(words)):
            for mine, theirs in zip(own, given, strict=True):
                mine[i] = theirs[words[i] & ((np.uint32(1) << place_bits) - np.uint32(1))]
        end = np.int64(len(words) if is_exact else 1)
        while end < len(words):
            while end < len(words) and (words[end] ^ words[end - 1]) >> place_bits != 0:
                end += 1
            start = end - 1
            while end < len(words) and (words[end] ^ words[start]) >> place_bits == 0:
                end += 1
            if end - start <= _SHORT:
                _by_insertion(own, start, end)
            else:
                _copy(_part(own, start, end), _part(given, start, end))
                pending[count], count = (first + start, first + end), count + 1


def _ranked(numbers: Any) -> tuple[Any, Any, Any]:
    """Sorted words, each with the leading bits of a key above so many bits of its place; and whether that is all."""
    length = len(numbers)
    (low, spread), place_bits = _range_of(numbers, _key), _bit_length(length - 1)
    digit = min((32 - place_bits) // 2, max(place_bits - 3, 5))
    words, spare, counts = (
        new_array(length, np.uint32),
        new_array(length, np.uint32),
        new_array((2, _DIGITS), np.uint32),
    )
    shifts, mask = (
        [np.uint32((place_bits + k * digit) & 31) for k in range(2)],
        np.uint32((1 << digit) - 1) & (_DIGITS - 1),
    )
    for i in grid(length):
        words[i] = _rank(_key(numbers[i]), low, max(spread - 2 * digit, 0)) << shifts[0] | np.uint32(i)
    counts[:, : 1 << digit] = 0
    for word in words[:]:
        counts[0, word >> shifts[0] & mask] += 1
        counts[1, word >> shifts[1] & mask] += 1
    lower = upper = np.uint32(0)
    for k in range(1 << digit):
        counts[0, k], lower = lower, lower + counts[0, k]
        counts[1, k], upper = upper, upper + counts[1, k]
    _by_digit(words, spare, counts[0], shifts[0], mask)
    _by_digit(spare, words, counts[1], shifts[1], mask)
    return words, shifts[0], spread <= 2 * digit


def _by_digit(source: Any, target: Any, places: Any, shift: Any, mask: Any) -> None:
    for word in source[:]:
        digit = word >> shift & mask
        place = places[digit]
        places[digit], target[place] = place + np.uint32(1), word

"""The routine that sorts a log of records by their buckets. The log is columns of 32-bit words."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from plait import ops
from plait.ir import Function, Type, Value
from plait.ops import INT64, Vector
from plait.passes.core.buffers import fetch, put
from plait.passes.core.folder import Folder
from plait.passes.routines.building import build

WORD = np.dtype(np.uint32)
ORDER, KEYS, UNSORTED = range(3)
"""The columns. Sorting moves each of the record's words into the column before it."""
_RUN = 8


def number_at(b: Folder, array: Value, place: Vector) -> Value:
    number: Value = ops.cast(fetch(b, array, place, Type(WORD)), to=INT64)
    return number


@cache
def sorter() -> Function:
    """`routine(starts, buckets, columns, count, pitch, words)`, which leaves in `starts` where each bucket begins."""
    return build("sort.log", 6, _sort, None)


def _sort(b: Folder, starts: Value, buckets: Value, columns: Value, count: Value, pitch: Value, words: Value) -> None:
    """A counting sort, which keeps the order within a bucket. The places of idle lanes end up after the last."""

    def column(number: Vector) -> Value:
        address: Value = columns + number * pitch * WORD.itemsize
        return address

    def take(ahead: int, place: Value, records: int) -> Value:
        entry = number_at(b, column(KEYS), place) + ahead
        taken = fetch(b, starts, entry, Type(WORD))
        put(b, starts, entry, taken + records)
        return taken

    def tally(place: Value, records: int) -> None:
        take(2, place, records)

    def accumulate(entry: Value, total: Value) -> list[Value]:
        total += fetch(b, starts, entry, Type(WORD))
        put(b, starts, entry, total)
        return [total]

    def order(place: Value, records: int) -> None:
        places = ops.cast(place, to=WORD) + np.arange(records, dtype=WORD).squeeze()
        put(b, column(ORDER), ops.cast(take(1, place, records), to=INT64), places)

    def by_runs(action: Callable[[Value, int], None]) -> None:
        """Records of one bucket would each wait for the count of the last, so a run of them goes at once."""

        def run(first: Value) -> None:
            keys = fetch(b, column(KEYS), first, Type(WORD, (_RUN,)))
            singly = partial(_each, first, lambda place: action(place, 1))
            b.when(b.all(ops.eq(keys, keys[0])), partial(action, first, _RUN), singly)

        b.count(0, runs, (), lambda number: run(number * _RUN))

    def move(word: Value, place: Value) -> None:
        source = fetch(b, column(UNSORTED + word), number_at(b, column(ORDER), place), Type(WORD))
        put(b, column(KEYS + word), place, source)

    def move_all(word: Value) -> None:
        b.count(0, runs, (), lambda number: _each(number * _RUN, partial(move, word)))

    runs = (count + (_RUN - 1)) // _RUN
    b.count(0, buckets + 3, (), lambda entry: put(b, starts, entry, WORD.type(0)))
    by_runs(tally)
    b.count(0, buckets + 2, [WORD.type(0)], accumulate)
    by_runs(order)
    b.count(0, words, (), move_all)


def _each(first: Value, action: Callable[[Value], None]) -> None:
    for step in range(_RUN):
        action(first + step)

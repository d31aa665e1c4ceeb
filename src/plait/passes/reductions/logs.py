"""The records of one kind of scatter in scratch memory: writing them, sorting them by bucket, and reading them back.

Each chunk of a loop has a log of its own, which is a head and then columns of 32-bit words. A record is first written
at its place in the order of the loop, so that lanes store whole vectors. When the chunk ends, it sorts its log.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from plait import ops
from plait.ir import Buffer, Type, Value
from plait.ops import BOOL, INT64, DType, Vector
from plait.passes.core.buffers import address_of, cut_out, fetch, load, put, store, view
from plait.passes.core.folder import Folder
from plait.passes.reductions.records import BUCKETS, Group
from plait.passes.routines.building import call
from plait.passes.routines.sorting import KEYS, UNSORTED, WORD, number_at, sorter

_LINE = 16
"""The words of a cache line."""
_SPARE = 512
"""Words at the end of a column, for the lanes that stick out."""
_LEAD = 32
"""The records by which prefetching is ahead."""
_HEAD = 2 * _LINE
"""The log starts with the count of its records. From this word on, it has the place where each bucket starts."""

Visit = Callable[[list[Value]], None]


class Log:
    """The logs of some groups with one signature. Each has room for `capacity` records, and takes `size` bytes."""

    def __init__(self, b: Folder, group: Group, capacity: Value) -> None:
        self.b, self.group, self.capacity = b, group, capacity
        self.head = _HEAD + -(-(group.buckets + 3) // _LINE) * _LINE
        # An odd number of lines keeps the columns from all falling into one set of the cache.
        self.pitch = ((capacity + _SPARE) // _LINE | 1) * _LINE
        self.size = (self.head + self.pitch * self.columns(group)) * WORD.itemsize

    @staticmethod
    def columns(group: Group) -> int:
        return UNSORTED + group.cut.words

    def records(self, log: Buffer) -> Buffer:
        return view(self.b, cut_out(self.b, log, self.head * WORD.itemsize), WORD, [self.pitch, 1])

    def open(self, log: Buffer) -> Callable[[Vector, Sequence[Value]], None]:
        """Empty a log, and give what adds a bucket and values to it in the rest of the open region."""
        b, address, records, counter = self.b, address_of(self.b, log), self.records(log), Counter(self.b, log)
        idle = np.full(_LINE, self.group.buckets, WORD)
        keys = self.head + KEYS * self.pitch
        b.count(0, self.pitch // _LINE, (), lambda line: put(b, address, keys + line * _LINE, idle))

        def add(bucket: Vector, values: Sequence[Value]) -> None:
            place = counter.take(self.capacity)
            words = [bucket, *(word for value in values for word in _to_words(value))]
            for column, word in enumerate(words, KEYS):
                store(b, records, [column, place], b.value(word), exclusive=True)

        return add

    def close(self, log: Buffer) -> None:
        b, address = self.b, address_of(self.b, log)
        count = fetch(b, address, 0, Type(INT64))
        b.check(count <= self.capacity, _changed_meanwhile)
        operands = [address + _HEAD * WORD.itemsize, self.group.buckets, address + self.head * WORD.itemsize]
        call(b, sorter(), *operands, count, self.pitch, self.group.cut.words)

    def has_empty_bucket(self, address: Value) -> Value:
        starts = [fetch(self.b, address, _HEAD + k, Type(WORD, (BUCKETS,))) for k in range(2)]
        return self.b.any(ops.eq(*starts))

    def each_record(
        self, log: Buffer, following: Value, bucket: Value, lanes: int, body: Visit, foresee: Visit
    ) -> None:
        """Run `body(values)` for the records of a bucket in their order, in SIMD lanes.

        `foresee` gets the values of a later record, or garbage. The bucket's records in the `following` log are fetched
        meanwhile, as they lie in stretches too short for the hardware to notice.
        """
        b, address, records = self.b, address_of(self.b, log), self.records(log)
        start, stop = (b.assume(number_at(b, address, _HEAD + bucket + k), 0, 2**30) for k in range(2))
        ahead, end = (number_at(b, following, _HEAD + bucket + k) for k in range(2))

        def read(place: Value) -> list[Value]:
            words = iter([load(b, records, [KEYS + column, place]) for column in range(self.group.cut.words)])
            return [_from_words(value.dtype, partial(next, words)) for value in self.group.cut.values]

        def record(place: Value) -> None:
            foresee(read(place + _LEAD))
            values = read(place)
            b.when(ops.cast(place, to=np.int32) < ops.cast(stop, to=np.int32), partial(body, values))

        def vector(number: Value) -> None:
            line = following + (self.head + ops.minimum(ahead + number * _LINE, end)) * WORD.itemsize
            for column in range(self.group.cut.words):
                b.emit("prefetch", [line, (KEYS + column) * self.pitch], unit=WORD.itemsize)
            places = b.assume(start + number * lanes, 0, 2**30) + np.arange(lanes)
            region = b.nest("loop", [Type(INT64)], record, [b.facts.interval(places)])
            b.emit("lanes", [np.ones(lanes, bool), places], (), [region])

        b.count(0, (stop - start + (lanes - 1)) // lanes, (), vector)


class Counter:
    """A word that only the open task uses, and that starts at 0."""

    def __init__(self, b: Folder, memory: Buffer) -> None:
        self.b, self.word = b, view(b, memory, INT64, [1])
        put(b, address_of(b, memory), 0, 0)

    def take(self, most: Vector) -> Value:
        """A number for each lane, idle ones too. They stay near `most` when the count goes beyond it."""
        return self.b.emit("take", [self.word, True, most, 0], [Type(INT64)], proved=frozenset([0]))[0]


def _to_words(value: Value) -> list[Value]:
    bits = value if value.dtype == BOOL else ops.bitcast(value, to=f"u{value.dtype.itemsize}")
    return [ops.cast(part, to=WORD) for part in ([bits, bits >> 32] if value.dtype.itemsize == 8 else [bits])]


def _from_words(dtype: DType, word: Callable[[], Value]) -> Vector:
    if dtype == BOOL:
        return ops.ne(word(), 0)
    bits = ops.cast(word(), to=f"u{dtype.itemsize}")
    return ops.bitcast(bits | ops.cast(word(), to=np.uint64) << 32 if dtype.itemsize == 8 else bits, to=dtype)


def _changed_meanwhile() -> Exception:
    return RuntimeError("another thread changed a field while this loop was reading it")

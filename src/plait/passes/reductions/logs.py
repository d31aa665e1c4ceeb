"""The records of one kind of scatter in scratch memory: writing them, sorting them by bucket, and reading them back.

Each chunk of a loop has a log of its own, which is a head and then columns of 32-bit words. A record is first written
at its place in the order of the loop, so that lanes store whole vectors. When the chunk ends, it sorts its log.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from plait import ops
from plait.ir import Buffer, Function, Type, Value
from plait.ops import BOOL, INT64, DType, Vector
from plait.passes.core.buffers import address_of, cut_out, fetch, load, put, store, view
from plait.passes.core.folder import Folder
from plait.passes.core.prune import prune
from plait.passes.reductions.records import BUCKETS, Group

_WORD = np.dtype(np.uint32)
_LINE = 16
"""The words of a cache line."""
_SPARE = 512
"""Words at the end of a column, for the lanes that stick out."""
_LEAD = 32
"""The records by which prefetching is ahead."""
_RUN = 8
_ORDER, _KEYS, _UNSORTED = range(3)
"""The columns. Sorting moves each of the record's words into the column before it."""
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
        self.size = (self.head + self.pitch * self.columns(group)) * _WORD.itemsize

    @staticmethod
    def columns(group: Group) -> int:
        return _UNSORTED + group.cut.words

    def records(self, log: Buffer) -> Buffer:
        return view(self.b, cut_out(self.b, log, self.head * _WORD.itemsize), _WORD, [self.pitch, 1])

    def open(self, log: Buffer) -> Callable[[Vector, Sequence[Value]], None]:
        """Empty a log, and give what adds a bucket and values to it in the rest of the open region."""
        b, address, records, counter = self.b, address_of(self.b, log), self.records(log), Counter(self.b, log)
        idle = np.full(_LINE, self.group.buckets, _WORD)
        keys = self.head + _KEYS * self.pitch
        b.count(0, self.pitch // _LINE, (), lambda line: put(b, address, keys + line * _LINE, idle))

        def add(bucket: Vector, values: Sequence[Value]) -> None:
            place = counter.take(self.capacity)
            words = [bucket, *(word for value in values for word in _to_words(value))]
            for column, word in enumerate(words, _KEYS):
                store(b, records, [column, place], b.value(word), exclusive=True)

        return add

    def close(self, log: Buffer) -> None:
        b, address = self.b, address_of(self.b, log)
        count = fetch(b, address, 0, Type(INT64))
        b.check(count <= self.capacity, _changed_meanwhile)
        operands = [address + _HEAD * _WORD.itemsize, self.group.buckets, address + self.head * _WORD.itemsize]
        b.emit("call", [*operands, count, self.pitch, self.group.cut.words], routine=_sorting())

    def has_empty_bucket(self, address: Value) -> Value:
        starts = [fetch(self.b, address, _HEAD + k, Type(_WORD, (BUCKETS,))) for k in range(2)]
        return self.b.any(ops.eq(*starts))

    def each_record(
        self, log: Buffer, following: Value, bucket: Value, lanes: int, body: Visit, foresee: Visit
    ) -> None:
        """Run `body(values)` for the records of a bucket in their order, in SIMD lanes.

        `foresee` gets the values of a later record, or garbage. The bucket's records in the `following` log are fetched
        meanwhile, as they lie in stretches too short for the hardware to notice.
        """
        b, address, records = self.b, address_of(self.b, log), self.records(log)
        start, stop = (b.assume(_number(b, address, _HEAD + bucket + k), 0, 2**30) for k in range(2))
        ahead, end = (_number(b, following, _HEAD + bucket + k) for k in range(2))

        def read(place: Value) -> list[Value]:
            words = iter([load(b, records, [_KEYS + column, place]) for column in range(self.group.cut.words)])
            return [_from_words(value.dtype, partial(next, words)) for value in self.group.cut.values]

        def record(place: Value) -> None:
            foresee(read(place + _LEAD))
            values = read(place)
            b.when(ops.cast(place, to=np.int32) < ops.cast(stop, to=np.int32), partial(body, values))

        def vector(number: Value) -> None:
            line = following + (self.head + ops.minimum(ahead + number * _LINE, end)) * _WORD.itemsize
            for column in range(self.group.cut.words):
                b.emit("prefetch", [line, (_KEYS + column) * self.pitch], unit=_WORD.itemsize)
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
    return [ops.cast(part, to=_WORD) for part in ([bits, bits >> 32] if value.dtype.itemsize == 8 else [bits])]


def _from_words(dtype: DType, word: Callable[[], Value]) -> Vector:
    if dtype == BOOL:
        return ops.ne(word(), 0)
    bits = ops.cast(word(), to=f"u{dtype.itemsize}")
    return ops.bitcast(bits | ops.cast(word(), to=np.uint64) << 32 if dtype.itemsize == 8 else bits, to=dtype)


def _number(b: Folder, array: Value, place: Vector) -> Value:
    number: Value = ops.cast(fetch(b, array, place, Type(_WORD)), to=INT64)
    return number


@cache
def _sorting() -> Function:
    b = Folder()
    body = b.nest("task", [Type(INT64)] * 6, partial(_sort, b))
    prune(body)
    return Function("sort.log", (), body)


def _sort(b: Folder, starts: Value, buckets: Value, columns: Value, count: Value, pitch: Value, words: Value) -> None:
    """A counting sort, which keeps the order within a bucket. The places of idle lanes end up after the last."""

    def column(number: Vector) -> Value:
        address: Value = columns + number * pitch * _WORD.itemsize
        return address

    def take(ahead: int, place: Value, records: int) -> Value:
        entry = _number(b, column(_KEYS), place) + ahead
        taken = fetch(b, starts, entry, Type(_WORD))
        put(b, starts, entry, taken + records)
        return taken

    def tally(place: Value, records: int) -> None:
        take(2, place, records)

    def accumulate(entry: Value, total: Value) -> list[Value]:
        total += fetch(b, starts, entry, Type(_WORD))
        put(b, starts, entry, total)
        return [total]

    def order(place: Value, records: int) -> None:
        places = ops.cast(place, to=_WORD) + np.arange(records, dtype=_WORD).squeeze()
        put(b, column(_ORDER), ops.cast(take(1, place, records), to=INT64), places)

    def by_runs(action: Callable[[Value, int], None]) -> None:
        """Records of one bucket would each wait for the count of the last, so a run of them goes at once."""

        def run(first: Value) -> None:
            keys = fetch(b, column(_KEYS), first, Type(_WORD, (_RUN,)))
            singly = partial(_each, first, lambda place: action(place, 1))
            b.when(b.all(ops.eq(keys, keys[0])), partial(action, first, _RUN), singly)

        b.count(0, runs, (), lambda number: run(number * _RUN))

    def move(word: Value, place: Value) -> None:
        source = fetch(b, column(_UNSORTED + word), _number(b, column(_ORDER), place), Type(_WORD))
        put(b, column(_KEYS + word), place, source)

    def move_all(word: Value) -> None:
        b.count(0, runs, (), lambda number: _each(number * _RUN, partial(move, word)))

    runs = (count + (_RUN - 1)) // _RUN
    b.count(0, buckets + 3, (), lambda entry: put(b, starts, entry, _WORD.type(0)))
    by_runs(tally)
    b.count(0, buckets + 2, [_WORD.type(0)], accumulate)
    by_runs(order)
    b.count(0, words, (), move_all)


def _each(first: Value, action: Callable[[Value], None]) -> None:
    for step in range(_RUN):
        action(first + step)


def _changed_meanwhile() -> Exception:
    return RuntimeError("another thread changed a field while this loop was reading it")

"""Scatter into targets of any size by logging the updates, and replaying them on the thread that owns their cells.

The loop runs in waves, each of as many chunks as scratch memory has logs for. First all chunks of a wave run and log.
Then each bucket is one task, which goes through the logs in the order of the chunks. Waves, chunks and buckets follow
from the sizes alone, so the order of a cell's updates does too.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from itertools import accumulate
from math import prod

from plait import ops
from plait.analysis.cost import UNKNOWN_TRIPS, saturated_product
from plait.ir import Buffer, Op, Type, Value
from plait.ir.machine import Described, Heap
from plait.ir.operations import Access, Atomic, Load, Print, Scatter, Store
from plait.ops import INT64, Vector
from plait.passes.core.buffers import address_of, allocate, check_index, cut_out, fetch
from plait.passes.core.tuning import Cpu
from plait.passes.memory.overlap import are_apart, fields_in, span_of
from plait.passes.reductions.logs import Counter, Log
from plait.passes.reductions.owners import irregular, is_far_flung
from plait.passes.reductions.records import BUCKETS, Group, groups_of, keep_order
from plait.passes.reductions.scattering import Scattering, is_shared
from plait.passes.schedule.tasks import Parts, once_each

_GUESSED_TRIPS = 32
_MOST_LOGS = 8
_MOST_RECORDS = 2**28


def waves_of(loop: Scattering, lanes: int) -> "Waves | None":
    """None if the loop cannot be logged, or is much quicker as it is."""
    is_plain = not any(operand.shape for op in loop.scatters for operand in op.operands)
    if not is_plain or not any(map(is_far_flung, irregular(loop.op))):
        return None
    waves = Waves(loop, lanes)
    return waves if len(waves.kinds) <= _MOST_LOGS and (waves.is_straight or _may_rehearse(loop)) else None


def _is_new(array: Buffer, own: set[Value]) -> bool:
    """Whether an iteration's own array is in memory that the iteration has taken, and so apart from all others."""
    source = array.op.memory if isinstance(array.op, Described) else array
    return source in own and (isinstance(source.op, Heap) or (isinstance(source, Buffer) and source.op is None))


class Waves:
    def __init__(self, loop: Scattering, lanes: int) -> None:
        self.loop, self.b, self.lanes = loop, loop.b, lanes
        self.groups = groups_of(loop)
        kinds: dict[Hashable, list[Group]] = {}
        for group in self.groups:
            kinds.setdefault(group.signature(), []).append(group)
        self.kinds = list(kinds.values())
        """The groups of each log."""
        self.ends: dict[Op, tuple[int, Group]] = {
            group.scatters[-1]: (kind, group) for kind, own in enumerate(self.kinds) for group in own
        }
        self.is_straight = set(once_each(loop.body)).issuperset(loop.scatters)
        self.words = sum(group.cut.words for group in self.groups)
        self.is_compact = len(loop.scatters) > self.words
        """Whether a word of the logs stands for several updates, so that logging is a small part of the work."""
        floats = [op for op in loop.scatters if ops.kind(op.value.dtype) == "f"]
        self.is_optional = set(irregular(loop.op)).issuperset(floats) and keep_order(self.kinds, loop.scatters)
        """Whether one thread gives the same bits without logs."""
        if self.is_optional:
            loop.rewriter.in_order.update(floats)

    def describe(self) -> str:
        count = len(self.loop.scatters)
        return f"{4 * self.words} bytes for {count} update{'s' * (count > 1)}"

    def run(self, copies: Value, otherwise: Callable[[], Sequence[Value]]) -> Sequence[Value]:
        """In waves, unless `otherwise` is better. That has so many chunks, each with private copies."""
        b, loop, budget = self.b, self.loop, self.loop.budget()
        is_few = copies < (4 if self.is_compact and not self.is_optional else 2)
        may_pay, is_doubtful = self.prospects()
        wanted, may_fit = self.estimate(budget)
        is_wanted = is_few & may_pay & may_fit & self.is_possible()
        chunks, *capacities = b.when(is_wanted, partial(self.measure, wanted), lambda: [0] * (1 + len(self.kinds)))
        capacities = [b.assume(capacity, 0, _MOST_RECORDS) for capacity in capacities]
        logs = [Log(b, kind[0], capacity) for kind, capacity in zip(self.kinds, capacities, strict=True)]
        at_once = ops.minimum(budget // b.assume(sum(log.size for log in logs), 1, 2**62), chunks)
        updates = sum(log.capacity * len(log.group.scatters) for log in logs)
        is_wanted = (at_once > 1) & (updates * chunks >= Cpu.fewest_logged) & (sum(capacities) < _MOST_RECORDS)
        in_waves = partial(self.in_waves, logs, wanted, chunks, at_once, is_doubtful)
        is_done, *results = b.when(is_wanted, in_waves, lambda: [False, *loop.nothing()])
        return b.when(is_done, lambda: results, otherwise)

    def prospects(self) -> tuple[Vector, Vector]:
        """Whether logs may be quicker than one thread, and whether that depends on how far apart the cells lie.

        A record costs about five times an update that finds its cell in a cache, and half of one that does not.
        """
        b, loop = self.b, self.loop
        if not self.is_optional:
            return True, False
        threads = loop.share(1, work=2**40)
        if self.is_compact or loop.dense != loop.targets:
            return threads >= 2, False
        if any((op.writes or isinstance(op, Print)) and not is_shared(op) for op in loop.body.walk()):
            return threads >= Cpu.some_threads, False
        size = sum(high - low for low, high in (span_of(b, target) for target in loop.dense))
        is_slow = (size > Cpu.cached_target) | (not self.is_straight)
        return threads >= ops.select(is_slow, b.value(2), Cpu.some_threads), threads < Cpu.many_threads

    def is_possible(self) -> Value:
        loop = self.loop
        stored = [] if self.is_straight else [field for field in fields_in(loop.body, Store) if not field.type.sparse]
        read, own = fields_in(loop.body, Load), loop.body.own_values()
        if stored and not all(_is_new(array, own) for array in (*stored, *read) if array in own):
            return self.b.value(False)
        shared = ([field for field in fields if field not in own] for fields in (stored, read))
        return self.b.value((loop.cells > 0) & loop.are_targets_apart() & are_apart(self.b, *shared))

    def estimate(self, budget: Value) -> tuple[Value, Value]:
        """Into how many chunks to cut the loop, and whether the records of a few boxes are likely to fit at all.

        There are enough chunks for all threads, and the logs of that many fit the budget.
        """
        loop = self.loop
        trips = 1 if self.is_straight else ops.select(loop.repeats > UNKNOWN_TRIPS, 2 * loop.repeats, _GUESSED_TRIPS)
        cells = budget // (trips * 4 * sum(map(Log.columns, self.groups)))
        for_threads = ops.minimum(saturated_product(self.b, [loop.cells, trips]) // Cpu.least_records, Cpu.wave_chunks)
        chunks = ops.maximum(loop.cells // ops.maximum(cells // Cpu.wave_chunks, 1) + 1, for_threads)
        return chunks, (cells >= prod(loop.plan.box)) | self.is_straight

    def measure(self, wanted: Value) -> list[Value]:
        """How many chunks there are, and for each log the most records that one of them has."""
        parts = Parts(self.b, self.loop.ranges, wanted)
        if self.is_straight:
            cells = saturated_product(self.b, [*self.loop.plan.box, *parts.sizes])
            counts: Sequence[Value] = [cells * len(kind) for kind in self.kinds]
        else:
            counts = self.loop.over(parts.count, partial(self.rehearse, wanted), ["maximum"] * len(self.kinds))
        return [parts.count, *(ops.minimum(count, _MOST_RECORDS) for count in counts)]

    def rehearse(self, wanted: Value, chunk: Value) -> Sequence[Value]:
        """Run a chunk without its effects, and count its records."""
        b, places = self.b, range(len(self.kinds))

        def run(memory: Buffer) -> list[Value]:
            counters = [Counter(b, cut_out(b, memory, place * INT64.itemsize)) for place in places]

            def count(op: Op, _: list[Value]) -> Sequence[Vector] | None:
                if op in self.ends:
                    counters[self.ends[op][0]].take(0)
                is_effect = isinstance(op, Print) or (isinstance(op, (Store, Scatter)) and op.buffer.is_array)
                return [] if is_effect else None

            self.loop.portion(chunk, wanted, substitute=count)
            return [fetch(b, address_of(b, memory), place, Type(INT64)) for place in places]

        return allocate(b, len(places) * INT64.itemsize, run)

    def in_waves(
        self, logs: Sequence[Log], wanted: Value, chunks: Value, at_once: Value, is_doubtful: Vector
    ) -> Sequence[Value]:
        """Gives whether the loop has run, and its results.

        If it `is_doubtful`, wave -1 logs one chunk on trial. If its updates stay within a few tiles, this
        gives False, and the caller runs the loop without logs.
        """
        b, loop = self.b, self.loop
        *offsets, size = accumulate((log.size for log in logs), initial=b.value(0))
        waves = (chunks - 1) // ops.maximum(at_once, 1) + 1
        at_once = (chunks - 1) // b.assume(waves, 1, 2**62) + 1

        def wave(room: Buffer, number: Value, *totals: Value) -> list[Value]:
            first = ops.maximum(number, 0) * at_once
            count = ops.select(number < 0, 1, ops.minimum(at_once, chunks - first))

            def chunk(k: Value) -> Sequence[Value]:
                return self.write(logs, [cut_out(b, room, k * size + offset) for offset in offsets], first + k, wanted)

            def judge() -> list[Value]:
                return [~logs[0].has_empty_bucket(address_of(b, room)), *totals]

            def replay() -> list[Vector]:
                for log, offset in zip(logs, offsets, strict=True):
                    self.replay(log, cut_out(b, room, offset), size, count)
                return [number + 1 < waves, *loop.combined(totals, results)]

            results = loop.over(count, chunk)
            goes_on, *after = b.when((number < 0) & is_doubtful, judge, replay)
            return [goes_on, number + 1, *after]

        def run(room: Buffer) -> list[Value]:
            start = ops.select(b.value(is_doubtful), b.value(-1), 0)
            number, *results = b.repeat(True, [start, *loop.nothing()], partial(wave, room))
            return [number > 0, *results]

        return allocate(b, at_once * size, run)

    def write(self, logs: Sequence[Log], rooms: Sequence[Buffer], chunk: Value, wanted: Value) -> Sequence[Value]:
        new, adders = self.loop.rewriter.new, [log.open(room) for log, room in zip(logs, rooms, strict=True)]
        checked = {op for group in self.groups if group.is_checked_early for op in group.scatters}

        def record(op: Op, operands: list[Value]) -> Sequence[Vector] | None:
            if isinstance(op, Scatter) and op in checked:
                check_index(self.b, op.on(operands, proved=frozenset(), at_edge=False))
            if op in self.ends:
                kind, group = self.ends[op]
                bucket = group.bucket(self.b, [new[coordinate] for coordinate in group.scatters[0].index])
                adders[kind](bucket, [new[value] for value in group.cut.values])
            return [] if is_shared(op) else None

        results = self.loop.portion(chunk, wanted, substitute=record)
        for log, room in zip(logs, rooms, strict=True):
            log.close(room)
        return results

    def replay(self, log: Log, first: Buffer, distance: Value, chunks: Value) -> None:
        b, group, rewriter = self.b, log.group, self.loop.rewriter

        def record(values: list[Value]) -> None:
            site = b.site
            rewriter.new.update(zip(group.cut.values, values, strict=True))
            rewriter.rewrite_all([*group.cut.ops, *group.scatters])
            b.site = site

        def foresee(values: list[Value]) -> None:
            """A record with few updates would mostly wait for memory."""
            if self.is_compact:
                return
            rewriter.new.update(zip(group.cut.values, values, strict=True))
            rewriter.rewrite_all(group.cut.ops)
            for field, op in {op.buffer: op for op in group.scatters}.items():
                operands = [rewriter.new[operand] for operand in op.operands]
                b.emit("hint", operands, proved=frozenset(range(field.type.rank)))

        def segment(bucket: Value, chunk: Value) -> None:
            following = address_of(b, first) + ops.minimum(chunk + 1, chunks - 1) * distance
            log.each_record(cut_out(b, first, chunk * distance), following, bucket, self.lanes, record, foresee)

        def colour(number: Value) -> None:
            def bucket(k: Value) -> None:
                b.count(0, chunks, (), partial(segment, number * BUCKETS + k))

            self.loop.over(ops.minimum(group.buckets - number * BUCKETS, BUCKETS), bucket, ())

        b.count(0, group.colours + group.has_seam, (), colour)


def _may_rehearse(loop: Scattering) -> bool:
    """Whether the loop takes the same way when its writes are left out."""

    def owners(accesses: Iterable[Access]) -> set[Hashable]:
        fields = (op.buffer.owner for op in accesses)
        return {("tree", field.tree) if field.type.sparse else field for field in fields if field.is_array}

    read = owners(op for op in loop.accesses if isinstance(op, Load))
    written = owners(op for op in loop.accesses if not isinstance(op, Load) and not is_shared(op))
    return read.isdisjoint(written) and all(not isinstance(op, Atomic) for op in loop.accesses)

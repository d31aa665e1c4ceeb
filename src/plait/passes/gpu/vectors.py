"""Join a thread's accesses to neighbouring elements into aligned vectors of up to 128 bits.

A vector is read if any of its elements is wanted, which is safe since the field is made of whole ones. It is written
if all are, and else element by element.

Assumes lowered accesses. Guarantees that the part of an address which is the same for all threads is the host's work.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import groupby
from math import gcd
from typing import NamedTuple

import numpy as np

from plait import ops
from plait.ir import FieldParam, Function, Op, Type, Value
from plait.ir.machine import PURE
from plait.ops import Vector
from plait.passes.core.linear import Form, Terms
from plait.passes.core.rewrite import Rewriter
from plait.passes.gpu.threads import VECTOR_BYTES
from plait.storage.fieldtype import Word


class _Line(NamedTuple):
    """Elements at constant offsets from one address."""

    field: FieldParam
    data: Value
    terms: Terms


def join_accesses(function: Function) -> Function:
    return _Joiner().run(function)


class _Joiner(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.widths: Mapping[int, int] = {}
        self.host = 0
        """The depth of the region around the open grid."""

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op.name == "grid":
            self.widths, self.host = op.attrs["widths"], self.b.level
        return self.copy(op, operands)

    def rewrite_all(self, ops: Sequence[Op]) -> None:
        kinds, kind = [], ""
        for op in ops:
            if op.name not in PURE and op.name != "assume":
                kind = op.name if "field" in op.attrs and op.name in ("read", "write") else ""
            kinds.append(kind)
        for kind, pairs in groupby(zip(kinds, ops, strict=True), lambda pair: pair[0]):
            {"read": self.reads, "write": self.writes, "": super().rewrite_all}[kind]([op for _, op in pairs])

    def place(self, op: Op) -> tuple[_Line, int]:
        form = self.b.facts.scalar_form(self.new[op.operands[1]])
        return _Line(op.attrs["field"], self.new[op.operands[0]], form.terms), form.constant

    # Reading

    def reads(self, run: Sequence[Op]) -> None:
        """Reads go in rounds, each with all whose addresses and masks are known by then."""
        rounds, waits = defaultdict[int, list[Op]](list), dict[Value, int]()
        for op in run:
            number = max((waits.get(operand, 0) for operand in op.operands), default=0)
            waits[op.results[0]] = number + (op.name == "read")
            rounds[number].append(op)
        for _, ready in sorted(rounds.items()):
            super().rewrite_all([op for op in ready if op.name != "read"])
            lines: dict[_Line, dict[int, list[Op]]] = defaultdict(lambda: defaultdict(list))
            for op in (op for op in ready if op.name == "read"):
                line, offset = self.place(op)
                lines[line][offset].append(op)
            for line, readers in lines.items():
                for window in self.windows(line, set(readers)):
                    self.read(line, window, [readers[offset] for offset in window])

    def read(self, line: _Line, window: range, readers: Sequence[Sequence[Op]]) -> None:
        b, type = self.b, line.field.type
        masks = dict.fromkeys(self.new[op.operands[2]] for own in readers for op in own)
        operands = [*self.address(line, window.start), reduce(ops.or_, masks)]
        (value,) = b.emit("read", operands, [Type(type.dtype, (len(window),) * (len(window) > 1))], unit=type.unit)
        for lane, own in enumerate(readers):
            self.new.update((op.results[0], value[lane] if value.shape else value) for op in own)

    # Writing

    def writes(self, run: Sequence[Op]) -> None:
        """Only writes that follow each other on one line are joined, since two lines may be one in memory."""
        super().rewrite_all([op for op in run if op.name != "write"])
        for line, own in groupby((op for op in run if op.name == "write"), lambda op: self.place(op)[0]):
            writers: dict[int, Op] = {}
            for op in own:
                if (offset := self.place(op)[1]) in writers:
                    self.write_line(line, writers)
                    writers = {}
                writers[offset] = op
            self.write_line(line, writers)

    def write_line(self, line: _Line, writers: Mapping[int, Op]) -> None:
        b, write = self.b, partial(self.b.emit, "write", unit=line.field.type.unit)
        for window in self.windows(line, set(writers)):
            values, masks = ([self.new[writers[offset].operands[k]] for offset in window] for k in (2, 3))
            singles = [[*self.address(line, at), *pair] for at, *pair in zip(window, values, masks, strict=True)]
            if len(window) == 1:
                write(singles[0])
                continue
            whole = [*singles[0][:2], ops.shuffle(values, np.arange(len(window))), True]
            b.when(reduce(ops.and_, masks), partial(write, whole), partial(self.write_each, line, singles))

    def write_each(self, line: _Line, writes: Sequence[Sequence[Value]]) -> None:
        for operands in writes:
            self.b.emit("write", operands, unit=line.field.type.unit)

    # Addresses

    def windows(self, line: _Line, offsets: set[int]) -> Iterator[range]:
        """The fewest aligned vectors that hold exactly these offsets."""
        widest = gcd(self.widths.get(line.field.position, 1), *(n * self.divisor(atom) for atom, n in line.terms))
        while offsets:
            start, width = min(offsets), gcd(widest, min(offsets))
            while not offsets.issuperset(window := range(start, start + width)):
                width //= 2
            offsets = offsets.difference(window)
            yield window

    def divisor(self, value: Value) -> int:
        """A power of two that an integer is known to be a multiple of."""
        op = value.op
        if op is None or value.constant is not None:
            return 1 if op is None else gcd(VECTOR_BYTES, int(value.constant))
        if op.name == "origin" or (op.name == "word" and op.attrs["position"] > Word.EXTENT):
            return self.widths.get(op.attrs["field"].position, 1)
        if op.name not in ("mul", "add", "sub", "neg", "assume"):
            return 1
        divisors = [self.b.remember(("divisor", x), partial(self.divisor, x)) for x in op.operands]
        return gcd(VECTOR_BYTES, divisors[0] * divisors[1]) if op.name == "mul" else gcd(*divisors)

    def address(self, line: _Line, offset: int) -> tuple[Value, Value]:
        b = self.b
        own = Form(frozenset(term for term in line.terms if b.depth(term[0]) > self.host))
        base = b.facts.scalar_form(line.data).plus(Form(line.terms).plus(own, -1), line.field.type.unit)
        return b.compute(base), b.compute(own.shifted(offset))

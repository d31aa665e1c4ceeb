"""Join a thread's accesses to neighbouring elements into aligned vectors of up to 128 bits.

A vector is read if any of its elements is wanted, which is safe since the field is made of whole ones. It is written
if all are, and else element by element.

Assumes lowered accesses. Guarantees that every `read` and `write` is aligned to its size.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import groupby
from math import gcd
from typing import NamedTuple

import numpy as np

from plait import ops
from plait.analysis.affine import Form, Terms
from plait.ir import Buffer, Function, Op, Type, Value
from plait.ir.machine import Aligned, Assume, Read, Write
from plait.ops import Vector
from plait.passes.gpu.alignment import multiple_of
from plait.passes.gpu.grids import GridRewriter
from plait.passes.gpu.threads import VECTOR_BYTES
from plait.storage.fieldtype import NARROW_LIMIT

_SLACK = 2**31 - NARROW_LIMIT - VECTOR_BYTES
"""So near to an element of a narrow field, an offset still fits 32 bits."""


class _Line(NamedTuple):
    """Elements at constant offsets from one address."""

    field: Buffer
    data: Value
    terms: Terms


def join_accesses(function: Function) -> Function:
    return _Joiner().run(function)


def _is_zero(value: Value) -> bool:
    return value.constant is not None and not any(value.constant.tobytes())


class _Joiner(GridRewriter):
    def __init__(self) -> None:
        super().__init__()
        self.masks: dict[Value, Value] = {}
        """For each element that has been read, the mask without which it is zero."""

    @property
    def aligned(self) -> Mapping[Buffer, Aligned]:
        return self.grid.aligned if self.grid else {}

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op.name == "select" and self.masks.get(operands[1]) is operands[0] and _is_zero(operands[2]):
            return [operands[1]]
        is_bound = self.aligned and op.name in ("lt", "le") and operands[0].dtype == ops.INT64
        return self.copy(op, self.rounded(op, operands) if is_bound else operands)

    def rewrite_all(self, ops: Sequence[Op]) -> None:
        kinds, kind = [], ""
        for op in ops:
            if not op.is_pure and not isinstance(op, Assume):
                kind = op.name if isinstance(op, (Read, Write)) and op.field else ""
            kinds.append(kind)
        for kind, pairs in groupby(zip(kinds, ops, strict=True), lambda pair: pair[0]):
            {"read": self.reads, "write": self.writes, "": super().rewrite_all}[kind]([op for _, op in pairs])

    def place(self, op: Read | Write) -> tuple[_Line, int]:
        assert op.field
        form = self.b.facts.scalar_form(self.new[op.offset])
        return _Line(op.field, self.new[op.base], form.terms), form.constant

    # Reading

    def reads(self, run: Sequence[Op]) -> None:
        """Reads go in rounds, each with all whose addresses and masks are known by then."""
        rounds, waits = defaultdict[int, list[Op]](list), dict[Value, int]()
        for op in run:
            number = max((waits.get(operand, 0) for operand in op.operands), default=0)
            waits.update(dict.fromkeys(op.results, number + isinstance(op, Read)))
            rounds[number].append(op)
        for _, ready in sorted(rounds.items()):
            super().rewrite_all([op for op in ready if not isinstance(op, Read)])
            lines: dict[_Line, dict[int, list[Read]]] = defaultdict(lambda: defaultdict(list))
            for op in (op for op in ready if isinstance(op, Read)):
                line, offset = self.place(op)
                lines[line][offset].append(op)
            for line, readers in lines.items():
                for window in self.windows(line, set(readers)):
                    self.read(line, window, [readers[offset] for offset in window])

    def read(self, line: _Line, window: range, readers: Sequence[Sequence[Read]]) -> None:
        b, type = self.b, line.field.type
        masks = dict.fromkeys(self.new[op.mask] for own in readers for op in own if op.mask is not None)
        operands = [*self.address(line, window.start), reduce(ops.or_, masks)]
        (value,) = b.emit(
            "read", operands, [Type(type.dtype, (len(window),) * (len(window) > 1))], unit=type.unit, is_aligned=True
        )
        for lane, own in enumerate(readers):
            element = value[lane] if value.shape else value
            self.new.update((op.results[0], element) for op in own)
            self.masks[element] = operands[2]

    # Writing

    def writes(self, run: Sequence[Op]) -> None:
        """Only writes that follow each other on one line are joined, since two lines may be one in memory."""
        super().rewrite_all([op for op in run if not isinstance(op, Write)])
        for line, own in groupby((op for op in run if isinstance(op, Write)), lambda op: self.place(op)[0]):
            writers: dict[int, Op] = {}
            for op in own:
                if (offset := self.place(op)[1]) in writers:
                    self.write_line(line, writers)
                    writers = {}
                writers[offset] = op
            self.write_line(line, writers)

    def write_line(self, line: _Line, writers: Mapping[int, Op]) -> None:
        b, write = self.b, partial(self.b.emit, "write", unit=line.field.type.unit, is_aligned=True)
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
        widest = gcd(self.aligned[line.field].width, self.divisor(line.terms)) if line.field in self.aligned else 1
        while offsets:
            start, width = min(offsets), gcd(widest, min(offsets))
            while not offsets.issuperset(window := range(start, start + width)):
                width //= 2
            offsets = offsets.difference(window)
            yield window

    def divisor(self, terms: Terms) -> int:
        """A power of two that a sum is known to be a multiple of."""
        known = ((self.b.remember(("divisor", atom), partial(self.atom_divisor, atom)), n) for atom, n in terms)
        return gcd(VECTOR_BYTES, *(divisor * factor for divisor, factor in known))

    def atom_divisor(self, atom: Value) -> int:
        op = atom.op
        if op is None or op.name not in ("mul", "minimum", "maximum"):
            return multiple_of(atom, self.aligned)
        x, y = (gcd(self.divisor(form.terms), form.constant) for form in map(self.b.facts.scalar_form, op.operands))
        return x * y if op.name == "mul" else gcd(x, y)

    def address(self, line: _Line, offset: int) -> tuple[Value, Value]:
        """Lines share the sum of the terms that are a thread's own. Masked off, an offset may be anything."""
        b, own = self.b, Form(frozenset(term for term in line.terms if self.is_threads(term[0])))
        total = b.compute(own) + b.compute(Form(line.terms).plus(own, -1))
        if line.field.type.narrow and abs(offset) < _SLACK:
            total = ops.cast(ops.cast(total, to=ops.INT32), to=ops.INT64)
        return line.data, total + offset

    def rounded(self, op: Op, operands: list[Value]) -> list[Value]:
        """The operands of a comparison, changed so that it is the same one for all the elements of a vector."""
        b, forms = self.b, [self.b.facts.scalar_form(operand) for operand in operands]
        own = op.name == "le"  # the index in `index < stop` and in `start <= index`
        step = gcd(self.divisor(forms[0].terms), self.divisor(forms[1].terms), forms[not own].constant)
        lower = forms[own].shifted(-(forms[own].constant % step))
        if (
            not forms[own].terms
            or lower == forms[own]
            or not (b.facts.is_exact(lower) and b.facts.is_exact(forms[own]))
        ):
            return operands
        return [operands[0], b.compute(lower)] if own else [b.compute(lower), operands[1]]

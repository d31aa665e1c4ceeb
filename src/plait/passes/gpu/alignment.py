"""When a field is made of whole aligned vectors: which of its numbers must then be multiples of what."""

from collections.abc import Mapping
from functools import reduce
from math import gcd

from plait import ops
from plait.ir import Buffer, Value
from plait.ir.machine import Aligned, WordOf
from plait.ir.operations import Bound
from plait.passes.core.buffers import word
from plait.passes.core.folder import Folder
from plait.storage import FieldType
from plait.storage.fieldtype import Word


def alignment_of(type: FieldType, width: int) -> Aligned | None:
    """None if no field of this type can be aligned so."""
    multiples = {Word.ORIGIN.of(axis): width for axis, origin in enumerate(type.origin) if origin is None}
    multiples[Word.DATA] = width * type.unit
    if type.block.size is not None:
        return None if type.block.size % width else Aligned(width, multiples)
    run: int | None = 1  # the elements that lie together; None once that is known only at run time
    for digit in type.block.digits:
        if run and digit.stride == run:
            extent = type.extents[digit.axis]
            if extent is None:
                multiples[Word.EXTENT.of(digit.axis)] = width // gcd(width, run)
            run = extent and run * extent
        elif digit.stride is None:
            multiples[Word.STRIDE.of(digit.axis)] = width
        elif digit.stride % width:
            return None
    return None if run and run % width else Aligned(width, multiples)


def is_aligned(b: Folder, field: Buffer, aligned: Aligned) -> Value:
    tests = (ops.eq(word(b, field, position) % multiple, 0) for position, multiple in aligned.multiples.items())
    return b.value(reduce(ops.and_, tests))


def multiple_of(value: Value, aligned: Mapping[Buffer, Aligned]) -> int:
    """What a value is known to be a multiple of, if it is a word of one of these fields, and otherwise 1."""
    op = value.op
    if not isinstance(op, (WordOf, Bound)) or op.buffer not in aligned:
        return 1
    position = op.position if isinstance(op, WordOf) else Word[op.name.upper()].of(op.axis)
    return aligned[op.buffer].multiples.get(position, 1)

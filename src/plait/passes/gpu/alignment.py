"""When a field is made of whole aligned vectors: which of its numbers must then be multiples of what."""

from collections.abc import Mapping
from functools import reduce
from math import gcd
from typing import NamedTuple

from plait import ops
from plait.ir import FieldParam, Value
from plait.passes.core.folder import Folder
from plait.passes.memory.addressing import word
from plait.storage import FieldType
from plait.storage.fieldtype import Word


class Aligned(NamedTuple):
    width: int
    """The elements in a vector."""
    multiples: dict[int, int]
    """What some of the field's words are multiples of, by their positions."""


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


def is_aligned(b: Folder, field: FieldParam, aligned: Aligned) -> Value:
    tests = (ops.eq(word(b, field, position) % multiple, 0) for position, multiple in aligned.multiples.items())
    return b.value(reduce(ops.and_, tests))


def multiple_of(value: Value, aligned: Mapping[FieldParam, Aligned]) -> int:
    """What a value is known to be a multiple of, if it is a word of one of these fields, and otherwise 1."""
    op = value.op
    if op is None or op.name not in ("word", "extent", "origin") or op.attrs["field"] not in aligned:
        return 1
    position = op.attrs["position"] if op.name == "word" else Word[op.name.upper()].of(op.attrs["axis"])
    return aligned[op.attrs["field"]].multiples.get(position, 1)

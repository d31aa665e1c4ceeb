"""The routines that dilate a block's mask by one cell along one axis.

A mask is one long row of bits. A step along an axis moves each bit by one of a few distances, in its own block or into
the next, so it is a few shifts of some of the bits.
"""

from collections.abc import Sequence
from functools import lru_cache, reduce

import numpy as np

from plait import ops
from plait.ir import Function, Type, Value
from plait.ops import INT64, UINT64, Vector
from plait.passes.core.buffers import fetch, put
from plait.passes.core.folder import Folder
from plait.passes.core.options import ANY_MACHINE
from plait.passes.routines.building import build
from plait.passes.routines.header import HeaderView
from plait.storage import FieldType, Header
from plait.storage.addressing import DigitSum, mesh, whole
from plait.storage.masks import mask_bytes, packed

STEPS = (-1, 1)


@lru_cache(maxsize=64)
def dilators(type: FieldType, axis: int) -> tuple[Function, Function]:
    """Two routines on the block with some numbers, in a field that does not wrap within a block.

    `spills(header, *numbers)` has a bit for each of the `STEPS`, which says whether marks go into the block that way.
    `gather(before, header, *numbers)` adds to its mask what its own marks and those of its neighbours reach, from a
    copy of the masks.
    """
    spills = build("spills", 1 + type.ndim, lambda b, *words: _Block(b, type, axis, *words).spills(), ANY_MACHINE)

    def gather(b: Folder, before: Value, *words: Value) -> None:
        _Block(b, type, axis, *words).gather(before)

    return spills, build("gather.marks", 2 + type.ndim, gather, ANY_MACHINE)


class _Block(HeaderView):
    def __init__(self, b: Folder, type: FieldType, axis: int, header: Value, *numbers: Value) -> None:
        super().__init__(b, header)
        self.type, self.axis, self.sides = type, axis, type.block_shape
        self.extents = [extent or 0 for extent in type.extents[: type.ndim]]
        self.numbers = [b.assume(number, 0, 2**60) for number in numbers]
        self.words, self.masks = mask_bytes(type.block_cells) // 8, self.word(Header.STATE, fixed=True)
        digits = DigitSum(digit for digit in type.block.digits if digit.axis < type.ndim)
        self.places = np.broadcast_to(digits.of_many(mesh(whole(self.sides))), self.sides)

    def spills(self) -> list[Vector]:
        own, flags = self.marks(self.masks, self.numbers), list[Vector]()
        for bit, step in enumerate(STEPS):
            face = self.bits(self.places.take(-(step > 0), self.axis))
            is_reached = self.b.any(ops.ne(own & face, np.uint64(0))) & self.neighbour(step)[1]
            flags.append(ops.cast(is_reached, to=INT64) << bit)
        return [reduce(ops.or_, flags)]

    def gather(self, before: Value) -> None:
        grown = own = self.marks(before, self.numbers)
        for step in STEPS:
            numbers, exists = self.neighbour(-step)
            other = ops.select(exists, self.marks(before, numbers), np.uint64(0))
            sources, targets = (np.moveaxis(each, self.axis, 0)[::step] for each in (self.places,) * 2)
            grown |= self.moved(own, sources[:-1], targets[1:]) | self.moved(other, sources[-1:], targets[:1])
        place = self.slot(self.numbers) * self.words
        old = fetch(self.b, before, place, own.type)
        put(self.b, self.masks, place, old | self.trimmed(grown, self.numbers))

    def neighbour(self, step: int) -> tuple[list[Value], Value]:
        """Its numbers, and whether the field has it."""
        count, numbers = -(-self.extents[self.axis] // self.sides[self.axis]), list(self.numbers)
        number, wraps = numbers[self.axis] + step, self.type.boundary == "wrap"
        is_inside = (number >= 0) & (number < count)
        numbers[self.axis] = ops.select(is_inside, number, (count - 1) * (step < 0))
        return numbers, self.b.value(is_inside | wraps)

    def slot(self, numbers: Sequence[Value]) -> Value:
        slot, at = self.b.value(0), [number * side for number, side in zip(numbers, self.sides, strict=True)]
        for hop, stage in enumerate(self.type.hops):
            slot = self.child(hop, slot * (stage.size or 1) + DigitSum(stage.digits).of_one(at), fixed=False)
        return slot

    def marks(self, masks: Value, numbers: Sequence[Value]) -> Value:
        return self.trimmed(fetch(self.b, masks, self.slot(numbers) * self.words, Type(UINT64, (self.words,))), numbers)

    def trimmed(self, marks: Value, numbers: Sequence[Value]) -> Value:
        """Without the cells beyond the field's shape."""
        for axis, (number, extent, side) in enumerate(zip(numbers, self.extents, self.sides, strict=True)):
            inside = self.bits(self.places.take(range(extent % side), axis))
            marks = ops.select(
                number < extent // side, marks, ops.select(number * side < extent, marks & inside, np.uint64(0))
            )
        return marks

    def bits(self, places: Vector) -> Vector:
        flags = np.zeros((1, self.type.block_cells), bool)
        flags[0, places] = True
        return packed(flags)[0].view(UINT64)

    def moved(self, marks: Value, sources: Vector, targets: Vector) -> Value:
        result, distances = self.b.value(np.zeros(self.words, UINT64)), targets - sources
        for distance in np.unique(distances).tolist():
            result |= self.shifted(marks & self.bits(sources[distances == distance]), distance)
        return result

    def shifted(self, marks: Value, distance: int) -> Value:
        def by_words(count: int) -> Value:
            picks = np.arange(self.words) - count
            lanes: Value = ops.shuffle(
                [marks, np.uint64(0)], np.where((picks >= 0) & (picks < self.words), picks, self.words)
            )
            return lanes

        words, bits = divmod(distance, 64)
        if not bits:
            return by_words(words)
        return self.b.value(by_words(words) << np.uint64(bits) | by_words(words + 1) >> np.uint64(64 - bits))

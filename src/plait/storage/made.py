"""The dense fields that a kernel makes or chooses, from their types and their `open_words`."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from math import prod
from typing import Any, cast

import numpy as np

from plait.storage.fields import Field
from plait.storage.fieldtype import AXIS_WORDS, FieldType, Word
from plait.storage.geometry import Geometry, Strides, Tiles
from plait.storage.gpu.driver import Gpu
from plait.storage.gpu.store import OnGpu
from plait.storage.host import Tiled, starting_at
from plait.storage.options import Options
from plait.storage.overlap import memory_of, span
from plait.storage.system import Array, Buffer, array_at

Words = Mapping[int, int]


def new_field(type: FieldType, words: Words, gpu: Gpu | None = None) -> Field:
    memory, address = _zeros(max(type.block.size or prod(_axes(type, words)[0]), 1) * type.dtype.itemsize, gpu)
    return field_at(address, memory, type, words, gpu=gpu)


def _zeros(nbytes: int, gpu: Gpu | None) -> tuple[object, int]:
    """Some memory and its address."""
    if gpu is None:
        return (memory := Buffer(nbytes).bytes), memory.ctypes.data
    block = gpu.allocate(nbytes)
    gpu.zero(block.address, nbytes)
    return block, block.address


def restrided(field: Field, offset: int, type: FieldType, words: Words) -> Field:
    """Over the memory of a field in the CPU's memory, from so many bytes after its address."""
    return field_at(field._words[Word.DATA] + offset, field, type, words, is_writable=field._store.is_writable)


def part_of(fields: Sequence[Field], address: int, type: FieldType, words: Words, gpu: Gpu | None = None) -> Field:
    """The one among some fields that lies at an address in this way, or else a view of one's memory."""
    if not all(_axes(type, words)[0]):
        return new_field(type, words, gpu)
    owners = [field for field in fields if not field._type.sparse and address in range(*span(field))]
    view = field_at(
        address, owners, type, words, is_writable=all(field._store.is_writable for field in owners), gpu=gpu
    )
    return next((field for field in owners if (field._type, field._words) == (view._type, view._words)), view)


def field_at(
    address: int, owner: object, type: FieldType, words: Words, *, is_writable: bool = True, gpu: Gpu | None = None
) -> Field:
    """It keeps `owner` alive. A tiled one has no `layout` until it is given that of a field of its type."""
    extents, origin, strides = _axes(type, words)
    geometry: Geometry
    if type.is_strided:
        byte_strides = tuple(stride * type.unit for stride in strides)
        geometry = Strides(type.dtype, extents, type.ndim, prod(extents) * type.dtype.itemsize, byte_strides)
    else:
        no_layout: Any = None
        geometry = Tiles(type, no_layout)
    options = Options(origin[: type.ndim], type.boundary, type.background)
    if gpu:
        return Field(OnGpu(gpu, owner, address, geometry, not is_writable), options)
    first = array_at(address, owner, type.dtype, (1,), (type.dtype.itemsize,), not is_writable)
    return Field(starting_at(first, geometry), options)


def array_maker(type: FieldType) -> Callable[[int, object, Sequence[int]], Array] | None:
    """If a field of this type is no more than a NumPy array, the quick way to that from an address, owner and words."""
    if not type.is_plain:
        return None
    rank, positions = type.rank, type.open_words
    wanted = [word.of(axis) for word in (Word.EXTENT, Word.STRIDE) for axis in range(rank)]
    picks = [(positions.index(at), 0) if at in positions else (None, type.fixed_word(at)) for at in wanted]

    def make(address: int, owner: object, words: Sequence[int]) -> Array:
        numbers = [fixed if place is None else words[place] for place, fixed in picks]
        strides = tuple([stride * type.unit for stride in numbers[rank:]])
        return array_at(address, owner, type.dtype, tuple(numbers[:rank]), strides)

    return make


def _axes(type: FieldType, words: Words) -> list[tuple[int, ...]]:
    """The extents, the origin and the strides."""
    positions = ([word.of(axis) for axis in range(type.rank)] for word in AXIS_WORDS)
    return [tuple(words[at] if at in words else type.fixed_word(at) for at in row) for row in positions]


def laid_out_as(field: Field, others: Sequence[Field]) -> Field:
    """A field from `field_at`. If it is tiled, it is given the layout of one of the others that has its type."""
    if field._type.is_strided:
        return field
    return _with_layout(field, next(other.layout for other in others if other._type == field._type))


def _with_layout(field: Field, layout: Any) -> Field:
    store, geometry = field._store, Tiles(field._type, layout)
    if isinstance(store, OnGpu):
        return Field(store.rearranged(0, geometry), field._options)
    return Field(Tiled(cast(Tiled, store)._flat, geometry), field._options)


def zeros_like(field: Field, background: bytes = b"") -> Field:
    """A dense field in new memory, with the same type and strides apart from the background."""
    (low, high), type = span(field), replace(field._type, background=background)
    memory, address = _zeros(max(high - low, type.dtype.itemsize), gpu := field._store.gpu)
    made = field_at(address + field._words[Word.DATA] - low, memory, type, dict(enumerate(field._words)), gpu=gpu)
    return made if type.is_strided else _with_layout(made, field.layout)


def exact_copies(fields: Sequence[Field]) -> list[Field]:
    """With the very types of the originals. Sparse ones that share a tree get one again."""
    sparse = iter(deepcopy([field for field in fields if field._type.sparse]))
    copies = [next(sparse) if x._type.sparse else zeros_like(x, x._type.background) for x in fields]
    for field, copy in zip(fields, copies, strict=True):
        if field._type.sparse:
            continue
        if gpu := field._store.gpu:
            low, high = span(field)
            gpu.copy(span(copy)[0], low, high - low)
        else:
            np.copyto(cast(Array, memory_of(copy)), cast(Array, memory_of(field)))
    return copies

"""Quick and unchecked ways for the library to make and to look at fields on a GPU."""

from functools import cache

import numpy as np

from plait.storage.dtypes import DType
from plait.storage.fields import Field
from plait.storage.fieldtype import Word
from plait.storage.geometry import strided
from plait.storage.gpu.driver import Gpu
from plait.storage.gpu.store import OnGpu, allocated
from plait.storage.options import Options, Shape
from plait.storage.store import Dense
from plait.storage.system import array_at


def empty(gpu: Gpu, shape: Shape, dtype: DType) -> Field:
    """A row-major field that holds anything."""
    return Field(allocated(gpu, strided(dtype, shape)), _plain(len(shape)))


def span(field: Field) -> tuple[int, int]:
    """A half-open range of addresses that holds every element of a dense field, on any device."""
    assert isinstance(field._store, Dense)
    low, high = field._store.geometry.span
    return field._words[Word.DATA] + low, field._words[Word.DATA] + high


def restrided(field: Field, offset: int, shape: Shape, strides: Shape, dtype: DType | None = None) -> Field:
    """A plain view of a GPU field's memory. The offset from `Word.DATA` and the strides count the view's elements."""
    store = field._store
    assert isinstance(store, OnGpu)
    dtype = store.dtype if dtype is None else dtype
    width = dtype.itemsize
    geometry = strided(dtype, shape, tuple([stride * width for stride in strides]))
    return Field(store.rearranged(offset * width, geometry), _plain(len(shape)))


def sent(field: Field, gpu: Gpu) -> Field:
    """A copy on a GPU of a dense field in the CPU's memory, with the same strides and so the same words."""
    store = field._store
    assert isinstance(store, Dense)
    low, high = store.geometry.span
    memory = gpu.allocate(high - low)
    gpu.upload(memory.address, array_at(field._words[Word.DATA] + low, store, np.dtype(np.uint8), (high - low,), (1,)))
    return Field(OnGpu(gpu, memory, memory.address - low, store.geometry), field._options)


@cache
def _plain(ndim: int) -> Options:
    return Options((0,) * ndim)

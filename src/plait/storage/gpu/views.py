"""Quick and unchecked ways for the library to make and to look at fields on a GPU."""

from functools import lru_cache
from typing import Any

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


class View:
    """Plain elements at an offset from a field's `Word.DATA`. All is worked out once, but the address."""

    def __init__(self, gpu: Gpu, dtype: DType, offset: int, shape: Shape, strides: Shape | None = None) -> None:
        """The offset and the strides, by default those of rows, count elements."""
        self._gpu, self._offset, self._options = gpu, offset * dtype.itemsize * all(shape), Options((0,) * len(shape))
        self._geometry = strided(dtype, shape, strides and tuple(stride * dtype.itemsize for stride in strides))
        self._type, self._words = self._geometry.describe(self._options, gpu.name)

    def of(self, field: Field) -> Field:
        """In the memory of a field on this GPU, whose elements are at least as large."""
        store: Any = field._store
        address = store.address + self._offset
        return self._field(OnGpu(self._gpu, store.owner, address, self._geometry, store.read_only, store.must_wait))

    def new(self) -> Field:
        """In new memory, which holds anything."""
        return self._field(allocated(self._gpu, self._geometry))

    def _field(self, store: OnGpu) -> Field:
        field = Field.__new__(Field)
        field._store, field._options, field._nodes = store, self._options, None
        field._type, field._words = self._type, (store.address, 0, *self._words)
        return field


view = lru_cache(maxsize=1024)(View)


def empty(gpu: Gpu, shape: Shape, dtype: DType) -> Field:
    """A row-major field that holds anything."""
    return view(gpu, dtype, 0, shape).new()


def restrided(field: Field, offset: int, shape: Shape, strides: Shape, dtype: DType | None = None) -> Field:
    """A plain view of a GPU field's memory. The offset from `Word.DATA` and the strides count the view's elements."""
    store = field._store
    return view(store.gpu, store.dtype if dtype is None else dtype, offset, shape, strides).of(field)


def sent(field: Field, gpu: Gpu) -> Field:
    """A copy on a GPU of a dense field in the CPU's memory, with the same strides and so the same words."""
    store = field._store
    assert isinstance(store, Dense)
    low, high = store.geometry.span
    memory = gpu.allocate(high - low)
    gpu.upload(memory.address, array_at(field._words[Word.DATA] + low, store, np.dtype(np.uint8), (high - low,), (1,)))
    return Field(OnGpu(gpu, memory, memory.address - low, store.geometry), field._options)

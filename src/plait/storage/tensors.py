"""A field over a tensor of PyTorch's, which needs two things that DLPack has no words for.

A tensor's memory can move while it is lent, as in `resize_`, `share_memory_`, `set_` and `tensor.data = other`. And
autograd relies on a version that every write to the tensor must raise.
"""

import sys
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from plait.storage.addressing import Positions
from plait.storage.dtypes import Array, as_dtype
from plait.storage.fields import Field
from plait.storage.fieldtype import Word
from plait.storage.geometry import strided
from plait.storage.gpu.store import OnGpu
from plait.storage.host import Strided, over
from plait.storage.interop import as_store, bytes_from, is_tensor
from plait.storage.options import Options, Shape
from plait.storage.store import Dense, Store
from plait.storage.system import address_of, array_at


class Anchor(NamedTuple):
    """A tensor, and where its memory was when it was last borrowed."""

    tensor: Any
    storage: Any
    """Holding this keeps the memory that the tensor leaves in `set_`, but not the memory that the storage leaves."""
    place: tuple[int, int, int]
    original: Dense
    """The tensor as it was wrapped. Only its device and geometry still count."""

    def has_moved(self) -> bool:
        return _place(self.tensor, self.storage) != self.place


def anchored(tensor: Any) -> Anchor:
    store, storage = as_store(tensor), tensor.untyped_storage()
    return Anchor(tensor, storage, _place(tensor, storage), store)


def _place(tensor: Any, storage: Any) -> tuple[int, int, int]:
    # An address alone proves nothing, since a smaller piece of memory can take the place of one that was freed.
    return tensor.data_ptr(), storage.data_ptr(), storage.nbytes()


class TensorField(Field):
    """Looks for the tensor's memory before each use.

    This is a class of its own so that other fields pay nothing for that, in Python or in the launcher.
    """

    __slots__ = ("_state",)

    def __init__(self, anchor: Anchor, plain: Field) -> None:
        self._state = anchor, plain
        self._options, self._nodes, self._type = plain._options, None, plain._type

    def _now(self) -> tuple[Anchor, Field]:
        """The anchor and a plain field, both of which hold until the tensor next moves."""
        anchor, plain = state = self._state
        if anchor.has_moved():
            state = self._state = _followed(anchor, plain)
        return state

    @property
    def _store(self) -> Store:  # type: ignore[override]
        return self._now()[1]._store

    @property
    def _words(self) -> tuple[int, ...]:  # type: ignore[override]
        return self._now()[1]._words

    def __getitem__(self, key: Any) -> Any:
        return self._now()[1][key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._now()[1][key] = value
        note_write(self)

    def fill(self, value: Any) -> None:
        self._now()[1].fill(value)
        note_write(self)

    def _set(self, at: Positions, values: Array) -> None:
        self._now()[1]._set(at, values)
        note_write(self)


def is_tensor_type(kind: type) -> bool:
    """Whether its instances are tensors, or fields over them."""
    return issubclass(kind, (TensorField, getattr(sys.modules.get("torch"), "Tensor", TensorField)))


def note_write(target: object) -> None:
    """Tell autograd of a write, if `target` is a tensor or a field over one."""
    tensor = target._state[0].tensor if isinstance(target, TensorField) else target
    if is_tensor(tensor):
        sys.modules["torch"].autograd.graph.increment_version(tensor)


def glance(tensor: Any) -> Field | None:
    """A field over an ordinary tensor of the CPU, many times sooner than through DLPack. None for any other tensor.

    The field does not keep the memory alive, so only the launcher may use it, which holds the tensor.
    """
    torch = sys.modules["torch"]
    is_tracked = tensor.requires_grad and torch.is_grad_enabled()
    if is_tracked or type(tensor) not in (torch.Tensor, torch.nn.Parameter) or not tensor.is_cpu or tensor.is_neg():
        return None
    if not (address := tensor.data_ptr()):
        return None
    field, reach = _unowned(address, tensor.dtype, tensor.shape, tensor.stride())
    return field if reach <= bytes_from(tensor) else None


@lru_cache(maxsize=1024)
def _unowned(address: int, torch_dtype: object, shape: Shape, steps: Shape) -> tuple[Field, int]:
    """The field at an address, and the bytes that it reaches from there."""
    dtype = as_dtype(str(torch_dtype).removeprefix("torch."))
    geometry = strided(dtype, tuple(shape), tuple(step * dtype.itemsize for step in steps))
    store = Strided(array_at(address, None, dtype, geometry.extents, geometry.strides), len(shape))
    return Field(store, Options((0,) * len(shape))), geometry.span[1]


def _followed(anchor: Anchor, plain: Field) -> tuple[Anchor, Field]:
    """The same cells in the tensor's new memory."""
    # A field that exists is outside autograd, whatever the grad mode is now.
    moved, store = anchored(anchor.tensor.detach()), plain._store
    assert isinstance(store, Dense)
    if not _holds(moved.original, anchor.original):
        raise ValueError(
            "the tensor behind this field has moved to memory of another shape, layout, dtype or device; "
            "wrap it again with plait.asfield(tensor)"
        )
    if all(store.extents):
        offset = plain._words[Word.DATA] - anchor.place[0]
        plain = Field(_inside(moved.original, offset, store), plain._options)
    return moved._replace(tensor=anchor.tensor, original=anchor.original), plain


def _holds(new: Any, old: Any) -> bool:
    """Whether every element of one strided store is in the other too, at the same offset."""
    if (new.gpu, new.dtype, new.ndim) != (old.gpu, old.dtype, old.ndim):
        return False
    axes = zip(new.extents, old.extents, new.geometry.strides, old.geometry.strides, strict=True)
    return all(extent >= needed and (stride == step or needed <= 1) for extent, needed, stride, step in axes)


def _inside(memory: Any, offset: int, like: Dense) -> Dense:
    """A store with the geometry of `like`, whose address is `offset` bytes after that of `memory`."""
    geometry = like.geometry
    if isinstance(memory, OnGpu):
        return memory.rearranged(offset, geometry)
    low, high = geometry.span
    start = address_of(memory.array) + offset + low
    return over(array_at(start, memory, np.dtype(np.uint8), (high - low,), (1,)), geometry)

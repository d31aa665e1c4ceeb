"""Lending a store's memory to other libraries, through DLPack.

NumPy makes every capsule, even one of a GPU's memory, which is then edited. So the deleter is C code that any thread
can call, also while an exception is pending and after Python has ended.
"""

import weakref
from typing import Any

import numpy as np

from plait.storage import dlpack
from plait.storage.addressing import whole
from plait.storage.dtypes import Array, is_bfloat16
from plait.storage.geometry import Strides, strided
from plait.storage.gpu.driver import LEGACY_STREAM, Gpu
from plait.storage.gpu.store import OnGpu, allocated, uploaded
from plait.storage.host import Strided
from plait.storage.store import Store
from plait.storage.system import address_of, array_at

_ELEMENT = np.zeros(1, np.uint64)
"""All that NumPy sees of a GPU's memory."""

_UNSHARED = "strides cannot describe this field's layout, so it cannot be shared"
_ASK_FOR_COPY = "ask for a copy, with to_numpy() or with copy=True in from_dlpack"


class _Lent:
    """Keeps a GPU's memory until it is dropped and then every stream is done, since a borrower may use any."""

    def __init__(self, gpu: Gpu, owner: object) -> None:
        # Held by the finaliser and not by this object, the owner outlives it even when both are in a cycle.
        weakref.finalize(self, lambda owner: gpu.drain(), owner).atexit = False


def device_of(store: Store) -> tuple[int, int]:
    """DLPack's name for the store's device."""
    return (dlpack.CPU, 0) if store.gpu is None else (dlpack.CUDA, store.gpu.number)


def shared_view(store: Store) -> Array:
    """The store's memory as an array, or a BufferError."""
    if store.gpu is not None:
        raise BufferError(f"this field is on {store.gpu.name}, so the CPU cannot share its memory; {_ASK_FOR_COPY}")
    if (view := store.view()) is None:
        raise BufferError(f"{_UNSHARED}; {_ASK_FOR_COPY}")
    return view


def export(store: Store, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    """The capsule that `__dlpack__` gives for these arguments.

    It holds a copy only if `copy` is true. DLPack allows one by default, marked read-only, but PyTorch ignores that
    mark, and its writes would never reach the field.
    """
    if copy and store.gpu and not isinstance(store, OnGpu):  # a tree
        store = uploaded(Strided(store.read(whole(store.extents)), store.ndim), store.gpu)
    if isinstance(store, OnGpu):
        device = device_of(store) if dl_device is None else tuple(dl_device)
        if device == device_of(store):
            return _export_from_gpu(store, stream, max_version, bool(copy))
        if device != (dlpack.CPU, 0):
            raise BufferError(
                f"cannot export a field on {store.gpu.name} to the DLPack device {device}; use to() first"
            )
        stream = None
    array = store.read(whole(store.extents)) if copy else shared_view(store)
    return _capsule(array, bool(copy), stream=stream, max_version=max_version, dl_device=dl_device)


def _export_from_gpu(store: OnGpu, stream: Any, max_version: Any, is_copy: bool) -> Any:
    if stream is not None and (type(stream) is not int or not -1 <= stream < 2**64):
        raise ValueError(f"{stream!r} is no CUDA stream; give its handle as an integer, None for the default, or -1")
    if is_copy:
        store = _row_major_copy(store)
    geometry, gpu = store.geometry, store.gpu
    if not isinstance(geometry, Strides):
        raise BufferError(f"{_UNSHARED}; {_ASK_FOR_COPY}")
    if not isinstance(store.owner, _Lent):
        store.owner = _Lent(gpu, store.owner)
    carrier = array_at(
        address_of(_ELEMENT), store.owner, store.dtype, store.extents, (0,) * len(store.extents), store.read_only
    )
    capsule = _capsule(carrier, is_copy, max_version=max_version)
    tensor, _ = dlpack.opened(capsule)
    tensor.data, tensor.byte_offset = store.address, 0
    tensor.device_type, tensor.device_id = device_of(store)
    # NumPy may leave out the strides of a contiguous array, which the carrier is only with one element or none.
    for axis, stride in enumerate(geometry.strides if tensor.strides else ()):
        tensor.strides[axis] = stride // store.dtype.itemsize
    if stream not in (None, LEGACY_STREAM):
        store.must_wait = True
        if stream != -1:
            gpu.order(LEGACY_STREAM, stream)
    return capsule


def _row_major_copy(store: OnGpu) -> OnGpu:
    twin = allocated(store.gpu, strided(store.dtype, store.extents))
    twin.assign(whole(store.extents), store)
    return twin


def _capsule(array: Array, is_copy: bool, **options: Any) -> Any:
    options = {name: value for name, value in options.items() if value is not None}
    capsule = (array.view(np.uint16) if is_bfloat16(array.dtype) else array).__dlpack__(**options)
    tensor, versioned = dlpack.opened(capsule)
    if is_bfloat16(array.dtype):
        tensor.code = dlpack.BFLOAT
    if versioned and is_copy:
        versioned.flags |= dlpack.IS_COPIED
    return capsule

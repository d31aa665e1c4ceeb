"""Sharing memory with other libraries, through the buffer protocol and DLPack.

DLPack capsules are read here and not by NumPy, which has no bfloat16 and makes those of older libraries read-only.
"""

import ctypes
from typing import Any

import numpy as np

from plait.storage.dtypes import Array, DType, as_dtype, is_bfloat16

CPU_DEVICE = (1, 0)

_HOST_DEVICES = (1, 3)
"""DLPack's numbers for ordinary and for pinned host memory."""

_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BFLOAT, _BOOL = 4, 6
_READ_ONLY = 1


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Borrowed:
    """Shows NumPy a capsule's memory. The capsule is never marked as used, so dropping it releases the tensor."""

    def __init__(self, capsule: object, interface: dict[str, Any]) -> None:
        self._capsule = capsule
        self.__array_interface__ = interface


def as_array(source: Any) -> Array:
    """A new plain ndarray over the memory of `source`."""
    if isinstance(source, np.ma.MaskedArray):
        raise TypeError("a field cannot keep an array's mask; pass array.data or array.filled()")
    if isinstance(source, np.ndarray):
        return source.view(np.ndarray)
    try:
        buffer = memoryview(source)
    except (TypeError, ValueError, BufferError):
        pass
    else:
        return np.asarray(buffer)
    if hasattr(source, "__dlpack__"):
        return _from_dlpack(source)
    if hasattr(source, "__array_interface__"):
        return np.asarray(source).view(np.ndarray)
    raise TypeError(
        f"cannot use a {type(source).__name__} as a field, as it offers neither the buffer protocol nor DLPack; "
        "convert it with np.array(...)"
    )


def to_dlpack(array: Array, **options: Any) -> Any:
    """The array's DLPack capsule."""
    options = {name: value for name, value in options.items() if value is not None}
    if not is_bfloat16(array.dtype):
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _open(capsule)[0].code = _BFLOAT
    return capsule


def _from_dlpack(source: Any) -> Array:
    if hasattr(source, "__dlpack_device__"):
        _check_on_host(source, source.__dlpack_device__()[0])
    # DLPack has no way to say that a tensor's sign is yet to be flipped.
    if hasattr(source, "resolve_neg") and source.is_neg():
        raise ValueError("this tensor is a negated view of its memory; pass tensor.resolve_neg()")
    try:
        capsule = source.__dlpack__(max_version=(1, 0))
    except TypeError:
        capsule = source.__dlpack__()
    tensor, read_only = _open(capsule)
    _check_on_host(source, tensor.device_type)
    dtype, shape = _dtype_of(tensor), tuple(tensor.shape[: tensor.ndim])
    if not all(shape):
        return np.empty(shape, dtype)
    interface = {
        "version": 3,
        "data": (tensor.data + tensor.byte_offset, read_only),
        "typestr": np.dtype(f"u{dtype.itemsize}").str,
        "shape": shape,
        "strides": tuple(n * dtype.itemsize for n in tensor.strides[: tensor.ndim]) if tensor.strides else None,
    }
    return np.asarray(_Borrowed(capsule, interface)).view(dtype)


def _open(capsule: object) -> tuple[_Tensor, bool]:
    """The tensor in a capsule, and whether it is read-only."""
    if _is_named(capsule, b"dltensor"):
        return _Tensor.from_address(_pointer(capsule, b"dltensor")), False
    if _is_named(capsule, b"dltensor_versioned"):
        versioned = _VersionedTensor.from_address(_pointer(capsule, b"dltensor_versioned"))
        if versioned.major == 1:
            return versioned.tensor, bool(versioned.flags & _READ_ONLY)
    raise BufferError(
        "__dlpack__ gave no unused DLPack capsule of version 0 or 1; convert the array with np.array(...)"
    )


def _check_on_host(source: object, device_type: int) -> None:
    if device_type not in _HOST_DEVICES:
        raise ValueError(f"this {type(source).__name__} is not in the CPU's memory; move it there first")


def _dtype_of(tensor: _Tensor) -> DType:
    if tensor.lanes == 1 and (tensor.code, tensor.bits) == (_BOOL, 8):
        return as_dtype(bool)
    lanes = "" if tensor.lanes == 1 else f"x{tensor.lanes}"
    return as_dtype(f"{_KINDS.get(tensor.code, f'dlpack{tensor.code}_')}{tensor.bits}{lanes}")

"""A small library of GPU tensors that lends and borrows through DLPack, written from `dlpack.h`."""

import ctypes
import struct

import numpy as np

from plait.storage import find_gpu

_TENSOR = struct.Struct("PiiiBBHPPQ")
_HEADER = struct.Struct("IIPPQ")
_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "b": 6}
_VERSIONED, _LEGACY, _TABLE = b"dltensor_versioned", b"dltensor", b"dlpack_exchange_api"
_USED = {name: b"used_" + name for name in (_VERSIONED, _LEGACY)}


def _python(name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_Out = ctypes.POINTER(ctypes.c_void_p)
_new = _python("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
_name = _python("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
_rename = _python("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)
_pointer = _python("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
_loans = {}
"""For the address of each tensor that is lent, its owner and its structures."""


def _address(function):
    return ctypes.cast(function, ctypes.c_void_p).value


@_Deleter
def _delete(address):
    _loans.pop(address)[0].loans -= 1


class Tensor:
    """A copy on a GPU of the array `base`, of which `view` is seen."""

    def __init__(self, base, view=None, *, device="cuda", device_type=2, read_only=False, shift=0):
        self.gpu, self.base, self.view = find_gpu(device), base, base if view is None else view
        self.memory = self.gpu.allocate(base.nbytes)
        self.gpu.upload(self.memory.address, base)
        self.offset = self.view.ctypes.data - base.ctypes.data + shift
        self.strides = [stride // base.itemsize for stride in self.view.strides]
        self.device_type, self.read_only, self.streams, self.loans = device_type, read_only, [], 0

    def get(self):
        """What `base` holds on the GPU now."""
        self.gpu.download(values := np.empty_like(self.base), self.memory.address)
        return values

    def __dlpack_device__(self):
        return self.device_type, self.gpu.number

    def __dlpack__(self, *, stream=None, max_version=None):
        self.streams.append(stream)
        return _new(self.lend(max_version is not None), _LEGACY if max_version is None else _VERSIONED, None)

    def lend(self, is_versioned):
        view, shape, strides = self.view, np.int64(self.view.shape), np.int64(self.strides)
        tensor = _TENSOR.pack(
            *(self.memory.address if view.size else 0, self.device_type, self.gpu.number, view.ndim),
            *(_CODES[view.dtype.kind], 8 * view.itemsize, 1, shape.ctypes.data),
            *(0 if view.flags.c_contiguous else strides.ctypes.data, self.offset),
        )
        header, trailer = _HEADER.pack(1, 0, 0, _address(_delete), self.read_only), struct.pack("PP", 0, 0)
        whole = np.frombuffer(header + tensor if is_versioned else tensor + trailer, np.uint64).copy()
        _loans[whole.ctypes.data] = self, whole, shape, strides
        self.loans += 1
        return whole.ctypes.data


class OldTensor(Tensor):
    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.py_object, _Out)
def _lend(tensor, out):
    out[0] = tensor.lend(True)
    return 0


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.c_int32, _Out)
def _current_stream(device_type, device_id, out):
    out[0] = QuickTensor.stream
    return 0


_FIRST = np.uint64([1, 0, 0, _address(_lend), 0, 0, _address(_current_stream)])
_FUTURE = np.uint64([2, _FIRST.ctypes.data, 0, 0, 0, 0, 0])
_FUTURE_ALONE = np.uint64([2, 0, 1, 1, 1, 1, 1])


class QuickTensor(Tensor):
    """Has a table of C functions of an unknown version, behind which is one of version 1."""

    __dlpack_c_exchange_api__ = _new(_FUTURE.ctypes.data, _TABLE, None)
    stream = 0


class FutureTensor(Tensor):
    __dlpack_c_exchange_api__ = _new(_FUTURE_ALONE.ctypes.data, _TABLE, None)


class Borrowed:
    """Takes the tensor out of a capsule, as a consumer does."""

    def __init__(self, capsule):
        self._address = at = _pointer(capsule, name := _name(capsule))
        _rename(capsule, _USED[name])
        if name == _VERSIONED:
            self.version, _, _, self._deleter, self.flags = _HEADER.unpack(ctypes.string_at(at, _HEADER.size))
            at += _HEADER.size
        else:
            self.version, self.flags, self._deleter = 0, 0, ctypes.c_void_p.from_address(at + _TENSOR.size + 8).value
        data, kind, number, ndim, *dtype, shape, strides, offset = _TENSOR.unpack(ctypes.string_at(at, _TENSOR.size))
        self.address, self.device, self.dtype = data + offset, (kind, number), tuple(dtype)
        self.shape = struct.unpack(f"{ndim}q", ctypes.string_at(shape, 8 * ndim))
        self.strides = struct.unpack(f"{ndim}q", ctypes.string_at(strides, 8 * ndim)) if strides else None

    def release(self):
        """Call the deleter, without the interpreter's lock."""
        _Deleter(self._deleter)(self._address)

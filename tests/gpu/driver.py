"""A stand-in for `cuda.bindings.driver`, whose device memory is host memory and whose kernels run in an emulator.

The types and constants are the real ones. What the real driver answers with a status gets that status. What it leaves
undefined, such as a copy from freed memory, raises `Misuse`.
"""

import contextlib
import ctypes
import functools
import itertools
import operator
import threading
from collections import deque
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest

from plait.storage.gpu import driver as plait_driver
from tests.gpu.ptx import Module
from tests.gpu.ptx.memory import lazy_zeros

NEW, FREED = 0xCD, 0xDD
"""The bytes that memory holds when it is allocated, and after it is freed."""

_DEFAULT_STREAMS = (0, 1)
_MARKED = 1 << 18
"""How many bytes at the start of managed memory get `NEW` and `FREED`. The rest is left untouched."""


class Misuse(AssertionError):
    """The real driver might have crashed, or silently done harm."""


class _Refusal(Exception):
    """The name of a status, without its prefix."""


@dataclass
class Block:
    """An allocation. `device` is None for pinned and managed memory, which the CPU and every GPU reach."""

    bytes: np.ndarray
    device: int | None
    is_managed: bool = False


def _entry(results=0, *, needs_context=True):
    """Make a method an entry point, which is recorded, and which gives a status and then its results."""

    def wrap(method):
        @functools.wraps(method)
        def entry(self, *arguments):
            with self._lock:
                self.calls.append((method.__name__, *arguments))
                try:
                    _require(self._is_started or method.__name__ in ("cuInit", "cuGetErrorString"), "NOT_INITIALIZED")
                    _require(self.context or not needs_context, "INVALID_CONTEXT")
                    if self.failures.get(method.__name__):
                        raise _Refusal(self.failures[method.__name__].pop(0))
                    value = method(self, *arguments)
                except _Refusal as refusal:
                    return (getattr(self.CUresult, f"CUDA_ERROR_{refusal}"), *[None] * results)
                return (self.CUresult.CUDA_SUCCESS, *([value] if results == 1 else value or ()))

        entry.results = results
        return entry

    return wrap


def _require(condition, status="INVALID_VALUE"):
    if not condition:
        raise _Refusal(status)


def _aligned(room, size):
    """A part that starts at a multiple of 256, with a gap on each side."""
    return room[256 - room.ctypes.data % 256 :][:size]


class Driver:
    """A machine with `count` GPUs of `memory` bytes each.

    Work is done at once, but counts as in flight until someone waits for it. `calls` holds the latest calls, each as
    a name and its arguments, and `failures[name]` the statuses that the next calls of that name are to give.
    """

    def __init__(self, count=2, memory=1 << 31, architecture=90, processors=4, pools=True, pages_on_demand=True):
        self._real = pytest.importorskip("cuda.bindings.driver", reason="the cuda extra is not installed")
        self.count, self.memory = count, memory
        self.calls, self.failures = deque(maxlen=10_000), {}
        self.blocks, self.modules, self.events, self.busy = {}, {}, {}, set()
        self._attributes = {
            "COMPUTE_CAPABILITY_MAJOR": architecture // 10,
            "COMPUTE_CAPABILITY_MINOR": architecture % 10,
            "MULTIPROCESSOR_COUNT": processors,
            "CONCURRENT_MANAGED_ACCESS": int(pages_on_demand),
        }
        self._functions, self._pools, self._freed = {}, {}, deque(maxlen=16)
        self._handles, self._thread, self._lock = itertools.count(0x1000), threading.local(), threading.RLock()
        self._is_started, self._has_pools = False, pools

    def __getattr__(self, name):
        if name.startswith("CU") or name == "cuuint64_t":
            return getattr(self._real, name)
        raise AttributeError(f"the stand-in for the driver has no {name}")

    @property
    def context(self):
        """This thread's current context: the number of its GPU plus 1, or 0."""
        return getattr(self._thread, "context", 0)

    def called(self, *names):
        """The latest calls that have one of these names."""
        return [call for call in list(self.calls) if call[0] in names]

    def used(self, device=0):
        return sum(block.bytes.size for block in list(self.blocks.values()) if block.device == device)

    # Devices and contexts

    @_entry(needs_context=False)
    def cuInit(self, Flags):
        _require(Flags == 0)
        _require(self.count, "NO_DEVICE")
        self._is_started = True

    @_entry(1, needs_context=False)
    def cuGetErrorString(self, error):
        return error.name.removeprefix("CUDA_ERROR_").replace("_", " ").lower().encode()

    @_entry(1, needs_context=False)
    def cuDeviceGetCount(self):
        return self.count

    @_entry(1, needs_context=False)
    def cuDeviceGet(self, ordinal):
        _require(0 <= ordinal < self.count, "INVALID_DEVICE")
        return self.CUdevice(ordinal)

    @_entry(1, needs_context=False)
    def cuDeviceGetName(self, length, dev):
        return b"Emulated GPU\0".ljust(operator.index(length))

    @_entry(1, needs_context=False)
    def cuDeviceTotalMem(self, dev):
        return self.memory

    @_entry(1, needs_context=False)
    def cuDeviceGetAttribute(self, attrib, dev):
        return self._attributes[attrib.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    @_entry(1, needs_context=False)
    def cuDevicePrimaryCtxRetain(self, dev):
        return self.CUcontext(int(dev) + 1)

    @_entry(1, needs_context=False)
    def cuCtxGetCurrent(self):
        return self.CUcontext(self.context)

    @_entry(needs_context=False)
    def cuCtxSetCurrent(self, ctx):
        _require(0 <= int(ctx) <= self.count, "INVALID_CONTEXT")
        self._thread.context = int(ctx)

    @_entry()
    def cuCtxSynchronize(self):
        self.busy.discard(self.context)

    # Memory

    @_entry(1)
    def cuMemPoolCreate(self, poolProps):
        _require(poolProps.allocType == self.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED)
        _require(poolProps.location.type == self.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE)
        _require(self._has_pools, "NOT_SUPPORTED")
        self._pools[handle := next(self._handles)] = poolProps.location.id
        return self.CUmemoryPool(handle)

    @_entry()
    def cuMemPoolSetAttribute(self, pool, attr, value):
        _require(int(pool) in self._pools and attr == self.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        _require(isinstance(value, self.cuuint64_t))

    @_entry()
    def cuMemPoolTrimTo(self, pool, minBytesToKeep):
        _require(int(pool) in self._pools and minBytesToKeep >= 0)

    @_entry(2)
    def cuMemGetInfo(self):
        return self.memory - self.used(self.context - 1), self.memory

    @_entry(1)
    def cuMemAllocFromPoolAsync(self, bytesize, pool, hStream):
        self._check_stream(hStream)
        return self.CUdeviceptr(self._allocate(bytesize, self._pools[int(pool)]))

    @_entry(1)
    def cuMemAlloc(self, bytesize):
        return self.CUdeviceptr(self._allocate(bytesize, self.context - 1))

    @_entry(1)
    def cuMemAllocManaged(self, bytesize, flags):
        _require(operator.index(bytesize) > 0 and flags == self.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL)
        try:
            room = lazy_zeros(bytesize + 512)
        except (OSError, OverflowError, MemoryError):
            raise _Refusal("OUT_OF_MEMORY") from None
        block = Block(_aligned(room, bytesize), None, is_managed=True)
        block.bytes[:_MARKED] = NEW
        self.blocks[block.bytes.ctypes.data] = block
        return self.CUdeviceptr(block.bytes.ctypes.data)

    @_entry(1)
    def cuMemHostAlloc(self, bytesize, Flags):
        _require(Flags & self.CU_MEMHOSTALLOC_DEVICEMAP)
        return self._allocate(bytesize, None)

    @_entry()
    def cuMemFreeAsync(self, dptr, hStream):
        self._check_stream(hStream)
        self._free(dptr, self.context - 1)

    @_entry()
    def cuMemFree(self, dptr):
        if dptr in self.blocks and self.blocks[dptr].is_managed:
            self._check_idle("managed memory was freed")
            self._freed.append(block := self.blocks.pop(dptr))
            block.bytes[:_MARKED] = FREED
        else:
            self._free(dptr, self.context - 1)

    @_entry()
    def cuMemFreeHost(self, p):
        self._check_idle("pinned memory was freed")
        self._free(p, None)

    @_entry()
    def cuMemcpyHtoDAsync(self, dstDevice, srcHost, ByteCount, hStream):
        self._enqueue(hStream)
        ctypes.memmove(self._on_device(dstDevice, ByteCount), self._on_host(srcHost), ByteCount)

    @_entry()
    def cuMemcpyDtoHAsync(self, dstHost, srcDevice, ByteCount, hStream):
        self._enqueue(hStream)
        ctypes.memmove(self._on_host(dstHost), self._on_device(srcDevice, ByteCount), ByteCount)

    @_entry()
    def cuMemcpyDtoDAsync(self, dstDevice, srcDevice, ByteCount, hStream):
        self._enqueue(hStream)
        if abs(dstDevice - srcDevice) < ByteCount:
            raise Misuse("the ranges of a copy overlap")
        ctypes.memmove(self._on_device(dstDevice, ByteCount), self._on_device(srcDevice, ByteCount), ByteCount)

    @_entry()
    def cuMemsetD8Async(self, dstDevice, uc, N, hStream):
        self._enqueue(hStream)
        ctypes.memset(self._on_device(dstDevice, N), uc, N)

    # Streams and events

    @_entry()
    def cuStreamSynchronize(self, hStream):
        if int(hStream) in _DEFAULT_STREAMS:
            self.busy.discard(self.context)

    @_entry()
    def cuStreamQuery(self, hStream):
        """Work is done by the second time that anyone asks."""
        was_busy = self.context in self.busy
        self.busy.discard(self.context)
        _require(not was_busy, "NOT_READY")

    @_entry(1)
    def cuEventCreate(self, Flags):
        self.events[handle := next(self._handles)] = None
        return self.CUevent(handle)

    @_entry()
    def cuEventRecord(self, hEvent, hStream):
        _require(int(hEvent) in self.events, "INVALID_HANDLE")
        self.events[int(hEvent)] = int(hStream)

    @_entry()
    def cuStreamWaitEvent(self, hStream, hEvent, Flags):
        _require(int(hEvent) in self.events, "INVALID_HANDLE")
        if self.events[int(hEvent)] is None:
            raise Misuse("a stream waits for an event that was never recorded")

    @_entry()
    def cuEventDestroy(self, hEvent):
        _require(self.events.pop(int(hEvent), False) is not False, "INVALID_HANDLE")

    # Kernels

    @_entry(1)
    def cuModuleLoadDataEx(self, image, numOptions, options, optionValues):
        _require(numOptions == len(options) == len(optionValues))
        if not image.endswith(b"\0"):
            raise Misuse("PTX must end in a zero byte")
        try:
            module = Module(image[:-1].decode())
        except Exception as error:
            given = {option.name: value for option, value in zip(options, optionValues, strict=True)}
            message = f"ptxas, emulated: {error!r}".encode()[: given["CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES"] - 1] + b"\0"
            given["CU_JIT_ERROR_LOG_BUFFER"][: len(message)] = message
            raise _Refusal("INVALID_PTX") from None
        self.modules[handle := next(self._handles)] = module, self.context
        return self.CUmodule(handle)

    @_entry(1)
    def cuModuleGetFunction(self, hmod, name):
        _require(name.decode() in self.modules[int(hmod)][0].entries, "NOT_FOUND")
        self._functions[handle := next(self._handles)] = int(hmod), name.decode()
        return self.CUfunction(handle)

    @_entry()
    def cuModuleUnload(self, hmod):
        self._check_idle("a module was unloaded")
        del self.modules[int(hmod)]

    @_entry()
    def cuLaunchKernel(
        self, f, gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes, hStream, kernelParams,
        extra,
    ):  # fmt: skip
        handle, name = self._functions[int(f)]
        if handle not in self.modules:
            raise Misuse(f"{name} was launched after its module was unloaded")
        module, context = self.modules[handle]
        _require(context == self.context, "INVALID_HANDLE")
        _require(1 <= operator.index(gridDimX) < 2**31 and 1 <= operator.index(blockDimX) <= 1024)
        _require((gridDimY, gridDimZ, blockDimY, blockDimZ, sharedMemBytes, extra) == (1, 1, 1, 1, 0, 0))
        if not isinstance(kernelParams, int):
            raise Misuse(f"the address of the parameters is a {type(kernelParams).__name__}")
        sizes = module.parameter_sizes(name)
        _require(sum(sizes) <= 32764)
        pointers = (ctypes.c_void_p * len(sizes)).from_address(kernelParams) if sizes else ()
        parameters = [ctypes.string_at(pointer, size) for pointer, size in zip(pointers, sizes, strict=True)]
        self._enqueue(hStream)
        # The blocks are held, since the collector may free one in mid-launch, which is in order after this launch.
        reach = {at: block for at, block in self.blocks.copy().items() if block.device in (None, context - 1)}
        module.launch(name, gridDimX, blockDimX, parameters, [(at, block.bytes.size) for at, block in reach.items()])

    def _check_stream(self, stream):
        if int(stream) not in _DEFAULT_STREAMS:
            raise Misuse(f"work was put on the stream {int(stream):#x}")

    def _enqueue(self, stream):
        self._check_stream(stream)
        self.busy.add(self.context)

    def _check_idle(self, what):
        if self.context in self.busy:
            raise Misuse(f"{what} while work was in flight")

    def _allocate(self, size, device):
        _require(operator.index(size) > 0)
        _require(device is None or self.used(device) + size <= self.memory, "OUT_OF_MEMORY")
        block = Block(_aligned(np.full(size + 512, NEW, np.uint8), size), device)
        self.blocks[address := block.bytes.ctypes.data] = block
        return address

    def _free(self, address, device):
        if address not in self.blocks or self.blocks[address].device != device or self.blocks[address].is_managed:
            raise Misuse(f"{address:#x} is no allocation of this kind and context, or was freed before")
        block = self.blocks.pop(address)
        block.bytes[:] = FREED
        # Its addresses stay out of use for a while, so that a use after the free is seen.
        if block.bytes.size <= 1 << 22:
            self._freed.append(block)

    def _holder(self, address, size):
        inside = (b for at, b in self.blocks.copy().items() if at <= address <= at + b.bytes.size - size)
        return next(inside, None)

    def _on_device(self, address, size):
        block = self._holder(address, size) if type(address) is int else None
        if block is None or block.device not in (None, self.context - 1):
            raise Misuse(f"the {size} bytes at {address!r} are in no live allocation of this GPU")
        return address

    def _on_host(self, address):
        if (block := self._holder(address, 1)) and block.device is not None:
            raise Misuse(f"{address:#x} is given as the CPU's memory, but is a GPU's")
        return address


@functools.cache
def _usual():
    return Driver(), {}


@contextlib.contextmanager
def emulated(**machine):
    """Replace the driver, and give the stand-in.

    Without options this is the same machine with the same `Gpu` objects each time, so that what a kernel has loaded
    stays valid from test to test. With any of `Driver`'s options it is a new one.
    """
    stand_in, gpus = (Driver(**machine), {}) if machine else _usual()
    stand_in.calls.clear()
    stand_in.failures.clear()
    with mock.patch.multiple(plait_driver, _bindings=lambda: stand_in, _gpus=gpus):
        yield stand_in


@functools.cache
def why_no_hardware():
    """The reason that there is no real GPU to test on, or None."""
    try:
        plait_driver.find_gpu("cuda")
    except ValueError as error:
        return str(error)
    return None

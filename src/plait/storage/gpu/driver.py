"""The CUDA driver. No other file imports `cuda.bindings`, and this one does so only when a GPU is asked for.

All work goes on the legacy default stream of a GPU's primary context, which PyTorch and CuPy use too. They take their
current device from the thread's current context, so a call that has to change the context puts it back.
"""

import ctypes
import gc
import importlib
import re
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from plait.storage.dtypes import Array
from plait.storage.system import after_fork, array_at

LEGACY_STREAM = 1
"""The handle of the legacy default stream, for the driver and for DLPack."""

_OUT_OF_MEMORY, _NOT_READY = 2, 600
_SMALLEST = 16
"""The bytes behind an empty allocation, since compiled code may read the first element of an empty field."""

_FORKED = (
    "this process was forked after its parent had started CUDA, which does not survive a fork; "
    "start processes with multiprocessing's 'spawn' method"
)

_gpus: dict[int, "Gpu"] = {}
_lock = threading.RLock()


def as_device(name: object) -> "Gpu | None":
    """The GPU of this name for a field to live on, or None for the CPU."""
    return None if str(name) == "cpu" else find_gpu(name)


def find_gpu(name: object) -> "Gpu":
    """The GPU called "cuda" or "cuda:N", by a string or by a `torch.device`."""
    if not (match := re.fullmatch(r"cuda(?::([0-9]+))?", str(name))):
        raise ValueError(f"the device {name!r} is not available; fields live on 'cpu', 'cuda' or 'cuda:N'")
    return gpu_number(int(match[1] or 0))


def gpu_number(number: int) -> "Gpu":
    """The GPU that the driver counts as `number`."""
    if (gpu := _gpus.get(number)) is None:
        with _lock:
            if any(other.is_lost for other in _gpus.values()):
                raise RuntimeError(_FORKED)
            gpu = _gpus[number] = _gpus.get(number) or Gpu(number)
    if gpu.is_lost:
        raise RuntimeError(_FORKED)
    return gpu


class Gpu:
    """One GPU. `model` is its product name, `architecture` such as 90 for sm_90, and `processors` its count of SMs.

    Any thread may call any method. Only `launch` needs `enter` first.
    """

    def __init__(self, number: int) -> None:
        self.number = number
        self.name = f"cuda:{number}" if number else "cuda"
        self.is_lost = False
        """True in the child of a fork, which must not call the driver."""
        self._cuda = cuda = _start(self.name, number)
        device = self._checked(cuda.cuDeviceGet(number))
        self.model: str = self._checked(cuda.cuDeviceGetName(256, device)).partition(b"\0")[0].decode()
        self.memory: int = self._checked(cuda.cuDeviceTotalMem(device))
        attributes = cuda.CUdevice_attribute
        major, minor, processors, pages_on_demand = (
            int(self._checked(cuda.cuDeviceGetAttribute(attribute, device)))
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                attributes.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
                attributes.CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
            )
        )
        self.architecture, self.processors = 10 * major + minor, processors
        self.pages_on_demand = bool(pages_on_demand)
        """Whether a page of managed memory costs nothing until it is touched, and the CPU may touch it at any time."""
        self._context = self._checked(cuda.cuDevicePrimaryCtxRetain(device))
        self._context_address = int(self._context)
        self._stream = cuda.CUstream(LEGACY_STREAM)
        self._pool = self._new_pool()

    def enter(self) -> None:
        """Get this thread ready for `launch`: give it the context, unless that would change its current device."""
        if self.is_lost:
            raise RuntimeError(_FORKED)
        if not self.number and not int(self._checked(self._cuda.cuCtxGetCurrent())):
            self._checked(self._cuda.cuCtxSetCurrent(self._context))

    def launch(self, function: Any, blocks: int, threads: int, parameters: int) -> None:
        """Start a kernel, after `enter`. `parameters` is the address of an array of pointers to its parameters."""
        if self._cuda.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, self._stream, parameters, 0)[0]:
            # The driver refuses a function of a context that is not current.
            self._call(self._cuda.cuLaunchKernel, function, blocks, 1, 1, threads, 1, 1, 0, self._stream, parameters, 0)

    def load(self, ptx: str) -> "Module":
        """Have the driver compile PTX."""
        cuda, log = self._cuda, bytearray(1 << 14)
        options = [cuda.CUjit_option.CU_JIT_ERROR_LOG_BUFFER, cuda.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        text = ptx.encode() + b"\0"
        status, handle = self._with_room("a kernel", cuda.cuModuleLoadDataEx, text, 2, options, [log, len(log)])
        if status:
            details = log.partition(b"\0")[0].decode(errors="replace")
            raise RuntimeError(f"the driver of {self.name} cannot load a kernel: {_explained(cuda, status)}\n{details}")
        return Module(self, handle)

    def allocate(self, nbytes: int) -> "Allocation":
        """Device memory that is aligned to 256 bytes and holds anything."""
        size = _padded(nbytes)
        if size > self.memory:
            raise self._no_room(size)
        if self._pool is None:
            result = self._with_room(size, self._cuda.cuMemAlloc, size)
        else:
            result = self._with_room(size, self._cuda.cuMemAllocFromPoolAsync, size, self._pool, self._stream)
        return Allocation(self, int(self._checked(result)), nbytes)

    def managed(self, nbytes: int) -> "Managed":
        """Memory that the GPU and the CPU reach at one address. It is aligned to 256 bytes and holds anything.

        With `pages_on_demand`, it may be larger than the memory of both.
        """
        size, flags = _padded(nbytes), int(self._cuda.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL)
        if size > sys.maxsize:
            raise self._no_room(size)
        result = self._with_room(size, self._cuda.cuMemAllocManaged, size, flags)
        return Managed(self, int(self._checked(result)), nbytes)

    def pinned(self, nbytes: int) -> "Pinned":
        """Zero bytes of the CPU's memory that the GPU reaches at the same address."""
        flags = self._cuda.CU_MEMHOSTALLOC_PORTABLE | self._cuda.CU_MEMHOSTALLOC_DEVICEMAP
        return Pinned(self, int(self._call(self._cuda.cuMemHostAlloc, nbytes or _SMALLEST, flags)), nbytes)

    def upload(self, address: int, array: Array) -> None:
        """Copy an array's elements, in row-major order, to the GPU. This waits for all work in flight."""
        if array.size:
            array = np.ascontiguousarray(array)
            self._call(self._cuda.cuMemcpyHtoDAsync, address, array.ctypes.data, array.nbytes, self._stream)
            self.synchronize()

    def download(self, array: Array, address: int) -> None:
        """Fill a row-major array from the GPU, once all work in flight is done."""
        assert array.flags.c_contiguous and array.flags.writeable
        if array.size:
            self._call(self._cuda.cuMemcpyDtoHAsync, array.ctypes.data, address, array.nbytes, self._stream)
            self.synchronize()

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        """Start a copy between two ranges of this GPU's memory that do not overlap."""
        if nbytes:
            self._call(self._cuda.cuMemcpyDtoDAsync, destination, source, nbytes, self._stream)

    def zero(self, address: int, nbytes: int) -> None:
        """Start to zero a range."""
        if nbytes:
            self._call(self._cuda.cuMemsetD8Async, address, 0, nbytes, self._stream)

    def synchronize(self) -> None:
        """Wait for the work in flight."""
        self._call(self._cuda.cuStreamSynchronize, self._stream)

    def is_idle(self) -> bool:
        """Whether no work is in flight."""
        result = self._try(self._cuda.cuStreamQuery, self._stream)
        if result[0] != _NOT_READY:
            self._checked(result)
        return not result[0]

    def order(self, first: int, then: int) -> None:
        """Have the stream `then` wait for what the stream `first` holds now."""
        cuda = self._cuda
        event = self._call(cuda.cuEventCreate, int(cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        try:
            self._call(cuda.cuEventRecord, event, cuda.CUstream(first))
            self._call(cuda.cuStreamWaitEvent, cuda.CUstream(then), event, 0)
        finally:
            self._try(cuda.cuEventDestroy, event)

    def drain(self) -> None:
        """Wait for the streams of every library, before memory that they may use is released. This never fails."""
        self._release(self._cuda.cuCtxSynchronize)

    def __repr__(self) -> str:
        return f"<{self.name}: {self.model}>"

    def _new_pool(self) -> Any:
        """A pool of our own, since the default one gives its memory back each time that anyone waits for the GPU.

        None where the driver makes no pools, as on some virtual GPUs.
        """
        cuda = self._cuda
        properties = cuda.CUmemPoolProps()
        properties.allocType = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.number
        status, pool = self._try(cuda.cuMemPoolCreate, properties)
        if status:
            return None
        kept = cuda.cuuint64_t(self.memory // 4)
        self._call(cuda.cuMemPoolSetAttribute, pool, cuda.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, kept)
        return pool

    def _try(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The status and the results of a driver function, which is called in this GPU's context."""
        if self.is_lost:
            raise RuntimeError(_FORKED)
        status, current = self._cuda.cuCtxGetCurrent()
        if status or int(current) == self._context_address:
            return function(*arguments)
        self._cuda.cuCtxSetCurrent(self._context)
        try:
            return function(*arguments)
        finally:
            # A thread without a context is on GPU 0 as it is.
            if int(current) or self.number:
                self._cuda.cuCtxSetCurrent(current)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._checked(self._try(function, *arguments))

    def _checked(self, result: Any) -> Any:
        """What a driver function gave besides its status, if anything."""
        if result[0]:
            kind = MemoryError if result[0] == _OUT_OF_MEMORY else RuntimeError
            raise kind(f"the driver of {self.name} reports {_explained(self._cuda, result[0])}")
        return result[1] if len(result) > 1 else None

    def _with_room(self, need: int | str, function: Callable[..., Any], *arguments: Any) -> Any:
        """`_try`, and once more with all unused memory released if there was too little."""
        result = self._try(function, *arguments)
        if result[0] == _OUT_OF_MEMORY:
            gc.collect()
            self.synchronize()
            if self._pool is not None:
                self._call(self._cuda.cuMemPoolTrimTo, self._pool, 0)
            if (result := self._try(function, *arguments))[0] == _OUT_OF_MEMORY:
                raise self._no_room(need)
        return result

    def _no_room(self, need: int | str) -> MemoryError:
        _, free, _ = self._try(self._cuda.cuMemGetInfo)
        return MemoryError(
            f"{self.name} has no room for {need if isinstance(need, str) else f'{need:,} bytes'}: {free or 0:,} of its "
            f"{self.memory:,} bytes are free; drop fields that are no longer needed, or use smaller ones"
        )

    def _release(self, function: Callable[..., Any], *arguments: Any, ending: Any = sys.is_finalizing) -> None:
        """A call by a finaliser, which has no one to report to, and nothing to do if the context is going or gone."""
        if not self.is_lost and not ending():
            self._try(function, *arguments)


class Allocation:
    """Device memory. When this is dropped, it is freed after the work that is in flight."""

    __slots__ = ("_gpu", "address", "nbytes")

    def __init__(self, gpu: Gpu, address: int, nbytes: int) -> None:
        self._gpu = gpu
        self.address = address
        self.nbytes = nbytes

    def __del__(self) -> None:
        gpu = self._gpu
        if gpu._pool is None:
            gpu.drain()
            gpu._release(gpu._cuda.cuMemFree, self.address)
        else:
            gpu._release(gpu._cuda.cuMemFreeAsync, self.address, gpu._stream)


class Managed(Allocation):
    """Memory whose pages move between a GPU and the CPU. When this is dropped, it is freed after the work in flight."""

    __slots__ = ()

    def __del__(self) -> None:
        gpu = self._gpu
        gpu.drain()
        gpu._release(gpu._cuda.cuMemFree, self.address)


class Pinned:
    """Host memory that a GPU can reach. It lives as long as this or any view of `bytes` does."""

    def __init__(self, gpu: Gpu, address: int, nbytes: int) -> None:
        self.address = address
        ctypes.memset(address, 0, nbytes)
        self.bytes = array_at(address, _PinnedOwner(gpu, address), np.dtype(np.uint8), (nbytes,), (1,))


class _PinnedOwner:
    def __init__(self, gpu: Gpu, address: int) -> None:
        self._gpu, self._address = gpu, address

    def __del__(self) -> None:
        gpu = self._gpu
        gpu._release(gpu._cuda.cuStreamSynchronize, gpu._stream)
        gpu._release(gpu._cuda.cuMemFreeHost, self._address)


class Module:
    """Loaded kernels. When this is dropped, they are unloaded after the work that is in flight."""

    def __init__(self, gpu: Gpu, handle: Any) -> None:
        self._gpu, self._handle = gpu, handle

    def function(self, name: str) -> Any:
        """The handle of a kernel for `Gpu.launch`. It is valid as long as the module lives."""
        return self._gpu._call(self._gpu._cuda.cuModuleGetFunction, self._handle, name.encode())

    def __del__(self) -> None:
        gpu = self._gpu
        gpu._release(gpu._cuda.cuStreamSynchronize, gpu._stream)
        gpu._release(gpu._cuda.cuModuleUnload, self._handle)


def _padded(nbytes: int) -> int:
    """In whole words, since an atomic update of a byte takes the word around it."""
    return -(-nbytes // 4) * 4 or _SMALLEST


def _bindings() -> Any:
    return importlib.import_module("cuda.bindings.driver")


def _start(name: str, number: int) -> Any:
    """The bindings, with the driver started and known to have the GPU."""

    def missing(reason: str) -> ValueError:
        return ValueError(f"the device {name!r} is not available: {reason}")

    try:
        cuda = _bindings()
    except ImportError:
        raise missing("the `cuda` extra is missing; install it, or pip install cuda-bindings") from None
    try:
        (status,) = cuda.cuInit(0)
    except (RuntimeError, OSError) as error:
        raise missing("no NVIDIA driver was found; install one, or use device='cpu'") from error
    if status == cuda.CUresult.CUDA_ERROR_NOT_INITIALIZED:
        raise missing(f"the driver reports {_explained(cuda, status)}, as it does if {_FORKED}")
    if status:
        raise missing(f"the driver reports {_explained(cuda, status)}; check nvidia-smi and CUDA_VISIBLE_DEVICES")
    if number >= (count := cuda.cuDeviceGetCount()[1] or 0):
        raise missing(f"this process sees {count} GPU{'s' * (count != 1)}, and they count from 0")
    return cuda


def _explained(cuda: Any, status: Any) -> str:
    text = cuda.cuGetErrorString(status)[1]
    return f"{status.name} ({text.decode()})" if text else str(status.name)


def _lose_gpus() -> None:
    global _lock
    _lock = threading.RLock()
    for gpu in _gpus.values():
        gpu.is_lost = True


after_fork(_lose_gpus)

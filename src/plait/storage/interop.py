"""Using the memory of other libraries, through the buffer protocol and DLPack."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from plait.storage import dlpack
from plait.storage.dtypes import Array, as_dtype
from plait.storage.gpu.driver import LEGACY_STREAM, gpu_number
from plait.storage.gpu.store import OnGpu, allocated
from plait.storage.host import Strided
from plait.storage.store import Dense
from plait.storage.system import array_at


def as_store(source: Any) -> Dense:
    """A store over the memory of `source`, on whichever device that is."""
    if isinstance(source, np.ndarray):
        if isinstance(source, np.ma.MaskedArray):
            raise TypeError("a field cannot keep an array's mask; pass array.data or array.filled()")
        return _over(source.view(np.ndarray))
    return _from_protocols(_detached(source) if is_tensor(source) and source.requires_grad else source)


def is_tensor(source: object) -> bool:
    """Whether this is a tensor of PyTorch's, which is never imported for the answer."""
    return isinstance(source, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_on_gpu(source: Any) -> bool:
    """Whether this is a field or a tensor in the memory of a GPU."""
    return hasattr(source, "__dlpack_device__") and source.__dlpack_device__()[0] in dlpack.GPU_DEVICES


def like_tensors(field: Any, sources: Iterable[Any]) -> Any:
    """A strided field on a GPU as a tensor of the library that some tensors there are from, if it can be one."""
    packages = (type(source).__module__.partition(".")[0] for source in sources if is_on_gpu(source))
    library = next((sys.modules.get(package) for package in packages if package != "plait"), None)
    is_forward = min(field._store.geometry.strides, default=0) >= 0
    return library.from_dlpack(field) if is_forward and library and hasattr(library, "from_dlpack") else field


def bytes_from(tensor: Any) -> int:
    """How much of its storage lies at or after the first element of a tensor of PyTorch's.

    `untyped_storage().resize_` frees memory without changing the shapes of the tensors in it.
    """
    return int(tensor.untyped_storage().nbytes() - tensor.storage_offset() * tensor.element_size())


def _detached(tensor: Any) -> Any:
    if sys.modules["torch"].is_grad_enabled():
        raise BufferError(
            "this tensor requires grad, and autograd cannot follow Plait; "
            "pass it to plait.torch.function(f), use it under torch.no_grad(), or pass tensor.detach()"
        )
    return tensor.detach()


def _from_protocols(source: Any) -> Dense:
    if (exchange := dlpack.exchange_of(source.__class__)) and (store := _from_exchange(source, exchange)):
        return store
    try:
        buffer = memoryview(source)
    except (TypeError, ValueError, BufferError):
        pass
    else:
        return _over(np.asarray(buffer))
    if hasattr(source, "__dlpack__"):
        return _from_capsule(source)
    if hasattr(source, "__array_interface__"):
        return _over(np.asarray(source).view(np.ndarray))
    raise TypeError(
        f"cannot use this {type(source).__name__} as a field, as it offers neither the buffer protocol nor DLPack; "
        "convert it with np.array(...)"
    )


def _over(array: Array) -> Strided:
    as_dtype(array.dtype)
    return Strided(array, array.ndim)


def _from_exchange(source: Any, exchange: dlpack.Exchange) -> Dense | None:
    # PyTorch's C functions leave out the checks of its `__dlpack__`.
    if getattr(source, "requires_grad", False) or _is_negated(source) or not (loan := exchange.borrow(source)):
        return None
    tensor = loan[1]
    if tensor.device_type not in dlpack.GPU_DEVICES:
        return _from_loan(source, loan, wait=False)
    stream = exchange.current_stream(tensor)
    if wait := stream > LEGACY_STREAM:
        gpu_number(tensor.device_id).order(stream, LEGACY_STREAM)
    return _from_loan(source, loan, wait=wait)


def _from_capsule(source: Any) -> Dense:
    device = source.__dlpack_device__()[0] if hasattr(source, "__dlpack_device__") else dlpack.CPU
    _check_device(source, device)
    if _is_negated(source):
        raise ValueError("this tensor is a negated view of its memory; pass tensor.resolve_neg()")
    if device in dlpack.HOST_DEVICES:
        return _from_loan(source, dlpack.borrow(source), wait=True)
    return _from_loan(source, dlpack.borrow(source, stream=LEGACY_STREAM), wait=not _names_legacy_stream(source))


def _from_loan(source: object, loan: dlpack.Loan, *, wait: bool) -> Dense:
    owner, tensor, flags = loan
    # A write to a copy would never reach the array that it was made from.
    geometry, read_only = tensor.geometry(), bool(flags & (dlpack.READ_ONLY | dlpack.IS_COPIED))
    address = (tensor.data or 0) + tensor.byte_offset
    if geometry.nbytes and not tensor.data:
        raise ValueError(f"this {type(source).__name__} has no memory behind its elements; pass a real tensor")
    if geometry.nbytes and is_tensor(source) and bytes_from(source) < geometry.span[1]:
        raise ValueError("this tensor's storage has been made too small for its elements; resize the storage first")
    if tensor.device_type in dlpack.GPU_DEVICES:
        gpu = gpu_number(tensor.device_id)
        return OnGpu(gpu, owner, address, geometry, read_only, wait) if geometry.nbytes else allocated(gpu, geometry)
    _check_device(source, tensor.device_type)
    dtype, shape = geometry.dtype, geometry.extents
    array = (
        array_at(address, owner, dtype, shape, geometry.strides, read_only) if all(shape) else np.empty(shape, dtype)
    )
    return Strided(array, array.ndim)


def _is_negated(source: Any) -> bool:
    """DLPack has no way to say that a tensor's sign is yet to be flipped."""
    return hasattr(source, "resolve_neg") and bool(source.is_neg())


def _names_legacy_stream(source: Any) -> bool:
    """Whether the library says, in the CUDA array interface, that it works on our stream. CuPy does."""
    try:
        return bool(source.__cuda_array_interface__["stream"] == LEGACY_STREAM)
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError):
        return False


def _check_device(source: object, device_type: int) -> None:
    if device_type not in dlpack.HOST_DEVICES + dlpack.GPU_DEVICES:
        raise ValueError(
            f"this {type(source).__name__} is not in the CPU's memory or in an NVIDIA GPU's; move it there first"
        )

"""Moving elements to and from scattered addresses on a GPU, and filling its memory. No other byte is written."""

from functools import cache
from typing import Any

import numpy as np

from plait.storage.dtypes import Array, DType
from plait.storage.gpu.driver import Gpu, Module

_THREADS = 256
_SEED = 1 << 16
"""The bytes of a repeated pattern that come from the CPU."""

_MOVE = """\
.version 7.0
.target sm_{architecture}
.address_size 64

.visible .entry move(
    .param .u64 move_table,
    .param .u64 move_packed,
    .param .u64 move_count
)
{{
    .reg .pred %p<2>;
    .reg .b32 %r<4>;
    .reg .b64 %rd<11>;
    .reg .b{register} %value<2>;

    ld.param.u64 %rd1, [move_table];
    ld.param.u64 %rd2, [move_packed];
    ld.param.u64 %rd3, [move_count];
    mov.u32 %r1, %ctaid.x;
    mov.u32 %r2, %ntid.x;
    mov.u32 %r3, %tid.x;
    mul.wide.u32 %rd4, %r1, %r2;
    cvt.u64.u32 %rd5, %r3;
    add.s64 %rd6, %rd4, %rd5;
    setp.ge.u64 %p1, %rd6, %rd3;
    @%p1 bra $L__done;
    mad.lo.s64 %rd7, %rd6, 8, %rd1;
    ld.global.u64 %rd8, [%rd7];
    mad.lo.s64 %rd9, %rd6, {width}, %rd2;
    ld.global.u{bits} %value1, [{source}];
    st.global.u{bits} [{destination}], %value1;
$L__done:
    ret;
}}
"""
"""Thread n moves an element between the address `table[n]`, in %rd8, and `packed[n]`, at %rd9."""


def is_worth_reading(span: int, wanted: int) -> bool:
    """Whether it is quicker to copy all the bytes of a span to the CPU than to pick out those that are wanted."""
    return span <= 4096 + 8 * wanted


def gather(gpu: Gpu, address: int, offsets: Array, dtype: DType) -> Array:
    """The elements at offsets from an address."""
    if not offsets.size:
        return np.empty(offsets.shape, dtype)
    width, low, high = dtype.itemsize, int(offsets.min()), int(offsets.max()) + 1
    if is_worth_reading((high - low) * width, offsets.size * width):
        between = np.empty(high - low, dtype)
        gpu.download(between, address + low * width)
        return np.asarray(between.take(offsets - low))
    values = np.empty(offsets.shape, dtype)
    packed = gpu.allocate(values.nbytes)
    _move(gpu, address + offsets * width, packed.address, width, outward=False)
    gpu.download(values, packed.address)
    return values


def scatter(gpu: Gpu, address: int, offsets: Array, values: Array) -> None:
    """Store each value at its offset from an address. No two offsets are the same."""
    offsets, width = offsets.ravel(), values.itemsize
    if not offsets.size:
        return
    if (np.diff(offsets) == 1).all():
        gpu.upload(address + int(offsets[0]) * width, values)
        return
    packed = gpu.allocate(values.nbytes)
    gpu.upload(packed.address, values)
    _move(gpu, address + offsets * width, packed.address, width, outward=True)


def repeat(gpu: Gpu, address: int, nbytes: int, pattern: bytes) -> None:
    """Fill a range with whole copies of a pattern."""
    if not any(pattern):
        gpu.zero(address, nbytes)
        return
    done = min(nbytes, -(-_SEED // len(pattern)) * len(pattern))
    gpu.upload(address, np.frombuffer(pattern * (done // len(pattern)), np.uint8))
    while done < nbytes:
        gpu.copy(address + done, address, min(done, nbytes - done))
        done *= 2


def mover(architecture: int, width: int, outward: bool) -> str:
    """The PTX that moves elements of `width` bytes out to their addresses, or in from them."""
    source, destination = ("%rd9", "%rd8") if outward else ("%rd8", "%rd9")
    sizes = {"width": width, "bits": 8 * width, "register": max(8 * width, 16)}
    return _MOVE.format(architecture=min(architecture, 80) // 10 * 10, source=source, destination=destination, **sizes)


def _move(gpu: Gpu, addresses: Array, packed: int, width: int, *, outward: bool) -> None:
    table = gpu.allocate(addresses.nbytes)
    gpu.upload(table.address, addresses)
    parameters = np.array([table.address, packed, addresses.size], np.uint64)
    pointers = np.array([parameters.ctypes.data + 8 * n for n in range(len(parameters))], np.uint64)
    _, function = _loaded(gpu, width, outward)
    gpu.enter()
    gpu.launch(function, -(-addresses.size // _THREADS), _THREADS, pointers.ctypes.data)


@cache
def _loaded(gpu: Gpu, width: int, outward: bool) -> tuple[Module, Any]:
    module = gpu.load(mover(gpu.architecture, width, outward))
    return module, module.function("move")

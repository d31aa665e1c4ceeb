"""Memory that belongs to the generated code: scratch, views of it, and accesses that need no checks."""

from collections.abc import Callable, Sequence
from typing import Any

from plait import ops
from plait.ir import Buffer, Builder, Type, Value, types_of
from plait.ir.machine import BYTES, Replica
from plait.ir.operations import Access
from plait.ops import INT64, DType, Vector
from plait.passes.core.folder import Folder
from plait.storage import FieldType
from plait.storage.fieldtype import Digit, Stage, Word


def allocate(b: Folder, size: Vector, body: Callable[[Buffer], Sequence[Vector]]) -> Sequence[Value]:
    """The results of `body(memory)`, which has so many bytes to itself."""

    def checked(memory: Buffer) -> Sequence[Vector]:
        check_allocated(b, address_of(b, memory), size)
        return body(memory)

    region = b.nest("branch", [BYTES], checked)
    return b.emit("alloc", [size], types_of(region.results), [region])


def check_allocated(b: Folder, address: Value, size: Vector) -> None:
    b.check(ops.ne(address, 0), _no_memory, size)


def with_scratch(b: Folder, size: Vector, body: Callable[[Value], Sequence[Vector]]) -> Sequence[Value]:
    """The same for a body that needs only the address."""
    return allocate(b, size, lambda memory: body(address_of(b, memory)))


def word(b: Builder, buffer: Buffer, position: int) -> Value:
    return b.emit("word", [buffer], [Type(INT64)], position=int(position))[0]


def address_of(b: Folder, buffer: Buffer) -> Value:
    return word(b, buffer, Word.DATA)


def cut_out(b: Folder, memory: Buffer, offset: Vector) -> Buffer:
    """The bytes of some memory from an offset on."""
    return b.derive("view", [memory, address_of(b, memory) + offset], BYTES)


def view(b: Folder, memory: Buffer, dtype: DType, strides: Sequence[Vector], address: Vector = None) -> Buffer:
    """Elements in some memory, by default from its start. The strides count elements."""
    rank = len(strides)
    order = sorted(range(rank), key=lambda axis: (b.facts.number(b.value(strides[axis])) != 1, -axis))
    block = Stage(tuple(Digit(axis, 1, None, None) for axis in order), None)
    type = FieldType(dtype, rank, (2**31 - 1,) * rank, (0,) * rank, block, dtype.itemsize)
    return b.derive("view", [memory, address_of(b, memory) if address is None else address, *strides], type)


def replica(b: Folder, memory: Buffer, address: Vector, original: Buffer) -> Buffer:
    """A stand-in for a buffer at an address inside some memory, with the same layout."""
    return b.derive("replica", [memory, address, original], original.type)


def stands_for_field(buffer: Buffer) -> bool:
    """Whether this is one of the program's fields and arrays, or a private copy of one."""
    return (buffer.op.original if isinstance(buffer.op, Replica) else buffer).is_array


def check_index(b: Folder, access: Access) -> None:
    """Fail where a write would, and do no more. The access has new operands."""
    attrs = {"label": access.label, "proved": access.proved, "at_edge": access.at_edge}
    b.emit("load", access.operands, [access.value.type], (), **attrs, strict=True)


def load(b: Folder, buffer: Buffer, index: Sequence[Vector]) -> Value:
    """Read an element that is known to be inside."""
    dtype, proved = buffer.type.dtype, frozenset(range(len(index)))
    return b.emit("load", [buffer, True, dtype.type(0), *index], [Type(dtype)], proved=proved)[0]


def store(
    b: Folder, buffer: Buffer, index: Sequence[Vector], value: Vector, *, exclusive: bool = False, streams: bool = False
) -> None:
    operands = [ops.broadcast(operand, value.shape) for operand in b.values([True, value, *index, *[True] * streams])]
    b.emit("store", [buffer, *operands], proved=frozenset(range(len(index))), exclusive=exclusive)


def fetch(b: Folder, base: Vector, offset: Vector, type: Type, *, fixed: bool = False, **attrs: Any) -> Value:
    """Read consecutive elements, or one for each offset. `fixed` says that they do not change in the launch around."""
    offset = b.value(offset)
    name, result = (
        "lookup" if fixed else "gather" if offset.shape else "read",
        Type(type.dtype, offset.shape or type.shape),
    )
    return b.emit(name, [base, offset], [result], unit=type.dtype.itemsize, **attrs)[0]


def put(b: Folder, base: Vector, offset: Vector, value: Vector, **attrs: Any) -> None:
    value = b.value(value)
    b.emit("write", [base, offset, value], unit=value.dtype.itemsize, **attrs)


def _no_memory(size: int) -> Exception:
    return MemoryError(f"no memory is left for {size} bytes of scratch")

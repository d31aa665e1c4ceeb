"""Memory that belongs to the generated code: scratch, and the arrays of the runtime."""

from collections.abc import Callable, Sequence

from plait import ops
from plait.ir import Type, Value, types_of
from plait.ops import INT64, Vector
from plait.passes.core.folder import Folder


def fetch(b: Folder, base: Vector, offset: Vector, type: Type, *, fixed: bool = False) -> Value:
    """Read consecutive elements, or one for each offset. `fixed` says that they do not change in the launch around."""
    offset = b.value(offset)
    name = "lookup" if fixed else "gather" if offset.shape else "read"
    return b.emit(name, [base, offset], [Type(type.dtype, offset.shape or type.shape)], unit=type.dtype.itemsize)[0]


def put(b: Folder, base: Vector, offset: Vector, value: Vector) -> None:
    value = b.value(value)
    b.emit("write", [base, offset, value], unit=value.dtype.itemsize, stream=False)


def with_scratch(b: Folder, size: Vector, body: Callable[[Value], Sequence[Vector]]) -> Sequence[Value]:
    """The results of `body(address)`, which has so many bytes to itself."""

    def checked(address: Value) -> Sequence[Vector]:
        b.check(ops.ne(address, 0), _no_memory, size)
        return body(address)

    region = b.nest("branch", [Type(INT64)], checked)
    return b.emit("scratch", [size], types_of(region.results), [region])


def _no_memory(size: int) -> Exception:
    return MemoryError(f"no memory is left for {size} bytes of scratch")

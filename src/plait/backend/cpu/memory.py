"""The LLVM for each operation on memory. Nothing is assumed aligned, and a bool is a byte."""

from plait.backend.llvm.arithmetic import Lowering
from plait.backend.llvm.writer import Writer, element_type, stored_type, suffix, type_of, vector_type
from plait.ir import Op, Value
from plait.ir.machine import Addressed, Exchange, Read, Write
from plait.ops import BOOL


def load(w: Writer, value: Value, pointer: str) -> None:
    w.receive(value, w.let(f"load {stored_type(value)}, ptr {pointer}, align 1"))


def store(w: Writer, value: Value, pointer: str) -> None:
    w.do(f"store {stored_type(value)} {w.send(value)}, ptr {pointer}, align 1")


def _pointer(w: Writer, address: Value) -> str:
    return w.share(f"inttoptr i64 {w.get(address)} to ptr")


def _element(w: Writer, op: Addressed, base: str, type: str, offset: str) -> str:
    return w.let(f"getelementptr [{op.unit} x i8], ptr {base}, {type} {offset}")


def _address(w: Writer, op: Addressed) -> str:
    return _element(w, op, _pointer(w, op.base), *w.typed(op.offset))


def _masked(w: Writer, verb: str, value: Value, pointer: str, mask: Value, data: str) -> str:
    """Where the CPU has no such instruction, LLVM spells it lane by lane; so that is done once, out of line."""
    type, name = stored_type(value), f"masked.{verb}.{suffix(stored_type(value))}"
    result = type if verb == "load" else "void"

    def access(w: Writer, pointer: str, lanes: str, data: str) -> str:
        arguments = [("ptr", pointer), ("i32", "1"), (type_of(mask), lanes)]
        arguments.insert(3 if verb == "load" else 0, (type, data))
        return w.call(f"llvm.{name}.p0", result, arguments)

    if value.dtype.itemsize >= w.module.machine.masked_itemsize:
        return access(w, pointer, w.get(mask), data)
    bits = f"i{mask.shape[0]}"
    if name not in w.module.definitions:
        inner = Writer(w.module)
        outcome = access(inner, "%pointer", inner.let(f"bitcast {bits} %mask to {type_of(mask)}"), "%data")
        inner.do(f"ret {result} {outcome}")
        w.module.definitions[name] = inner.finish(
            f"internal {result} @{name}(ptr %pointer, {bits} %mask, {type} %data)"
        )
    packed = w.let(f"bitcast {type_of(mask)} {w.get(mask)} to {bits}")
    return w.call(name, result, [("ptr", pointer), (bits, packed), (type, data)])


def _read(w: Writer, op: Addressed) -> None:
    (result,) = op.results
    if op.offset.shape:
        _gather(w, op)
    elif op.ordered:
        w.set(result, w.let(f"load atomic {type_of(result)}, ptr {_address(w, op)} acquire, align {op.unit}"))
    elif not isinstance(op, Read) or op.mask is None:
        load(w, result, _address(w, op))
    else:
        w.receive(result, _masked(w, "load", result, _address(w, op), op.mask, "zeroinitializer"))


def _gather(w: Writer, op: Addressed) -> None:
    """Lane by lane: on most CPUs a gather instruction is no quicker, and on some it is much slower."""
    (base, offsets), (result,) = op.operands, op.results
    pointer, (index, lanes) = _pointer(w, base), w.typed(offsets)
    type, scalar = stored_type(result), "i8" if result.dtype == BOOL else element_type(result.dtype)
    whole = "poison"
    for lane in range(result.shape[0]):
        offset = w.share(f"extractelement {index} {lanes}, i32 {lane}")
        kind = element_type(offsets.dtype)
        if op.forward and kind != "i64":
            kind, offset = "i64", w.share(f"zext {kind} {offset} to i64")
        element = w.let(f"load {scalar}, ptr {_element(w, op, pointer, kind, offset)}, align 1")
        whole = w.let(f"insertelement {type} {whole}, {scalar} {element}, i32 {lane}")
    w.receive(result, whole)


def _write(w: Writer, op: Write) -> None:
    value, pointer = op.value, _address(w, op)
    if op.mask is not None:
        _masked(w, "store", value, pointer, op.mask, w.send(value))
    elif op.ordered:
        w.do(f"store atomic {type_of(value)} {w.get(value)}, ptr {pointer} release, align {op.unit}")
    elif op.stream:
        size = value.shape[0] * value.dtype.itemsize
        w.do(f"store {stored_type(value)} {w.send(value)}, ptr {pointer}, align {size}, !nontemporal !{{i32 1}}")
    else:
        store(w, value, pointer)


def _spread(w: Writer, op: Addressed) -> None:
    _, _, value, mask = op.operands
    type, pointers = stored_type(value), vector_type("ptr", value.shape)
    arguments = [(type, w.send(value)), (pointers, _address(w, op)), ("i32", "1"), w.typed(mask)]
    w.call(f"llvm.masked.scatter.{suffix(type)}.v{value.shape[0]}p0", "void", arguments)


def _exchange(w: Writer, op: Exchange) -> None:
    (_, _, value, expected), pointer, type = op.operands, _address(w, op), type_of(op.results[0])
    if op.reducer == "cas":
        pair = w.let(f"cmpxchg ptr {pointer}, {type} {w.get(expected)}, {type} {w.get(value)} seq_cst seq_cst")
        w.set(op.results[0], w.let(f"extractvalue {{{type}, i1}} {pair}, 0"))
        return
    name = op.reducer[:3]
    if name in ("min", "max") and value.dtype.kind == "u":
        name = f"u{name}"
    w.set(op.results[0], w.let(f"atomicrmw {name} ptr {pointer}, {type} {w.get(value)} seq_cst"))


def _grow(w: Writer, op: Op) -> None:
    w.set(op.results[0], w.call("plait_grow", "i64", [("ptr", "%call"), *map(w.typed, op.operands)]))


def _wait(w: Writer, op: Op) -> None:
    w.call(f"plait_{op.name}", "void", [w.typed(op.operands[0])])


def _prefetch(w: Writer, op: Addressed) -> None:
    w.call("llvm.prefetch.p0", "void", [("ptr", _address(w, op)), ("i32", "0"), ("i32", "3"), ("i32", "1")])


LOWERINGS: dict[str, Lowering] = {
    "read": _read,
    "lookup": _read,
    "gather": _gather,
    "write": _write,
    "spread": _spread,
    "exchange": _exchange,
    "grow": _grow,
    "lock": _wait,
    "spin": _wait,
    "prefetch": _prefetch,
}

"""The LLVM for a thread's operations on memory and with other threads."""

from math import prod

from plait.backend.llvm.arithmetic import Lowering
from plait.backend.llvm.writer import Writer, element_type, stored_type, type_of
from plait.ir import Value
from plait.ir.machine import Addressed, Exchange, Read, Swap, Write

GLOBAL = "ptr addrspace(1)"
POINTERS = {None: GLOBAL, "shared": "ptr addrspace(3)", "local": "ptr"}
_ORDER = 'syncscope("device") monotonic'
_ATOMICS = {"minimum": "min", "maximum": "max"}


def store(w: Writer, value: Value, pointer: str) -> None:
    w.do(f"store {stored_type(value)} {w.send(value)}, {pointer}, align {value.dtype.itemsize}")


def _ordered(op: Addressed, value: Value, order: str) -> tuple[str, str]:
    """What stands before the type of a load or a store, and after its pointer."""
    alignment = f", align {value.dtype.itemsize * (prod(value.shape) if op.is_aligned else 1)}"
    return ("atomic ", f' syncscope("device") {order}{alignment}') if op.ordered else ("", alignment)


def _pointer(w: Writer, op: Addressed) -> str:
    """With its type. What `reserve` gives is held as a pointer."""
    type, base = POINTERS[op.space], w.get(op.base)
    if type == GLOBAL:
        base = w.let(f"inttoptr i64 {base} to {type}")
    offset = " ".join(w.typed(op.offset))
    element = w.let(f"getelementptr [{op.unit} x i8], {type} {base}, {offset}")
    return f"{type} {element}"


def _open(w: Writer, mask: Value | None) -> str | None:
    """Start the block that runs if a mask holds, and give the label that follows it."""
    if mask is None or (mask.constant is not None and mask.constant):
        return None
    wanted, end = w.fresh("wanted"), w.fresh("end")
    w.do(f"br i1 {w.get(mask)}, label %{wanted}, label %{end}")
    w.start(wanted)
    return end


def _close(w: Writer, end: str) -> None:
    w.do(f"br label %{end}")
    w.start(end)


def _read(w: Writer, op: Addressed) -> None:
    (result,), pointer, before = op.results, _pointer(w, op), w.block
    end, (kind, order) = _open(w, op.mask if isinstance(op, Read) else None), _ordered(op, result, "acquire")
    text, inside = w.let(f"load {kind}{stored_type(result)}, {pointer}{order}"), w.block
    if end:
        _close(w, end)
        text = w.let(f"phi {stored_type(result)} [{text}, %{inside}], [zeroinitializer, %{before}]")
    w.receive(result, text)


def _write(w: Writer, op: Write) -> None:
    pointer = _pointer(w, op)
    end, (kind, order) = _open(w, op.mask), _ordered(op, op.value, "release")
    w.do(f"store {kind}{stored_type(op.value)} {w.send(op.value)}, {pointer}{order}")
    if end:
        _close(w, end)


def _exchange(w: Writer, op: Exchange) -> None:
    (_, _, value, expected), pointer, type = op.operands, _pointer(w, op), type_of(op.results[0])
    if (reducer := op.reducer) == "cas":
        if op.ordered:
            w.do('fence syncscope("device") acq_rel')
        pair = w.let(f"cmpxchg {pointer}, {type} {w.get(expected)}, {type} {w.get(value)} {_ORDER} monotonic")
        w.set(op.results[0], w.let(f"extractvalue {{{type}, i1}} {pair}, 0"))
        return
    prefix = "f" if value.dtype.kind == "f" else "u" if reducer in _ATOMICS and value.dtype.kind == "u" else ""
    name = prefix + _ATOMICS.get(reducer, reducer)
    w.set(op.results[0], w.let(f"atomicrmw {name} {pointer}, {type} {w.get(value)} {_ORDER}"))


def _swap(w: Writer, op: Swap) -> None:
    """A shuffle moves 32 bits."""

    def shuffled(word: str) -> str:
        arguments = ("-1", word, str(op.distance), "31")
        return w.call("llvm.nvvm.shfl.sync.bfly.i32", "i32", [("i32", text) for text in arguments])

    value, type = op.value, element_type(op.value.dtype)
    if value.dtype.itemsize == 8:
        halves = w.let(f"bitcast {type} {w.get(value)} to <2 x i32>")
        for half in range(2):
            word = shuffled(w.let(f"extractelement <2 x i32> {halves}, i32 {half}"))
            halves = w.let(f"insertelement <2 x i32> {halves}, i32 {word}, i32 {half}")
        w.set(op.results[0], w.let(f"bitcast <2 x i32> {halves} to {type}"))
    else:
        there, back = ("bitcast", "bitcast") if value.dtype.itemsize == 4 else ("zext", "trunc")
        word = shuffled(w.let(f"{there} {type} {w.get(value)} to i32"))
        w.set(op.results[0], w.let(f"{back} i32 {word} to {type}"))


LOWERINGS: dict[str, Lowering] = {
    "read": _read,
    "lookup": _read,
    "write": _write,
    "exchange": _exchange,
    "swap": _swap,
}

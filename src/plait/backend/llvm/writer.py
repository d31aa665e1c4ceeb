"""Write one LLVM function as text, which is some thirty times quicker than building it from objects.

Lanes of bools are held as integers of all ones or all zeros, as wide as the numbers that were compared. As `i1` they
would be packed and unpacked at the border of every basic block.
"""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import field
from functools import cache
from typing import Any

import numpy as np

from plait._lightclass import lightclass
from plait.backend.llvm.generator import Processor
from plait.ir import Function, Value
from plait.ops import BOOL, DType, Shape
from plait.passes.core.options import Machine


@lightclass(frozen=False)
class Module:
    target: Processor
    machine: Machine
    fastmath: bool
    mask_bits: Mapping[Value, int]
    definitions: dict[str, str] = field(default_factory=dict)
    """The text of each function or declaration, by name."""
    routines: dict[Function, str] = field(default_factory=dict)
    """The name of each routine that has been written."""


@cache
def element_type(dtype: DType) -> str:
    """16-bit floats are only ever moved, as integers."""
    if dtype.kind == "f" and dtype.itemsize > 2:
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


@cache
def vector_type(element: str, shape: Shape) -> str:
    return f"<{shape[0]} x {element}>" if shape else element


def type_of(value: Value) -> str:
    return vector_type(element_type(value.dtype), value.shape)


def stored_type(value: Value) -> str:
    """In memory, a bool is a byte."""
    return vector_type("i8" if value.dtype == BOOL else element_type(value.dtype), value.shape)


@cache
def suffix(type: str) -> str:
    """How a type is spelled in the name of an intrinsic."""
    for long, short in (("<", "v"), (">", ""), (" x ", ""), ("float", "f32"), ("double", "f64")):
        type = type.replace(long, short)
    return type


def literal(array: Any, element: str) -> str:
    if array.shape:
        if not (data := array.tobytes()).strip(b"\0"):
            return "zeroinitializer"
        if data == data[: array.itemsize] * array.size:
            return f"splat ({element} {literal(array[0], element)})"
        return "<" + ", ".join(f"{element} {literal(number, element)}" for number in array) + ">"
    if array.dtype == BOOL:
        return ("true" if array else "false") if element == "i1" else str(-int(array))
    bits = int(array.view(f"i{array.dtype.itemsize}"))
    if element.startswith("i"):
        return str(bits)
    if np.isnan(array):
        return f"bitcast (i{8 * array.dtype.itemsize} {bits} to {element})"
    return f"0x{struct.pack('>d', float(array)).hex().upper()}"


class Writer:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.lines: list[str] = []
        self.block = "entry"
        self.names: dict[Value, str] = {}
        self._count = 0
        self._shared: dict[str, str] = {}
        self._outgoing = 8

    def fresh(self, stem: str = "%v") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def let(self, instruction: str) -> str:
        self._count += 1
        name = f"%v{self._count}"
        self.lines.append(f"  {name} = {instruction}")
        return name

    def share(self, instruction: str) -> str:
        """`let` for a pure instruction that the open block may have already."""
        if instruction not in self._shared:
            self._shared[instruction] = self.let(instruction)
        return self._shared[instruction]

    def start(self, label: str) -> None:
        self._shared = {}
        self.lines.append(f"{label}:")
        self.block = label

    def outgoing(self, size: int) -> str:
        """Room for what one call is given. All calls share it, so the frame does not grow with their number."""
        self._outgoing = max(self._outgoing, size)
        return "%outgoing"

    def call(self, name: str, result: str, arguments: Sequence[tuple[str, str]]) -> str:
        """Call a function on (type, text) pairs, declaring it if it is new."""
        self.module.definitions.setdefault(name, f"declare {result} @{name}({', '.join(t for t, _ in arguments)})")
        call = f"call {result} @{name}({', '.join(f'{type} {text}' for type, text in arguments)})"
        if result != "void":
            return self.let(call)
        self.do(call)
        return ""

    def finish(self, signature: str, attributes: int = 0) -> str:
        outgoing = f"  %outgoing = alloca [{self._outgoing} x i8], align 8"
        return "\n".join([f"define {signature} #{attributes} {{", "entry:", outgoing, *self.lines, "}"])

    # Values

    def held_element(self, value: Value) -> str:
        if value.dtype == BOOL and value.shape:
            return f"i{self.module.mask_bits[value]}"
        return element_type(value.dtype)

    def held_type(self, value: Value) -> str:
        """The type in which a value lives between instructions."""
        return vector_type(self.held_element(value), value.shape)

    def get(self, value: Value, element: str | None = None) -> str:
        """A value's text. Bools come as `i1`, or as masks of the integer type `element`."""
        if value.dtype != BOOL:
            if value not in self.names:
                self.names[value] = literal(value.constant, element_type(value.dtype))
            return self.names[value]
        element = element or "i1"
        if value.constant is not None:
            return literal(value.constant, element)
        return self.convert_mask(self.names[value], value.shape, self.held_element(value), element)

    def typed(self, value: Value) -> tuple[str, str]:
        return type_of(value), self.get(value)

    def set(self, value: Value, text: str, element: str = "i1") -> None:
        """Name a value. Bools are given as masks of the type `element`."""
        if value.dtype == BOOL:
            text = self.convert_mask(text, value.shape, element, self.held_element(value))
        self.names[value] = text

    def send(self, value: Value) -> str:
        """A value's text, in its stored type."""
        type, text = self.typed(value)
        return self.let(f"zext {type} {text} to {stored_type(value)}") if value.dtype == BOOL else text

    def receive(self, value: Value, text: str) -> None:
        """Name a value that is given in its stored type."""
        is_bool = value.dtype == BOOL
        self.set(value, self.let(f"icmp ne {stored_type(value)} {text}, zeroinitializer") if is_bool else text)

    def convert_mask(self, text: str, shape: Shape, source: str, target: str) -> str:
        if source == target:
            return text
        if source != "i1":
            text = self.let(f"icmp slt {vector_type(source, shape)} {text}, zeroinitializer")
        if target != "i1":
            text = self.let(f"sext {vector_type('i1', shape)} {text} to {vector_type(target, shape)}")
        return text

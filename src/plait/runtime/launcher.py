"""Load `launcher.ll`, once the objects of this Python and NumPy have proved to lie in memory as it expects."""

import ctypes
import struct
import sys
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import cache
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import numpy as np

from plait.backend.cpu import jit, objects, system
from plait.backend.cpu.calls import WORD, Call
from plait.backend.cpu.pool import keep_forever, python_function, ready_pool
from plait.frontend import Step
from plait.storage.fieldtype import NARROW_LIMIT, Word

MOST_REGISTERS = 1 << 16
"""An operand below this is a register's number, since no object lies at so low an address."""

_HEAD = object.__basicsize__
"""The bytes that every object starts with. The last word of them is its type."""
_TUPLE_ITEMS, _BYTES_ITEMS = tuple.__basicsize__, bytes.__basicsize__ - 1
"""Where their items start. The length comes right after the head."""

_FASTCALL_WITH_KEYWORDS = 0x80 | 0x02
_WRITEABLE = 0x400
_NUMPY_ABI = 0x02000000
_ABI_VERSION, _SCALAR = 0, 60
"""Places in NumPy's table of C functions."""


class Native(Enum):
    """The launcher's own steps, beside those of `Step`. They have the operands `a` and `b` too."""

    HOLDS = auto()
    """`b` is in the member of `a` that lies `size` bytes into it."""
    BELOW = auto()
    """`id(a) < id(b)`"""
    FLAG = auto()
    """The word at the address `a` is not 0."""
    INTEGER = auto()
    """Put `a` in the block, if it fits an int64."""
    SCALAR = auto()
    """Put the bytes of a float or a NumPy scalar there."""
    WORDS = auto()
    """Put a tuple of integers there, from the member of `a` that lies `size` bytes into it."""
    ARRAY = auto()
    """Put the words of a NumPy array there, if it has the form at the address `b`."""
    WORD = auto()
    """The word at the address `a` is that of the block, less the one at the place `size` unless that is 0."""
    APART = auto()
    """The spans of two fields in the block do not meet. `a` and `b` are the addresses of their `%Span`s."""
    LOCK = auto()
    """Call `a` now, and `b` when the kernel ends. Only more of these may follow."""
    RUN = auto()
    """The last step."""


OPCODES: dict[Step | Native, int] = {step: number for number, step in enumerate([*Step, *Native])}


class GuardProgram(NamedTuple):
    code: bytes
    registers: int
    block_words: int
    constants: tuple[Any, ...]
    """The objects whose addresses are in the code, which have to live as long as it does."""


class _Method(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Array(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("nd", ctypes.c_int32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("base", ctypes.c_void_p),
        ("dtype", ctypes.c_void_p),
        ("flags", ctypes.c_int32),
    )


def launcher(programs: Sequence[GuardProgram], fallback: Callable[..., Any]) -> Callable[..., Any]:
    """A built-in function that follows the first program that fits its arguments, or else calls `fallback`."""
    registers = max(program.registers for program in programs) + 1  # one more holds the copy of the block
    sizes = registers * WORD, (registers + max(program.block_words for program in programs)) * WORD
    table = b"".join((struct.pack("2q", *sizes), *(program.code for program in programs), bytes(WORD)))
    new = python_function("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    made: Callable[..., Any] = new(_method(), (fallback, table, tuple(programs)), None)
    return made


@cache
def is_available() -> bool:
    if sys.implementation.name != "cpython" or ctypes.sizeof(ctypes.c_void_p) != WORD or not _numpy_functions():
        return False
    probe = np.broadcast_to(np.zeros((3, 10), np.int16)[::-1, ::2], (3, 5))
    seen = _Array.from_address(id(probe) + _HEAD)
    expected = probe.ctypes.data, 2, id(probe.base), id(probe.dtype), probe.flags.num, 0
    pair = probe, b"probe"
    return (
        _word(probe, _HEAD - WORD) == id(np.ndarray)
        and (_word(pair, _HEAD), _word(pair, _TUPLE_ITEMS)) == (2, id(probe))
        and ctypes.string_at(id(pair[1]) + _BYTES_ITEMS, 5) == pair[1]
        and (seen.data, seen.nd, seen.base, seen.dtype, seen.flags, seen.flags & _WRITEABLE) == expected
        and (*seen.shape[:2], *seen.strides[:2]) == probe.shape + probe.strides
    )


def _word(owner: object, offset: int) -> int | None:
    return ctypes.c_void_p.from_address(id(owner) + offset).value


def offset_of(owner: object, member: object) -> int | None:
    """Where an object keeps another, if that is in exactly one of the words that all of its type have."""
    places = [place for place in range(0, type(owner).__basicsize__, WORD) if _word(owner, place) == id(member)]
    return places[0] if len(places) == 1 else None


@cache
def holds_its_bytes(kind: type) -> bool:
    """Whether the value of each scalar of this type comes right after its head."""
    if kind is not float and not (issubclass(kind, np.generic) and np.dtype(kind).type is kind):
        return False
    probe = kind(123)
    value = np.asarray(probe).tobytes()
    return kind.__basicsize__ >= _HEAD + len(value) and ctypes.string_at(id(probe) + _HEAD, len(value)) == value


def _numpy_functions() -> Any:
    """NumPy's table of C functions, or None if it is not that of version 2."""
    capsule = getattr(sys.modules.get("numpy._core._multiarray_umath"), "_ARRAY_API", None)
    if capsule is None:
        return None
    pointer = python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    functions = ctypes.cast(pointer(capsule, None), ctypes.POINTER(ctypes.c_void_p))
    return functions if ctypes.PYFUNCTYPE(ctypes.c_uint)(functions[_ABI_VERSION])() == _NUMPY_ABI else None


@cache
def _method() -> int:
    """The address of the launcher's `PyMethodDef`."""
    numbers = {step.name.lower(): opcode for step, opcode in OPCODES.items()}
    numbers |= {f"word_{word.name.lower()}": word.value for word in Word}
    numbers |= {"head_size": _HEAD, "type_offset": _HEAD - WORD, "writeable": _WRITEABLE, "header_words": len(Call)}
    numbers |= {"most_registers": MOST_REGISTERS, "narrow_limit": NARROW_LIMIT, "axis_words": Word.DATA.of(1)}
    numbers |= {"tuple_items": _TUPLE_ITEMS, "bytes_items": _BYTES_ITEMS}
    text = Template(Path(__file__).with_suffix(".ll").read_text("utf-8")).substitute(numbers)
    imports = system.python_functions(text) | {"none": id(None), "exception_class": id(Exception)}
    imports |= {"numpy_scalar": _numpy_functions()[_SCALAR], "plait_enter": system.address_of(ready_pool().enter)}
    library = jit.load(objects.of_text(text), imports, ["plait_call"])
    method = _Method(b"kernel", library["plait_call"], _FASTCALL_WITH_KEYWORDS, None)
    keep_forever((library, method))
    return ctypes.addressof(method)

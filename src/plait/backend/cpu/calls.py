"""The block of 8-byte words through which Python and a compiled kernel talk.

the `Call` header | each field's words | arguments | results
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import numpy as np

from plait.ir import Function, Site, Type, Value
from plait.ops import Vector
from plait.storage.fieldtype import Word

ENTRY, FIRST_SITE, SLOTS = "kernel", "first_site", "slots"
"""An object file exports its function, the number of its first message, and a slot for each version."""
WORD = 8


class Call(IntEnum):
    LOCK = 0
    TASK = 1
    """The lowest task that failed, or -1."""
    SITE = 2
    """Which check that was."""
    RECORD = 3
    """The address of its values, which Python releases; or 0 if no memory was left for them."""
    PRINTER = 4
    """A Python function of a site's number and the address of its values."""
    EXCEPTION = 5
    """The type of the Python exception that stops the call, or 0. Its value and traceback follow."""
    VALUE = 6
    TRACEBACK = 7
    BLOCKS = 8
    """The first in the list of the blocks of the heap that the call holds; see `heap.ll`."""


class Frame:
    """The positions, in words, of the parts of one function's block."""

    def __init__(self, function: Function) -> None:
        sizes = (Word.EXTENT.of(field.type.rank) for field in function.fields)
        *self.fields, self.arguments = accumulate(sizes, initial=len(Call))
        self.results = self.arguments + len(function.body.args)
        self.size = self.results + len(function.body.results)


class Message(NamedTuple):
    """What Python needs of a check or a print."""

    compose: Callable[..., Any]
    """Gives the exception or the text."""
    types: Sequence[Type]
    field: int | None
    """The position of the field that `compose` takes before the values, if it takes one."""
    site: Site | None


class Compiled(NamedTuple):
    code: bytes
    """An object file."""
    frame: Frame
    messages: Sequence[Message]
    """By the numbers that the code reports."""
    versions: Sequence[Any]
    """Those that the code invokes, by slot. The cache holds them pickled."""


def header(printer: Callable[[int, int], None]) -> list[int]:
    """The first words of a new block. The caller keeps `printer` alive."""
    words = {Call.TASK: -1, Call.PRINTER: id(printer)}
    return [words.get(word, 0) for word in Call]


def places(types: Sequence[Type | Value]) -> list[int]:
    """The byte at which each of some values is recorded, and then the end."""
    return list(accumulate((-(-prod(t.shape) * t.dtype.itemsize // WORD) * WORD for t in types), initial=0))


def unpack(data: bytes, types: Sequence[Type]) -> list[Vector]:
    return [
        np.frombuffer(data, type.dtype, prod(type.shape), place).reshape(type.shape)[()]
        for type, place in zip(types, places(types), strict=False)
    ]

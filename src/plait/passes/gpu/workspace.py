"""The memory that one call has to itself on a GPU. Its addresses arrive as the words of one more field."""

from dataclasses import replace
from enum import IntEnum

from plait.ir import FieldParam, Function, Value
from plait.ir.machine import BYTES
from plait.passes.core.buffers import word
from plait.passes.core.folder import Folder


class Place(IntEnum):
    SCRATCH = 0
    """Device memory for what one grid leaves to the next."""
    MAILBOX = 1
    """Host memory that the device can write, with a word for each result of serial code."""
    LOG = 2
    """Device memory for failed checks and prints."""
    LOG_BYTES = 3
    FLAGS = 4
    """Host memory that both sides watch."""
    HEAP = 5
    """Device memory for the arrays that threads make."""
    HEAP_BYTES = 6


_WORDS = replace(BYTES, ndim=2, extents=(None, None), origin=(None, None))
"""A type with a word for each `Place`."""


def with_workspace(function: Function) -> Function:
    return replace(function, fields=(*function.fields, FieldParam(len(function.fields), "workspace", _WORDS)))


def find(b: Folder, function: Function, place: Place) -> Value:
    return word(b, function.fields[-1], place)

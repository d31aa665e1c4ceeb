"""The log through which device code reports failed checks and prints. `device.ll` writes it.

the lowest rank that failed, inverted | the bytes of all entries | entries of: site, rank, values
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from plait.backend.cpu.calls import WORD, Message, places, unpack
from plait.ops import Vector

HEAD = 2 * WORD
"""The bytes before the entries, and those of an entry before its values. The last may stick out of the log."""


class Flag(IntEnum):
    """Words in the host's memory."""

    LOGGED = 0
    FAILED = 1
    """The device sets these two."""
    STOP = 2
    """The host sets this one."""


class Entry(NamedTuple):
    rank: int
    message: Message
    values: list[Vector]


def entries(data: bytes, messages: Sequence[Message]) -> Iterator[Entry]:
    """Those that are whole."""
    start = 0
    while start + HEAD <= len(data):
        site, rank = memoryview(data)[start : start + HEAD].cast("q")
        message = messages[site]
        start, first = start + HEAD + places(message.types)[-1], start + HEAD
        if start <= len(data):
            yield Entry(rank, message, unpack(data[first:start], message.types))

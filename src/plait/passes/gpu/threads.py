"""The operations of device code, and arithmetic on the numbers of threads."""

from typing import Any, Literal, NamedTuple, cast

import numpy as np

from plait import ops
from plait.ir import Buffer, Type, Value
from plait.ir.machine import BYTES
from plait.ops import DType, Vector
from plait.passes.core.buffers import address_of
from plait.passes.core.folder import Folder

WARP = 32
BLOCK = 256
"""The most threads in a block. So many may each have all the registers that an instruction can name."""
MOST_BLOCKS = 2**31 - 1
VECTOR_BYTES = 16


class Team(NamedTuple):
    """Whole warps that share a loop: a block, or a grid."""

    member: Value
    size: Value

    @property
    def lane(self) -> Value:
        lane: Value = self.member % WARP
        return lane

    @property
    def warp(self) -> Value:
        warp: Value = self.member // WARP
        return warp


class Room:
    """An array that the threads of a block share, or that each thread has of its own."""

    def __init__(self, b: Folder, space: Literal["shared", "local"], dtype: DType, length: int) -> None:
        self.b, self.dtype = b, dtype
        self.attrs: dict[str, Any] = {"space": space, "unit": dtype.itemsize}
        self.memory = cast(Buffer, b.emit("reserve", (), [BYTES], space=space, size=length * dtype.itemsize)[0])
        self.address = address_of(b, self.memory)

    def get(self, offset: Vector) -> Value:
        return self.b.emit("read", [self.address, offset, np.True_], [Type(self.dtype)], **self.attrs)[0]

    def put(self, offset: Vector, value: Vector, mask: Vector = np.True_) -> None:
        self.b.emit("write", [self.address, offset, value, mask], **self.attrs)


def barrier(b: Folder) -> None:
    b.emit("barrier")


def swap(b: Folder, value: Value, distance: int) -> Value:
    return b.emit("swap", [value], [value.type], distance=distance)[0]


def ceiling(b: Folder, dividend: Vector, divisor: Vector) -> Value:
    """Of a number that is not negative, by a positive one.

    These functions clamp where they could assume, so that the host computes whatever is the same for all threads.
    """
    divisor = clamp(b, divisor, 1, 2**62)
    return b.value((clamp(b, dividend, 0, 2**62) + (divisor - 1)) // divisor)


def bits_for(b: Folder, count: Vector) -> Value:
    """The bits that it takes to number so many things."""
    count = clamp(b, count, 1, 2**62)
    return clamp(b, 64 - ops.PRIMITIVES["clz"](count - 1), 0, (b.facts.interval(count).high - 1).bit_length())


def power_of_two(b: Folder, count: Vector) -> Value:
    """The least one that is at least `count`."""
    return b.value(b.value(1) << bits_for(b, count))


def clamp(b: Folder, value: Vector, low: Vector, high: Vector) -> Value:
    return b.value(ops.minimum(ops.maximum(b.value(value), low), high))

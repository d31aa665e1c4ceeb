"""Runs kernels on a GPU although their fields are on the CPU, so that any test of the language can be one of the GPU.

Each call copies the fields' memory there and back, with the same alignment and overlaps. What a GPU cannot take,
sparse and unaligned fields, stays on the CPU.
"""

import contextlib
import os
from functools import partial
from unittest import mock

import numpy as np

from plait.backend import cpu, cuda
from plait.backend.cpu import targets as cpu_targets
from plait.runtime import kernels, targets
from plait.storage import Field, find_gpu, span
from plait.storage.system import array_at

_PREFIX = "mirrored "


@contextlib.contextmanager
def mirrored():
    """Every kernel that is called inside runs on the first GPU, which may be the emulated one."""
    gpu, runner, find_target = find_gpu("cuda"), targets.runner, cpu_targets.find_target

    def mirroring(function, target, written):
        if not target.startswith(_PREFIX) or targets.device_of(function) != "cpu":
            return runner(function, target, written)
        if any(field.type.sparse or field.type.unit != field.type.dtype.itemsize for field in function.fields):
            return cpu.load(function, "native")
        return partial(_run, function, cuda.Program(function, gpu), gpu, written)

    def native(name, **options):
        return find_target("native" if name.startswith(_PREFIX) else name, **options)

    with (
        mock.patch.dict(os.environ, PLAIT_TARGET=f"{_PREFIX}{id(gpu)}"),
        mock.patch.object(targets, "runner", mirroring),
        mock.patch.object(cpu_targets, "find_target", native),
        mock.patch.object(kernels.Kernel, "_note", lambda *_: None),
    ):
        yield


def _run(function, program, gpu, written, fields, values):
    if any(field._words[0] % field.dtype.itemsize for field in fields):
        return cpu.load(function, "native")(fields, values)
    ranges = _merged(map(span, fields))
    memories = [gpu.allocate(high - low + low % 256 + 4) for low, high in ranges]
    moves = [memory.address + low % 256 - low for memory, (low, _) in zip(memories, ranges, strict=True)]
    for (low, high), move in zip(ranges, moves, strict=True):
        gpu.upload(low + move, _bytes(low, high))
    own = [
        next(move for (low, high), move in zip(ranges, moves, strict=True) if low <= span(x)[0] <= high) for x in fields
    ]
    try:
        return program([_moved(field, move) for field, move in zip(fields, own, strict=True)], values)
    finally:
        for position in written:
            low, high = span(fields[position])
            gpu.download(_bytes(low, high), low + own[position])


def _merged(spans):
    ranges = []
    for low, high in sorted(spans):
        if ranges and low <= ranges[-1][1]:
            ranges[-1][1] = max(ranges[-1][1], high)
        else:
            ranges.append([low, high])
    return ranges


def _bytes(low, high):
    return array_at(low, None, np.dtype(np.uint8), (high - low,), (1,))


def _moved(field, distance):
    """The field as compiled code sees its copy. Python must not read it."""
    other = Field(field._store, field._options)
    other._words = (field._words[0] + distance, *field._words[1:])
    return other

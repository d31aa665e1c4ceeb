"""Runs kernels on a GPU although their fields are on the CPU, so that any test of the language can be one of the GPU.

Each call copies the fields' memory there and back, with the same alignment and overlaps. What a GPU cannot take,
sparse, unaligned and huge fields, stays on the CPU.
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
from plait.storage.addressing import whole
from plait.storage.gpu.store import OnGpu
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
    ranges = _merged(map(span, fields))
    is_aligned = not any(field._words[0] % field.dtype.itemsize for field in fields)
    if not is_aligned or sum(high - low for low, high in ranges) > gpu.memory // 32:
        return cpu.load(function, "native")(fields, values)
    memories = {low: gpu.allocate(high - low + low % 256) for low, high in ranges}
    twins = []
    for field in fields:
        low = max(low for low in memories if low <= span(field)[0])
        address = memories[low].address + low % 256 + field._words[0] - low
        twins.append(Field(OnGpu(gpu, memories[low], address, field._store.geometry), field._options))
        _move(field, twins[-1])
    try:
        return program(twins, values)
    finally:
        for position in written:
            _move(twins[position], fields[position])


def _move(source, goal):
    """The whole span, so that a write into a gap shows; only the cells if they lie very far apart."""
    (low, high), (start, stop) = span(source), span(goal)
    if high - low > 2**24:
        goal._store.write(whole(source._store.extents), source.to_numpy())
    elif goal._store.gpu:
        goal._store.gpu.upload(start, _bytes(low, high))
    else:
        source._store.gpu.download(_bytes(start, stop), low)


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

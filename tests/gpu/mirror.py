"""Runs kernels on a GPU although their fields are on the CPU, so that any test of the language can be one of the GPU.

Each call copies the dense fields' memory there and back, with the same alignment and overlaps. New trees lie in the
GPU's managed memory, although they say that they are on the CPU. What a GPU cannot take, lists and unaligned or huge
fields, stays on the CPU.
"""

import contextlib
import os
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np

from plait.backend import cpu, cuda
from plait.backend.cpu import targets as cpu_targets
from plait.ir.operations import Gradient
from plait.runtime import kernels, targets
from plait.storage import Field, Header, find_gpu, span
from plait.storage.addressing import whole
from plait.storage.gpu.store import OnGpu
from plait.storage.made import field_at, new_field, part_of
from plait.storage.nodes import Nodes
from plait.storage.sparse import Sparse
from plait.storage.system import array_at

_PREFIX = "mirrored "


@contextlib.contextmanager
def mirrored():
    """Every kernel that is called inside runs on the first GPU, which may be the emulated one."""
    gpu, runner, find_target = find_gpu("cuda"), targets.runner, cpu_targets.find_target

    def mirroring(function, target, written):
        if not target.startswith(_PREFIX) or targets.device_of(function) != "cpu":
            return runner(function, target, written)
        if any(
            field.type.gate().test == "length" or field.type.unit != field.type.dtype.itemsize
            for field in function.fields
        ):
            return cpu.load(function, "native")
        outputs = {array for op in function.body.find(Gradient) for array in op.outputs.values()}
        written = [field.position for field in function.fields if field.position in written or field in outputs]
        return partial(_run, function, cuda.Program(function, gpu), gpu, written)

    def native(name, **options):
        return find_target("native" if name.startswith(_PREFIX) else name, **options)

    def make_tree(self, levels, members, _=None):
        new_tree(self, levels, members, None if levels[-1].kind == "dynamic" else gpu)

    def make_store(self, *arguments):
        new_store(self, *arguments)
        self.gpu = None

    new_tree, new_store = Nodes.__init__, Sparse.__init__
    with (
        mock.patch.object(Nodes, "__init__", make_tree),
        mock.patch.object(Sparse, "__init__", make_store),
        mock.patch.dict(os.environ, PLAIT_TARGET=f"{_PREFIX}{id(gpu)}"),
        mock.patch.object(targets, "runner", mirroring),
        mock.patch.object(cpu_targets, "find_target", native),
        mock.patch.object(kernels.Kernel, "_note", lambda *_: None),
    ):
        yield


def _run(function, program, gpu, written, fields, values):
    trees = [field._nodes for field in fields if field._type.sparse]
    ranges = _merged(span(field) for field in fields if not field._type.sparse)
    is_aligned = not any(field._words[0] % field.dtype.itemsize for field in fields)
    is_huge = sum(high - low for low, high in ranges) > gpu.memory // 32
    if not is_aligned or is_huge or not all(tree.gpu for tree in trees):
        for tree in trees:  # a GPU lists blocks in no order
            tree.header[Header.LISTED] = -1
        return cpu.load(function, "native")(fields, values)
    memories = {low: gpu.allocate(high - low + low % 256) for low, high in ranges}
    twins = []
    for field in fields:
        if field._type.sparse:
            twins.append(field)
            continue
        low = max(low for low in memories if low <= span(field)[0])
        address = memories[low].address + low % 256 + field._words[0] - low
        twins.append(Field(OnGpu(gpu, memories[low], address, field._store.geometry), field._options))
        _move(field, twins[-1])
    try:
        return [_brought_back(result, twins, fields) for result in program(twins, values)]
    finally:
        for position in written:
            if twins[position] is not fields[position]:
                _move(twins[position], fields[position])


def _brought_back(result, twins, fields):
    """A returned array on the CPU: over the memory of the field that it is part of, or else a copy."""
    if not isinstance(result, Field):
        return result
    address, type, words = result._words[0], replace(result._type, device="cpu"), dict(enumerate(result._words))
    for twin, field in zip(twins, fields, strict=True):
        if not twin._type.sparse and address in range(*span(twin)):
            return part_of(fields, address - twin._words[0] + field._words[0], type, words)
    (low, high), memory = span(result), result._store.image()
    return field_at(memory.ctypes.data + address - low, memory, type, words) if high > low else new_field(type, words)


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

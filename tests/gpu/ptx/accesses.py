"""The instructions that touch memory. Each is a function of the batch, the running lanes and its operands."""

import numpy as np

from tests.gpu.ptx import atomics
from tests.gpu.ptx.memory import route
from tests.gpu.ptx.values import F32, spread


def load(space, kind, dtype, count):
    size = dtype.itemsize * count
    shift = size.bit_length() - 1

    def read(memory, lanes, addresses):
        offsets = memory.locate(kind, lanes, addresses, size)
        return memory.cells(dtype, count).take(offsets >> shift, axis=0)

    def run(batch, lanes, addresses):
        if space:
            values = read(batch.spaces[space], lanes, addresses)
        else:
            values = np.empty((len(lanes), count) if count > 1 else len(lanes), dtype)
            for name, who, part in route(spread(addresses, len(lanes))):
                values[who] = read(batch.spaces[name], lanes[who], part)
        return values.T.copy() if count > 1 else (values,)

    return run


def store(space, kind, dtype, count):
    size = dtype.itemsize * count
    shift = size.bit_length() - 1

    def write(memory, lanes, addresses, values):
        offsets = memory.locate(kind, lanes, addresses, size)
        memory.cells(dtype, count)[offsets >> shift] = values

    def run(batch, lanes, addresses, *parts):
        addresses, values = spread(addresses, len(lanes)), spread(parts[0], len(lanes))
        if count > 1:
            values = np.empty((len(lanes), count), dtype)
            for column, part in enumerate(parts):
                values[:, column] = part
        if space:
            write(batch.spaces[space], lanes, addresses, values)
        else:
            for name, who, part in route(addresses):
                write(batch.spaces[name], lanes[who], part, values[who])
        return ()

    return run


def atomic(space, operation, dtype):
    def apply(batch, lanes, addresses, *operands):
        addresses, found = spread(addresses, len(lanes)), np.empty(len(lanes), dtype)
        for name, who, part in [(space, slice(None), addresses)] if space else route(addresses):
            memory = batch.spaces[name]
            indices = memory.locate("atomic write", lanes[who], part, dtype.itemsize) // dtype.itemsize
            flushing = operation is np.add and dtype == F32 and name == "global"
            values = [spread(x, len(lanes))[who] for x in operands]
            found[who] = atomics.apply(
                atomics.add_flushing if flushing else operation, memory.cells(dtype, 1), indices, values
            )
        return found

    def run(batch, lanes, *operands):
        if batch.rng is None:
            return (apply(batch, lanes, *operands),)
        order, found = batch.rng.permutation(len(lanes)), np.empty(len(lanes), dtype)
        found[order] = apply(batch, lanes[order], *(spread(x, len(lanes))[order] for x in operands))
        return (found,)

    return run

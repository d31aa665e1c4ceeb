"""The answers recorded from Clang and MLIR, as functions of their operands that work eagerly and in kernels."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from plait import vector

DATA = Path(__file__).parent.parent / "data"


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    function: Callable
    operands: list
    result: object
    memory: np.ndarray | None = None
    """Passed before the operands. Where the function returns None, the result is what it leaves here."""
    source: str = "mlir"

    @property
    def op(self):
        return self.name.partition("-")[0]


def dtype_named(name):
    return np.dtype(bool if name == "bool" else f"{name[0]}{int(name[1:]) // 8}")


def decode(value):
    if isinstance(value, list):
        return tuple(map(decode, value))
    dtype, data = dtype_named(value["dtype"]), value.get("data", [value.get("scalar")])
    if dtype.kind == "f":
        bits = np.dtype(f"u{dtype.itemsize}")
        data = np.array([np.iinfo(bits).max if text == "nan" else int(text, 16) for text in data], bits).view(dtype)
    return np.array(data, dtype).reshape(value.get("shape", ()))


def _lines(name):
    for number, text in enumerate((DATA / name).read_text().splitlines(), 1):
        line = json.loads(text)
        operands, result = list(decode(line["args"])), decode(line["result"])
        yield line["source"], f"{line['op']}-{number}", line["op"], line["attrs"], operands, result


def value_cases():
    for source, name, op, attrs, operands, result in _lines("vector_cases.jsonl"):
        if "dtype" in attrs:
            attrs["dtype"] = dtype_named(attrs["dtype"])
        yield Case(name, partial(getattr(vector, op), **attrs), operands, result, source=source)


def _transfer_read(rank, indices, shape, permutation):
    """A tile over the last axes, from the first one that is read, rearranged as the permutation says."""
    first = min((axis for axis in permutation if axis is not None), default=rank)
    tile = [shape[permutation.index(axis)] if axis in permutation else 1 for axis in range(first, rank)]
    order = [axis - first for axis in permutation if axis is not None]
    order += [axis for axis in range(len(tile)) if axis not in order]
    unit = [1 if axis is None else extent for axis, extent in zip(permutation, shape, strict=True)]

    def read(x, fill, mask=None):
        loaded = vector.load(x, indices, tile, mask=mask, fill=fill)
        return vector.broadcast(vector.shape_cast(vector.transpose(loaded, order), unit), shape)

    return read


def _memory_case(name, op, attrs, operands, result):
    at, shape = attrs.get("indices", attrs.get("offsets")), attrs.get("shape")
    match op:
        case "constant_mask":
            return Case(name, lambda: vector.create_mask(*attrs["dims"], shape=shape), [], result)
        case "from_elements":
            return Case(name, lambda *elements: vector.shape_cast(list(elements), shape), operands, result)
        case "to_elements":
            positions = list(np.ndindex(operands[0].shape))
            return Case(name, lambda v: tuple(vector.extract(v, p) for p in positions), operands, result)
        case "transfer_write" | "store":
            return Case(name, lambda x, value: vector.store(x, at, value), operands[:1], result, operands[1])
    functions = {
        "load": lambda x: vector.load(x, at, shape),
        "maskedload": lambda x, mask, fill: vector.load(x, at, result.shape, mask=mask, fill=fill),
        "maskedstore": lambda x, mask, value: vector.store(x, at, value, mask=mask),
    }
    if op == "transfer_read":
        functions[op] = _transfer_read(operands[0].ndim, **attrs)
    namesake = getattr(vector, op, None)
    function = functions.get(op, lambda x, *others: namesake(x, at, *others))
    return Case(name, function, operands[1:], result, operands[0])


def memory_cases():
    return [_memory_case(*line) for _, *line in _lines("vector_memory_cases.jsonl")]

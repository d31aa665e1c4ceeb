"""The IR of any stage as text, for those who work on the compiler. Nothing reads it back."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from plait.ir.nodes import Buffer, FieldParam, Function, Op, Region, Value
from plait.ir.operations import Const


def to_text(function: Function) -> str:
    """A line for each operation, with the attributes that differ from their defaults. Constants are shown in place."""
    printer = _Printer()
    head = f"{function.name}({printer.defined([*function.fields, *function.body.args])}):"
    return "\n".join([head, *printer.region(function.body, "  ")])


class _Printer:
    def __init__(self) -> None:
        self.numbers: dict[Value, int] = {}

    def region(self, region: Region, indent: str) -> Iterator[str]:
        for op in (op for op in region.ops if not isinstance(op, Const)):
            results = f"{self.defined(op.results)} = " if op.results else ""
            yield f"{indent}{results}{op.name} {', '.join([*map(self.name, op.operands), *_attributes(op)])}".rstrip()
            for inner in (inner for inner in op.regions if inner.ops or inner.results):
                yield f"{indent}region {op.regions.index(inner)}({self.defined(inner.args)}):"
                yield from self.region(inner, indent + "  ")
        if region.results:
            yield f"{indent}yield {', '.join(map(self.name, region.results))}"

    def defined(self, values: Sequence[Value]) -> str:
        return ", ".join(self.name(each) + ("" if isinstance(each, Buffer) else f": {_type(each)}") for each in values)

    def name(self, value: Value) -> str:
        if isinstance(value, FieldParam):
            return value.name
        if value.constant is not None:
            return _constant(value.constant)
        return f"%{self.numbers.setdefault(value, len(self.numbers))}"


def _type(value: Value) -> str:
    return value.dtype.name + (str(list(value.shape)) if value.shape else "")


def _constant(array: Any) -> str:
    return f"[{array.flat[0]}, ...]" if array.size > 1 and len(np.unique(array)) == 1 else str(array.tolist())


def _attributes(op: Op) -> Iterator[str]:
    for name, value in op.attrs.items():
        if isinstance(value, np.ndarray):
            yield f"{name}={_constant(value)}"
        elif not callable(value) and name != "label" and value != getattr(type(op), name, ...):
            shown = sorted(value) if isinstance(value, frozenset) else value
            yield f"{name}={value.name if isinstance(value, (Buffer, Function)) else shown}"

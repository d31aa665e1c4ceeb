"""Check that a function is well formed. Tests run this on the output of the front end and of every pass."""

from collections.abc import Sequence

from plait.ir.builder import types_of
from plait.ir.machine import ACCESSES
from plait.ir.nodes import Function, Op, Region, Type, Value
from plait.ops import BOOL, INT64, PRIMITIVES

_INDEX, _FLAG = Type(INT64), Type(BOOL)


class Malformed(AssertionError):
    """A fault of the compiler, never of the user's program."""


def verify(function: Function) -> None:
    _verify_region(function.body, set())


def _verify_region(region: Region, outer: set[Value]) -> None:
    visible = outer | set(region.args)
    for op in region.ops:
        _require(visible.issuperset(op.operands), op, "uses a value that is not defined before it")
        _require(visible.isdisjoint(op.results), op, "defines a value again")
        for inner in op.regions:
            _verify_region(inner, visible)
        _verify_types(op, types_of(op.operands), types_of(op.results))
        visible.update(op.results)
    if not visible.issuperset(region.results):
        raise Malformed("a region gives a value that is not defined in it")


def _verify_types(op: Op, operands: list[Type], results: list[Type]) -> None:
    def regions_are(args: Sequence[Type], gives: Sequence[Type]) -> bool:
        return all(types_of(r.args) == list(args) and types_of(r.results) == list(gives) for r in op.regions)

    match op.name:
        case "const":
            fits = results == [Type(op.attrs["value"].dtype, op.attrs["value"].shape)]
        case "shuffle":
            fits = {Type(type.dtype, op.attrs["picks"].shape) for type in operands} == set(results)
        case "check":
            fits = operands[0] == _FLAG
        case "if":
            fits = operands == [_FLAG] and len(op.regions) == 2 and regions_are((), results)
        case "for":
            fits = operands == [_INDEX, _INDEX, *results] and regions_are([_INDEX, *results], results)
        case "while":
            fits = operands == [_FLAG, *results] and regions_are(results, operands)
        case "parallel":
            index = [_INDEX] * len(op.regions[0].args)
            fits = (
                set(operands) <= {_INDEX} and regions_are(index, results) and len(op.attrs["reducers"]) == len(results)
            )
        case name if name in ACCESSES:
            field = op.attrs["field"].type
            dtypes = [type.dtype for type in operands[1 : 2 + field.rank]]
            fits = dtypes == [field.dtype] + [INT64] * field.rank and len({t.shape for t in operands + results}) == 1
        case name if name in PRIMITIVES:
            dtype = PRIMITIVES[name].result([type.dtype for type in operands], results[0].dtype)
            fits = {Type(dtype, type.shape) for type in operands} == set(results)
        case _:
            fits = True
    _require(fits, op, f"has the wrong types: {operands} -> {results}")


def _require(condition: bool, op: Op, complaint: str) -> None:
    if not condition:
        raise Malformed(f"`{op.name}` {complaint}" + (f" (line {op.site.line})" if op.site else ""))

"""Check a function against the table of operations. The fuzzers run this after the front end and after every pass."""

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import ClassVar, get_origin, get_type_hints

from plait.ir import machine as m
from plait.ir import operations as o
from plait.ir.builder import types_of
from plait.ir.nodes import OPERATIONS, Buffer, Function, Op, Region, Stage, Type, Value
from plait.ops import BOOL, INT32, INT64, PRIMITIVES, UINT32

_INDEX, _FLAG = Type(INT64), Type(BOOL)


class Malformed(AssertionError):
    """A fault of the compiler, never of the user's program."""


def verify(function: Function, stage: Stage) -> None:
    _verify_region(function.body, set(function.fields), stage)


def _verify_region(region: Region, visible: set[Value], stage: Stage) -> None:
    visible.update(region.args)
    for op in region.ops:
        _require(stage in op.stages, op, f"is not legal at {stage}")
        _require(visible.issuperset(op.operands), op, "uses a value that is not defined before it")
        _require(visible.isdisjoint(op.results), op, "defines a value again")
        _require(stage is Stage.SOURCE or all(len(value.shape) <= 1 for value in op.results), op, "is not cut up")
        for inner in op.regions:
            _verify_region(inner, visible, stage)
        _verify_attributes(op)
        _require(_has_right_types(op), op, f"has the wrong types: {types_of(op.operands)} -> {types_of(op.results)}")
        visible.update(op.results)
    if not visible.issuperset(region.results):
        raise Malformed("a region gives a value that is not defined in it")
    visible.difference_update(region.args, *(op.results for op in region.ops))


@cache
def _attributes(operation: str) -> dict[str, type]:
    """The declared attributes, each with a class that its value must have."""
    kind = OPERATIONS[operation]
    hints = {name: hint for name, hint in get_type_hints(kind).items() if get_origin(hint) is not ClassVar}
    own = {name: get_origin(hint) or hint for name, hint in hints.items() if not _is_operand(kind, name)}
    return {name: cls if cls in (bool, int, str, tuple, frozenset) else object for name, cls in own.items()}


def _is_operand(kind: type[Op], name: str) -> bool:
    return isinstance(getattr(kind, name, None), property)


def _verify_attributes(op: Op) -> None:
    declared = _attributes(op.name)
    _require(op.attrs.keys() <= declared.keys(), op, f"has no attribute {op.attrs.keys() - declared.keys()}")
    for name, cls in declared.items():
        _require(hasattr(op, name) and isinstance(getattr(op, name), cls), op, f"needs a {cls.__name__} as `{name}`")


def _has_right_types(op: Op) -> bool:
    given, results = types_of(op.operands), types_of(op.results)

    def regions_are(count: int, args: Sequence[object], gives: Sequence[Type]) -> bool:
        signatures = [(types_of(region.args), types_of(region.results)) for region in op.regions]
        return signatures == [(list(args), list(gives))] * count

    match op:
        case o.Const():
            return results == [Type(op.value.dtype, op.value.shape)]
        case o.Elementwise():
            dtype = PRIMITIVES[op.name].result([type.dtype for type in given], results[0].dtype)
            return {Type(dtype, type.shape) for type in given} == set(results)
        case o.Composite():
            counts = sum(map(prod, op.sizes)), op.function.count(op.sizes)
            return (given, results) == tuple(given[:1] * count for count in counts)
        case o.Shuffle():
            return {Type(type.dtype, op.picks.shape) for type in given} == set(results)
        case m.Assume() | m.Fence() | m.Swap() | o.Detach():
            return given == results
        case m.Quotient():
            return given == results * 2
        case m.Product():
            return (given, results) == ([Type(UINT32)] * 2, [_INDEX])
        case m.Vote():
            return op.mask.dtype == BOOL and results == [_FLAG]
        case o.Bound() | m.WordOf():
            return isinstance(op.buffer, Buffer) and results == [_INDEX]
        case o.Stretch():
            return (given, results) == ([_INDEX, _FLAG], [_INDEX])
        case o.Making() | m.Described():
            leading = {"allocate": 0, "restride": 2, "described": 1}[op.name]
            return isinstance(array := op.results[0], Buffer) and given[leading:] == [_INDEX] * len(
                array.type.open_words
            )
        case o.Stash():
            return results == [_INDEX] * (2 + len(op.array.type.open_words))
        case o.Unstash():
            return isinstance(array := op.results[0], Buffer) and given == [_INDEX] * (2 + len(array.type.open_words))
        case o.Mark():
            return results == [_INDEX, *given]
        case o.Gradient():
            return isinstance(mark := op.token.op, o.Mark) and results == types_of(mark.operands)
        case o.Rule():
            numbers = [value.type for value in op.outputs if not isinstance(value, Buffer)]
            return (results, len(op.body.results)) == (numbers, len(op.inputs))
        case m.View() | m.Replica():
            return isinstance(op.memory, Buffer) and set(types_of([op.address, *op.strides])) == {_INDEX}
        case m.Part():
            return bool(op.original.type.gates)
        case m.Reserve():
            return not given and isinstance(op.results[0], Buffer)
        case o.Access():
            type, shape = op.buffer.type, op.mask.shape
            expected = [Type(dtype, shape) for dtype in (BOOL, type.dtype, *[INT64] * type.rank)]
            gives = expected[1:2] if isinstance(op, (o.Load, o.Atomic)) else []
            if isinstance(op, o.Store) and op.streams is not None:
                expected.append(op.streams.type._replace(dtype=BOOL))
            elif isinstance(op, o.Atomic) and op.reducer == "cas":
                expected += gives
            return (given[1:], results) == (expected, gives)
        case m.Bundle():
            type, shape = op.buffer.type, op.mask.shape
            index, each = [Type(INT64, shape)] * type.rank, [Type(type.dtype, shape)] * len(op.shifts)
            return (given[2:], results) == ((index, each) if isinstance(op, m.Loads) else (index + each, []))
        case o.Upkeep():
            return given[1:] == [_INDEX] * (op.name == "dilate")
        case o.Topology():
            return given[1:] == [_INDEX] * op.buffer.type.ndim
        case m.Addressed():
            return op.base.type == _INDEX and op.offset.dtype in (INT32, INT64) and _moves_right_types(op)
        case m.Grow():
            return (given, results) == ([_INDEX] * 2, [_INDEX])
        case o.Check():
            return op.condition.type == _FLAG and not results
        case o.Print() | m.Barrier():
            return not results
        case m.Poll() | m.Wait() | m.Rank() | m.Heap() | o.Share():
            return given == [_INDEX] and results == [_INDEX] * (op.name in ("acquire", "was_blank", "share"))
        case m.Call():
            words = [Type(type.dtype) for type in given]
            return (words, results) == (types_of(op.routine.body.args), types_of(op.routine.body.results))
        case m.Invoke():
            return (given, results) == (types_of(op.version.body.args), types_of(op.version.body.results))
        case o.If():
            return given == [_FLAG] and regions_are(2, (), results)
        case o.For():
            return given == [_INDEX, _INDEX, *results] and regions_are(1, [_INDEX, *results], results)
        case o.While():
            return given == [_FLAG, *results] and regions_are(1, results, given)
        case o.Parallel():
            boxes, regions = (2, len(op.regions)) if isinstance(op, m.Partitioned) else (1, 1)
            has_bounds = given[: len(given) - len(op.outputs)] == [_INDEX] * (2 * op.rank * boxes)
            return has_bounds and regions_are(regions, [_INDEX] * op.rank, results) and len(op.reducers) == len(results)
        case m.Lanes():
            gives = [Type(type.dtype) for type in results]
            return op.mask.dtype == BOOL and regions_are(1, [_INDEX] * len(op.index), gives)
        case m.Alloc():
            return given == [_INDEX] and regions_are(1, [m.BYTES], results)
        case m.Launch():
            return given == [_INDEX] and regions_are(1, [_INDEX], ())
        case m.Grid():
            return given == [_INDEX, _INDEX, _FLAG] and regions_are(1, [_INDEX, _INDEX], ())
        case m.Portion() | m.Device():
            return set(given) <= {_INDEX} and regions_are(1, (), results)
    raise Malformed(f"`{op.name}` has no rule for its types")


def _moves_right_types(op: m.Addressed) -> bool:
    match op:
        case m.Read() | m.Write() | m.Spread():
            data = op.results[0] if isinstance(op, m.Read) else op.value
            return op.mask is None or op.mask.type in (_FLAG, Type(BOOL, data.shape))
        case m.Gather():
            return op.results[0].shape == op.offset.shape
        case m.Exchange():
            return op.value.type == op.expected.type == op.results[0].type
    return len(op.results) == isinstance(op, m.Lookup)


def _require(condition: bool, op: Op, complaint: str) -> None:
    if not condition:
        raise Malformed(f"`{op.name}` {complaint}" + (f" (line {op.site.line})" if op.site else ""))

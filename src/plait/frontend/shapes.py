"""Shapes whose extents may be known only at run time: how they broadcast, and which are fixed enough for registers."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np

from plait import ops
from plait.frontend import limits
from plait.frontend.conversion import as_index, as_scalar_index, constant
from plait.frontend.diagnostics import Refusal, refusal_for, traced
from plait.frontend.emitter import emitter, known
from plait.frontend.promotion import INDEX
from plait.frontend.values import NOTHING, Complex, Num, literal, together
from plait.frontend.views import ONE, Stored, View
from plait.ir import Type, Value
from plait.ops import Vector

Extents: TypeAlias = Sequence[Num]


def as_extents(shape: Sequence[int]) -> list[Num]:
    return [Num.of(np.int64(extent), INDEX, NOTHING) for extent in shape]


def number(extent: Num) -> int | None:
    """An extent, if it is folded."""
    return None if (folded := known(extent.data)) is None else int(folded)


def shape_of(value: Any) -> Extents:
    """With the axes of a field's cells. What is no array has none."""
    if isinstance(value, Stored):
        view = View.of(value)
        if view.field.buffer.type.sparse and not any(axis.extent for axis in view.axes):
            hint = f"Loop over its active cells, as in `for p in {view.name}`."
            raise Refusal(f"`{view.name}` is sparse, so it cannot be used as a whole array", hint)
        view.field.require_whole(
            "using it as a whole array", [axis.source or 0 for axis in view.axes if not axis.extent]
        )
        return view.shape
    if isinstance(value, tuple | list):
        return [*as_extents([len(value)]), *(shape_of(value[0]) if value else ())]
    return as_extents(value.shape) if isinstance(value, Num) else ()


def requested(shape: Any) -> Extents:
    """The extents that a function such as `np.zeros` is given."""
    if not isinstance(shape, tuple | list):
        vector = as_index(shape, "an extent")
        shape = (
            [Num.of(vector.data[k], INDEX, vector.depends) for k in range(*vector.shape)] if vector.shape else [shape]
        )
    return [as_scalar_index(extent, "an extent") for extent in shape]


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    """Those that an `axis` argument names."""
    if axis is None:
        return tuple(range(ndim))
    return traced(np.lib.array_utils.normalize_axis_tuple, constant(axis, "an axis"), ndim)  # type: ignore[no-any-return]


def size(shape: Extents) -> Num:
    data = reduce(ops.mul, (extent.data for extent in shape), np.int64(1))
    return Num.of(data, INDEX, together(*(extent.depends for extent in shape)))


def order_for(*operands: Any) -> list[int]:
    """The axes of a result, the fastest first. As in NumPy, it lies like its operands, or row-major if they differ."""
    views = [View.of(each) for each in operands if isinstance(each, Stored)]
    rank = max((len(shape_of(each)) for each in operands), default=0)
    orders = [[axis + rank - view.ndim for axis in view.order] for view in views]
    longest = max(orders, key=len, default=[])
    if any([axis for axis in longest if axis in order] != order for order in orders if order[1:]):
        longest = []
    rest = iter(longest)
    return [next(rest) if axis in longest else axis for axis in reversed(range(rank))]


# Registers or memory


def is_fixed(shape: Extents) -> bool:
    """Whether a new array of this shape is a vector."""
    numbers = [number(extent) if extent.depends is not None else None for extent in shape]
    return None not in numbers and math.prod(abs(each or 0) for each in numbers) <= limits.VECTOR_ELEMENTS


def is_large(*operands: Any) -> bool:
    """Whether an operation on these, which broadcast, takes loops over memory rather than registers."""
    for operand in operands:
        if not isinstance(operand, Num) or operand.shape:
            break
    else:
        return False
    if any(isinstance(each, tuple | list) and (any(map(is_large, each)) or _holds_complex(each)) for each in operands):
        return True
    views = [View.of(each) for each in operands if isinstance(each, Stored) and View.of(each).ndim]
    vectors = [each.shape for each in operands if isinstance(each, Num) and each.shape]
    if any(view.field.is_complex for view in views) or (
        any(isinstance(each, Complex) for each in operands) and (views or vectors)
    ):
        return True
    if not views:
        return bool(vectors[1:]) and _size(vectors) > limits.VECTOR_ELEMENTS
    cells = _size([*vectors, *(view.likely_shape for view in views)])
    if cells > limits.VECTOR_ELEMENTS:
        return True
    if cells > max([limits.SNAPSHOT_ELEMENTS, *map(math.prod, vectors)]):
        return True
    columns = _columns([*vectors, *([view.known_extent(k) for k in range(view.ndim)] for view in views)])
    is_known = all(None not in column or any((extent or 1) > 1 for extent in column) for column in columns)
    return not (is_known or (emitter().parallel_loops and cells <= limits.SHORT_ROW))


def likely_size(*operands: Num | View) -> float:
    """Of their broadcast, in this call. It is infinite if that cannot be compiled in."""
    return _size([each.shape if isinstance(each, Num) else View.of(each).likely_shape for each in operands])


def _holds_complex(items: Sequence[Any]) -> bool:
    return any(isinstance(item, Complex) for item in items)


def _columns(shapes: Sequence[Sequence[int | None]]) -> list[tuple[int | None, ...]]:
    return list(zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1))


def _size(shapes: Sequence[Sequence[int | None]]) -> float:
    """Of their broadcast. It is infinite if an extent is not known. Shapes that do not agree are refused later."""
    columns = _columns(shapes)
    return (
        math.inf
        if any(None in column for column in columns)
        else math.prod(max(filter(None, c), default=1) for c in columns)
    )


# Broadcasting


def broadcast(shapes: Sequence[Extents]) -> Extents:
    """As in NumPy, with its ValueError."""
    columns = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=ONE)
    result = [reduce(_longer, column) for column in columns][::-1]
    arrays = [shape for shape in shapes if shape]
    tests = [_fits(own, wanted) for shape in arrays for own, wanted in zip(shape[::-1], result[::-1], strict=False)]
    check(tests, "operands could not be broadcast together with shapes " + " ".join(["{}"] * len(arrays)), arrays)
    return result


def check_fits(own: Extents, shape: Extents, *, drops_axes: bool = False) -> None:
    """That an array broadcasts to a shape. In an assignment, it may have further leading axes of one element."""
    tests = [_fits(*pair) for pair in zip_longest(own[::-1], shape[::-1][: len(own)], fillvalue=ONE)]
    tests.append(np.bool_(drops_axes or len(own) <= len(shape)))
    check(tests, "could not broadcast input array from shape {} into shape {}", [own, shape])


def check_equal(
    first: Extents, second: Extents, message: str, shown: Sequence[Extents] = (), kind: type[Exception] = ValueError
) -> None:
    tests = [np.True_ if are_same(a, b) else ops.eq(a.data, b.data) for a, b in zip(first, second, strict=False)]
    check([*tests, np.bool_(len(first) == len(second))], message, shown or [first, second], kind)


def indexer(own: Extents, shape: Extents) -> Any:
    """The function from an index of a shape to that of an array which broadcasts to it."""
    pairs = list(zip_longest(own[::-1], shape[::-1][: len(own)], fillvalue=ONE))[::-1]
    doubts = [
        ops.ne(mine.data, whole.data) if may_be_one(mine) and not are_same(mine, whole) else None
        for mine, whole in pairs
    ]

    def index(at: Sequence[Vector]) -> list[Vector]:
        padded = [*[np.int64(0)] * (len(own) - len(at)), *at[max(len(at) - len(own), 0) :]]
        return list(map(along, own, padded, doubts))

    def along(extent: Num, position: Vector, is_broadcast: Vector) -> Vector:
        if number(extent) == 1:
            return np.int64(0)
        if is_broadcast is None:
            return position
        return emitter().emit("stretch", [position, is_broadcast], [Type(ops.INT64)])[0]

    return index


def are_same(a: Num, b: Num) -> bool:
    """Whether two extents surely are."""
    return a.data is b.data or _sources(a) == _sources(b)


def _sources(extent: Num) -> frozenset[Value]:
    """The extents that one is the broadcast of, as numbered values."""
    node = emitter().numbering.of(emitter().value(extent.data))
    return emitter().broadcasts.get(node) or frozenset([node])


def _interval(extent: Num) -> tuple[float, float]:
    numbering = emitter().numbering
    return numbering.facts.interval(numbering.of(emitter().value(extent.data)))


def may_be_one(extent: Num) -> bool:
    low, high = _interval(extent)
    return low <= 1 <= high


def is_at_most(extent: Num, most: int) -> Num:
    """A constant, if the types decide it."""
    low, high = _interval(extent)
    return literal(high <= most) if high <= most or low > most else Num(ops.le(extent.data, most))


def check_new(shape: Extents) -> None:
    """That an array can have a shape which the user has computed."""
    tests = [ops.le(0, extent.data) for extent in shape if _interval(extent)[0] < 0]
    check(tests, "negative dimensions are not allowed, as in the shape {}", [shape])
    if math.prod(float(_interval(extent)[1]) for extent in shape) > limits.ARRAY_ELEMENTS:
        count = reduce(ops.mul, (ops.cast(extent.data, to=ops.FLOAT64) for extent in shape))
        emitter().check_value(ops.le(count, float(limits.ARRAY_ELEMENTS)), _too_large, count)


def _too_large(count: float) -> Exception:
    return (ValueError if count >= 2**60 else MemoryError)(f"an array of {count:.3g} elements is too big")


def _longer(a: Num, b: Num) -> Num:
    if number(b) == 1 or are_same(a, b):
        return a
    if number(a) == 1:
        return b
    for extent in sorted((a, b), key=lambda extent: number(extent) is None):
        if not may_be_one(extent):
            return extent
    first, second = _sources(a), _sources(b)
    if first >= second or second >= first:
        return a if first >= second else b
    data = ops.select(ops.eq(a.data, 1), b.data, a.data)
    emitter().broadcasts[emitter().numbering.of(data)] = first | second
    return Num.of(data, INDEX, together(a.depends, b.depends))


def _fits(own: Num, wanted: Num) -> Vector:
    if number(own) == 1 or are_same(own, wanted):
        return np.True_
    is_equal = ops.eq(own.data, wanted.data)
    return ops.or_(is_equal, ops.eq(own.data, 1)) if may_be_one(own) else is_equal


def check(tests: Sequence[Vector], message: str, shown: Sequence[Extents], kind: type[Exception] = ValueError) -> None:
    """Raise unless all tests hold. The message has a `{}` for each shape that is `shown`."""
    extents = [extent for shape in shown for extent in shape]
    error = partial(_mismatch, kind, message, [len(shape) for shape in shown])
    holds = reduce(ops.and_, tests, np.True_)
    if known(holds) is not None and not known(holds) and all(number(extent) is not None for extent in extents):
        raise refusal_for(kind)(str(error(*map(number, extents))))
    emitter().check_value(holds, error, *(extent.data for extent in extents))


def _mismatch(kind: type[Exception], message: str, ranks: Sequence[int], *extents: Any) -> Exception:
    rest = map(int, extents)
    return kind(message.format(*(tuple(next(rest) for _ in range(rank)) for rank in ranks)))

"""Cut n-D values into pieces that a machine holds, and unroll short loops of constant length.

In a loop whose iterations will fill the SIMD lanes, a piece is one element. Elsewhere it is a stretch of the last
axis, as long as a register. A tile is read and written along the axis that is contiguous in its field, whichever
that is, and transposed in registers.

Guarantees 0-D and 1-D values, and 0-D ones in each parallel loop that it marks `vectorised`. The function's arguments
and results are their elements in row-major order. What a load gives where it is masked off is no longer specified.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice, product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import ops
from plait.analysis.cost import constant_ranges
from plait.ir import Buffer, Function, Op, Region, Type, Value, types_of
from plait.ir.machine import WordOf
from plait.ir.operations import (
    Access,
    Bound,
    Check,
    Const,
    If,
    Load,
    Loop,
    Making,
    Parallel,
    Print,
    Shuffle,
    Stash,
    Store,
    Topology,
    Unstash,
    While,
)
from plait.ops import Shape, Vector
from plait.passes.core.folder import Folder
from plait.passes.core.options import Machine, Report
from plait.passes.core.prune import prune
from plait.passes.values.sizes import has_tiny_rows, is_mostly_counting, is_tiny, is_worth_unrolling
from plait.storage.fieldtype import FieldType

Pieces = Sequence[Value]
"""One value's elements, in row-major order."""

_SHORT_ROW = 4
_LONG_ROW = 16
_LARGE_VECTOR = 32


def unroll(function: Function, machine: Machine, report: Report) -> Function:
    unroller = _Unroller(machine, report)
    body = function.body
    unroller.b.declare(function)
    unroller.new.update((field, [field]) for field in function.fields)

    def run(*args: Value) -> list[Value]:
        results = unroller.inline(body, _regroup(args, types_of(body.args), 1))
        return unroller.cut_all(results, types_of(body.results), 1)

    new = unroller.b.nest("task", _piece_types(types_of(body.args), 1), run)
    prune(new)
    return replace(function, body=new)


def element_bytes(body: Sequence[Op]) -> int:
    """What a loop's lanes are sized for: 32-bit values, or narrower ones if it has no others."""
    sizes = [op.buffer.type.dtype.itemsize for op in body if isinstance(op, Access)]
    sizes += (result.dtype.itemsize for op in body for result in op.results if result.dtype.kind == "f")
    return int(min(max(sizes, default=4), 4))


@lru_cache(maxsize=256)
def _cuts(shape: Shape, width: int) -> list[NDArray[np.intp]]:
    """The positions of each piece's elements."""
    flat = ops.positions(shape)
    if width == 1 or _row_length(shape) < _SHORT_ROW:
        return [np.asarray(position) for position in flat.flat]
    rows = flat.reshape(-1, _row_length(shape))
    return [row[start : start + width].squeeze() for row in rows for start in range(0, rows.shape[1], width)]


def _row_length(shape: Shape) -> int:
    """The last axis. Many short rows, such as pixels of three channels, count as one."""
    length = 1
    for extent in reversed(shape):
        length *= extent
        if length >= _LONG_ROW or (length == shape[-1] >= _SHORT_ROW):
            return length
    return min(length, 1)


def _storage_cuts(access: Access, width: int) -> list[NDArray[np.intp]] | None:
    """Pieces along the axis of a tile on which its field moves the least, if that is not the tile's last."""
    shape, type = access.mask.shape, access.buffer.type
    axes = [
        axis for digit in type.block.digits if (axis := digit.axis - type.rank) >= -len(shape) and digit.stride != 0
    ]
    axis = next((axis for axis in axes if shape[axis] > 1), -1)
    if width == 1 or axis == -1 or min(shape[axis], _row_length(shape)) < _SHORT_ROW or prod(shape[axis:][1:]) == 1:
        return None
    rows = np.moveaxis(ops.positions(shape), axis, -1).reshape(-1, shape[axis])
    return [row[start : start + width].squeeze() for row in rows for start in range(0, shape[axis], width)]


def _piece_types(types: Sequence[Type], width: int) -> list[Type]:
    return [Type(type.dtype, cut.shape) for type in types for cut in _cuts(type.shape, width)]


def _regroup(pieces: Sequence[Any], types: Sequence[Type], width: int) -> list[list[Any]]:
    rest = iter(pieces)
    return [list(islice(rest, len(_cuts(_shape(type), width)))) for type in types]


def _shape(type: Type | FieldType) -> Shape:
    """A buffer is one piece."""
    return type.shape if isinstance(type, Type) else ()


def _pick(pieces: Pieces, picks: Sequence[NDArray[np.intp]]) -> list[Value]:
    """One new piece for each array of positions."""
    elements = [(piece, lane) for piece in pieces for lane in range(prod(piece.shape))]
    result = []
    for pick in picks:
        chosen = [elements[position] for position in pick.flat]
        starts: dict[Value, int] = {}
        for piece, _ in chosen:
            starts.setdefault(piece, sum(prod(earlier.shape) for earlier in starts))
        if not pick.shape and not chosen[0][0].shape:
            result.append(chosen[0][0])
        else:
            result.append(ops.shuffle(list(starts), np.reshape([starts[p] + lane for p, lane in chosen], pick.shape)))
    return result


class _Unroller:
    def __init__(self, machine: Machine, report: Report) -> None:
        self.b = Folder()
        self.report = report
        self.machine, self.width = machine, machine.register_bits // 32
        self.in_parallel = False
        self.outside = 0
        """The depth of the region around the outermost parallel loop."""
        self.new: dict[Value, Pieces] = {}

    def inline(self, region: Region, args: Sequence[Pieces]) -> list[Pieces]:
        site = self.b.site
        self.new.update(zip(region.args, args, strict=True))
        for op in region.ops:
            self.b.site = op.site
            self.new.update(zip(op.results, self.rewrite(op), strict=True))
        self.b.site = site
        return [self.new[result] for result in region.results]

    def cut(self, pieces: Pieces, shape: Shape, width: int) -> Pieces:
        if not shape:
            return pieces
        cuts = _cuts(shape, width)
        return pieces if [piece.shape for piece in pieces] == [cut.shape for cut in cuts] else _pick(pieces, cuts)

    def cut_all(self, values: Sequence[Pieces], types: Sequence[Type], width: int) -> list[Value]:
        return [p for pieces, type in zip(values, types, strict=True) for p in self.cut(pieces, _shape(type), width)]

    def flat(self, values: Sequence[Value]) -> list[Value]:
        return self.cut_all([self.new[value] for value in values], types_of(values), self.width)

    def body(self, region: Region) -> Callable[..., list[Value]]:
        """A region as a function from pieces to pieces."""

        def run(*args: Value) -> list[Value]:
            self.inline(region, _regroup(args, types_of(region.args), self.width))
            return self.flat(region.results)

        return run

    def rewrite(self, op: Op) -> Sequence[Pieces]:
        b = self.b
        match op:
            case Const():
                value = op.value
                return [[b.value(value.ravel()[cut]) for cut in _cuts(value.shape, self.width)]]
            case Shuffle():
                picks = op.picks
                sources = [piece for source in op.operands for piece in self.new[source]]
                if self.width == 1 and not any(source.shape for source in sources):
                    return [[sources[pick] for pick in picks.ravel().tolist()]]
                return [_pick(sources, [picks.ravel()[cut] for cut in _cuts(picks.shape, self.width)])]
            case Bound() | WordOf() | Making() | Stash() | Unstash():
                return [[each] for each in b.emit(op.name, self.flat(op.operands), types_of(op.results), **op.attrs)]
            case Check() | Print():
                self.message(op)
                return []
            case Parallel():
                return self.parallel(op)
            case If() | Loop():
                return _regroup(self.control(op), types_of(op.results), self.width)
            case Access() if op.tile and (cuts := _storage_cuts(op, self.width)):
                return self.transposed(op, cuts)
        vectors = [operand for operand in op.operands if not isinstance(operand, Buffer)]
        columns = [self.cut(self.new[operand], operand.shape, self.width) for operand in vectors]
        results = [self.piece(op, operands) for operands in (zip(*columns, strict=True) if columns else [()])]
        if op.name in _ARITHMETIC and op.results[0].dtype == ops.FLOAT64 and self.changes(results):
            self.report.add(op.site, "computes in float64")
        return [[piece[slot] for piece in results] for slot in range(len(op.results))]

    def transposed(self, access: Access, cuts: Sequence[NDArray[np.intp]]) -> Sequence[Pieces]:
        """Access a tile along its contiguous axis, and transpose it in registers."""
        columns = [_pick(self.new[operand], cuts) for operand in access.operands[1:]]
        pieces = [self.piece(access, operands) for operands in zip(*columns, strict=True)]
        if not access.results:
            return []
        places = np.argsort(np.concatenate(cuts, axis=None))
        rows = [places[cut] for cut in _cuts(access.results[0].shape, self.width)]
        return [_pick([piece[0] for piece in pieces], rows)]

    def changes(self, results: Sequence[Sequence[Value]]) -> bool:
        """Whether some results are computed anew in each iteration of the parallel loop around."""
        return self.in_parallel and any(self.b.depth(piece[0]) > self.outside for piece in results)

    def piece(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        """The operation on one piece of each of its vectors."""
        types = [Type(result.dtype, operands[0].shape if operands else ()) for result in op.results]
        if not isinstance(op, (Access, Topology)):
            return self.b.emit(op.name, operands, types, **op.attrs)
        if isinstance(op, Access) and self.b.facts.number(operands[0]) == 0:
            return [operands[1]]
        results = self.b.emit(op.name, [*self.new[op.buffer], *operands], types, **op.attrs)
        return [ops.select(operands[0], results[0], operands[1])] if isinstance(op, Load) else results

    def message(self, op: Op) -> None:
        """A check or a print, whose Python function is given whole values again."""
        key, first = ("error", 1) if isinstance(op, Check) else ("render", 0)
        types = types_of(op.operands[first:])
        operands = self.cut_all([self.new[value] for value in op.operands], types_of(op.operands), 1)
        attrs = {**op.attrs, key: partial(_call_whole, op.attrs[key], types)}
        self.b.emit(op.name, operands, **attrs)

    def control(self, op: Op) -> Sequence[Value]:
        b, operands, bodies = self.b, self.flat(op.operands), [self.body(region) for region in op.regions]
        if isinstance(op, If):
            return (
                b.choose(operands[0], *bodies) if op.likely is None else b.when(operands[0], *bodies, likely=op.likely)
            )
        if isinstance(op, While):
            return b.repeat(operands[0], operands[1:], bodies[0])
        start, stop, *state = operands
        trips = b.trips(start, stop)
        if trips is None or not (is_worth_unrolling(trips, op) if self.in_parallel else is_mostly_counting(trips, op)):
            return b.count(start, stop, state, bodies[0])
        for trip in range(trips):
            state = bodies[0](start + trip, *state)
        return state

    def parallel(self, op: Parallel) -> Sequence[Pieces]:
        b, region, types = self.b, op.body, types_of(op.results)
        rank = len(region.args)
        if not rank or (self.in_parallel and is_tiny(op)):
            return _regroup(self.iterate(op), types, self.width)
        inner = list(region.walk())
        vectorised = not any(map(_takes_lanes, inner))
        bounds = self.flat(op.operands)
        outer = self.machine, self.width, self.in_parallel
        self.machine = self.machine.for_loop(op)
        register = self.machine.register_bits // 32
        self.outside = self.outside if self.in_parallel else b.level
        self.width = 1 if vectorised or register == 1 else register * 4 // element_bytes(inner)
        self.in_parallel = True
        attrs = {**op.attrs, "reducers": self.reducers(op), "vectorised": vectorised}
        starts, stops, body = bounds[:rank], bounds[rank:], self.body(region)
        if vectorised and register > 1 and has_tiny_rows(op):
            starts, stops, body, attrs = starts[:-1], stops[:-1], partial(self.iterate, op), {**attrs, "field": None}
        results = _regroup(b.parallel(starts, stops, body, **attrs), types, self.width)
        self.machine, self.width, self.in_parallel = outer
        return results

    def reducers(self, op: Parallel) -> tuple[str, ...]:
        pairs = zip(op.reducers, op.results, strict=True)
        return tuple(reducer for reducer, result in pairs for _ in _cuts(result.shape, self.width))

    def iterate(self, op: Parallel, *leading: Value) -> list[Vector]:
        """Unroll the axes of a parallel loop after some leading ones, and give the even-odd trees of the results."""
        ranges, body = constant_ranges(op, len(leading)) or [], self.body(op.body)
        leaves = [body(*leading, *self.b.values(index)) for index in product(*ranges)]
        trees = []
        for column, reducer in enumerate(self.reducers(op)):
            level = [leaf[column] for leaf in leaves]
            for axis in reversed(ranges):
                level = [ops.even_odd(ops.PRIMITIVES[reducer], row) for row in _batches(level, len(axis))]
            trees.append(level[0])
        return trees


_ARITHMETIC = frozenset({"add", "sub", "mul", "div", "fma", "sqrt", "composite"})


def _call_whole(function: Callable[..., Any], types: Sequence[Type], *elements: Vector) -> Any:
    groups = zip(_regroup(elements, types, 1), types, strict=True)
    return function(*(np.array(group, type.dtype).reshape(type.shape)[()] for group, type in groups))


def _batches(items: list[Value], size: int) -> Iterator[list[Value]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _takes_lanes(op: Op) -> bool:
    """Whether an operation fills the SIMD lanes better than the iterations of the loop around it would."""
    if isinstance(op, (Load, Store)):
        return op.tile or prod(op.mask.shape) >= _LARGE_VECTOR
    if any(isinstance(result, Buffer) for result in op.results):  # each iteration has an array of its own
        return True
    return isinstance(op, Parallel) and not is_tiny(op)

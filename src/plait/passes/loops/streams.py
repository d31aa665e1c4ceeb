"""Which stores may go around the caches, which spares reading the lines that they overwrite."""

from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from math import lcm
from typing import TypeGuard

import numpy as np
from numpy.typing import NDArray

from plait import ops
from plait.analysis import cost
from plait.analysis.affine import Form
from plait.analysis.cost import saturated_product
from plait.ir import Buffer, FieldParam, Op, Region, Value
from plait.ir.machine import Partitioned, Planned
from plait.ir.operations import Access, Loop, Shuffle, Store
from plait.ops import Vector
from plait.passes.core.buffers import word
from plait.passes.core.folder import Folder
from plait.passes.loops.bands import is_banded
from plait.passes.loops.lookahead import element_number
from plait.passes.loops.tiles import only_moves_tiles
from plait.passes.memory.addressing import bounds_of, stride_of
from plait.passes.schedule.tasks import Range
from plait.storage.fieldtype import CACHE_LINE, Digit, Word

_LIGHT = 48
_LONG_ROW = 2**14


class Streams:
    """The choices for one function. `new` has the values from outside a loop, and `least` is `Machine.stream_from`."""

    def __init__(self, b: Folder, new: Mapping[Value, Value], least: int | None) -> None:
        self.b, self.new, self.least = b, new, least
        self.stores: dict[Store, Value] = {}
        """For some stores, whether they stream."""
        self.tiles: dict[Store, int] = {}
        """For the stores that are part of a tile's whole lines, how many elements into a line each starts."""
        self.rows: dict[Op, tuple[list[Store], Value]] = {}
        """For some loops over rows, the stores that may stream in a row's whole lines, and whether they do."""

    def operands(self, op: Op, own: Sequence[Value]) -> list[Value]:
        """What an operation gets after its own operands."""
        if not isinstance(op, Store):
            return []
        if op in self.tiles:
            return [ops.broadcast(self.starts_lines(op.buffer, own[-1], self.tiles[op]), own[1].shape)]
        return [self.stores[op]] if op in self.stores else []

    @property
    def fields(self) -> set[Buffer]:
        return {store.buffer for store in self.stores}

    def choose(self, loop: Planned, cells: Sequence[Vector], row: Value, is_plain: Value) -> None:
        """An outermost loop streams if it touches too much to find any of it in the caches again.

        `cells` multiply to its iterations, `row` is the length of its rows, and `is_plain` that these have no edge.
        """
        b, lanes, (edge, interior, *_) = self.b, loop.plan.lanes, loop.regions
        self.stores = {}
        if self.least is None or not lanes or (loop.is_by_rows and (len(lanes) > 1 or not _waits_on_memory(loop))):
            return
        stores = _streamable(interior, self.new)
        is_large = saturated_product(b, cells) * _bytes_a_cell(interior) >= self.least
        if not loop.is_by_rows:
            self.stores = dict.fromkeys(stores + _streamable(edge, self.new), is_large)
        elif stores:  # a row's two ends are stored as usual, which is slow unless they are prefetched
            shortest = ops.select(is_plain & is_banded(loop), b.value(_LONG_ROW // 128), _LONG_ROW)
            self.rows[loop] = stores, is_large & (row >= shortest)

    def choose_nested(self, loop: Planned, ends: Range, around: Sequence[Op]) -> None:
        """A loop along a packed row streams if that is whole lines of a large field, which `around` only writes."""
        b, new, body = self.b, self.new, loop.regions[-1]
        if self.least is None or len(loop.regions) == 1 or len(body.args) > 1 or not loop.plan.lanes:
            return
        read = _read_by(around)
        for store in (op for op in body.ops if _is_packed_store(op, read)):
            field, index = store.buffer, store.index
            if not all(value in new for value in index[:-1]):
                continue
            terms = index[-1].op.operands if index[-1].op and index[-1].op.name == "add" else index[-1:]
            if terms.count(body.args[0]) == 1 and all(term in new or term in body.args for term in terms):
                first = sum((new[term] for term in terms if term not in body.args), ends[0])
                start = element_number(b, field, [*(new[value] for value in index[:-1]), first])
                is_whole = ops.eq((start | ends[1] - ends[0]) % (CACHE_LINE // field.type.unit), 0)
                self.stores[store] = is_whole & self.is_large(field, _bytes_a_cell(body))

    def choose_tiles(self, around: Sequence[Op]) -> None:
        """A tile that is only moved may stream if its rows are whole lines of a field that `around` only writes."""
        read = _read_by(around)
        for loop in around if self.least is not None else ():
            if isinstance(loop, Partitioned) and only_moves_tiles(loop.regions[1]):
                self.tiles |= _whole_lines(op for op in loop.regions[1].ops if _is_packed_store(op, read))

    def starts_lines(self, field: Buffer, index: Value, place: int) -> Value:
        """Whether a field is large, and a line starts in each of its rows `place` before an index along them."""
        b, unit, form = self.b, field.type.unit, self.b.facts.scalar_form(index[0] - bounds_of(self.b, field)[-1][0])
        terms = frozenset(term for term in form.terms if term[1] * unit % CACHE_LINE)
        first = word(b, field, Word.DATA) + b.compute(Form(terms, form.constant - place + field.type.offset)) * unit
        strides = (stride_of(b, field, digit) * unit for digit in field.type.block.digits[1:])
        result: Value = ops.eq(reduce(ops.or_, strides, first) % CACHE_LINE, 0) & self.is_large(field, 2 * unit)
        return result

    def is_large(self, field: Buffer, bytes_a_cell: int) -> Value:
        cells = saturated_product(self.b, [extent for _, extent in bounds_of(self.b, field)])
        is_large: Value = cells * bytes_a_cell >= self.least
        return is_large

    def of_rows(self, loop: Planned) -> Vector:
        """Whether a loop's rows stream."""
        return loop in self.rows and self.rows[loop][1]

    def lines(self, loop: Planned, corner: Sequence[Value]) -> tuple[Value, int]:
        """How a row lies in the cache lines of the first field that it streams to."""
        store, own = self.rows[loop][0][0], dict(zip(loop.regions[1].args, corner, strict=True))
        index = [(own if coordinate in own else self.new)[coordinate] for coordinate in store.index]
        cells = lcm(CACHE_LINE // store.buffer.type.dtype.itemsize, loop.plan.width)
        return element_number(self.b, store.buffer, index) % cells, cells

    @contextmanager
    def in_row(self, loop: Planned) -> Iterator[None]:
        """Among the whole lines of a row, its stores stream without asking."""
        self.stores = dict.fromkeys(self.rows[loop][0] if loop in self.rows else (), self.b.value(True))
        yield
        self.stores = {}


def _streamable(body: Region, outside: Container[Value]) -> list[Store]:
    """The stores that every iteration makes to a cell of its own, in a field that the loop does not read."""
    read = _read_by(body.walk())

    def is_own(index: Sequence[Value]) -> bool:
        return set(body.args) <= set(index) and all(value in body.args or value in outside for value in index)

    return [
        op
        for op in body.ops
        if isinstance(op, Store) and is_own(op.index) and op.mask.constant is not None
        if op.buffer not in read and isinstance(op.buffer, FieldParam)
    ]


def _waits_on_memory(loop: Planned) -> bool:
    """Whether a loop over rows is light enough to wait on memory, and its rows are prefetched or may be very long."""
    body = loop.body
    inner = list(cost.expanded(body))
    is_light = len(inner) <= _LIGHT and not any(isinstance(op, Loop) for op in inner)
    is_collapsed = any(isinstance(op, Store) and op.is_proved for op in inner)
    return is_light and (is_banded(loop) or len(body.args) == 1 or is_collapsed)


def _read_by(operations: Iterable[Op]) -> set[Buffer]:
    return {op.buffer for op in operations if isinstance(op, Access) and not isinstance(op, Store)}


def _is_packed_store(op: Op, read: Container[Buffer]) -> TypeGuard[Store]:
    """Whether this is a plain store to a field with packed rows, which is none of those that are `read`."""
    if not isinstance(op, Store) or not op.is_proved or op.mask.constant is None:
        return False
    field, type = op.buffer, op.buffer.type
    is_packed = type.block.digits[:1] == (Digit(type.rank - 1, 1, None, 1),) and type.unit == type.dtype.itemsize
    return is_packed and isinstance(field, FieldParam) and not (type.sparse or type.swizzle or field in read)


def _whole_lines(stores: Iterable[Store]) -> dict[Store, int]:
    """The stores that together fill rows as long as some cache lines, each with its place in its row."""
    rows: dict[Hashable, dict[Store, NDArray[np.int64]]] = {}
    for store in stores:
        *row, (start, steps) = map(_less_constants, store.index)
        if steps.ndim and not any(np.ptp(shift) for _, shift in row):
            key = store.buffer, start, *((at, shift.flat[0]) for at, shift in row)
            rows.setdefault(key, {})[store] = steps
    result: dict[Store, int] = {}
    for pieces in rows.values():
        steps, itemsize = np.concatenate([*pieces.values()]), next(iter(pieces)).value.dtype.itemsize
        if np.all(np.diff(steps) == 1) and len(steps) * itemsize % CACHE_LINE == 0:
            result |= {store: int(piece[0] - steps[0]) for store, piece in pieces.items()}
    return result


def _less_constants(index: Value) -> tuple[Value, NDArray[np.int64]]:
    """An index as some value, and the constant that is added to it."""
    op = index.op
    if op and op.name == "add" and op.operands[1].constant is not None:
        value, constant = _less_constants(op.operands[0])
        return value, constant + op.operands[1].constant
    if op and isinstance(op, Shuffle) and [source.shape for source in op.operands] == [()]:
        return _less_constants(op.operands[0])
    return index, np.zeros((), np.int64)


def _bytes_a_cell(body: Region) -> int:
    return sum(field.type.dtype.itemsize for field in {op.buffer for op in body.find(Access)})

"""Which stores may go around the caches, which spares reading the lines that they overwrite."""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import lcm

from plait import ops
from plait.ir import FieldParam, Op, Region, Value
from plait.ir.machine import ACCESSES, is_proved
from plait.ops import Vector
from plait.passes.core.folder import Folder
from plait.passes.core.views import is_placed_late
from plait.passes.loops.bands import is_banded
from plait.passes.loops.lookahead import element_number
from plait.passes.memory.addressing import bounds_of
from plait.passes.planning.plan import is_by_rows
from plait.passes.planning.tasks import Range, saturated_product
from plait.storage.fieldtype import CACHE_LINE, Digit

_LIGHT = 48
_LONG_ROW = 2**14


class Streams:
    """The choices for one function. `new` has the values from outside a loop, and `least` is `Machine.stream_from`."""

    def __init__(self, b: Folder, new: Mapping[Value, Value], least: int | None) -> None:
        self.b, self.new, self.least = b, new, least
        self.stores: dict[Op, Value] = {}
        """For some stores, whether they stream."""
        self.rows: dict[Op, tuple[list[Op], Value]] = {}
        """For some loops over rows, the stores that may stream in a row's whole lines, and whether they do."""

    def operands(self, op: Op) -> list[Value]:
        """What an operation gets after its own operands."""
        return [self.stores[op]] if op in self.stores else []

    @property
    def fields(self) -> set[FieldParam]:
        return {store.attrs["field"] for store in self.stores}

    def choose(self, loop: Op, cells: Sequence[Vector], row: Value, is_plain: Value) -> None:
        """An outermost loop streams if it touches too much to find any of it in the caches again.

        `cells` multiply to its iterations, `row` is the length of its rows, and `is_plain` that these have no edge.
        """
        b, lanes, (edge, interior, *_) = self.b, loop.attrs["walk"].lanes, loop.regions
        self.stores = {}
        if self.least is None or not lanes or (is_by_rows(loop) and (len(lanes) > 1 or not _waits_on_memory(loop))):
            return
        stores = _streamable(interior, self.new)
        is_large = saturated_product(b, cells) * _bytes_a_cell(interior) >= self.least
        if not is_by_rows(loop):
            self.stores = dict.fromkeys(stores + _streamable(edge, self.new), is_large)
        elif stores:  # a row's two ends are stored as usual, which is slow unless they are prefetched
            shortest = ops.select(is_plain & is_banded(loop), b.value(_LONG_ROW // 128), _LONG_ROW)
            self.rows[loop] = stores, is_large & (row >= shortest)

    def choose_nested(self, loop: Op, ends: Range, around: Sequence[Op]) -> None:
        """A loop along a packed row streams if that is whole lines of a large field, which `around` only writes."""
        b, new, body = self.b, self.new, loop.regions[-1]
        if self.least is None or len(loop.regions) == 1 or len(body.args) > 1 or not loop.attrs["walk"].lanes:
            return
        read = {op.attrs["field"].position for op in around if op.name in ACCESSES and op.name != "store"}
        for store in body.ops:
            if store.name != "store" or not is_proved(store) or store.operands[0].constant is None:
                continue
            field, index = store.attrs["field"], store.operands[2:]
            if field.position in read or not _has_packed_rows(field) or not all(value in new for value in index[:-1]):
                continue
            terms = index[-1].op.operands if index[-1].op and index[-1].op.name == "add" else index[-1:]
            if terms.count(body.args[0]) == 1 and all(term in new or term in body.args for term in terms):
                first = sum((new[term] for term in terms if term not in body.args), ends[0])
                start = element_number(b, field, [*(new[value] for value in index[:-1]), first])
                size = saturated_product(b, [extent for _, extent in bounds_of(b, field)]) * _bytes_a_cell(body)
                is_whole = ops.eq((start | ends[1] - ends[0]) % (CACHE_LINE // field.type.unit), 0)
                self.stores[store] = is_whole & (size >= self.least)

    def of_rows(self, loop: Op) -> Vector:
        """Whether a loop's rows stream."""
        return loop in self.rows and self.rows[loop][1]

    def lines(self, loop: Op, corner: Sequence[Value]) -> tuple[Value, int]:
        """How a row lies in the cache lines of the first field that it streams to."""
        store, own = self.rows[loop][0][0], dict(zip(loop.regions[1].args, corner, strict=True))
        index = [(own if coordinate in own else self.new)[coordinate] for coordinate in store.operands[2:]]
        cells = lcm(CACHE_LINE // store.attrs["field"].type.dtype.itemsize, loop.attrs["walk"].width)
        return element_number(self.b, store.attrs["field"], index) % cells, cells

    @contextmanager
    def in_row(self, loop: Op) -> Iterator[None]:
        """Among the whole lines of a row, its stores stream without asking."""
        self.stores = dict.fromkeys(self.rows[loop][0] if loop in self.rows else (), self.b.value(True))
        yield
        self.stores = {}


def _streamable(body: Region, outside: Container[Value]) -> list[Op]:
    """The stores that every iteration makes to a cell of its own, in a field that the loop does not read."""
    accesses = [op for op in body.walk() if op.name in ACCESSES]
    read = {op.attrs["field"].position for op in accesses if op.name != "store"}

    def is_own(index: Sequence[Value]) -> bool:
        return set(body.args) <= set(index) and all(value in body.args or value in outside for value in index)

    return [
        op
        for op in body.ops
        if op.name == "store" and is_own(op.operands[2:]) and op.operands[0].constant is not None
        if op.attrs["field"].position not in read and not is_placed_late(op.attrs["field"])
    ]


def _waits_on_memory(loop: Op) -> bool:
    """Whether a loop over rows is light enough to wait on memory, and its rows are prefetched or may be very long."""
    body = loop.regions[0]
    inner = list(body.walk())
    is_light = len(inner) <= _LIGHT and not any(op.name in ("for", "while") for op in inner)
    is_collapsed = any(op.name == "store" and is_proved(op) for op in inner)
    return is_light and (is_banded(loop) or len(body.args) == 1 or is_collapsed)


def _has_packed_rows(field: FieldParam) -> bool:
    type = field.type
    is_packed = type.block.digits[:1] == (Digit(type.rank - 1, 1, None, 1),) and type.unit == type.dtype.itemsize
    return is_packed and not (type.sparse or type.swizzle or is_placed_late(field))


def _bytes_a_cell(body: Region) -> int:
    fields = {op.attrs["field"].position: op.attrs["field"] for op in body.walk() if op.name in ACCESSES}
    return sum(field.type.dtype.itemsize for field in fields.values())

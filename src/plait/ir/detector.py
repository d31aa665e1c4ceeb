"""The interpreter's race detector: it records which iteration of each parallel loop reads and writes each cell.

Three things are no race. A read whose value is never used, as in `u[i] = mean if is_red else u[i]`; a store that leaves
the cell's bits as they are; and a flag, which is a field that the loop gives one constant at constant places.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import field
from itertools import product
from operator import is_
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plait import ops
from plait._lightclass import lightclass
from plait.ir.faults import Fault, report
from plait.ir.nodes import Op, Value
from plait.ir.operations import Access, Check, If, Load, Parallel, Scatter, Shuffle, Store
from plait.ops import Vector
from plait.storage import Field, Word, byte_strides, may_overlap

Index = tuple[int, ...]


class _Visit(NamedTuple):
    iteration: Index
    op: Access
    cell: Index


@lightclass(frozen=False, eq=False)
class _Log:
    """Of one run of a parallel loop."""

    iteration: Index = ()
    readers: dict[Hashable, _Visit] = field(default_factory=dict)
    """The first of each cell."""
    writers: dict[Hashable, _Visit] = field(default_factory=dict)
    """The last."""
    changed: set[Hashable] = field(default_factory=set)


class Detector:
    def __init__(self, known: Mapping[Value, Any], loop: Parallel) -> None:
        """For an outermost loop. `known` has the interpreter's values."""
        self._known = known
        writes: dict[Value, list[Access]] = {}
        for op in loop.body.find(Store, Scatter):
            writes.setdefault(op.buffer, []).append(op)
        plain = {op.buffer for op in loop.body.find(Load, Store)}
        shared = {op.buffer for op in loop.body.find(Access) if not _is_own_cell(op, loop)}
        plain -= (own := loop.body.own_values())  # an array that the loop makes or chooses is not watched
        writes = {buffer: found for buffer, found in writes.items() if buffer not in own}
        if loop.body.find(Parallel):
            shared = plain
        self._watched = {
            buffer
            for pair in product([buffer for buffer, found in writes.items() if not _is_flag(found)], plain)
            if (pair[0] in shared if pair[0] is pair[1] else may_overlap(known[pair[0]], known[pair[1]]))
            for buffer in pair
        }
        self._grain = min((buffer.type.dtype.itemsize for buffer in self._watched), default=1)
        self._logs: list[_Log] = []
        self._unused: dict[Value, NDArray[np.bool_]] = {}
        """For each value that follows from a watched load, the elements that have had no effect yet."""
        self._depths: dict[Op, int] = {}
        """The number of parallel loops around each such load."""

    @contextmanager
    def running(self) -> Iterator[_Log]:
        """A parallel loop, which keeps the `iteration` up to date."""
        self._logs.append(_Log())
        yield self._logs[-1]
        self._logs.pop()

    def before(self, op: Op) -> None:
        """Raises `Fault` if an operation that is about to run races with an earlier one."""
        if not (op.is_pure or (isinstance(op, Check) and op.is_passive)):
            self.use(op.operands)
        if isinstance(op, Store | Scatter) and op.buffer in self._watched:
            self._write(op)

    def after(self, op: Op) -> None:
        if isinstance(op, Load) and op.buffer in self._watched:
            self._depths[op] = len(self._logs)
        elif not (isinstance(op, If) or (op.is_pure and not self._unused.keys().isdisjoint(op.operands))):
            return
        self._unused.update((result, np.ones(result.shape, bool)) for result in op.results)

    def use(self, values: Sequence[Value]) -> None:
        """These have an effect, so the elements that they are computed from count as read."""
        pending: list[tuple[Value, Any]] = [(value, True) for value in values]
        while pending:
            value, wanted = pending.pop()
            if value in self._unused and (wanted := self._unused[value] & wanted).any():
                self._unused[value] = self._unused[value] & ~wanted
                pending += self._sources(value, wanted)

    def _sources(self, value: Value, wanted: NDArray[np.bool_]) -> list[tuple[Value, Any]]:
        match op := value.op:
            case Load():
                self._read(op, wanted)
            case If():
                results = op.regions[0 if self._known[op.condition] else 1].results
                return [(source, wanted) for source, result in zip(results, op.results, strict=True) if result is value]
            case Shuffle():
                sizes = [np.prod(source.shape, dtype=int) for source in op.operands]
                picked = np.split(np.isin(np.arange(sum(sizes)), op.picks[wanted]), np.cumsum(sizes)[:-1])
                return [(source, part.reshape(source.shape)) for source, part in zip(op.operands, picked, strict=True)]
            case Op(name="select", operands=[test, a, b]):
                return [(test, wanted), (a, wanted & self._known[test]), (b, wanted & ~self._known[test])]
            case Op(operands=operands):
                return [(operand, wanted) for operand in operands]
        return []

    def _read(self, op: Load, wanted: NDArray[np.bool_]) -> None:
        for (_, index, cell), log in product(self._cells(op, wanted), self._logs[: self._depths[op]]):
            visit = _Visit(log.iteration, op, index)
            log.readers.setdefault(cell, visit)
            if cell in log.changed:
                _compare(log.writers[cell], visit)

    def _write(self, op: Access) -> None:
        cells, new = self._cells(op, np.True_), np.asarray(self._known[op.value])
        coordinates = [self._known[at] for at in op.index]
        old = np.asarray(ops.load(self._known[op.buffer], coordinates, self._known[op.mask], new, clip=op.clip))
        for (element, index, cell), log in product(cells, self._logs):
            visit = _Visit(log.iteration, op, index)
            if isinstance(op, Scatter) or old[element].tobytes() != new[element].tobytes():
                for earlier in (log.readers.get(cell), log.writers.get(cell)):
                    if earlier and not (isinstance(op, Scatter) and isinstance(earlier.op, Scatter)):
                        _compare(earlier, visit)
                log.changed.add(cell)
            log.writers[cell] = visit

    def _cells(self, op: Access, wanted: Vector) -> list[tuple[Index, Index, Hashable]]:
        """For the elements that reach memory: the place in the access, the index, and a name for the memory."""
        field: Field = self._known[op.buffer]
        index = [np.asarray(self._known[at]) for at in op.index]
        mask = self._known[op.mask] & wanted
        positions, reached = ops.locate(field, index, mask, clip=op.clip, is_write=op.writes, name=op.label)
        data, cells = field._words[Word.DATA], list[tuple[Index, Index, Hashable]]()
        for element in map(tuple, np.argwhere(reached)):
            position = [int(at[element]) for at in positions]
            names: Sequence[Hashable] = [(data, *position)]
            if field._type.is_strided:
                start = data + field._type.offset * field._type.unit + int(np.dot(position, byte_strides(field)))
                names = range(start, start + field.dtype.itemsize, self._grain)
            cells += ((element, tuple(int(at[element]) for at in index), name) for name in names)
        return cells


def _is_own_cell(op: Access, loop: Parallel) -> bool:
    """Most accesses are, and watching them would halve the interpreter's speed."""
    is_same = len(op.index) == loop.rank and all(map(is_, op.index, loop.body.args))
    return is_same and op.buffer.type.boundary in ("error", "constant")


def _is_flag(writes: Sequence[Access]) -> bool:
    is_fixed = all(isinstance(op, Store) and each.constant is not None for op in writes for each in op.operands[2:])
    return is_fixed and len({op.value.constant.tobytes() for op in writes}) == 1


def _compare(earlier: _Visit, later: _Visit) -> None:
    if earlier.iteration == later.iteration:
        return
    lines = ["two iterations of a parallel loop race for one cell"]
    for iteration, op, index in (earlier, later):
        number, cell = iteration[0] if len(iteration) == 1 else iteration, ", ".join(map(str, index)) or "()"
        lines.append(report(f"Iteration {number} {'reads' if op.reads else 'writes'} {op.label}[{cell}]:", op.site))
    lines.append("  Loop over range(...) to keep the order, or write to another array.")
    raise Fault(RuntimeError("\n".join(lines)), None)

"""The reference: runs the front end's IR with NumPy, one iteration at a time, sharing nothing with the passes."""

import sys
from collections.abc import Iterable, Sequence
from itertools import count, product

import numpy as np

from plait import ops
from plait.ir.detector import Detector
from plait.ir.faults import Fault
from plait.ir.machine import Assume, WordOf
from plait.ir.nodes import Function, Op, Region, Value
from plait.ir.operations import (
    Access,
    Atomic,
    Bound,
    Check,
    Composite,
    Const,
    Elementwise,
    For,
    If,
    Load,
    Making,
    Parallel,
    Print,
    Query,
    Restride,
    Scatter,
    Share,
    Shuffle,
    Stash,
    Store,
    Stretch,
    Topology,
    Unstash,
    Upkeep,
    While,
)
from plait.ops import Vector
from plait.storage import Field, byte_strides, list_is_full, out_of_bounds
from plait.storage.made import new_field, restrided

Index = tuple[int, ...]


def interpret(function: Function, fields: Sequence[Field], values: Sequence[Vector]) -> list[Vector]:
    """The function's results, or a `Fault`, which may be for a race."""
    body = function.body
    args = [np.asarray(value, arg.dtype)[()] for arg, value in zip(body.args, values, strict=True)]
    return _Interpreter(dict(zip(function.fields, fields, strict=True))).run(body, args)


class _Interpreter:
    def __init__(self, fields: dict[Value, Field]) -> None:
        self.known: dict[Value, Vector] = dict(fields)
        self.detector: Detector | None = None
        """That of the outermost parallel loop, while one runs."""
        self.deferred: list[tuple[Field, Index, int | None]] = []
        """What that loop has deactivated."""
        self.stashed: dict[int, Field] = {}
        self.keys = count()

    def run(self, region: Region, args: Iterable[Vector] = ()) -> list[Vector]:
        self.known.update(zip(region.args, args, strict=True))
        for op in region.ops:
            self.execute(op)
        return [self.known[value] for value in region.results]

    def execute(self, op: Op) -> None:
        known, detector = self.known, self.detector
        try:
            if detector:
                detector.before(op)
            known.update(zip(op.results, self.step(op, [known[value] for value in op.operands]), strict=True))
        except (IndexError, MemoryError) as error:
            raise Fault(error, op.site) from None
        if detector:
            detector.after(op)

    def iterate(self, body: Region, args: Iterable[Vector]) -> list[Vector]:
        results = self.run(body, args)
        if self.detector:
            self.detector.use(body.results)
        return results

    def step(self, op: Op, operands: list[Vector]) -> Sequence[Vector]:
        match op:
            case Const():
                return [op.value[()]]
            case Composite():
                return op.function.expand(op.sizes, operands)
            case Shuffle():
                return [ops.shuffle(operands, op.picks)]
            case Bound(name="stride"):
                return [np.int64(byte_strides(operands[0])[op.axis] // op.buffer.type.unit)]
            case Stretch():
                return [np.where(operands[1], 0, operands[0])[()]]
            case Stash():
                self.stashed[key := next(self.keys)] = operands[0]
                return [np.int64(key)] * len(op.results)
            case Unstash():
                return [self.stashed.pop(int(operands[0]))]
            case WordOf():
                return [np.int64(operands[0]._words[op.position])]
            case Assume():
                return operands
            case Share():
                return [np.int64(1)]
            case Making():
                type, words = op.array.type, {position: int(self.known[word]) for position, word in op.words.items()}
                if isinstance(op, Restride):
                    return [restrided(operands[0], int(operands[1]) * type.unit, type, words)]
                return [new_field(type, words)]
            case Bound():
                (field,) = operands
                return [np.int64((field.shape if op.name == "extent" else field.origin)[op.axis])]
            case Access():
                return self.access(op, *operands)
            case Upkeep(name="clear"):
                operands[0].clear()
                return []
            case Upkeep():
                operands[0]._store.dilate(int(operands[1]), wrap=op.buffer.type.boundary == "wrap")
                return []
            case Topology():
                return self.topology(op, *operands)
            case Check():
                if not operands[0]:
                    raise Fault(op.error(*operands[1:]), op.site)
                return []
            case Print():
                sys.stdout.write(op.render(*operands))
                return []
            case If():
                return self.run(op.regions[0 if operands[0] else 1])
            case For():
                start, stop, *state = operands
                for i in range(start, stop):
                    state = self.iterate(op.body, [np.int64(i), *state])
                return state
            case While():
                condition, *state = operands
                while condition:
                    condition, *state = self.iterate(op.body, state)
                return state
            case Parallel():
                bounds = [int(bound) for bound in operands]
                if op.is_statement:
                    return self.statement(op, bounds[op.rank :])
                return self.parallel(op, bounds, self.detector) if self.detector else self.outermost(op, bounds)
        return [ops.PRIMITIVES[op.name].evaluate(operands, op.results[0].dtype)]

    def access(self, op: Access, field: Field, mask: Vector, value: Vector, *rest: Vector) -> list[Vector]:
        index, name = rest[: field._type.rank], op.label

        def update(reducer: str, at: Sequence[Vector], value: Vector) -> Vector:
            old = ops.load(field, at, name=name)
            if reducer == "cas":
                new = value if old.tobytes() == rest[-1].tobytes() else old
            else:
                new = ops.PRIMITIVES[reducer](old, value)
            ops.store(field, at, True, new, name=name)
            return old

        match op:
            case Load():
                return [ops.load(field, index, mask, value, clip=op.clip, name=name)]
            case Atomic():
                return [update(op.reducer, index, value)]
            case Store():
                ops.store(field, index, mask, value, clip=op.clip, name=name)
            case Scatter():
                for element in np.ndindex(mask.shape):
                    if mask[element]:
                        update(op.reducer, [axis[element] for axis in index], value[element])
        return []

    def topology(self, op: Topology, field: Field, *coordinates: Vector) -> list[Vector]:
        index, name, level = tuple(map(int, coordinates)), op.label, op.level
        boundary, is_question = field._type.boundary, isinstance(op, Query)
        is_inside = all(low <= i < low + n for i, low, n in zip(index, field.origin, field.shape, strict=True))
        has_stand_in = all(field.shape) and (boundary == "wrap" or (is_question and boundary == "clamp"))
        if not (is_inside or has_stand_in or (is_question and boundary == "constant")):
            raise out_of_bounds(name, index, field)
        axis = field._type.gate().axis
        prefix = index[:axis] + index[axis + 1 :]
        match op.name:
            case "is_active":
                return [np.bool_(field.is_active(index, level))]
            case "length":
                return [np.int64(field.length(prefix))]
            case "append":
                if field.length(prefix) == field.shape[axis]:
                    raise list_is_full(name, field.shape[axis])
                return [np.int64(field.append(prefix, field._background))]
            case "activate":
                field.activate(index, level)
            case _ if self.detector is None:
                field.deactivate(index, level)
            case _:
                self.deferred.append((field, index, level))
        return []

    def statement(self, op: Parallel, shape: list[int]) -> list[Vector]:
        """A whole-array statement. Its iterations cannot race, since it stores only once it has read everything."""
        body, known = op.body, self.known
        stores = [each for each in body.ops if isinstance(each, Store)]
        reading = Region(body.args, [each for each in body.ops if each not in stores], body.results)
        reading.results += (operands := tuple(value for store in stores for value in store.operands))
        if not all(shape):
            return _totals(op, [{} for _ in op.results])
        if not self.detector and all(map(_takes_arrays, body.ops)) and not op.results:
            rows = [self.at_once(reading, shape)]
        else:
            rows = [self.iterate(reading, map(np.int64, cell)) for cell in np.ndindex(*shape)]
        for row in rows:
            known.update(zip(operands, row[len(op.results) :], strict=True))
            for store in stores:
                self.execute(store)
        columns = list(zip(*rows, strict=True))[: len(op.results)]
        return _totals(op, [dict(zip(np.ndindex(*shape), column, strict=True)) for column in columns])

    def at_once(self, region: Region, shape: list[int]) -> list[Vector]:
        """Run all iterations together, on arrays of indices."""
        known = self.known
        known.update(zip(region.args, np.indices(shape, np.int64), strict=True))
        for op in region.ops:
            operands = [known[value] for value in op.operands]
            if isinstance(op, Elementwise | Composite):
                known.update(zip(op.results, self.step(op, list(np.broadcast_arrays(*operands))), strict=True))
            else:
                self.execute(op)
        return [known[value] for value in region.results]

    def outermost(self, op: Parallel, bounds: list[int]) -> list[Vector]:
        self.detector, self.deferred = Detector(self.known, op), []
        results = self.parallel(op, bounds, self.detector)
        self.detector = None
        for field, index, level in self.deferred:
            field.deactivate(index, level)
        return results

    def parallel(self, op: Parallel, bounds: list[int], detector: Detector) -> list[Vector]:
        rank = op.rank
        starts = bounds[:rank]
        cells: Iterable[Index]
        if op.sparse:
            cells = zip(*(axis.tolist() for axis in _active(self.known[op.sparse])), strict=True)
        else:
            cells = product(*map(range, starts, bounds[rank:]))
        leaves: list[dict[Index, Vector]] = [{} for _ in op.results]
        with detector.running() as log:
            for cell in cells:
                log.iteration = cell
                for tree, value in zip(leaves, self.iterate(op.body, map(np.int64, cell)), strict=True):
                    tree[tuple(i - start for i, start in zip(cell, starts, strict=True))] = value
        return _totals(op, leaves)


def _active(field: Field) -> list[Vector]:
    """`Field.active` may run a kernel itself."""
    return [axis + low for axis, low in zip(field._store.active(), field.origin, strict=True)]


def _takes_arrays(op: Op) -> bool:
    """Whether an operation on numbers means the same for arrays of them."""
    is_elementwise = isinstance(op, Const | Bound | Elementwise | Composite | Stretch | Load | Store)
    return is_elementwise and not any(value.shape for value in (*op.operands, *op.results))


def _totals(loop: Parallel, leaves: Sequence[dict[Index, Vector]]) -> list[Vector]:
    return [
        _even_odd(ops.PRIMITIVES[reducer], tree, loop.rank)
        if tree
        else np.full(result.shape, ops.identity(reducer, result.dtype))[()]
        for reducer, tree, result in zip(loop.reducers, leaves, loop.results, strict=True)
    ]


def _even_odd(combine: ops.Primitive, leaves: dict[Index, Vector], rank: int) -> Vector:
    """Halve each axis, the last first, until one element is left. A missing element is the identity."""
    for axis in reversed(range(rank)):
        while any(index[axis] for index in leaves):
            parents: dict[Index, Vector] = {}
            for index, value in leaves.items():
                parent = (*index[:axis], index[axis] // 2, *index[axis + 1 :])
                parents[parent] = combine(parents[parent], value) if parent in parents else value
            leaves = parents
    return leaves[(0,) * rank]

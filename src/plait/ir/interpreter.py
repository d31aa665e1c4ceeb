"""The reference: runs the front end's IR with NumPy, one iteration at a time, sharing nothing with the passes."""

import sys
from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np

from plait import ops
from plait.ir.faults import Fault
from plait.ir.nodes import TOPOLOGY, Function, Op, Region, Value
from plait.ops import Vector
from plait.storage import Field, list_is_full, out_of_bounds

Index = tuple[int, ...]


def interpret(function: Function, fields: Sequence[Field], values: Sequence[Vector]) -> list[Vector]:
    """The function's results, or a `Fault`."""
    body = function.body
    args = [np.asarray(value, arg.dtype)[()] for arg, value in zip(body.args, values, strict=True)]
    return _Interpreter(fields).run(body, args)


class _Interpreter:
    def __init__(self, fields: Sequence[Field]) -> None:
        self.fields = fields
        self.known: dict[Value, Vector] = {}
        self.deferred: list[tuple[Field, Index, int | None]] | None = None
        """What the parallel loops around have deactivated; None outside any."""

    def run(self, region: Region, args: Iterable[Vector] = ()) -> list[Vector]:
        known = self.known
        known.update(zip(region.args, args, strict=True))
        for op in region.ops:
            known.update(zip(op.results, self.step(op, [known[value] for value in op.operands]), strict=True))
        return [known[value] for value in region.results]

    def step(self, op: Op, operands: list[Vector]) -> Sequence[Vector]:
        match op.name:
            case "const":
                return [op.attrs["value"][()]]
            case "shuffle":
                return [ops.shuffle(operands, op.attrs["picks"])]
            case "extent" | "origin":
                field = self.fields[op.attrs["field"].position]
                return [np.int64((field.shape if op.name == "extent" else field.origin)[op.attrs["axis"]])]
            case "load" | "store" | "scatter" | "atomic":
                try:
                    return self.access(op, operands[0], operands[1], operands[2:])
                except (IndexError, MemoryError) as error:
                    raise Fault(error, op.site) from None
            case name if name in TOPOLOGY:
                try:
                    return self.topology(op, tuple(map(int, operands)))
                except (IndexError, MemoryError) as error:
                    raise Fault(error, op.site) from None
            case "check":
                if not operands[0]:
                    raise Fault(op.attrs["error"](*operands[1:]), op.site)
                return []
            case "print":
                sys.stdout.write(op.attrs["render"](*operands))
                return []
            case "if":
                return self.run(op.regions[0 if operands[0] else 1])
            case "for":
                start, stop, *state = operands
                for i in range(start, stop):
                    state = self.run(op.regions[0], [np.int64(i), *state])
                return state
            case "while":
                condition, *state = operands
                while condition:
                    condition, *state = self.run(op.regions[0], state)
                return state
            case "parallel":
                bounds = [int(bound) for bound in operands]
                return self.outermost(op, bounds) if self.deferred is None else self.parallel(op, bounds)
        return [ops.PRIMITIVES[op.name].evaluate(operands, op.results[0].dtype)]

    def access(self, op: Op, first: Vector, second: Vector, index: list[Vector]) -> list[Vector]:
        field, name = self.fields[op.attrs["field"].position], op.attrs["name"]

        def update(at: Sequence[Vector], value: Vector, expected: Vector = None) -> Vector:
            old = ops.load(field, at, name=name)
            if op.attrs["reducer"] == "cas":
                new = value if old.tobytes() == expected.tobytes() else old
            else:
                new = ops.PRIMITIVES[op.attrs["reducer"]](old, value)
            ops.store(field, at, True, new, name=name)
            return old

        match op.name:
            case "load":
                return [ops.load(field, index, first, second, clip=op.attrs["clip"], name=name)]
            case "atomic":
                return [update(index, first, second)]
            case "store":
                ops.store(field, index, first, second, clip=op.attrs["clip"], name=name)
            case "scatter":
                for element in np.ndindex(first.shape):
                    if first[element]:
                        update([axis[element] for axis in index], second[element])
        return []

    def topology(self, op: Op, index: Index) -> list[Vector]:
        field, name, level = self.fields[op.attrs["field"].position], op.attrs["name"], op.attrs.get("level")
        boundary, is_question = field._type.boundary, op.name in ("is_active", "length")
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
            case _ if self.deferred is None:
                field.deactivate(index, level)
            case _:
                self.deferred.append((field, index, level))
        return []

    def outermost(self, op: Op, bounds: list[int]) -> list[Vector]:
        deferred = self.deferred = []
        results = self.parallel(op, bounds)
        self.deferred = None
        for field, index, level in deferred:
            field.deactivate(index, level)
        return results

    def parallel(self, op: Op, bounds: list[int]) -> list[Vector]:
        rank, param = len(bounds) // 2, op.attrs["field"]
        starts = bounds[:rank]
        cells: Iterable[Index]
        if param and param.type.sparse:
            cells = zip(*(axis.tolist() for axis in self.fields[param.position].active()), strict=True)
        else:
            cells = product(*map(range, starts, bounds[rank:]))
        leaves: list[dict[Index, Vector]] = [{} for _ in op.results]
        for cell in cells:
            for tree, value in zip(leaves, self.run(op.regions[0], map(np.int64, cell)), strict=True):
                tree[tuple(i - start for i, start in zip(cell, starts, strict=True))] = value
        return [
            _even_odd(ops.PRIMITIVES[reducer], tree, rank)
            if tree
            else np.full(result.shape, ops.identity(reducer, result.dtype))[()]
            for reducer, tree, result in zip(op.attrs["reducers"], leaves, op.results, strict=True)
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

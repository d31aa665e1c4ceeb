"""Fields as memrefs in logical coordinates, and accesses to them with their bounds rules spelled out.

A layout is applied only by later passes, so here it is an attribute of the argument. Which cells of a sparse field
are active is asked of, and told to, external functions.
"""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from plait.ir.mlir.elements import apply
from plait.ir.mlir.writer import Ssa, Writer, listed, quoted, type_text
from plait.ir.operations import Access, Atomic, Load, Scatter, Store, Topology, Upkeep
from plait.ops import BOOL, INT64, kind
from plait.storage.fieldtype import Digit, FieldType

# For floats, for signed integers and for unsigned ones.
_ATOMICS = {
    "add": ("addf", "addi", "addi"),
    "mul": ("mulf", "muli", "muli"),
    "minimum": ("minimumf", "mins", "minu"),
    "maximum": ("maximumf", "maxs", "maxu"),
    "and": ("", "andi", "andi"),
    "or": ("", "ori", "ori"),
    "xor": ("", "xori", "xori"),
}


def identifier(name: str) -> str:
    return re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_").lstrip("0123456789") or "x"


def memref_type(field: FieldType) -> str:
    extents = "".join(f"{'?' if extent is None else extent}x" for extent in field.extents)
    return f"memref<{extents}{type_text(field.dtype)}>"


class Memref:
    """A field among a function's arguments, or an array that it makes or chooses."""

    def __init__(self, w: Writer, field: FieldType, name: str) -> None:
        self.w, self.field, self.name, self.type = w, field, name, memref_type(field)
        self.value = Ssa(f"%{name}", field.dtype, None, self.type)

    def arguments(self) -> list[str]:
        """The memref, and then each origin that is not compiled in."""
        origins = [f"{self.origin_name(axis)}: i64" for axis, low in enumerate(self.field.origin) if low is None]
        return [f"%{self.name}: {self.type} {{plait.offset = {quoted(_storage(self.field))}}}", *origins]

    def declarations(self) -> list[str]:
        point = listed(["index"] * self.field.ndim)
        externals = [f"@{self.name}.is_active({point}) -> i1", f"@{self.name}.activate({point})"]
        return [f"func.func private {external}" for external in externals if self.field.sparse]

    def declaration(self, op: Topology) -> str:
        """Of the external function that stands for an operation on the tree, in the field's own coordinates."""
        return f"func.func private {self._external(op)}{_signature(op)}"

    def topology(self, op: Topology, operands: Sequence[Ssa]) -> list[Ssa]:
        w = self.w
        call = f"func.call {self._external(op)}({listed([*map(w.scalar, operands)])}) : {_signature(op)}"
        if not op.results:
            w.line(call)
        return [w.broadcast(Ssa(w.effect(call), result.dtype, None), ()) for result in op.results]

    def _external(self, op: Topology) -> str:
        level = op.level
        return f"@{self.name}.{op.name}" + f".{'leaf' if level is None else f'level{level}'}" * (
            not isinstance(op, Upkeep)
        )

    def origin_name(self, axis: int) -> str:
        return f"%{self.name}.origin{axis}"

    def origin(self, axis: int) -> Ssa:
        low = self.field.origin[axis]
        return Ssa(self.origin_name(axis), INT64, None) if low is None else self.w.constant(low, INT64, None)

    def extent(self, axis: int) -> Ssa:
        if (extent := self.field.extents[axis]) is not None:
            return self.w.constant(extent, INT64, None)
        return self.w.integer(self.w.pure(f"memref.dim %{self.name}, {self.w.index(axis)} : {self.type}"))

    def is_active(self, index: Sequence[Ssa]) -> Ssa:
        at = [self.w.index(position) for position in self._positions(index)]
        return Ssa(self.w.effect(f"{self._call('is_active', at)} -> i1"), BOOL, None)

    def access(self, op: Access, operands: Sequence[Ssa]) -> list[Ssa]:
        """A load, store, scatter or atomic. A vector of them goes lane by lane, in row-major order."""
        w, shape = self.w, operands[0].shape or ()
        lane = partial(self._lane, op)
        if not shape:
            return [w.broadcast(result, ()) for result in lane(*map(w.scalar, operands))]
        size = math.prod(shape)
        flat = [w.reshape(operand, (size,)) for operand in operands]

        def step(k: str, *loaded: Ssa) -> list[Ssa]:
            results = zip(lane(*(w.scalar(operand, [k]) for operand in flat)), loaded, strict=True)
            return [
                w.value(f"vector.insert {new}, {v}[{k}] : {new.type} into {v.type}", v.dtype, v.shape)
                for new, v in results
            ]

        results = w.count(w.index(0), w.index(size), w.index(1), flat[1 : 1 + len(op.results)], step)
        return [w.reshape(result, shape) for result in results]

    def _lane(self, op: Access, mask: Ssa, value: Ssa, *rest: Ssa) -> list[Ssa]:
        w, positions = self.w, self._positions(rest[: self.field.rank])
        if isinstance(op, Atomic):
            return [
                self._update(
                    op.reducer, self._writable(op, positions), value, rest[-1] if op.reducer == "cas" else value
                )
            ]

        def run() -> list[Ssa]:
            if isinstance(op, Load):
                return [self._read(op, positions)]
            at = self._writable(op, positions)
            if isinstance(op, Store):
                w.line(f"memref.store {value}, {self._element(at)}")
            elif isinstance(op, Scatter):
                self._scatter(op.reducer, at, value)
            return []

        always = op.mask.constant is not None and op.mask.constant.all()
        conditions = ([] if always else [mask]) + (self._inside(positions) if op.clip else [])
        return self._guarded(conditions, run, lambda: [value] * len(op.results))

    def _guarded(
        self, conditions: Sequence[Ssa], then: Callable[[], list[Ssa]], otherwise: Callable[[], list[Ssa]]
    ) -> list[Ssa]:
        return self.w.branch(self._all(conditions), then, otherwise) if conditions else then()

    def _all(self, conditions: Sequence[Ssa]) -> Ssa:
        return reduce(partial(apply, self.w, "and"), conditions)

    def _positions(self, index: Sequence[Ssa]) -> list[Ssa]:
        return [
            coordinate if self.field.origin[axis] == 0 else apply(self.w, "sub", coordinate, self.origin(axis))
            for axis, coordinate in enumerate(index)
        ]

    def _inside(self, positions: Sequence[Ssa]) -> list[Ssa]:
        comparisons = (f"arith.cmpi ult, {position}, {self.extent(k)} : i64" for k, position in enumerate(positions))
        return [self.w.value(comparison, BOOL, None) for comparison in comparisons]

    def _resolved(self, op: Access, positions: Sequence[Ssa], boundary: str) -> list[Ssa]:
        """Bring the positions inside as the boundary says, and assert that they are."""
        w, positions = self.w, list(positions)
        for axis, position in enumerate(positions[: self.field.ndim]):
            if boundary == "wrap":
                positions[axis] = apply(w, "mod", position, self.extent(axis))
            elif boundary == "clamp":
                last = apply(w, "sub", self.extent(axis), w.like(position, 1))
                positions[axis] = apply(w, "minimum", apply(w, "maximum", position, w.like(position, 0)), last)
        if checks := self._inside(positions)[self.field.ndim if boundary == "constant" else 0 :]:
            w.line(f"cf.assert {self._all(checks)}, {quoted('index out of bounds for ' + op.label)}")
        return positions

    def _read(self, op: Access, positions: Sequence[Ssa]) -> Ssa:
        w, field = self.w, self.field
        boundary = "error" if op.clip else field.boundary
        positions = positions if op.clip else self._resolved(op, positions, boundary)

        def stored() -> list[Ssa]:
            return [Ssa(w.effect(f"memref.load {self._element([*map(w.index, positions)])}"), field.dtype, None)]

        def background() -> list[Ssa]:
            if not field.background:
                return [w.constant(0, field.dtype, None)]
            cell = np.frombuffer(field.background, field.dtype)
            lane = w.constant(0, INT64, None)
            for position, extent in zip(positions[field.ndim :], field.cell, strict=True):
                lane = apply(w, "add", apply(w, "mul", lane, w.like(lane, extent)), position)
            return [w.scalar(w.constant(cell, field.dtype, cell.shape), [w.index(lane)])]

        return self._guarded(self._inside(positions[: field.ndim]) * (boundary == "constant"), stored, background)[0]

    def _writable(self, op: Access, positions: Sequence[Ssa]) -> list[str]:
        if not op.clip:
            positions = self._resolved(op, positions, "wrap" if self.field.boundary == "wrap" else "error")
        at = [self.w.index(position) for position in positions]
        if self.field.sparse:
            self.w.line(f"{self._call('activate', at[: self.field.ndim])} -> ()")
        return at

    def _scatter(self, reducer: str, at: Sequence[str], value: Ssa) -> None:
        """There are no atomics on one bit, but `or` can only ever set it, and `and` only clear it."""

        def store() -> list[Ssa]:
            self.w.line(f"memref.store {value}, {self._element(at)}")
            return []

        if value.dtype == BOOL and reducer in ("or", "and"):
            self.w.branch(value if reducer == "or" else apply(self.w, "not", value), store, list)
        else:
            self._update(reducer, at, value, value)

    def _update(self, reducer: str, at: Sequence[str], value: Ssa, expected: Ssa) -> Ssa:
        """Gives the old value."""
        w, element = self.w, value.type
        if reducer in _ATOMICS and value.dtype != BOOL:
            atomic = _ATOMICS[reducer]["fiu".index(kind(value.dtype))]
            signature = f"({element}, {self.type}) -> {element}"
            text = f"memref.atomic_rmw {atomic} {value}, %{self.name}[{listed(at)}] : {signature}"
            return Ssa(w.effect(text), value.dtype, None)
        result, old = (
            Ssa(w.effect(f"memref.generic_atomic_rmw {self._element(at)} {{"), value.dtype, None),
            w.fresh(value),
        )
        w.block([old])
        with w.region():
            if reducer == "cas":
                bits = value.dtype if value.dtype == BOOL else np.dtype(f"u{value.dtype.itemsize}")
                same = apply(w, "eq", apply(w, "bitcast", old, to=bits), apply(w, "bitcast", expected, to=bits))
                w.terminate("memref.atomic_yield", [apply(w, "select", same, value, old)])
            else:
                w.terminate("memref.atomic_yield", [apply(w, reducer, old, value)])
        return result

    def _element(self, at: Sequence[str]) -> str:
        return f"%{self.name}[{listed(at)}] : {self.type}"

    def _call(self, external: str, at: Sequence[str]) -> str:
        return f"func.call @{self.name}.{external}({listed(at)}) : ({listed(['index'] * len(at))})"


def _signature(op: Topology) -> str:
    operands, results = (listed([type_text(value.dtype) for value in values]) for values in (op.index, op.results))
    return f"({operands}) -> ({results})"


def _storage(field: FieldType) -> str:
    """Where position (d0, d1, ...) lies: its entry in each pointer table, and last its offset in the data."""

    def term(digit: Digit) -> str:
        text = f"d{digit.axis}" + f" // {digit.divisor}" * (digit.divisor > 1) + f" % {digit.size}" * bool(digit.size)
        return text + f" * {'?' if digit.stride is None else digit.stride}" * (digit.stride != 1)

    stages = [" + ".join(map(term, reversed(stage.digits))) or "0" for stage in (*field.hops, field.block)]
    return " -> ".join(stages) + f" + {field.offset}" * bool(field.offset) + f", {field.swizzle}" * bool(field.swizzle)

"""Parallel loops, and their reductions in the even-odd order."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from plait.ir.mlir.elements import apply
from plait.ir.mlir.writer import Ssa, Writer, listed, type_text, types
from plait.ops import BOOL

Iteration = Callable[[Sequence[str]], Sequence[Ssa]]


class Box:
    """The iterations of a parallel loop."""

    def __init__(self, w: Writer, starts: Sequence[str], stops: Sequence[str]) -> None:
        self.w, self.starts, self.stops = w, starts, stops

    def loop(self, iteration: Iteration, reducers: Sequence[str] = (), identities: Sequence[Ssa] = ()) -> list[Ssa]:
        """An `scf.parallel`, whose reductions have no fixed order."""
        w = self.w
        index, results = [w.name() for _ in self.starts], [*map(w.fresh, identities)]
        box = f"({listed(self.starts)}) to ({listed(self.stops)}) step ({listed([w.index(1)] * len(index))})"
        initial = f" init ({listed(identities)}) -> ({types(identities)})" if results else ""
        w.statement(results, f"scf.parallel ({listed(index)}) = {box}{initial} {{")
        with w.region():
            if values := iteration(index):
                w.line(f"scf.reduce({listed(values)} : {types(values)}) {{")
            for k, (reducer, value) in enumerate(zip(reducers, values, strict=True), 1):
                pair = w.fresh(value), w.fresh(value)
                w.block(pair)
                with w.region("}" if k == len(values) else "}, {"):
                    w.terminate("scf.reduce.return", [apply(w, reducer, *pair)])
        return results

    def reduce_even_odd(self, iteration: Iteration, reducers: Sequence[str], identities: Sequence[Ssa]) -> list[Ssa]:
        """Keep each iteration's contribution in a buffer, and fold that in place."""
        w, zero = self.w, self.w.index(0)
        lengths = [w.pure(f"arith.subi {b}, {a} : index") for a, b in zip(self.starts, self.stops, strict=True)]
        # At least one cell, so that an empty box still has the identity to give.
        room = [w.pure(f"arith.maxsi {length}, {w.index(1)} : index") for length in lengths]
        buffers = [_Buffer(w, room, identity) for identity in identities]
        for buffer, identity in zip(buffers, identities, strict=True):
            buffer.write([zero] * len(room), identity)

        def record(index: Sequence[str]) -> list[Ssa]:
            at = [w.pure(f"arith.subi {i}, {start} : index") for i, start in zip(index, self.starts, strict=True)]
            for buffer, value in zip(buffers, iteration(index), strict=True):
                buffer.write(at, value)
            return []

        def combine(left: Sequence[str], right: Sequence[str]) -> None:
            for buffer, reducer in zip(buffers, reducers, strict=True):
                buffer.write(left, apply(w, reducer, buffer.read(left), buffer.read(right)))

        self.loop(record)
        w.line("// the even-odd tree, the last axis first")
        for axis in reversed(range(len(lengths))):
            self._fold(lengths, axis, combine)
        results = [buffer.read([zero] * len(room)) for buffer in buffers]
        for buffer in buffers:
            w.line(f"memref.dealloc {buffer.name} : {buffer.type}")
        return results

    def _fold(self, lengths: Sequence[str], axis: int, combine: Callable[[Sequence[str], Sequence[str]], None]) -> None:
        """Along one axis, combine cells 1 apart, then 2 apart, and so on. The later axes are already folded."""
        w, zero = self.w, self.w.index(0)
        length = w.integer(lengths[axis])
        for later in lengths[axis + 1 :]:
            occupied = w.value(f"arith.cmpi sgt, {later}, {zero} : index", BOOL, None)
            length = apply(w, "select", occupied, length, w.like(length, 0))

        def pair(gap: Ssa, index: Sequence[str]) -> list[Ssa]:
            left = w.pure(f"arith.muli {index[-1]}, {w.index(apply(w, 'add', gap, gap))} : index")
            right = w.pure(f"arith.addi {left}, {w.index(gap)} : index")
            combine(*([*index[:-1], k, *[zero] * len(lengths[axis + 1 :])] for k in (left, right)))
            return []

        def level(gap: Ssa) -> list[Ssa]:
            wider = apply(w, "add", gap, gap)
            count = apply(w, "div", apply(w, "add", length, apply(w, "sub", gap, w.like(gap, 1))), wider)
            Box(w, [zero] * (axis + 1), [*lengths[:axis], w.index(count)]).loop(partial(pair, gap))
            return [apply(w, "lt", wider, length), wider]

        one = w.like(length, 1)
        w.repeat(apply(w, "lt", one, length), [one], level)


class _Buffer:
    """A memref with one vector for each iteration."""

    def __init__(self, w: Writer, extents: Sequence[str], like: Ssa) -> None:
        self.w, self.dtype, self.shape = w, like.dtype, like.shape or ()
        self.flat = (math.prod(self.shape),)
        self.type = f"memref<{'?x' * len(extents)}{type_text(self.dtype, self.flat)}>"
        self.name = w.effect(f"memref.alloc({listed(extents)}) : {self.type}")

    def read(self, at: Sequence[str]) -> Ssa:
        name = self.w.effect(f"memref.load {self.name}[{listed(at)}] : {self.type}")
        return self.w.reshape(Ssa(name, self.dtype, self.flat), self.shape)

    def write(self, at: Sequence[str], value: Ssa) -> None:
        self.w.line(f"memref.store {self.w.reshape(value, self.flat)}, {self.name}[{listed(at)}] : {self.type}")

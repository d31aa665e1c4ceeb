"""Make one store after an `if` of two that end its branches and go to the same cell.

In SIMD lanes that is a blend and a plain store, where two masked stores would cost many times more. Only stores that
are proved in bounds are moved, so no error changes its line.
"""

from collections.abc import Sequence
from functools import partial

from plait.analysis.affine import Form
from plait.ir import Buffer, Function, Op, Region, Value, types_of
from plait.ir.operations import If, Store
from plait.ops import Vector
from plait.passes.core.rewrite import Rewriter


def sink_stores(function: Function) -> Function:
    return _Sinker().run(function) if any(map(_stores_both_ways, function.body.walk())) else function


def _stores_both_ways(op: Op) -> bool:
    return isinstance(op, If) and all(any(isinstance(inner, Store) for inner in branch.walk()) for branch in op.regions)


class _Sinker(Rewriter):
    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        b = self.b
        if not _stores_both_ways(op):
            return self.copy(op, operands)
        branches = [b.nest("branch", (), partial(self.inline, region)) for region in op.regions]
        sunk: list[tuple[Store, list[Form]]] = []
        while (place := self.last_place(branches[0])) is not None and place == self.last_place(branches[1]):
            for branch in branches:
                (store,) = _last_effect(branch)
                branch.ops.remove(store)
                branch.results += (store.operands[2],)
            assert isinstance(store, Store)
            sunk.append((store, place[1]))
        results = b.emit("if", operands, types_of(branches[0].results), branches, **op.attrs)
        for (store, index), value in reversed(list(zip(sunk, results[len(op.results) :], strict=True))):
            b.site = store.site
            b.emit("store", [store.buffer, True, value, *map(b.compute, index)], **store.attrs)
        return results[: len(op.results)]

    def last_place(self, branch: Region) -> tuple[Buffer, list[Form]] | None:
        """The field and index of the store that ends a branch, if it can be moved out."""
        b, last = self.b, _last_effect(branch)
        if not last or not isinstance(store := last[0], Store) or not store.is_proved or store.mask.shape:
            return None
        index = [b.facts.scalar_form(coordinate) for coordinate in store.index]
        is_outside = b.depth(store.buffer) <= b.level and all(
            b.depth(atom) <= b.level for form in index for atom, _ in form.terms
        )
        return (store.buffer, index) if is_outside and b.facts.number(store.mask) else None


def _last_effect(branch: Region) -> list[Op]:
    return [op for op in branch.ops if not op.is_pure][-1:]

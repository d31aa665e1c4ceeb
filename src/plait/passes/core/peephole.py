"""The frame of a late pass that replaces a few operations, each by code that gives the same values.

The function is long by then, so it is edited in place: an operation that is not replaced is not copied either.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from plait.analysis.affine import Form
from plait.analysis.ranges import LazyFacts
from plait.ir import Function, Op, Region, Value
from plait.ir.operations import Const
from plait.ops import Vector
from plait.passes.core.folder import Folder, Kind, constant_key
from plait.passes.core.prune import prune
from plait.passes.core.rewrite import Rewriter, kind_of


class _Editor(Folder):
    """A folder that also takes over existing operations."""

    def __init__(self) -> None:
        super().__init__()
        self.replaced: dict[Value, Value] = {}

    def adopt(self, op: Op) -> None:
        """Append an operation as it stands."""
        depth, places = len(self._scopes) - 1, self._places
        self._scopes[depth].region.ops.append(op)
        self._epoch += op.writes
        for result in op.results:
            result.tracer, places[result] = self, (depth, len(places))

    def adopt_constants(self, ops: Sequence[Op]) -> list[Op]:
        """Take over those among the outermost operations, so that new code shares them. Gives the rest."""
        for op in ops:
            if isinstance(op, Const):
                self.adopt(op)
                self._constants[constant_key(op.value)] = op.results[0]
        return [op for op in ops if not isinstance(op, Const)]

    def compute(self, form: Form) -> Value:
        """The facts are those of the function as it was, so a form may name a value that is gone."""
        current = form._replace(terms=frozenset())
        for atom, factor in form.terms:
            current = current.plus(Form.of(self.replaced.get(atom, atom)), factor)
        return super().compute(current)


class Peephole(Rewriter, ABC):
    """`rewrite` sees the operations that it `wants`, those with regions, and the users of what it has replaced."""

    b: _Editor

    def __init__(self) -> None:
        self.b = _Editor()
        self.new = self.b.replaced
        self._wanted: set[Op] = set()

    @abstractmethod
    def wants(self, op: Op) -> bool:
        """False if the operation surely stays as it is."""

    def run(self, function: Function) -> Function:
        self._wanted = set(filter(self.wants, function.body.walk()))
        if self._wanted:
            self.b.facts = LazyFacts(function.body)
            self.b.declare(function)
            self.edit(function.body, "task")
            self.b.forget()
            prune(function.body)
        return function

    def edit(self, region: Region, kind: Kind) -> None:
        ops, region.ops = region.ops, []
        for arg in region.args:
            arg.tracer = self.b

        def body(*_: Value) -> list[Value]:
            self.rewrite_all(ops if self.b.level else self.b.adopt_constants(ops))
            return self.current(region.results)

        self.b.enter(kind, region, body)

    def current(self, values: Sequence[Value]) -> list[Value]:
        return list(map(self.new.get, values, values))

    def inline(self, region: Region, *args: Vector) -> list[Value]:
        self.new.update(zip(region.args, self.b.values(args), strict=True))
        self.rewrite_all(region.ops)
        return self.current(region.results)

    def rewrite_all(self, ops: Sequence[Op]) -> None:
        b, replaced = self.b, self.new.keys()
        for op in ops:
            if op.regions or op in self._wanted or not replaced.isdisjoint(op.operands):
                b.site = op.site
                results = b.values(self.rewrite(op, self.current(op.operands)))
                if results != op.results:
                    self.new.update(zip(op.results, results, strict=True))
            else:
                b.adopt(op)

    def copy(self, op: Op, operands: Sequence[Value], **changes: Any) -> Sequence[Value]:
        """Keep the operation. It is simplified again only if an operand is now made in another way."""
        pairs = zip(op.operands, operands, strict=True)
        if changes or (op.is_pure and any((old.op and old.op.name) != (new.op and new.op.name) for old, new in pairs)):
            return super().copy(op, operands, **changes)
        op.operands = tuple(operands)
        for region in op.regions:
            self.edit(region, kind_of(op, region))
        self.b.adopt(op)
        return op.results

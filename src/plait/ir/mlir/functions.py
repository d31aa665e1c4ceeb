"""A function and its control flow.

Every value is a vector, a 0-D one included; scalars appear only where a dialect takes nothing else.
"""

from collections.abc import Sequence
from functools import partial
from typing import cast

from plait import ops
from plait.ir import Function, Op, Region, Value
from plait.ir.composites import definition
from plait.ir.machine import Assume, WordOf
from plait.ir.mlir.elements import apply
from plait.ir.mlir.loops import Box
from plait.ir.mlir.memory import Memref, identifier, memref_type
from plait.ir.mlir.shuffles import shuffle
from plait.ir.mlir.writer import Ssa, Writer, listed, quoted, type_text, types
from plait.ir.nodes import Buffer
from plait.ir.operations import (
    Access,
    Bound,
    Check,
    Composite,
    Const,
    For,
    If,
    Making,
    Parallel,
    Print,
    Restride,
    Share,
    Shuffle,
    Stash,
    Stretch,
    Topology,
    Unstash,
    While,
)
from plait.ops import kind
from plait.storage.fieldtype import Word


def to_mlir(function: Function) -> str:
    """A `func.func` that takes the fields as memrefs and then the run-time values, and one for each composite."""
    callees: list[Function] = []
    texts = [_Printer(function, callees).text(f"@{identifier(function.name)}")]
    for callee in callees:  # the list grows where one composite calls another
        texts.append(_Printer(callee, callees).text(f"private @{callee.name}"))
    return "\n".join(texts)


def _present(values: Sequence[Value]) -> list[Value]:
    """MLIR has no vectors without elements, so those are left out."""
    return [value for value in values if isinstance(value, Buffer) or 0 not in value.shape]


def _type_text(value: Value) -> str:
    return memref_type(value.type) if isinstance(value, Buffer) else type_text(*value.type)


class _Printer:
    def __init__(self, function: Function, callees: list[Function]) -> None:
        self.function, self.callees = function, callees
        self.w = Writer()
        self.memrefs: dict[Value, Memref] = {
            param: Memref(self.w, param.type, f"{identifier(param.name)}.{param.position}") for param in function.fields
        }
        self.externals: dict[str, str] = {}
        """The names of the functions that stand for what depends on a layout, by their declarations."""
        self.known: dict[Value, Ssa] = {param: memref.value for param, memref in self.memrefs.items()}
        self.source = ""
        """The line of Python that was last shown."""

    def text(self, symbol: str) -> str:
        w, body, memrefs = self.w, self.function.body, self.memrefs.values()
        args = [Ssa(f"%arg{k}", *arg.type) for k, arg in enumerate(_present(body.args))]
        for memref in memrefs:
            w.lines += memref.declarations()
        w.lines += dict.fromkeys(
            self.memrefs[op.buffer].declaration(op) for op in body.walk() if isinstance(op, Topology)
        )
        parameters = [text for memref in memrefs for text in memref.arguments()]
        parameters += [f"{arg}: {arg.type}" for arg in args]
        results = listed([*map(_type_text, _present(body.results))])
        lines = ",".join(f"\n    {parameter}" for parameter in parameters)
        w.line(f"func.func {symbol}({lines}){f' -> ({results})' if results else ''} {{")
        with w.region():
            w.terminate("return", self.region(body, *args))
        return (
            "".join(f"func.func private {name}{each[each.index('(') :]}\n" for each, name in self.externals.items())
            + w.text()
        )

    def region(self, region: Region, *args: Ssa) -> list[Ssa]:
        self.define(region.args, args)
        for op in region.ops:
            if (
                op.site
                and not isinstance(op, Const)
                and (source := f"{op.site.line}: {op.site.text.strip()}") != self.source
            ):
                self.source = source
                self.w.line(f"// {op.site.function}:{' '.join(source.splitlines())}")
            own = op.operands[1:] if isinstance(op, Access | Bound | Topology) else op.operands
            self.define(op.results, self.operation(op, self.named(own)))
        return self.named(region.results)

    def define(self, values: Sequence[Value], names: Sequence[Ssa]) -> None:
        for value, name in zip(_present(values), names, strict=True):
            self.known[value] = name
            if isinstance(value, Buffer):
                self.memrefs[value] = Memref(self.w, value.type, name.name[1:])

    def external(self, purpose: str, operands: Sequence[Ssa], result: Ssa) -> Ssa:
        signature = f"({types(operands)}) -> {result.type}"
        name = self.externals.setdefault(purpose + signature, f"@plait.{purpose}.{len(self.externals)}")
        self.w.statement([result], f"func.call {name}({listed(operands)}) : {signature}")
        return result

    def array(self, buffer: Buffer) -> Ssa:
        return Ssa(self.w.name(), buffer.type.dtype, None, memref_type(buffer.type))

    def made(self, op: Making, operands: list[Ssa]) -> Ssa:
        w, type, array = self.w, op.array.type, self.array(op.array)
        if isinstance(op, Restride):
            return self.external("restride", operands, array)
        words = dict(zip(type.open_words, operands, strict=True))
        extents = [w.index(words[Word.EXTENT.of(axis)]) for axis, extent in enumerate(type.extents) if extent is None]
        w.statement([array], f"memref.alloc({listed(extents)}) : {array.type}")
        return array

    def named(self, values: Sequence[Value]) -> list[Ssa]:
        return [self.known[value] for value in _present(values)]

    def operation(self, op: Op, operands: list[Ssa]) -> Sequence[Ssa]:
        w, bodies = self.w, [partial(self.region, region) for region in op.regions]
        if not (op.regions or operands or _present(op.results)) and not isinstance(op, Print):
            return []
        match op:
            case Const():
                return [w.constant(op.value, *op.results[0].type)]
            case Composite():
                return self.call(op, operands)
            case Shuffle():
                return [shuffle(w, operands, op.picks)] if op.picks.size else []
            case Making():
                return [self.made(op, operands)]
            case Stash():
                key = self.external("stash", operands, Ssa(w.name(), ops.INT64, ()))
                return [key] * len(op.results)
            case Unstash():
                return [self.external("unstash", operands[:1], self.array(cast(Buffer, op.results[0])))]
            case WordOf():
                return [self.external(f"word{op.position}", operands, Ssa(w.name(), ops.INT64, ()))]
            case Assume():
                return operands
            case Stretch():
                return [apply(w, "select", operands[1], w.like(operands[0], 0), operands[0])]
            case Share():
                return [w.like(operands[0], 1)]
            case Bound(name="stride"):
                return [self.external(f"stride{op.axis}", [self.known[op.buffer]], Ssa(w.name(), ops.INT64, ()))]
            case Bound():
                memref = self.memrefs[op.buffer]
                return [w.broadcast((memref.extent if op.name == "extent" else memref.origin)(op.axis), ())]
            case Access():
                return self.memrefs[op.buffer].access(op, operands)
            case Topology():
                return self.memrefs[op.buffer].topology(op, operands)
            case Check():
                w.line(f"cf.assert {w.scalar(operands[0])}, {quoted(op.site.text.strip() if op.site else 'failed')}")
                return []
            case Print():
                for operand in operands:
                    w.line(f"vector.print {operand} : {operand.type}")
                return []
            case If():
                return w.branch(operands[0], *bodies)
            case For():
                start, stop = map(w.index, operands[:2])
                return w.count(start, stop, w.index(1), operands[2:], lambda i, *rest: bodies[0](self.at(i), *rest))
            case While():
                return w.repeat(operands[0], operands[1:], bodies[0])
            case Parallel():
                return self.parallel(op, operands)
        return [apply(w, op.name, *operands, to=op.results[0].dtype)]

    def call(self, op: Composite, operands: list[Ssa]) -> list[Ssa]:
        body = definition(op, op.results[0].shape)
        if not (callee := next((known for known in self.callees if known.body is body), None)):
            self.callees.append(callee := Function(f"{op.function.name}.{len(self.callees)}", (), body))
        results = [self.w.fresh(operands[0]) for _ in op.results]
        signature = f"({types(operands)}) -> ({types(results)})"
        self.w.statement(results, f"func.call @{callee.name}({listed(operands)}) : {signature}")
        return results

    def at(self, index: str) -> Ssa:
        return self.w.broadcast(self.w.integer(index), ())

    def parallel(self, op: Parallel, bounds: list[Ssa]) -> Sequence[Ssa]:
        w, rank, param = self.w, op.rank, op.sparse
        kept = [pair for pair in zip(op.reducers, op.results, strict=True) if 0 not in pair[1].shape]
        reducers = [reducer for reducer, _ in kept]
        identities = [w.constant(ops.identity(reducer, value.dtype), *value.type) for reducer, value in kept]

        def iteration(index: Sequence[str]) -> list[Ssa]:
            body = partial(self.region, op.body, *map(self.at, index))
            if param:
                active = self.memrefs[param].is_active([*map(w.integer, index)])
                return w.branch(active, body, lambda: identities)
            return body()

        if rank == 0:
            return iteration(())
        if op.is_statement and not op.results:
            w.line("// a whole-array statement, whose loads all count as coming before its stores")
        box = Box(w, [*map(w.index, bounds[:rank])], [*map(w.index, bounds[rank:])])
        if any(kind(value.dtype) == "f" and reducer in ("add", "mul") for reducer, value in kept):
            return box.reduce_even_odd(iteration, reducers, identities)
        return box.loop(iteration, reducers, identities)

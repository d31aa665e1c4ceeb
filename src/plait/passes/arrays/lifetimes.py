"""Give the arrays that a function makes their memory, and free each after its last use.

An array is a block of the heap, which counts its references. Each value that stands for one owns a reference: a new
array, the result of a branch or a loop, and a loop's state. Handing it to one of those adds a reference. An array that
never leaves an iteration of a parallel loop is scratch instead, for which each task sets room aside once.

Assumes unrolled IR. Guarantees that every array is a field or `described`, and that regions pass only numbers: for an
array, the address of its block, that of its data, and its `open_words`.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from math import prod
from typing import cast

from plait import ops
from plait.analysis.aliasing import base_of
from plait.analysis.cost import saturated_product
from plait.ir import Buffer, Function, Op, Region, Type, Value
from plait.ir.operations import (
    Access,
    Allocate,
    Bound,
    For,
    If,
    Loop,
    Parallel,
    Restride,
    Stash,
    Store,
    Unstash,
    outermost_loops,
)
from plait.ops import INT64, Vector
from plait.passes.core.buffers import address_of, allocate, word
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.storage.fieldtype import NARROW_LIMIT, Word

_MOST_BYTES = 2**60


def manage_arrays(function: Function) -> Function:
    return _CpuManager(function.body).run(function) if has_arrays(function) else function


def has_arrays(function: Function) -> bool:
    body = function.body
    return any(isinstance(value, Buffer) for op in body.walk() for value in op.results) or bool(_arrays(body.results))


def _arrays(values: Sequence[Value]) -> list[Buffer]:
    return [value for value in values if isinstance(value, Buffer)]


def _used_inside(op: Op) -> set[Buffer]:
    inner = [value for region in op.regions for each in region.all_regions() for value in each.results]
    inner += (value for region in op.regions for each in region.walk() for value in each.operands)
    return set(map(base_of, _arrays(inner)))


class Manager(Rewriter):
    def __init__(self, body: Region) -> None:
        super().__init__()
        self.blocks: dict[Value, Value] = {}
        """For each old array, the address of the block that it lies in."""
        self.dying = defaultdict[Op | Region, list[Buffer]](list)
        """The owners whose last use is an operation, or the results of a region."""
        self.scratch: set[Op] = set()
        for region in body.all_regions():
            self.survey(region)
        for loop in body.find(Parallel):
            passed = [value for region in loop.body.all_regions() for value in region.results]
            passed += (
                value
                for op in loop.body.walk()
                if not isinstance(op, Access | Bound) and op.name != "word"
                for value in op.operands
            )
            self.scratch |= set(filter(self.suits_scratch, loop.body.find(Allocate))) - {
                each.op for each in _arrays(passed)
            }

    def suits_scratch(self, op: Allocate) -> bool:
        """A large array is better off in the arena, whose pages are already there."""
        type = op.array.type
        return prod(extent or 1 for extent in type.extents) * type.unit <= Cpu.task_room

    def with_scratch(self, op: Allocate, body: Callable[[Buffer], Sequence[Value]]) -> Sequence[Value]:
        return allocate(self.b, self.size(op), body)

    def survey(self, region: Region) -> None:
        last: dict[Buffer, Op | Region] = {}
        for op in region.ops:
            last |= dict.fromkeys(_arrays(region.args), op) if op is region.ops[0] else {}
            if last:
                last |= dict.fromkeys(last.keys() & {*map(base_of, _arrays(op.operands)), *_used_inside(op)}, op)
            last |= dict.fromkeys(() if isinstance(op, Restride) else _arrays(op.results), op)
        last = dict.fromkeys(_arrays(region.args), region) | last
        last |= dict.fromkeys((owner for owner in map(base_of, _arrays(region.results)) if owner in last), region)
        for array, user in last.items():
            self.dying[user].append(array)

    def inline(self, region: Region, *args: Vector) -> list[Value]:
        site = self.b.site
        self.new.update(zip(region.args, self.gathered(region.args, self.b.values(args)), strict=True))
        results = self.finish(region, region.ops)
        self.b.site = site
        return results

    def finish(self, region: Region, run: Sequence[Op]) -> list[Value]:
        """Rewrite the last operations of a region, and give its results."""
        for position, op in enumerate(run):
            if isinstance(op, Allocate) and op in self.scratch:
                self.b.site = op.site

                def rest(memory: Buffer, op: Allocate = op, later: Sequence[Op] = run[position + 1 :]) -> list[Value]:
                    self.new[op.array] = self.described(op.array, memory, [self.new[x] for x in op.operands])
                    return self.finish(region, later)

                return list(self.with_scratch(op, rest))
            self.rewrite_all([op])
            self.release(self.dying.get(op, ()))
        results = self.handed(region.results)
        self.release(self.dying.get(region, ()))
        return results

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        b = self.b
        match op:
            case Allocate():
                size = self.size(op)
                (block,) = b.emit("acquire", [size], [Type(INT64)])
                b.check(ops.ne(block, 0), _no_memory, size)
                self.blocks[op.array] = block
                return [self.described(op.array, block, operands)]
            case Restride():
                self.blocks[op.array] = self.blocks[op.memory] if op.memory in self.blocks else b.value(0)
                data = address_of(b, cast(Buffer, operands[0])) + operands[1] * op.array.type.unit
                return [self.described(op.array, data, operands[2:])]
            case Stash():
                return self.handed(op.operands)
            case Unstash():
                return self.gathered(op.results, operands)
            case If() if _arrays(op.results):
                bodies = (partial(self.inline, region) for region in op.regions)
                return self.gathered(op.results, b.when(operands[0], *bodies, likely=op.likely))
            case Loop() if _arrays(op.results):
                return self.gathered(op.results, self.loop(op, operands))
        return self.copy(op, operands)

    def loop(self, op: Loop, operands: Sequence[Value]) -> Sequence[Value]:
        """An array that is only the start of its state is the loop's to free."""
        state, dying, kept = self.handed(op.state), self.dying[op], {*_used_inside(op), *op.results}
        self.release([array for array in dying if array not in kept])
        self.dying[op] = [array for array in dying if array in kept]
        body = partial(self.inline, op.body)
        if isinstance(op, For):
            return self.b.count(operands[0], operands[1], state, body)
        return self.b.repeat(operands[0], state, body)

    def size(self, op: Allocate) -> Value:
        type, words = op.array.type, op.words
        extents = [self.new[words[Word.EXTENT.of(axis)]] if n is None else n for axis, n in enumerate(type.extents)]
        cells = extents if type.block.size is None else [type.block.size]
        return saturated_product(self.b, self.b.values([type.unit, *cells]), _MOST_BYTES)

    def described(self, old: Buffer, memory: Value, words: Sequence[Value]) -> Buffer:
        b, type = self.b, old.type
        extents = {Word.EXTENT.of(axis) for axis in range(type.rank)}
        most = NARROW_LIMIT if type.narrow else _MOST_BYTES
        pairs = zip(type.open_words, words, strict=True)
        bounded = [b.assume(value, 0, most) if position in extents else value for position, value in pairs]
        return b.derive("described", [memory, *bounded], type, label=old.name)

    def handed(self, olds: Sequence[Value]) -> list[Value]:
        """Some old values as numbers, with a new reference for each array."""
        b, numbers = self.b, list[Value]()
        for old in olds:
            if not isinstance(new := self.new[old], Buffer):
                numbers.append(new)
                continue
            if old in self.blocks:
                b.emit("retain", [self.blocks[old]])
            numbers.append(self.blocks[old] if old in self.blocks else b.value(0))
            numbers += (word(b, new, position) for position in (Word.DATA, *new.type.open_words))
        return numbers

    def gathered(self, olds: Sequence[Value], numbers: Sequence[Value]) -> list[Value]:
        """The inverse."""
        rest, values = iter(numbers), list[Value]()
        for old in olds:
            if isinstance(old, Buffer):
                self.blocks[old], data, *words = islice(rest, 2 + len(old.type.open_words))
                values.append(self.described(old, data, words))
            else:
                values.append(next(rest))
        return values

    def release(self, owners: Sequence[Buffer]) -> None:
        for array in owners:
            if array.op not in self.scratch:
                self.b.emit("release", [self.blocks[array]])


class _CpuManager(Manager):
    """Pages that come new from the system are not cleared again. So `np.zeros` takes only those that are used."""

    def __init__(self, body: Region) -> None:
        super().__init__(body)
        self.clearing = {loop: array for loop in outermost_loops(body) if (array := _cleared_by(loop)) is not None}

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op not in self.clearing:
            return super().rewrite(op, operands)
        (was_blank,) = self.b.emit("was_blank", [self.blocks[self.clearing[op]]], [Type(INT64)])
        return self.b.when(ops.eq(was_blank, 0), partial(self.copy, op, operands))


def _cleared_by(loop: Parallel) -> Buffer | None:
    """The new array that a loop fills with zero bits, if it does nothing else."""
    stores = [op for op in loop.body.ops if isinstance(op, Store) and op.fills and isinstance(op.buffer.op, Allocate)]
    if loop.results or any(not op.is_pure and op not in stores for op in loop.body.ops):
        return None
    is_zero = all(op.value.constant is not None and not any(op.value.constant.tobytes()) for op in stores)
    return stores[0].buffer if is_zero and len({op.buffer for op in stores}) == 1 else None


def _no_memory(size: int) -> Exception:
    return MemoryError(f"no memory is left for an array of {size:,} bytes{' or more' if size == _MOST_BYTES else ''}")

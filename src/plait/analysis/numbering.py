"""Value numbering: one 0-D value for all the elements that are computed in the same way.

The front end emits `keys[i]` or `len(x) // 2` anew wherever it is written, and keeps coordinates in vectors. Here each
element becomes a node of a graph of scalar operations beside the IR, in which equal things are one value. `Facts` gives
the nodes their affine forms, so the analyses work alike before and after values are cut into elements.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from plait import ops
from plait.analysis.affine import Form
from plait.analysis.ranges import Facts
from plait.ir import Buffer, Builder, FieldParam, Op, Type, Value
from plait.ir.machine import Assume
from plait.ir.operations import Bound, Check, Composite, Elementwise, If, Load, Loop, Shuffle, Stretch
from plait.ops import BOOL, INT64, PRIMITIVES, DType, Vector
from plait.storage.fieldtype import Word

Element = tuple[Value, int]
"""A value, and a position in it in row-major order."""

KNOWN, STEADY, FIRST_AXIS = 0, 1, 2
"""The level of a node says how often it changes in a loop. One that is `KNOWN` can be computed beforehand. A `STEADY`
one cannot, but is the same in all iterations. Then comes a level for each axis, and last one for all that is left."""

_COMMUTATIVE = ("mul", "and", "or", "xor", "minimum", "maximum", "eq", "ne")


def positions(value: Value) -> range:
    return range(prod(value.shape))


def source_of(shuffle: Shuffle, position: int) -> Element:
    """The element that a shuffle puts at a position."""
    position = int(shuffle.picks.flat[position])
    for source in shuffle.operands:
        if position < (size := prod(source.shape)):
            break
        position -= size
    return source, position


def slot_of(value: Value, values: Sequence[Value]) -> int:
    return next(slot for slot, other in enumerate(values) if other is value)


class Numbering(Builder):
    """The tracer of its nodes, so `a < b` on two of them gives another."""

    def __init__(
        self,
        level_of: Callable[[Value], int] = lambda _: KNOWN,
        versions: Mapping[Op, Hashable] = {},
        given: Mapping[Hashable, Any] = {},
    ) -> None:
        """`level_of` is asked about the values that cannot be looked into.

        Two loads of one cell are equal if they have the same of `versions`, which is None if the cell never changes.
        `given` has numbers for some of the function's arguments, and for some `(buffer, "extent" or "origin", axis)`.
        """
        super().__init__()
        self.facts = Facts()
        self.nodes: list[Value] = []
        self.serial: dict[Value, int] = {}
        """The place of each node in `nodes`, by which to order them alike in every run."""
        self.level: dict[Value, int] = {}
        self.element: dict[Value, Element] = {}
        """For each node that cannot be looked into, an element of the IR that it stands for."""
        self.from_data: set[Value] = set()
        """The nodes that are not `KNOWN`, and follow from more than counters and what is."""
        self._level_of, self._versions, self._given = level_of, versions, given
        self._of: dict[Element, Value] = {}
        self._recipes: dict[Hashable, Value] = {}

    def of(self, value: Value, position: int = 0) -> Value:
        """The node of an element. Chains of operations can be thousands long, so this does not recurse."""
        pending = [(value, position)]
        while pending:
            if (element := pending[-1]) in self._of:
                pending.pop()
            elif missing := [each for each in self._inputs(*element) if each not in self._of]:
                pending += missing
            else:
                self._of[element] = self._node(*element, [self._of[each] for each in self._inputs(*element)])
        return self._of[value, position]

    def __contains__(self, value: Value) -> bool:
        """Whether a 0-D value has been asked for, or one that follows from it."""
        return (value, 0) in self._of

    def form(self, node: Value) -> Form:
        return self.facts.scalar_form(node)

    def counter(self, value: Value) -> Value:
        """Make the node of a loop's counter, which does not count as data."""
        node = self._of[value, 0] = self._leaf((value, 0), self._level_of(value))
        self.from_data.discard(node)
        return node

    def bound(self, buffer: Buffer, name: str, axis: int) -> Value:
        """The "extent", the "origin" or the "stride" of an axis."""
        type, position = buffer.type, Word[name.upper()].of(axis)
        known = None if position in type.open_words else type.fixed_word(position)
        key = buffer.owner, name, axis
        if known is None and (known := self._given.get(key)) is None:
            return self._shared(key, name, (buffer.owner,), INT64, axis=axis)
        return self.value(known)

    def value(self, vector: Vector) -> Value:
        if isinstance(vector, Value):
            return vector
        array = np.array(vector)
        return self._shared((array.dtype, array.tobytes()), "const", (), array.dtype, value=array)

    def apply(self, primitive: ops.Primitive, operands: Sequence[Vector], dtype: DType) -> Value:
        nodes = self.values(operands)
        if all(node.constant is not None for node in nodes):
            return self.value(primitive.evaluate([node.constant for node in nodes], dtype))
        if primitive is ops.select and (nodes[0].constant is not None or nodes[1] is nodes[2]):
            return nodes[1 if nodes[0].constant else 2]
        if primitive.name in ("and", "or") and dtype == BOOL:
            for truth, other in (nodes, nodes[::-1]):
                if truth.constant is not None:
                    return other if truth.constant == (primitive.name == "and") else truth
        if primitive.name in _COMMUTATIVE:
            nodes = tuple(sorted(nodes, key=lambda node: (node.constant is not None, self.serial[node])))
        return self._shared((primitive.name, dtype, nodes), primitive.name, nodes, dtype)

    def rebuilt(self, b: Builder, node: Value, renamed: Callable[[Value], Value]) -> Value:
        """Compute a `KNOWN` node with another builder, for which the values of the IR are `renamed`."""
        needed, pending, built = {node}, [node], dict[Value, Value]()
        while pending:
            pending += (fresh := {*self._parts(pending.pop())} - needed)
            needed |= fresh
        for each in sorted(needed, key=self.serial.__getitem__):
            parts, op, form = [built[part] for part in self._parts(each)], each.op, self.form(each)
            if op is None:
                value, position = self.element[each]
                built[each] = b.shuffle([renamed(value)], np.array(position))
            elif self._is_sum(each):
                terms = (built[atom] * dict(form.terms)[atom] for atom in self._parts(each))
                built[each] = sum(terms, b.value(form.constant))
            else:
                operands = [renamed(op.buffer)] if isinstance(op, Bound) else parts
                (built[each],) = b.emit(op.name, operands, [each.type], **op.attrs)
        return built[node]

    def _is_sum(self, node: Value) -> bool:
        return node.dtype == INT64 and self.form(node) != Form.of(node)

    def _parts(self, node: Value) -> list[Value]:
        """What a node depends on. In `i + k - i`, that is only `k`."""
        if self._is_sum(node):
            return sorted((atom for atom, _ in self.form(node).terms), key=self.serial.__getitem__)
        return list(node.op.operands) if isinstance(node.op, Elementwise) else []

    def _inputs(self, value: Value, position: int) -> list[Element]:
        """The elements that determine one, if they can be named."""
        match op := value.op:
            case Elementwise() | Assume():
                return [(operand, position) for operand in op.operands]
            case Stretch():  # what follows from this holds unless it is broadcast after all
                return [(op.index, 0)]
            case Shuffle():
                return [source_of(op, position)]
            case Load() if op in self._versions:
                return [(operand, position) for operand in (op.mask, op.value, *op.index)]
            case Composite() if self._level_of(value) > STEADY:
                return [(operand, position) for operand in op.operands]
            case If() if self._level_of(value) > STEADY:
                slot = slot_of(value, op.results)
                return [(op.condition, 0), *((region.results[slot], position) for region in op.regions)]
            case Loop() if self._level_of(value) > STEADY and all(map(self._only_computes, op.walk())):
                return [(each, at) for each in _taken(op) if not isinstance(each, Buffer) for at in positions(each)]
        return []

    def _only_computes(self, op: Op) -> bool:
        """The results of a loop of these follow from what it takes, as those of a binary search do."""
        return op.is_pure or isinstance(op, If | Loop | Check) or self._versions.get(op, op) is None

    def _node(self, value: Value, position: int, inputs: Sequence[Value]) -> Value:
        if (known := self._given.get(value, value.constant)) is not None:
            return self.value(np.asarray(known, value.dtype).flat[position])
        match op := value.op:
            case Elementwise():
                return self.apply(PRIMITIVES[op.name], inputs, value.dtype)
            case Shuffle() | Assume() | Stretch():
                return inputs[0]
            case Bound() if self._level_of(op.buffer) == KNOWN or isinstance(op.buffer, FieldParam):
                return self.bound(op.buffer, op.name, op.axis)
            case If() if inputs:
                return self.apply(ops.select, inputs, value.dtype)
            case Load() if inputs:
                key: Hashable = op.buffer, op.clip, self._versions[op], *inputs
            case Composite() if inputs:
                key = op.function, op.sizes, slot_of(value, op.results), *inputs
            case Loop() if inputs:
                key = _recipe(op), slot_of(value, op.results), position, *inputs
            case _:
                return self._leaf((value, position), self._level_of(value))
        if key not in self._recipes:
            is_steady = self._versions.get(op) is None
            level = max(STEADY, *map(self.level.__getitem__, inputs)) if is_steady else self._level_of(value)
            self._recipes[key] = self._leaf((value, position), level)
        return self._recipes[key]

    def _leaf(self, element: Element, level: int) -> Value:
        self.element[node := Value(self, Type(element[0].dtype))] = element
        return self._entered(node, level, is_from_data=level > KNOWN)

    def _shared(self, key: Hashable, name: str, operands: tuple[Value, ...], dtype: DType, /, **attrs: Any) -> Value:
        if key not in self._recipes:
            op = self._make(name, operands, [Type(dtype)], (), attrs)
            self.facts.learn(op)
            (node,) = op.results
            form = self.form(node)
            equal = self.value(form.constant) if form.is_number and operands else self._recipes.get(form)
            if equal is None:
                parts = self._parts(node)
                level = max(map(self.level.__getitem__, parts), default=KNOWN)
                equal = self._entered(node, level, is_from_data=not self.from_data.isdisjoint(parts))
            self._recipes[key] = equal
        return self._recipes[key]

    def _entered(self, node: Value, level: int, *, is_from_data: bool) -> Value:
        self.serial[node], self.level[node] = len(self.nodes), level
        self.nodes.append(node)
        self._recipes[self.form(node)] = node
        if is_from_data:
            self.from_data.add(node)
        return node


def _mentioned(loop: Op) -> list[Value]:
    return [value for op in loop.walk() for value in (*op.operands, *(v for r in op.regions for v in r.results))]


def _taken(loop: Op) -> list[Value]:
    """What a loop takes from outside, in the order of its first use."""
    own = loop.body.own_values()
    return [value for value in dict.fromkeys(_mentioned(loop)) if value not in own]


def _recipe(loop: Op) -> Hashable:
    """The same for two copies of a loop."""
    defined = [value for op in loop.walk() for value in (*op.results, *(v for r in op.regions for v in r.args))]
    numbers = {value: number for number, value in enumerate([*defined, *_taken(loop)])}
    steps = [
        (op.name, *(len(region.ops) for region in op.regions), *(result.type for result in op.results))
        + tuple(each.tobytes() for each in op.attrs.values() if isinstance(each, np.ndarray))
        + tuple(each for each in op.attrs.values() if isinstance(each, int) or isinstance(op, Composite))
        for op in loop.walk()
    ]
    return *steps, *(value if isinstance(value, Buffer) else numbers[value] for value in _mentioned(loop))

"""Bring Python objects into a translation, and record a guard for everything that is assumed of them."""

import enum
import functools
import types
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from plait.frontend import limits, overloads
from plait.frontend.conversion import as_num, describe, lifted
from plait.frontend.diagnostics import Refusal
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import Bound, FieldRef
from plait.frontend.guards import Decision, Guard, Path, Step
from plait.frontend.promotion import Element
from plait.frontend.values import (
    OUTSIDE,
    Complex,
    Host,
    Method,
    Num,
    Range,
    Records,
    Relisted,
    constant_of,
    is_huge,
    rebuilt,
    weak_element,
)
from plait.ir import Buffer, Fault, FieldParam, Region, Site, Type, Value
from plait.layout import Layout, Swizzle, Tensor4DCoord, Tensor5DCoord
from plait.storage import Field, RecordField, Word, as_dtype, asfield
from plait.storage.complexes import is_complex, pairs_of
from plait.storage.fieldtype import Digit, FieldType

_COMPARED = (str, bool, np.bool_, np.dtype, Layout, Swizzle, slice, np.finfo, np.iinfo)
_LIBRARIES = frozenset({"builtins", "cmath", "itertools", "math", "ml_dtypes", "numpy", "_functools", "_operator"})
_LANGUAGE = ("plait._language", "plait.frontend", "plait.layout", "plait.prelude", "plait.vector", "plait.storage")


class History:
    """What a kernel remembers from its translations, so that inputs which change do not keep compiling it."""

    def __init__(self) -> None:
        self.folds = True
        """Whether globals, closure variables and attributes are folded into the code. They are until one changes."""
        self.constants: frozenset[Hashable] = frozenset()
        """The inputs that stay compiled in, because an integer is exact only as long as they are."""
        self._first: dict[Path, str] = {}
        self._largest: dict[Hashable, int] = {}

    def is_steady(self, path: Path, number: Any) -> bool:
        return self.folds and not path.is_argument and self._first.setdefault(path, repr(number)) == repr(number)

    def keep_constant(self, inputs: frozenset[Hashable]) -> None:
        self.constants |= {path for path in inputs if isinstance(path, Path) and not path.is_argument}

    def largest(self, key: Hashable, size: int) -> int:
        self._largest[key] = max(self._largest.get(key, 0), size)
        return self._largest[key]


class Inputs:
    def __init__(self, history: History) -> None:
        self._guards: list[Guard] = []
        self.decisions: list[Decision] = []
        self.fields: dict[Path, FieldRef] = {}
        self.examples_of_fields: list[Field] = []
        self.sources: list[Path] = []
        """Where each was found. That of a complex one leads to its numbers, and not to their parts."""
        self.aliased: set[Buffer] = set()
        """The fields that are found at several paths."""
        self.numbers: dict[Path, Value] = {}
        self.examples: list[Any] = []
        """What the numbers are in the call that is being compiled."""
        self.prologue = Region(())
        self.members: dict[int, Path] = {}
        """Where each enum member was found, by its id. It stands for itself, but its attributes can change."""
        self.snapshots: list[tuple[str, Site | None, list[Any], set[Buffer]]] = []
        """The properties that Python reads before the call, the arrays that they look into, and the fields that the
        kernel may have written by then."""
        self.history = history
        self._values: dict[Path, Any] = {}
        self._arrays: list[tuple[Any, Path, FieldRef]] = []
        self._trees: list[tuple[Any, Path]] = []
        self._guarded: set[tuple[Path, Step, Hashable]] = set()

    @property
    def parameters(self) -> tuple[FieldParam, ...]:
        return tuple(cast(FieldParam, field.buffer) for field in self.fields.values())

    def guard(self, path: Path, test: Step, expected: Any) -> None:
        key = path, test, expected if test is Step.LACKS or isinstance(expected, Path) else None
        if key not in self._guarded and not path.is_plaits:
            self._guarded.add(key)
            self._guards.append(Guard(path, test, expected))

    def read(self, object: Any, path: Path, name: str, *, pinned: bool = False) -> Any:
        """The value of the object that is found at a path. With `pinned`, its numbers are compiled in."""
        if path not in self._values:
            # The value outlives the branch or loop that reads it first, so what computes it goes before them all.
            with emitter().inside(self.prologue):
                self._values[path] = self._classify(object, path, name, pinned or path.is_plaits)
        return self._values[path]

    def _classify(self, object: Any, path: Path, name: str, pinned: bool) -> Any:
        if isinstance(object, enum.Enum):
            self.members.setdefault(id(object), path)
        if object is None or object is Ellipsis or isinstance(object, enum.Enum) or is_library(object):
            self.guard(path, Step.IS, object)
            return object
        if isinstance(object, _COMPARED):
            self.guard(path, Step.EQUAL, object)
            return lifted(object)
        if type(object).__module__ == "numba.core.types.scalars" and object.name in np.sctypeDict:
            self.guard(path, Step.IS, object)
            return np.sctypeDict[object.name]
        self.guard(path, Step.TYPE, type(object))
        overloads.refuse_subclass(object, name)
        match object:
            case np.ndarray() | np.void() | RecordField() if object.dtype.names:
                self.guard(path.attribute("dtype"), Step.EQUAL, object.dtype)
                self.guard(path.attribute("ndim"), Step.EQUAL, object.ndim)
                return Records(Host(object, path), name, object.ndim)
            case complex() | np.complexfloating():
                parts = (
                    self.read(getattr(object, part), path.attribute(part), name, pinned=pinned)
                    for part in ("real", "imag")
                )
                return Complex(*parts)
            case int() | float() | np.generic():
                return self._number(object, path, name, pinned)
            case tuple() | list():
                if len(object) > limits.UNROLLED_COPIES:
                    message = f"`{name}` has {len(object)} items: the limit is {limits.UNROLLED_COPIES}"
                    raise Refusal(message, "Pass it as an array, with np.array(...).")
                self.guard(path.through(len), Step.EQUAL, len(object))
                items = [self.read(item, path.item(k), f"{name}[{k}]", pinned=pinned) for k, item in enumerate(object)]
                if isinstance(object, Tensor4DCoord | Tensor5DCoord):
                    return replace(as_num(items), coord=type(object))
                return Relisted(items, frozenset([OUTSIDE])) if isinstance(object, list) else rebuilt(object, items)
            case range():
                return Range(*(self.attribute(Host(object, path), part, name) for part in ("start", "stop", "step")))
            case types.MethodType():
                function = self.attribute(Host(object, path), "__func__", name)
                return Method(function, (self.attribute(Host(object, path), "__self__", "self"),))
            case functools.partial():
                function, arguments, keywords = (
                    self.attribute(Host(object, path), part, name) for part in ("func", "args", "keywords")
                )
                return Method(function, arguments, tuple(self.items(keywords, name).items()))
            case type() | types.ModuleType():
                self.guard(path, Step.IS, object)
            case _ if is_array(object) and is_complex(object):
                self.guard(path.through(is_complex), Step.IS, True)
                return self._field(object, path, name, as_pairs=True)
            case _ if is_array(object):
                return self._field(object, path, name)
        return Host(object, path)

    def attribute(self, owner: Host, attribute: str, name: str) -> Any:
        return self.read(getattr(owner.object, attribute), owner.path.attribute(attribute), name)

    def items(self, mapping: Host, name: str) -> dict[Any, Any]:
        self.guard(mapping.path.through(tuple), Step.EQUAL, tuple(mapping.object))
        return {
            key: self.read(item, mapping.path.item(key), f"{name}[{key!r}]") for key, item in mapping.object.items()
        }

    def _number(self, number: Any, path: Path, name: str, pinned: bool) -> Num | int:
        if isinstance(number, np.generic):
            try:
                element = Element(as_dtype(np.asarray(number).dtype))
            except (TypeError, ValueError) as error:
                raise Refusal(f"cannot use `{name}`: {error}") from None
        elif is_huge(number) and path.is_argument and not pinned:
            raise Fault(OverflowError(f"`{name}` is {describe(number)}"), emitter().site)
        else:
            element = weak_element(number)
        same = Step.EQUAL if isinstance(number, int) else Step.SAME_BITS
        if pinned or path in emitter().pins or is_huge(number):
            self.guard(path, same, number)
            return constant_of(number)
        if self.history.is_steady(path, number):
            self.guard(path, same, number)
            return Num.of(element.dtype.type(number), element, frozenset([path]))
        if isinstance(number, int):
            self.guard(path, Step.WITHIN, range(-(2**63), 2**63) if number < 2**63 else range(2**63, 2**64))
        self.examples.append(number)
        self.numbers[path] = Value(emitter(), Type(element.dtype))
        return Num.of(self.numbers[path], element, frozenset([path]))

    def largest(self, input: Value, sign: int) -> int:
        """The most that `sign * input` has been when the kernel compiled, for a number, an extent or an origin."""
        key: Hashable
        if input.op:
            key = bound = Bound(input.op.buffer.position, input.op.name, input.op.axis)  # type: ignore[attr-defined, arg-type]
            field = self.examples_of_fields[bound.position]
            example = (field.shape if bound.word == "extent" else field.origin)[bound.axis]
        else:
            key, example = next(
                pair for pair in zip(self.numbers, self.examples, strict=True) if self.numbers[pair[0]] is input
            )
        return self.history.largest((key, sign), sign * int(example))

    def _field(self, array: Any, path: Path, name: str, *, as_pairs: bool = False) -> FieldRef:
        for other, first, found in self._arrays:
            if other is array:
                self.guard(path, Step.IS, first)
                self.aliased.add(found.buffer)
                return found.named(name)
        source, path = path, path.through(pairs_of) if as_pairs else path
        field = _field_of(pairs_of(array) if as_pairs else array, name)
        if as_pairs:
            self.guard(path, Step.TYPE, type(pairs_of(array)))
        emitter().is_for_gpu |= field._type.device != "cpu"
        as_field = path.through(asfield)
        self.guard(as_field, Step.FIELD, field._type)
        if field._cut_from:
            self.guard(path.attribute("_cut_from"), Step.EQUAL, field._cut_from)
        position = len(self.fields)
        bounds = {"extent": list(field._type.extents), "origin": list(field._type.origin)}
        for pin in emitter().pins:
            if isinstance(pin, Bound) and pin.position == position and bounds[pin.word][pin.axis] is None:
                bounds[pin.word][pin.axis] = (field.shape if pin.word == "extent" else field.origin)[pin.axis]
                word = as_field.attribute("_words").item(Word[pin.word.upper()].of(pin.axis))
                self.guard(word, Step.EQUAL, bounds[pin.word][pin.axis])
        pinned = replace(field._type, extents=tuple(bounds["extent"]), origin=tuple(bounds["origin"]))
        pinned = self._with_packed_strides(pinned, field, as_field) if pinned.extents != field._type.extents else pinned
        tree = None if field._nodes is None else self._tree(field._nodes, as_field.attribute("_nodes"))
        found = FieldRef(FieldParam(position, name, pinned, tree), name, field, not isinstance(array, Field), as_pairs)
        self._arrays.append((array, source, found))
        self.fields[path] = found
        self.examples_of_fields.append(field)
        self.sources.append(source)
        return found

    def _with_packed_strides(self, type: FieldType, field: Field, path: Path) -> FieldType:
        """As beside a short axis, a stride that follows from extents which are compiled in is compiled in too."""
        digits, packed = list[Digit](), 0
        for digit in type.block.digits:
            place = Word.STRIDE.of(digit.axis)
            if digit.stride is None and packed and field._words[place] == packed:
                self.guard(path.attribute("_words").item(place), Step.EQUAL, packed)
                digit = replace(digit, stride=packed)
            digits.append(digit)
            packed = (digit.stride or 0) * (type.extents[digit.axis] or 0)
        return replace(type, block=replace(type.block, digits=tuple(digits)))

    def _tree(self, nodes: Any, path: Path) -> int:
        """The number that a sparse field shares with its siblings."""
        for number, (other, first) in enumerate(self._trees):
            if other is nodes:
                self.guard(path, Step.IS, first)
                return number
        self._trees.append((nodes, path))
        return len(self._trees) - 1

    def all_guards(self) -> tuple[Guard, ...]:
        """With those that keep the trees apart, and the fields that one object could pass for."""
        alike: dict[Hashable, list[Path]] = {}
        for path, field in self.fields.items():
            alike.setdefault((field.buffer.type.dtype, field.buffer.type.rank, field.buffer.tree), []).append(path)
        groups = [[path for _, path in self._trees], *alike.values()]
        return (*self._guards, *(Guard(group[0], Step.DISTINCT, group[1:]) for group in groups if len(group) > 1))


def _field_of(array: Any, name: str) -> Field:
    """`asfield`, with the kernel's name for the array in its refusal."""
    try:
        return asfield(array)
    except (TypeError, ValueError, BufferError) as error:
        raise Fault(type(error)(f"cannot use `{name}` in a kernel: {error}"), emitter().site) from None


def is_library(object: Any) -> bool:
    """Whether this is a module, function or class that the language gives a meaning, rather than the user's code."""
    if isinstance(object, types.ModuleType):
        module = object.__name__
        if module == "plait":
            return True
    elif isinstance(object, np.ufunc | types.BuiltinFunctionType):
        return isinstance(getattr(object, "__self__", None), types.ModuleType | None)
    elif object is np.mgrid or object is np.ogrid:
        return True
    elif isinstance(object, type | types.FunctionType | type(np.sum)):
        module = getattr(object, "__module__", None) or ""
    else:
        return False
    return module.partition(".")[0] in _LIBRARIES or module.startswith(_LANGUAGE)


def is_array(object: Any) -> bool:
    if isinstance(object, np.ndarray | Field) or hasattr(type(object), "__dlpack__"):
        return True
    try:
        memoryview(object).release()
    except TypeError:
        return False
    return True

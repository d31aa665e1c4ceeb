"""MLIR's text: types, constants, numbered values and indented regions."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plait._lightclass import lightclass
from plait.ops import BOOL, INT64, DType, Shape, kind


@lightclass
class Ssa:
    """A value of MLIR, with the dtype that says how to read its signless bits."""

    name: str
    dtype: DType
    shape: Shape | None
    """None for a scalar, which MLIR tells from a 0-D vector."""

    memref: str = ""
    """The type, if this is an array."""

    def __str__(self) -> str:
        return self.name

    @property
    def type(self) -> str:
        return self.memref or type_text(self.dtype, self.shape)


def type_text(dtype: DType, shape: Shape | None = None) -> str:
    letters = "bf" if dtype.kind == "V" else "f" if dtype.kind == "f" else "i"
    element = "i1" if dtype == BOOL else f"{letters}{8 * dtype.itemsize}"
    return element if shape is None else f"vector<{''.join(f'{extent}x' for extent in shape)}{element}>"


def listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))


def types(values: Sequence[Ssa]) -> str:
    return listed([value.type for value in values])


def quoted(text: str) -> str:
    plain = {code for code in range(32, 127) if chr(code) not in '"\\'}
    return (
        '"' + "".join(chr(code) if code in plain else f"\\{code:02X}" for code in text.encode(errors="replace")) + '"'
    )


def _literal(array: np.ndarray[Any, Any]) -> str:
    if array.ndim:
        return f"[{listed([_literal(array[k, ...]) for k in range(len(array))])}]"
    if array.dtype == BOOL:
        return "true" if array else "false"
    if kind(array.dtype) != "f":
        return str(array.view(f"i{array.itemsize}"))
    with np.errstate(all="ignore"):
        number = float(array)
        if not np.isfinite(number):
            return f"0x{int(array.view(f'u{array.itemsize}')):X}"
        candidates = (f"{number:#.{digits}g}" for digits in range(2, 18))
        return next(text for text in candidates if np.array(float(text)).astype(array.dtype) == array)


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._numbers = count()
        self._scopes: list[dict[str, str]] = [{}]
        """For each open region, the pure operations that it has already written."""
        self._pure: set[str] = set()
        self._splats: dict[str, np.ndarray[Any, Any]] = {}
        """The element of each constant vector whose elements are all the same."""

    def text(self) -> str:
        """All the lines, less the pure operations that nothing uses."""
        kept: list[str] = []
        used: set[str] = set()
        for line in reversed(self.lines):
            names = re.findall(r"%\d+", line)
            if not (names and line.lstrip().startswith("%") and names[0] in self._pure and names[0] not in used):
                kept.append(line)
                used.update(names)
        return "\n".join(reversed(kept)) + "\n"

    def line(self, text: str) -> None:
        self.lines.append("  " * (len(self._scopes) - 1) + text)

    def name(self) -> str:
        return f"%{next(self._numbers)}"

    def fresh(self, like: Ssa) -> Ssa:
        return Ssa(self.name(), like.dtype, like.shape, like.memref)

    def effect(self, text: str, results: int = 1) -> str:
        """Write an operation, and name its result or its group of results."""
        name = self.name()
        self.line(f"{name} = {text}" if results == 1 else f"{name}:{results} = {text}")
        return name

    def pure(self, text: str, results: int = 1) -> str:
        """As `effect`, but an earlier result that is in scope is used again."""
        for scope in self._scopes:
            if text in scope:
                return scope[text]
        self._scopes[-1][text] = name = self.effect(text, results)
        self._pure.add(name)
        return name

    def value(self, text: str, dtype: DType, shape: Shape | None) -> Ssa:
        return Ssa(self.pure(text), dtype, shape)

    def statement(self, results: Sequence[Ssa], text: str) -> None:
        self.line(f"{listed(results)} = {text}" if results else text)

    @contextmanager
    def region(self, closing: str = "}") -> Iterator[None]:
        self._scopes.append({})
        yield
        self._scopes.pop()
        self.line(closing)

    def terminate(self, name: str, values: Sequence[Ssa]) -> None:
        self.line(f"{name} {listed(values)} : {types(values)}" if values else name)

    def constant(self, value: ArrayLike, dtype: DType, shape: Shape | None) -> Ssa:
        array = np.asarray(value, dtype)
        first = array.reshape(-1)[0, ...]
        is_splat = array.tobytes() == first.tobytes() * array.size
        text = _literal(first if is_splat else array)
        if shape is None:
            return self.value(f"arith.constant {text}" + (dtype != BOOL) * f" : {type_text(dtype)}", dtype, None)
        vector = self.value(f"arith.constant dense<{text}> : {type_text(dtype, shape)}", dtype, shape)
        if is_splat:
            self._splats[vector.name] = first
        return vector

    def like(self, model: Ssa, value: ArrayLike) -> Ssa:
        return self.constant(value, model.dtype, model.shape)

    def scalar(self, v: Ssa, position: Sequence[object] = ()) -> Ssa:
        if v.shape is None:
            return v
        if v.name in self._splats:
            return self.constant(self._splats[v.name].view(v.dtype), v.dtype, None)
        return self.value(f"vector.extract {v}[{listed(position)}] : {type_text(v.dtype)} from {v.type}", v.dtype, None)

    def broadcast(self, v: Ssa, shape: Shape) -> Ssa:
        if v.shape == shape:
            return v
        name = self.pure(f"vector.broadcast {v} : {v.type} to {type_text(v.dtype, shape)}")
        if v.shape is None and not shape:
            self._scopes[-1][f"vector.extract {name}[] : {v.type} from {type_text(v.dtype, ())}"] = v.name
        return Ssa(name, v.dtype, shape)

    def reshape(self, v: Ssa, shape: Shape) -> Ssa:
        if v.shape == shape or not v.shape:
            return self.broadcast(v, shape)
        return self.value(f"vector.shape_cast {v} : {v.type} to {type_text(v.dtype, shape)}", v.dtype, shape)

    def index(self, n: Ssa | int) -> str:
        """An int64 as MLIR's `index`."""
        if isinstance(n, int):
            return self.pure(f"arith.constant {n} : index")
        return self.pure(f"arith.index_cast {self.scalar(n)} : i64 to index")

    def integer(self, index: str) -> Ssa:
        return self.value(f"arith.index_cast {index} : index to i64", INT64, None)

    def branch(
        self, condition: Ssa, then: Callable[[], Sequence[Ssa]], otherwise: Callable[[], Sequence[Ssa]]
    ) -> list[Ssa]:
        """An `scf.if`. Its first line is completed last, once the types of the results are known."""
        condition = self.scalar(condition)
        head = len(self.lines)
        self.line("")
        with self.region("} else {"):
            results = [self.fresh(value) for value in self._yielding(then())]
        middle = len(self.lines)
        with self.region():
            self._yielding(otherwise())
        if len(self.lines) == middle + 1:
            del self.lines[middle - 1]
        signature = f" -> ({types(results)})" if results else ""
        self.lines[head] += f"{listed(results)} = " * bool(results) + f"scf.if {condition}{signature} {{"
        return results

    def count(
        self, start: str, stop: str, step: str, state: Sequence[Ssa], body: Callable[..., Sequence[Ssa]]
    ) -> list[Ssa]:
        """An `scf.for` over indices, whose body is `body(index, *state)`."""
        results, index, args = [*map(self.fresh, state)], self.name(), [*map(self.fresh, state)]
        carried = f" iter_args({_bound(args, state)}) -> ({types(state)})" if state else ""
        self.statement(results, f"scf.for {index} = {start} to {stop} step {step}{carried} {{")
        with self.region():
            self._yielding(body(index, *args))
        return results

    def repeat(self, condition: Ssa, state: Sequence[Ssa], body: Callable[..., Sequence[Ssa]]) -> list[Ssa]:
        """An `scf.while` whose body is `condition, *state = body(*state)`."""
        initial = [self.scalar(condition), *state]
        results, before, args = ([*map(self.fresh, values)] for values in (state, initial, state))
        self.statement(results, f"scf.while ({_bound(before, initial)}) : ({types(initial)}) -> ({types(state)}) {{")
        with self.region("} do {"):
            self.terminate(f"scf.condition({before[0]})", before[1:])
        self.block(args)
        with self.region():
            again, *rest = body(*args)
            self._yielding([self.scalar(again), *rest])
        return results

    def block(self, args: Sequence[Ssa]) -> None:
        if args:
            self.line(f"^bb0({listed([f'{arg}: {arg.type}' for arg in args])}):")

    def _yielding(self, values: Sequence[Ssa]) -> Sequence[Ssa]:
        if values:
            self.terminate("scf.yield", values)
        return values


def _bound(args: Sequence[Ssa], values: Sequence[Ssa]) -> str:
    return listed([f"{arg} = {value}" for arg, value in zip(args, values, strict=True)])

"""Python's built-in functions, and the parts of `itertools` and `functools` that unroll."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from plait import ops
from plait.algorithms import indices
from plait.frontend import arithmetic, complexes, homes, limits, lists, powers, printing, ranges, shapes, ufuncs, walks
from plait.frontend.builtins import folds
from plait.frontend.builtins.elementwise import integer, round_to, scalar
from plait.frontend.conversion import (
    as_index,
    as_num,
    as_real,
    constant,
    constant_int,
    describe,
    lifted,
    to_element,
    truth,
)
from plait.frontend.diagnostics import Refusal, traced
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.guards import Path
from plait.frontend.promotion import WEAK_BOOL, WEAK_FLOAT, Origin
from plait.frontend.unpacking import values_of
from plait.frontend.values import (
    FALSE,
    TRUE,
    ZERO,
    Complex,
    Growing,
    Host,
    Instance,
    Num,
    OneShot,
    OrNone,
    Range,
    Records,
    constant_of,
    is_huge,
    literal,
)
from plait.frontend.views import Stored, View
from plait.storage import Field

OF_INTEGERS = frozenset({math.comb, math.factorial, math.gcd, math.isqrt, math.lcm, math.perm})
ON_CONSTANTS = OF_INTEGERS | frozenset({
    chr, ord, np.dtype, np.finfo, np.iinfo, np.issubdtype, np.promote_types,
    np.lib.array_utils.normalize_axis_index, np.lib.array_utils.normalize_axis_tuple,
})  # fmt: skip
"""The functions that are simply called, when the kernel compiles."""


def _bits_of_perm(n: int, k: int | None = None) -> float:
    factors = n if k is None else k if k <= n else 0
    return factors * math.log2(max(n / math.e, 1))


BITS: dict[Any, Callable[..., float]] = {
    math.factorial: _bits_of_perm,
    math.perm: _bits_of_perm,
    math.comb: lambda n, k: (fewer := min(k, n - k)) > 0 and fewer * (math.log2(n) - math.log2(fewer)),
}
"""For those that can take hours, the fewest bits that the result has."""


def _length(value: Any, /) -> Num:
    match value:
        case FieldRef() | View() if value.ndim:
            return value.extent(0)
        case Num() if value.shape:
            return literal(value.shape[0])
        case Growing() | walks.Flat():
            return value.length
        case Range():
            return ranges.length(value)
        case tuple() | list() | str() | dict():
            return literal(len(value))
    raise Refusal(f"{describe(value)} has no len()")


def _int(x: Any = 0, /) -> Any:
    return constant_of(traced(int, x)) if isinstance(x, str) else integer(x, "int")


def _float(x: Any = 0.0, /) -> Num:
    return literal(traced(float, x)) if isinstance(x, str) else to_element(scalar(as_real(x), "float"), WEAK_FLOAT)


def _complex(real: Any = 0.0, imag: Any = None) -> Complex:
    if isinstance(real, str) and imag is None:
        return lifted(traced(complex, real))  # type: ignore[no-any-return]
    a, b = complexes.as_complex(real), complexes.as_complex(0.0 if imag is None else imag)
    first = arithmetic.subtract(a.real, b.imag) if isinstance(imag, Complex) else a.real
    second = a.imag if imag is None else arithmetic.add(a.imag, b.real) if isinstance(real, Complex) else b.real
    return Complex(_float(first), _float(second))


def _bool(x: Any = FALSE, /) -> Num:
    return to_element(truth(x), WEAK_BOOL)


def _round(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return integer(number, "round", ops.rint)
    return round_to(arithmetic.positive(number), ndigits)


def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return ufuncs.apply(powers.power, base, exp)
    numbers = constant((base, exp, mod), "an argument of pow() with a modulus")
    limits.check_modular_power(*(traced(int, number).bit_length() for number in numbers[1:]))
    return constant_of(traced(pow, *numbers))


def _inlined(function: Callable[..., Any]) -> Host:
    return Host(function, Path.fixed(function))


def _extreme(operator: arithmetic.Operator, builtin: Callable[..., Any]) -> Callable[..., Any]:
    def translate(first: Any, /, *others: Any, apply: Callable[..., Any]) -> Any:
        if walks.is_long(first) and not others:
            best, rest = walks.first_and_rest(
                walks.walk(first), lambda: ValueError("an empty array has no least or greatest item")
            )
            return apply(_inlined(folds.extreme), rest, best, builtin)
        items = [first, *others] if others else values_of(first)
        if not items:
            raise Refusal("an empty sequence has no least or greatest item")
        if any(isinstance(item, tuple | list) for item in items):
            raise Refusal("min and max do not compare tuples in a kernel", "Use np.minimum or np.maximum, or an `if`.")
        return functools.reduce(operator, items[1:], items[0] if is_huge(items[0]) else as_num(items[0]))

    return translate


def _accumulated(operator: arithmetic.Operator, items: Any, start: Any, apply: Callable[..., Any]) -> Any:
    """As a loop with `+=` or `*=` would, from left to right."""
    total: Any = start if isinstance(start, Complex | Stored) else as_num(start)
    if walks.is_long(items):
        fold = folds.total if operator is arithmetic.add else folds.product
        return apply(_inlined(fold), walks.walk(items), total)
    for item in values_of(items):
        is_number = (
            isinstance(total, Num) and not total.shape and not (isinstance(item, Complex) or shapes.is_large(item))
        )
        total = (
            arithmetic.updated(operator, total, item, "the total") if is_number else ufuncs.apply(operator, total, item)
        )
    return total


def _logical(operator: arithmetic.Operator, start: Num) -> Callable[..., Num]:
    def translate(iterable: Any, /, *, apply: Callable[..., Any]) -> Num:
        if walks.is_long(iterable):  # look for an item that changes the start
            found = apply(_inlined(folds.contains), walks.walk(iterable), literal(not start.data))
            return _bool(arithmetic.bitwise_xor(found, start))
        return _bool(functools.reduce(operator, map(truth, values_of(iterable)), start))

    return translate


def _enumerate(iterable: Any, start: Any = ZERO) -> Any:
    if walks.is_walked(iterable):
        return walks.enumerated(walks.walk(iterable), start)
    return OneShot((arithmetic.add(start, k), item) for k, item in enumerate(ranges.items_of(iterable)))


def _zip(*iterables: Any, strict: Any = FALSE) -> Any:
    is_strict = constant(strict, "`strict`")
    if not any(map(walks.is_walked, iterables)):
        return traced(OneShot, zip(*map(ranges.items_of, iterables), strict=is_strict))
    sources = [
        ranges.walk_of(each) if walks.is_walked(each) or isinstance(each, Range) else _listed(each)
        for each in iterables
    ]
    return walks.zipped(sources, strict=is_strict)


def _listed(iterable: Any) -> walks.Walk:
    """Beside an array, the items of a tuple or the like unroll the loop."""
    items = ranges.items_of(iterable)

    def item(position: Num) -> Any:
        emitter().insist_on_constant(position.data)
        return items[constant_int(position, "the length of an array that is zipped with a tuple")]

    return walks.Walk(as_index(len(items)), item)


def _reversed(sequence: Any, /) -> Any:
    if isinstance(sequence, Stored) and walks.is_walked(sequence):
        return walks.backwards(walks.walk(sequence))
    return ranges.reversed_range(sequence) if isinstance(sequence, Range) else OneShot(ranges.items_of(sequence)[::-1])


def _unrolled(items: Iterable[Any]) -> list[Any]:
    listed = OneShot(itertools.islice(items, 16 * limits.UNROLLED_COPIES))
    limits.check_unrolling(len(listed))
    return listed


def _ndindex(*shape: Any) -> Any:
    sizes = shapes.requested(shape[0] if len(shape) == 1 else shape)
    if not shapes.is_fixed(sizes):
        shapes.check_new(sizes)
        return walks.Walk(
            shapes.size(sizes), lambda position: emitter().inline(indices.unravel, position, tuple(sizes))
        )
    given = as_index(shape[0] if len(shape) == 1 else shape, "an extent")
    extents = np.ravel(constant(given, "the shape of np.ndindex")).tolist()
    limits.check_unrolling(math.prod(extents))
    return lifted(traced(lambda: list(np.ndindex(*extents))))


def _ndenumerate(arr: Any) -> walks.Walk:
    flat = walks.flat(homes.in_memory(arr))
    return walks.Walk(flat.length, lambda position: (flat.coordinate(position), flat.item(position)))


def _product(*iterables: Any, repeat: Any = 1) -> list[Any]:
    return _unrolled(
        traced(itertools.product, *map(ranges.items_of, iterables), repeat=constant_int(repeat, "`repeat`"))
    )


def _selections(select: Callable[..., Iterable[Any]]) -> Callable[..., list[Any]]:
    return lambda iterable, r=None: _unrolled(traced(select, ranges.items_of(iterable), constant(r, "`r`")))


def _map(function: Any, /, *iterables: Any, apply: Callable[..., Any]) -> list[Any]:
    return OneShot(apply(function, *items) for items in ranges.sequence_of(_zip(*iterables)))


def _reduce(function: Any, sequence: Any, /, *initial: Any, apply: Callable[..., Any]) -> Any:
    if not (items := [*initial, *values_of(sequence)]):
        raise Refusal("cannot reduce an empty sequence without an initial value")
    return functools.reduce(functools.partial(apply, function), items)


def _classes(value: Any) -> list[type]:
    """One, or two for a number that is Python's on some paths and NumPy's on others."""
    match value:
        case Num(shape=()):
            python = float if value.element.is_float else bool if value.element.is_bool else int
            if value.origin is Origin.EITHER:
                return [value.dtype.type, python]
            return [python if value.element.is_python else value.dtype.type]
        case Num():
            return [value.coord or np.ndarray]
        case Complex():
            return [complex if value.real.element.is_python else value.dtype.type]
        case Growing() | list():
            return [list]
        case Instance():
            return [value.cls]
        case Records() | OrNone():
            raise Refusal(f"cannot ask for the class of {describe(value)}")
        case View() | FieldRef():
            return [np.ndarray]
    return [range if isinstance(value, Range) else type(value.object if isinstance(value, Host) else value)]


def _agreed(answers: set[Any]) -> Any:
    if len(answers) > 1:
        raise Refusal("this is a Python number on some paths, and NumPy's on others", "Cast it on all of them.")
    return answers.pop()


def _isinstance(value: Any, classes: Any, /) -> Num:
    def unwrapped(cls: Any) -> Any:
        return tuple(map(unwrapped, cls)) if isinstance(cls, tuple) else cls.object if isinstance(cls, Host) else cls

    answers = {traced(issubclass, kind, unwrapped(classes)) for kind in _classes(value)}
    is_field = isinstance(value, FieldRef) and issubclass(Field, unwrapped(classes))  # a kernel takes it for an array
    return literal(is_field or _agreed(answers))


def _type(value: Any, /) -> Any:
    if not isinstance(value, Complex) and not (isinstance(value, Num) and not value.shape):
        raise Refusal(f"in a kernel, type() takes a number, not {describe(value)}", "Use isinstance, or its .dtype.")
    return _agreed({*_classes(value)})


TABLE: dict[Any, Callable[..., Any]] = {
    all: _logical(arithmetic.bitwise_and, TRUE),
    any: _logical(arithmetic.bitwise_or, FALSE),
    bool: _bool,
    complex: _complex,
    enumerate: _enumerate,
    float: _float,
    format: lambda value, spec="", /: printing.text(lambda v, s: printing.formatted(v, -1, s), value, spec),
    int: _int,
    isinstance: _isinstance,
    len: _length,
    list: lists.listed,
    map: _map,
    max: _extreme(arithmetic.greatest, max),
    min: _extreme(arithmetic.least, min),
    pow: _pow,
    print: printing.print_values,
    range: ranges.make_range,
    repr: lambda value, /: printing.text(repr, value),
    reversed: _reversed,
    round: _round,
    slice: lambda *bounds: traced(slice, *bounds),
    sorted: lists.sorted_list,
    str: lambda value="", /: printing.text(str, value),
    sum: lambda iterable, /, start=0, *, apply: _accumulated(arithmetic.add, iterable, start, apply),
    tuple: lambda iterable=(), /: tuple(values_of(iterable)),
    type: _type,
    zip: _zip,
    math.prod: lambda iterable, /, *, start=1, apply: _accumulated(arithmetic.multiply, iterable, start, apply),
    functools.reduce: _reduce,
    itertools.product: _product,
    itertools.combinations: _selections(itertools.combinations),
    itertools.permutations: _selections(itertools.permutations),
    np.ndindex: _ndindex,
    np.ndenumerate: _ndenumerate,
}

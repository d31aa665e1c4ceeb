"""Turn a value into what an operation needs: a vector, another element type, a truth value or a constant."""

import enum
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from plait import ops
from plait.frontend import limits, overloads
from plait.frontend.diagnostics import NotAVector, Refusal, Restart, ValueRefusal, counted, traced
from plait.frontend.emitter import emitter, known
from plait.frontend.fieldref import FieldRef
from plait.frontend.promotion import INDEX, WEAK_BOOL, Element, Origin, merged, numpys
from plait.frontend.values import (
    NOTHING,
    Builtin,
    Complex,
    Grid,
    Growing,
    Host,
    Instance,
    Lineage,
    Method,
    Num,
    OrNone,
    Range,
    Records,
    Suspended,
    Text,
    constant_of,
    is_huge,
    literal,
    rebuilt,
    together,
)
from plait.frontend.views import Stored, View
from plait.ir import Value
from plait.ops import DType, Shape, Vector
from plait.storage import as_dtype


def typed(data: Vector, element: Element, *operands: Num) -> Num:
    """The value of this type that is computed from these operands alone."""
    if data.shape:
        limits.check_size(data.shape)
    if isinstance(data, Value) and data.constant is not None:
        data = data.constant[()]
    depends = together(*(operand.depends for operand in operands))
    # An operation on constants that was not folded, such as `int(math.nan)`, raises if it is reached.
    is_failing = depends == NOTHING and isinstance(data, Value)
    lineage = Lineage.OTHER
    for operand in operands:
        if operand.lineage > lineage:
            lineage = operand.lineage
    return Num.of(data, element, None if is_failing else depends, lineage)


def derived(data: Vector, weak: bool, *operands: Num) -> Num:
    """The same for a result of NumPy's, which can be weak only if it is a float."""
    return typed(data, Element(data.dtype, weak and ops.kind(data.dtype) == "f"), *operands)


def describe(value: Any) -> str:
    """A value's type, for a message."""
    match value:
        case Num(shape=()):
            return f"{'an' if str(value.element)[0] == 'i' else 'a'} {value.element}"
        case Num():
            return f"a vector of {value.element} with shape {value.shape}"
        case Complex():
            return "a complex" if value.real.weak else f"a {value.dtype}"
        case Growing():
            return "a list that grows in a loop"
        case OrNone():
            return f"{describe(value.value)} that may be None"
        case FieldRef(example=None):
            return f"an array of {value.dtype} with {counted(value.rank, 'axis', 'axes')}"
        case FieldRef():
            return f"the {'array' if value.is_array else 'field'} `{value.name}`"
        case View():
            return f"a view of `{value.name}`"
        case tuple() | list():
            return f"a {'list' if isinstance(value, list) else type(value).__name__} of {len(value)}"
        case str() | Text():
            return "a string"
        case Range() | Grid():
            return f"a {type(value).__name__.lower()}"
        case Method() | Builtin():
            return "a function"
        case Instance():
            return f"{'an' if value.cls.__name__[0] in 'AEIOaeio' else 'a'} {value.cls.__name__} object"
        case Suspended():
            return "a generator"
        case Records():
            return f"{'the records' if value.ndim else 'a record'} of `{value.name}`"
        case Host():
            return describe(value.object) if callable(value.object) else _instance(value.object)
        case None:
            return "None"
        case int() if is_huge(value):
            return "an integer of more than 64 bits"
    return f"`{value.__name__}`" if hasattr(value, "__name__") else _instance(value)


def _instance(object: Any) -> str:
    name = type(object).__name__
    if type(object).__module__.startswith("dask.array"):
        return "a Dask array (plait.dask.map_kernel runs a kernel on its chunks)"
    advice = " (np.asarray makes it an array that a kernel can use)" if hasattr(type(object), "__array__") else ""
    return f"{'an' if name[0] in 'AEIOaeio' else 'a'} {name} object{advice}"


def is_numeric(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(is_numeric, value))
    return isinstance(value, Num | Complex | Stored | Range | int | float)


def as_num(value: Any) -> Num:
    """A sequence is stacked, and an array is read whole."""
    match value:
        case Num():
            return value
        case tuple() | list():
            vector = stacked([as_num(item) for item in value])
            return replace(vector, lineage=Lineage.COORDINATE) if isinstance(value, tuple) else vector
        case FieldRef():
            return _whole(value)
        case View():
            return value.read()
        case Range():
            return as_num([literal(item) for item in constant_range(value)])
        case int() | float():
            return literal(value.value if isinstance(value, enum.Enum) else value)
    if isinstance(value, Complex):
        raise Refusal(f"expected a real number, not {describe(value)}", "Use its .real, its .imag or abs(...).")
    hint = "A function without `return` gives None." if value is None else "Compute with numbers, vectors and arrays."
    raise Refusal(f"expected a number or a vector, not {describe(value)}", hint)


def as_numpy(value: Any) -> Num:
    """What `np.asarray` makes of a value."""
    number = as_num(value)
    if number.element.is_exact and number.dtype == ops.UINT64 and not is_large(number):
        return to_element(number, Element(ops.INT64))  # NumPy takes a uint64 only for what needs one
    return to_element(number, numpys(number.element))


def is_large(number: Num) -> bool:
    """Whether this is 2**63 or more: a constant that is, or an input whose guard says so."""
    if (folded := known(number.data)) is not None:
        return bool((folded >= 2**63).any())
    return number.depends is not None and (not number.data.op or number.data.op.name == "shuffle")


def as_operand(value: Any) -> Num:
    """A number as it is, and a sequence as NumPy's array."""
    number = as_num(value)
    return as_numpy(number) if number.shape else number


def as_real(value: Any) -> Num:
    """As `as_num`, where the value is about to become a float, so that an integer may be huge."""
    if isinstance(value, tuple | list):
        return stacked([as_real(item) for item in value])
    return literal(traced(float, value)) if is_huge(value) else as_num(value)


def stacked(items: Sequence[Num]) -> Num:
    if not items:
        return Num(np.zeros(0), True, NOTHING)
    if len(shapes := list(dict.fromkeys(item.shape for item in items))) > 1:
        raise Refusal(f"cannot make one vector of shapes {shapes[0]} and {shapes[1]}", "Give every item one shape.")
    element, data = common(*items)
    return typed(ops.stack(data), element, *items)


def _whole(field: FieldRef) -> Num:
    if field.is_complex or not field.example:
        return View.of(field).read()
    shape = field.fixed_extents(range(field.rank))
    offsets = np.indices(shape, np.int64)
    return Num(ops.load(field, [ops.add(field.origin(axis).data, offset) for axis, offset in enumerate(offsets)]))


def common(*items: Num) -> tuple[Element, list[Vector]]:
    """The type that holds all the items, and each of them in it."""
    element = holding(merged(*(item.element for item in items)), *items)
    return element, [converted(item, element) for item in items]


def holding(element: Element, *values: Any) -> Element:
    """A 16-bit float does not take in a Python float that might become infinite, or an integer that might round."""
    if not element.is_float or element.dtype.itemsize > 2:
        return element
    for value in values:
        if isinstance(value, Num) and value.weak and not value.element.is_bool:
            sizes = np.abs(value.data.astype(np.float64)) if value.is_constant else None
            if sizes is None or np.any(np.isfinite(sizes) & (sizes > (65_504 if value.element.is_float else 256))):
                return element._replace(dtype=ops.FLOAT32)
    return element


def converted(value: Num, element: Element) -> Vector:
    """Convert as `astype` does, except that a Python integer must fit."""
    data, dtype = value.data, element.dtype
    if data.dtype == dtype:
        return data
    must_fit = value.element.is_python or (value.origin is not Origin.NUMPY and dtype == ops.UINT64)
    if not (must_fit and value.element.is_integer and element.is_integer):
        return ops.cast(data, to=dtype)
    if (folded := known(data)) is not None:
        bounds = np.iinfo(dtype)
        misfit = next((number for number in folded.ravel().tolist() if not bounds.min <= number <= bounds.max), None)
        if misfit is None:
            return folded.astype(dtype)[()]
        if value.is_constant and value.weak and not element.is_python:
            message = f"the integer {misfit} does not fit in {dtype}"
            raise Refusal(message, "Cast the other operand to a wider type, as in np.int64(...).")
    elif dtype == ops.UINT64 and data.op and data.op.name == "shl" and "exact" in data.op.attrs:
        base, count = data.op.operands  # `1 << 63` does not fit an int64, but is meant for a uint64
        unsigned = converted(replace(value, data=base), element), ops.cast(count, to=dtype)
        return emitter().exactly(ops.shl, unsigned, dtype, value.depends)
    return emitter().exactly(ops.cast, [data], dtype, value.depends if element.is_python else None)


def unrounded(value: Num, element: Element) -> Num:
    """One path's value in the type that holds all. A float64 must not round an integer that never meets a float."""
    is_rounded = element.dtype == ops.FLOAT64 and value.element.is_integer and value.dtype.itemsize == 8
    if is_rounded and not ((folded := known(value.data)) is not None and np.all(abs(folded.astype(object)) <= 2**53)):
        return typed(emitter().exactly(ops.cast, [value.data], element.dtype, None), element, value)
    return to_element(value, element)


def to_element(value: Num, element: Element) -> Num:
    if value.element == element:
        return value
    return replace(typed(converted(value, element), element, value), coord=value.coord)


def cast(value: Num, dtype: DType) -> Num:
    """A conversion that the user has asked for. It keeps the low bits of an integer, whether or not that fits."""
    data = value.data
    if (
        value.origin is not Origin.NUMPY
        and value.element.is_integer
        and data.dtype == dtype
        and known(data) is None
        and data.op
        and data.op.operands
    ):
        zero = np.zeros(data.shape, dtype)[()]  # a sum, and not a cast, so that an index is still seen to be affine
        data = emitter().emit("add", (data, zero), [data.type], wraps=True)[0]
    else:
        data = ops.cast(data, to=dtype)
    if dtype.kind not in "iu":
        return derived(data, False, value)
    result = derived(emitter().converted(data, value.data), False, value)
    return replace(result, lineage=Lineage.COORDINATE) if value.element.is_float and value.shape else result


def every(tests: Vector) -> Vector:
    """Whether all elements hold."""
    if (constant := known(tests)) is not None:
        return constant.all()
    return reduce(ops.and_, (tests[position] for position in np.ndindex(tests.shape)), np.True_)


def broadcast_shape(*shapes: Shape) -> Shape:
    if all(shape == shapes[0] for shape in shapes):
        return shapes[0]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, dict.fromkeys(shapes)))
        raise ValueRefusal(f"shapes {listed} do not broadcast", "Make the last axes equal, or of length 1.") from None
    limits.check_size(shape)
    return shape


def _storable(given: Any, dtype: DType, name: str) -> Num:
    """Each item of a sequence is converted once, straight to the dtype."""
    if isinstance(given, tuple | list) and given:
        return stacked([_storable(item, dtype, name) for item in given])
    value = as_real(given) if ops.kind(dtype) == "f" else as_num(given)
    if value.element.is_float and dtype.kind in "iu":
        raise Refusal(
            f"cannot store {value.element} in `{name}`, which holds {dtype}",
            "Write int(...) to truncate, or round(...) to round."
            if value.shape == ()
            else f"Write (...).astype(np.{dtype}) to truncate.",
        )
    return to_element(value, Element(dtype))


def stored(given: Any, dtype: DType, shape: Shape, name: str) -> Vector:
    """The value as it is assigned to elements of `name` that have this dtype and shape."""
    value = _storable(given, dtype, name)
    data = value.data
    while len(data.shape) > len(shape) and data.shape[0] == 1:
        data = data[0]
    padded = (1,) * (len(shape) - len(data.shape)) + data.shape
    if len(padded) > len(shape) or any(have not in (1, want) for have, want in zip(padded, shape, strict=True)):
        raise ValueRefusal(
            f"cannot store shape {value.shape} in `{name}`, where the index selects shape {shape}",
            "Check the number of indices: an array with fewer indices than axes gives a vector.",
        )
    return ops.broadcast(data, shape)


def as_index(value: Any, what: str = "an index") -> Num:
    """An integer scalar or vector, in int64."""
    if not is_numeric(value):
        raise Refusal(f"{what} must be an integer, not {describe(value)}")
    number = as_num(value)
    if not number.element.is_integer and number.element != WEAK_BOOL and 0 not in number.shape:
        hint = "Write // for a quotient, or int(...) to truncate." if number.element.is_float else "Write int(...)."
        raise Refusal(f"{what} must be an integer, not {describe(number)}", hint)
    data = number.data
    if number.dtype == ops.UINT64:
        # Saturate, so that a huge index stays out of bounds instead of becoming a negative one that is inside.
        data = ops.minimum(data, 2**63 - 1)
    return replace(typed(ops.cast(data, to=ops.INT64), INDEX, number), coord=number.coord)


def as_scalar_index(value: Any, what: str) -> Num:
    number = as_index(value, what)
    if number.shape:
        raise Refusal(f"{what} must be one integer, not {describe(value)}", "Take one element, as in p[0].")
    return number


def nonzero(value: Num) -> Num:
    if value.element.is_bool:
        return value
    return flags(ops.ne(value.data, 0), value.element, value)


def flags(data: Vector, compared: Element, *operands: Num) -> Num:
    """The result of a test on numbers of this type: Python's bool for Python's numbers."""
    if data.shape or compared.origin in (Origin.NUMPY, Origin.WIDENED):
        return derived(data, False, *operands)
    return typed(data, Element(ops.BOOL, compared.is_python, compared.origin), *operands)


def truth(value: Any) -> Num:
    """What `if value:` tests."""
    match value:
        case Num() | FieldRef() | View():
            if isinstance(value, Stored) and any(extent != 1 for extent in View.of(value).likely_shape):
                raise ValueRefusal(f"the truth of {describe(value)} is ambiguous", "Write (...).any() or (...).all().")
            number = as_num(value)
            if any(extent != 1 for extent in number.shape):
                raise Refusal(f"the truth of {describe(number)} is ambiguous", "Write (...).any() or (...).all().")
            if number.shape:
                number = typed(number.data[(0,) * len(number.shape)], number.element, number)
            return nonzero(number)
        case Complex(real=real, imag=imag):
            return flags(ops.or_(nonzero(real).data, nonzero(imag).data), real.element, real, imag)
        case Growing():
            return nonzero(value.length)
        case Host(object=object) if hasattr(object, "__bool__") or hasattr(object, "__len__"):
            raise Refusal(f"cannot test the truth of {describe(value)}", "Write `is None`, or test an attribute.")
        case OrNone():
            raise Refusal(f"cannot test the truth of {describe(value)} here", "Give it a name, and test that.")
        case Records():
            raise Refusal(f"cannot test the truth of {describe(value)}", "Test a member.")
        case Range():
            return literal(bool(constant_range(value)))
        case Text():
            raise Refusal("cannot test a string that is made at run time", "Test the numbers in it.")
    overloads.forbid(value, "bool", "len")
    return literal(bool(value))


def constant(value: Any, what: str) -> Any:
    """The Python object that a value is. The inputs that it is computed from are compiled in."""
    if pins := _unpinned(value, what):
        raise Restart(pins)
    match value:
        case Num():
            if value.coord:
                return value.coord(value.data.tolist())
            return value.data.item() if value.element.is_python and not value.shape else value.data
        case Complex():
            return complex(*constant(tuple(value), what))
        case tuple() | list():
            return rebuilt(value, [constant(item, what) for item in value])
        case slice():
            return slice(*constant((value.start, value.stop, value.step), what))
        case Range():
            return constant_range(value)
    return value


def _unpinned(value: Any, what: str) -> frozenset[Any]:
    match value:
        case tuple() | list():
            return NOTHING.union(*(_unpinned(item, what) for item in value))
        case slice():
            return _unpinned((value.start, value.stop, value.step), what)
        case Host() | Method() | Builtin() | Grid() | Instance() | Suspended() | Records():
            raise Refusal(f"{what} cannot be {describe(value)}")
        case Num(depends=frozenset() as depends):
            return depends
        case Complex():
            return _unpinned(tuple(value), what)
        case FieldRef(example=None) if pins := together(*(extent.depends for extent in value.extents)):
            return pins  # with its shape compiled in, it may be a constant vector
        case Num() | FieldRef() | View() | Text() | Growing() | OrNone():
            raise NotAVector(
                f"{what} must be known when the kernel compiles, but this is computed at run time",
                "Build it from literals, arguments, globals and extents, or loop over a tuple to unroll.",
            )
    return NOTHING


def constant_range(value: Range) -> range:
    start, stop, step = constant((value.start, value.stop, value.step), "the range of an unrolled loop")
    if step == 0:
        raise Refusal("the step of a range must not be zero")
    items = range(start, stop, step)
    limits.check_unrolling(len(items))
    return items


def constant_int(value: Any, what: str) -> int:
    return int(constant(as_scalar_index(value, what), what))


def scalar_of(value: Any, what: str) -> Num:
    if (number := as_num(value)).shape:
        raise Refusal(f"{what} must be one number, not {describe(value)}")
    return number


def constant_number(value: Any, what: str) -> Any:
    return np.asarray(constant(scalar_of(value, what), what)).item()


def constant_slice(value: slice) -> slice:
    parts = (value.start, value.stop, value.step)
    fixed = slice(*(None if part is None else constant_int(part, "the bound of a slice") for part in parts))
    if fixed.step == 0:
        raise Refusal("the step of a slice must not be zero")
    return fixed


def constant_shape(value: Any) -> Shape:
    shape = tuple(np.ravel(constant(as_index(value, "an extent"), "the shape of a vector")).tolist())
    if any(extent < 0 for extent in shape):
        raise ValueRefusal(f"the shape {shape} has a negative extent")
    limits.check_size(shape)
    return shape


def constant_dtype(value: Any) -> DType:
    if isinstance(value, Num | Stored | Host | tuple | list):
        raise Refusal(f"expected a dtype, not {describe(value)}", "Write np.float32, or x.dtype.")
    try:
        return as_dtype(value, with_complex=True)
    except (TypeError, ValueError) as error:
        raise Refusal(str(error)) from None


def lifted(object: Any) -> Any:
    """A constant Python object as a value: the inverse of `constant`."""
    match object:
        case enum.Enum():
            return object
        case complex() | np.complexfloating():
            return Complex(literal(object.real), literal(object.imag))
        case bool() | int() | float() | np.generic() if not isinstance(object, str):
            return constant_of(object)
        case np.ndarray():
            return derived(object[()], False)
        case tuple() | list():
            return rebuilt(object, [lifted(item) for item in object])
        case slice():
            return slice(*lifted((object.start, object.stop, object.step)))
        case range():
            return Range(*(as_index(bound) for bound in (object.start, object.stop, object.step)))
    return object

"""Turn what a caller passes into vectors of one dtype, by the type rules of kernels."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce, wraps
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from plait import ops
from plait.ops import BOOL, FLOAT32, FLOAT64, INT64, DType, Shape, Traced, TracedField, Vector, kind
from plait.storage import is_supported

Function = TypeVar("Function", bound=Callable[..., Vector])
Integers = int | Iterable[int]

_KINDS = {"f": "floats", "iu": "integers", "iuf": "integers or floats", "biu": "integers or bools", "b": "bools"}


def element_type(dtype: DTypeLike) -> DType:
    """A dtype that vectors can have."""
    native = np.dtype(dtype)
    if not native.isnative:
        native = native.newbyteorder("=")
    if not is_supported(native):
        raise TypeError(f"a vector holds bools, integers or floats of up to 64 bits, not {native}")
    return native


def is_half(dtype: DType) -> bool:
    return kind(dtype) == "f" and dtype.itemsize == 2


def widened(v: Vector) -> Vector:
    """A 16-bit float as float32, and anything else as it is."""
    return convert(v, FLOAT32) if is_half(v.dtype) else v


def is_weak(operand: Vector) -> bool:
    """Whether it is built from Python numbers alone, and so takes the dtype of what it meets."""
    if _is_sequence(operand):
        return all(map(is_weak, operand))
    return isinstance(operand, int | float) and not isinstance(operand, np.generic)


def _is_sequence(operand: Vector) -> bool:
    return isinstance(operand, Sequence) and not isinstance(operand, str | bytes | bytearray | memoryview)


def as_vector(operand: Vector) -> Vector:
    if isinstance(operand, Traced):
        return operand
    if isinstance(operand, TracedField):
        raise TypeError("expected a vector, not a whole field; index it, or use vector.load")
    if _is_sequence(operand) and not is_weak(operand):
        return ops.stack(unify("a vector", "biuf", *operand))
    array = np.asarray(operand)
    if array.dtype == object and is_weak(operand):
        raise OverflowError(f"{operand} does not fit 64 bits")
    return array.astype(element_type(array.dtype), copy=False)


def convert(operand: Vector, dtype: DType) -> Vector:
    """Cast a vector. A Python integer must fit."""
    if is_weak(operand):
        array = np.asarray(operand)
        if kind(dtype) in "iu" and _weak_kind(operand) != "f":
            return np.asarray(operand, dtype)
        operand = array.astype(FLOAT64) if array.dtype == object else array
    vector = as_vector(operand)
    return vector if vector.dtype == dtype else ops.cast(vector, to=dtype)


def _weak_kind(operand: Vector) -> str:
    if _is_sequence(operand):
        return max(map(_weak_kind, operand), key="bif".index, default="b")
    return "b" if isinstance(operand, bool) else "i" if isinstance(operand, int) else "f"


def _common_type(operands: Sequence[Vector]) -> DType:
    """NumPy's promotion, except that an integer with a float gives that float's type."""
    dtypes = {operand.dtype for operand in operands if not is_weak(operand)}
    weak = {_weak_kind(operand) for operand in operands if is_weak(operand)}
    if floats := [dtype for dtype in dtypes if kind(dtype) == "f"]:
        widest: DType = max(floats, key=lambda dtype: dtype.itemsize)
        return FLOAT32 if len(floats) > 1 and is_half(widest) else widest
    if "f" in weak:
        return FLOAT64
    dtype = reduce(np.promote_types, dtypes, BOOL)
    return INT64 if dtype == BOOL and "i" in weak else dtype


def unify(name: str, kinds: str, *operands: Vector) -> list[Vector]:
    """The operands in their common dtype, which must be of these kinds. Where only floats do, others are float64."""
    vectors = [operand if is_weak(operand) else as_vector(operand) for operand in operands]
    dtype = _common_type(vectors)
    if kind(dtype) not in kinds:
        if kinds != "f":
            raise TypeError(f"{name} takes {_KINDS[kinds]}, not {dtype}; convert with astype first")
        dtype = FLOAT64
    return [convert(vector, dtype) for vector in vectors]


def common_shape(name: str, *vectors: Vector) -> Shape:
    try:
        return np.broadcast_shapes(*(vector.shape for vector in vectors))
    except ValueError:
        shapes = " and ".join(str(vector.shape) for vector in vectors)
        raise ValueError(f"{name} cannot broadcast shapes {shapes} together") from None


def broadcast_together(name: str, *vectors: Vector) -> list[Vector]:
    shape = common_shape(name, *vectors)
    return [ops.broadcast(vector, shape) for vector in vectors]


def stretch(what: str, vector: Vector, shape: Shape) -> Vector:
    """Broadcast to exactly this shape."""
    extents = zip(reversed(vector.shape), reversed(shape), strict=False)
    if vector.ndim > len(shape) or any(have not in (1, want) for have, want in extents):
        raise ValueError(f"{what} has shape {vector.shape}, which does not broadcast to {shape}")
    return ops.broadcast(vector, shape)


def fresh(vector: Vector) -> Vector:
    """Vectors are values: a result shares no memory with an operand, and a 0-D one is a scalar."""
    return vector if isinstance(vector, Traced) else np.array(vector, order="C")[()]


def constants(what: str, values: Integers) -> tuple[int, ...]:
    """An attribute: one integer or several, all known at compile time."""
    several = _is_sequence(values) or (isinstance(values, np.ndarray) and values.ndim > 0)
    items = list(cast(Any, values)) if several else [values]
    if ops.tracer_of(*items):
        raise TypeError(f"{what} must be known at compile time")
    try:
        return tuple(operator.index(cast(int, item)) for item in items)
    except TypeError:
        raise TypeError(f"{what} must be integers, not {values!r}") from None


def constant_shape(shape: Integers) -> Shape:
    extents = constants("a vector's shape", shape)
    if any(extent < 0 for extent in extents):
        raise ValueError(f"a vector's shape cannot be negative: {extents}")
    return extents


def constant_axes(axes: Integers, ndim: int) -> tuple[int, ...]:
    """Distinct axes, counted from the end where negative."""
    return np.lib.array_utils.normalize_axis_tuple(constants("an axis", axes), ndim)


def elementwise(kinds: str, *, widen: bool = False) -> Callable[[Function], Function]:
    """Give a function operands of one dtype and shape. With `widen`, 16-bit floats are computed in float32."""

    def decorate(function: Function) -> Function:
        name = function.__name__

        @wraps(function)
        def call(*operands: Vector) -> Vector:
            vectors = broadcast_together(name, *unify(name, kinds, *operands))
            with np.errstate(all="ignore"):
                if widen and vectors and is_half(dtype := vectors[0].dtype):
                    return convert(function(*map(widened, vectors)), dtype)
                return function(*vectors)

        return cast(Function, call)

    return decorate


def real(slopes: Callable[..., Sequence[Vector]]) -> Callable[[Function], Function]:
    """Declare a composite of real numbers, whose definition is written for float32 and float64.

    `slopes(result, *operands)` gives its partial derivatives.
    """

    def declare(definition: Function) -> Function:
        return cast(Function, elementwise("f", widen=True)(ops.composite(pullback=ops.by_slopes(slopes))(definition)))

    return declare

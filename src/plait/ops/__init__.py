"""The primitive operations, each once with its type rule and its meaning in NumPy, and how to declare a composite."""

from plait.ops.composites import CompositeFunction, composite
from plait.ops.control import check, repeat, when
from plait.ops.memory import load, locate, store
from plait.ops.primitive import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    PRIMITIVES,
    UINT32,
    UINT64,
    Primitive,
    Pullback,
    kind,
)
from plait.ops.reducers import even_odd, identity
from plait.ops.structure import broadcast, rearrange, shuffle, stack
from plait.ops.table import (
    absolute,
    add,
    and_,
    bitcast,
    by_slopes,
    cast,
    ceil,
    clz,
    div,
    eq,
    floor,
    floordiv,
    fma,
    le,
    lt,
    maximum,
    minimum,
    mod,
    mul,
    mul_no_nan,
    ne,
    neg,
    not_,
    or_,
    popcount,
    rint,
    scaled,
    select,
    shl,
    shr,
    sqrt,
    stepwise,
    sub,
    trunc,
    xor,
)
from plait.ops.tracing import DType, Shape, Traced, TracedField, Tracer, Vector, positions, tracer_of

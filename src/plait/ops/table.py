"""The element-wise primitives, one row each. All are total: checks are separate operations."""

from collections.abc import Callable, Sequence

import numpy as np

from plait.ops import meanings
from plait.ops.primitive import Primitive, Pullback
from plait.ops.tracing import Vector


def scaled(g: Vector, slope: Vector) -> Vector:
    """A cotangent times a slope. A zero stays one, so the NaN of a value that nothing uses never reaches a gradient."""
    known = getattr(slope, "constant", slope)
    return mul(g, slope) if known is not None and np.isfinite(known).all() else mul_no_nan(slope, g)


def by_slopes(slopes: Callable[..., Sequence[Vector]]) -> Pullback:
    """From `slopes(y, *operands)`, which gives the partial derivative by each operand, or None."""
    return lambda g, *values: [None if slope is None else scaled(g, slope) for slope in slopes(*values)]


def stepwise(g: Vector, y: Vector, *operands: Vector) -> Sequence[Vector]:
    """The pullback of what is constant between its jumps."""
    return [None] * len(operands)


def _either(g: Vector, is_first: Vector) -> Sequence[Vector]:
    return select(is_first, g, 0), select(is_first, 0, g)


def _of_quotient(g: Vector, y: Vector, a: Vector, b: Vector) -> Sequence[Vector]:
    known = getattr(b, "constant", b)
    share = scaled(g, div(1, b if known is None else known))
    return share, neg(scaled(share, y))


# Integers wrap.
add = Primitive("add", 2, "iuf", np.add, pullback=lambda g, y, a, b: (g, g))
sub = Primitive("sub", 2, "iuf", np.subtract, pullback=lambda g, y, a, b: (g, neg(g)))
mul = Primitive("mul", 2, "iuf", np.multiply, pullback=by_slopes(lambda y, a, b: (b, a)))
neg: Primitive = Primitive("neg", 1, "iuf", np.negative, pullback=lambda g, y, x: [neg(g)])
absolute = Primitive(
    "abs", 1, "iuf", np.absolute, pullback=lambda g, y, x: [select(eq(x, 0), 0, select(lt(x, 0), neg(g), g))]
)
minimum = Primitive("minimum", 2, "iuf", meanings.minimum, pullback=lambda g, y, a, b: _either(g, le(a, b) | ne(a, a)))
maximum = Primitive("maximum", 2, "iuf", meanings.maximum, pullback=lambda g, y, a, b: _either(g, le(b, a) | ne(a, a)))

div = Primitive("div", 2, "f", np.divide, pullback=_of_quotient)
fma = Primitive("fma", 3, "f", meanings.fma, pullback=lambda g, y, a, b, c: (scaled(g, b), scaled(g, a), g))
sqrt = Primitive("sqrt", 1, "f", np.sqrt, pullback=by_slopes(lambda y, x: [div(0.5, y)]))
floor = Primitive("floor", 1, "f", np.floor, pullback=stepwise)
ceil = Primitive("ceil", 1, "f", np.ceil, pullback=stepwise)
trunc = Primitive("trunc", 1, "f", np.trunc, pullback=stepwise)
rint = Primitive("rint", 1, "f", np.rint, pullback=stepwise)
mul_no_nan = Primitive("mul_no_nan", 2, "f", meanings.mul_no_nan, pullback=by_slopes(lambda y, a, b: (b, a)))

# Dividing by zero gives 0. A shift count that is negative or too large shifts every bit out.
floordiv = Primitive("floordiv", 2, "iu", np.floor_divide)
mod = Primitive("mod", 2, "iu", np.remainder)
shl = Primitive("shl", 2, "iu", np.left_shift)
shr = Primitive("shr", 2, "iu", np.right_shift)
popcount = Primitive("popcount", 1, "iu", meanings.popcount)
clz = Primitive("clz", 1, "iu", meanings.clz)

and_ = Primitive("and", 2, "biu", np.bitwise_and)
or_ = Primitive("or", 2, "biu", np.bitwise_or)
xor = Primitive("xor", 2, "biu", np.bitwise_xor)
not_ = Primitive("not", 1, "biu", np.invert)

eq: Primitive = Primitive("eq", 2, "biuf", np.equal, "compare")
ne: Primitive = Primitive("ne", 2, "biuf", np.not_equal, "compare")
lt: Primitive = Primitive("lt", 2, "iuf", np.less, "compare")
le: Primitive = Primitive("le", 2, "iuf", np.less_equal, "compare")

select: Primitive = Primitive(
    "select", 3, "biuf", np.where, "select", lambda g, y, test, a, b: (None, *_either(g, test))
)
cast: Primitive = Primitive("cast", 1, "biuf", meanings.cast, "convert", lambda g, y, x: [cast(g, to=x.dtype)])
bitcast = Primitive("bitcast", 1, "iuf", meanings.bitcast, "convert")  # a derivative that would need it is refused

"""The element-wise primitives, one row each. All are total: checks are separate operations."""

import numpy as np

from plait.ops import meanings
from plait.ops.primitive import Primitive

# Integers wrap.
add = Primitive("add", 2, "iuf", np.add)
sub = Primitive("sub", 2, "iuf", np.subtract)
mul = Primitive("mul", 2, "iuf", np.multiply)
neg = Primitive("neg", 1, "iuf", np.negative)
absolute = Primitive("abs", 1, "iuf", np.absolute)
minimum = Primitive("minimum", 2, "iuf", meanings.minimum)
maximum = Primitive("maximum", 2, "iuf", meanings.maximum)

div = Primitive("div", 2, "f", np.divide)
fma = Primitive("fma", 3, "f", meanings.fma)
sqrt = Primitive("sqrt", 1, "f", np.sqrt)
floor = Primitive("floor", 1, "f", np.floor)
ceil = Primitive("ceil", 1, "f", np.ceil)
trunc = Primitive("trunc", 1, "f", np.trunc)
rint = Primitive("rint", 1, "f", np.rint)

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

eq = Primitive("eq", 2, "biuf", np.equal, "compare")
ne = Primitive("ne", 2, "biuf", np.not_equal, "compare")
lt = Primitive("lt", 2, "iuf", np.less, "compare")
le = Primitive("le", 2, "iuf", np.less_equal, "compare")

select = Primitive("select", 3, "biuf", np.where, "select")
cast = Primitive("cast", 1, "biuf", meanings.cast, "convert")
bitcast = Primitive("bitcast", 1, "iuf", meanings.bitcast, "convert")

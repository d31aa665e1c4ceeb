"""`base ** exponent`. The common exponents are plain arithmetic."""

import operator
from typing import Any

import numpy as np

from plait import ops, vector
from plait.frontend import integers
from plait.frontend.arithmetic import elementwise, meeting
from plait.frontend.conversion import as_real, converted, to_element, typed
from plait.frontend.emitter import emitter, known
from plait.frontend.promotion import WEAK_FLOAT, counting
from plait.ops import Vector
from plait.prelude import arithmetic as prelude

_MOST_FACTORS = 16
"""With `fastmath`, a power up to this is a product."""


def power(left: Any, right: Any) -> Any:
    if integers.are_exact(left, right):
        if (integers.fixed(right) or 0) >= 0:
            return integers.apply(operator.pow, left, right)
        left = to_element(as_real(left), WEAK_FLOAT)  # as in Python, 2 ** -1 is 0.5
    element, a, b = meeting(left, right)
    if not element.is_float:
        return elementwise(_integer_power, counting(element), a, b)
    if b.shape:
        return elementwise(vector.pow, element, a, b)
    return typed(_float_power(converted(a, element), converted(b, element)), element, a, b)


def _float_power(base: Vector, exponent: Vector) -> Vector:
    """One exponent for all elements. The common ones are plain arithmetic, whenever they come to be known."""
    if (folded := known(exponent)) is not None and float(folded) in prelude.EXACT_POWERS:
        return prelude.EXACT_POWERS[float(folded)](base)
    if emitter().fastmath and folded is not None and 0 < abs(folded) <= _MOST_FACTORS and folded % 0.5 == 0:
        return _multiplied(base, float(folded))
    general = prelude.float_power if folded is None else vector.pow
    return general(base, ops.broadcast(exponent, base.shape))


def _multiplied(base: Vector, exponent: float) -> Vector:
    """A power by a multiple of a half, which rounds several times."""
    if exponent < 0:
        return ops.div(1, _multiplied(base, -exponent))
    if exponent % 1:
        return ops.mul(_multiplied(base, exponent - 0.5), ops.sqrt(base)) if exponent > 1 else ops.sqrt(base)
    half = base if exponent == 1 else _multiplied(ops.mul(base, base), exponent // 2)
    return ops.mul(half, base) if exponent > 1 and exponent % 2 else half


def _integer_power(base: Vector, exponent: Vector) -> Vector:
    integers.check_exponent(exponent)
    folded, root = known(exponent), known(base)
    if folded is None and root is not None and np.all(root == 2):
        return ops.shl(np.ones_like(root), exponent)
    if folded is None and root is not None and np.all(root == -1):
        return ops.sub(1, ops.shl(ops.and_(exponent, 1), 1))
    if folded is None or len(np.unique(folded)) != 1:
        return prelude.power(base, ops.maximum(exponent, 0))
    return integers.by_squaring(np.ones(base.shape, base.dtype)[()], base, int(folded.flat[0]), ops.mul)

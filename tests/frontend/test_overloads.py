"""A named tuple's own operators mean what they do in Python."""

import operator
from typing import NamedTuple

import numpy as np
import pytest

import plait as pt


class Dual(NamedTuple):
    """A number with its derivative."""

    value: float
    slope: float = 0.0

    def __add__(self, other):
        other = other if isinstance(other, Dual) else Dual(other)
        return Dual(self.value + other.value, self.slope + other.slope)

    def __mul__(self, other):
        other = other if isinstance(other, Dual) else Dual(other)
        return Dual(self.value * other.value, self.slope * other.value + self.value * other.slope)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self):
        return self * -1

    def __abs__(self):
        return -self if self < Dual(0.0) else self

    def __lt__(self, other):
        return self.value < other.value

    def __eq__(self, other):
        return self.value == other.value

    def __bool__(self):
        return self.slope != 0

    def __call__(self, step):
        return self.value + self.slope * step

    def __contains__(self, item):
        return False


def horner(x):
    total = Dual(0.0)
    for k in range(int(x.value) + 3):
        total *= x
        total += k
    return total


EXPRESSIONS = [
    lambda x: x * x + x,
    lambda x: 2 * x + 1,
    lambda x: abs(-x) * operator.add(x, 0.5),
    lambda x: (x < Dual(2.0, 9.0), Dual(2.0, 9.0) > x, x == Dual(2.0), x != Dual(2.0)),
    lambda x: 1 if Dual(x.value) else 2,
    lambda x: x(0.5),
    lambda x: np.array([1.0, 2.0]) * x,
    horner,
]


@pytest.mark.parametrize("function", EXPRESSIONS)
def test_the_result_is_pythons(function):
    x = Dual(2.0, 1.0)
    np.testing.assert_array_equal(pt.kernel(function)(x), function(x))


def test_in_a_parallel_loop():
    @pt.kernel
    def slopes(x, out):
        for i in x:
            point = Dual(x[i], 1.0)
            out[i] = abs(point * point * point + 1).slope

    x, out = np.linspace(-3, 3, 50), np.zeros(50)
    slopes(x, out)
    np.testing.assert_allclose(out, np.sign(x**3 + 1) * 3 * x**2)


def in_a_list(x):
    items = [x]
    items[0] += x
    return items[0]


@pytest.mark.parametrize(
    ("function", "method"),
    [
        (lambda x: sum([x, x]), "__add__"),
        (lambda x: 1 in x, "__contains__"),
        (lambda x: (x, 1) == (x, 1), "__eq__"),
        (lambda x: any([x]), "__bool__"),
        (lambda x: list(map(abs, [x])), "__abs__"),
        (in_a_list, "__add__"),
    ],
)
def test_a_method_that_would_be_passed_over_is_an_error(function, method):
    with pytest.raises(pt.CompileError, match=f"`{method}` of Dual"):
        pt.kernel(function)(Dual(2.0, 1.0))

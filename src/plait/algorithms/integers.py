"""The functions of `math` that take integers, and NumPy's namesakes, for numbers that come from data."""

import math
from typing import Any

import numpy as np


def common_divisor(a: Any, b: Any) -> Any:
    """Euclid's algorithm, in the type that the two have in common."""
    first, second = abs(a + (b - b)), abs(b + (a - a))
    while second:
        first, second = second, first % second
    return first


def common_multiple(a: Any, b: Any) -> Any:
    divisor = common_divisor(a, b)
    return abs(a // divisor * b) if divisor else divisor


def gcd(*integers: Any) -> Any:
    result = 0
    for each in integers:
        result = common_divisor(result, int(each))
    return result


def lcm(*integers: Any) -> Any:
    result = 1
    for each in integers:
        result = common_multiple(result, int(each))
    return result


def isqrt(n: Any, /) -> Any:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(math.sqrt(np.float64(n)))  # at most one too large, or too small
    if root and root > int(n) // root:
        return root - 1
    return root + 1 if root + 1 <= int(n) // (root + 1) else root


def factorial(n: Any, /) -> Any:
    return perm(n)


def perm(n: Any, k: Any = None, /) -> Any:
    count, product = int(n if k is None else k), 1
    if n < 0 or count < 0:
        raise ValueError("a factorial is not defined for negative numbers")
    if count > n:
        return 0
    for taken in range(count):
        product *= int(n) - taken
    return product


def comb(n: Any, k: Any, /) -> Any:
    if n < 0 or k < 0:
        raise ValueError("comb() takes no negative numbers")
    ways = int(k <= n)
    for taken in range(min(int(k), int(n) - int(k))):
        shared = common_divisor(ways, taken + 1)  # so that nothing is larger than the result
        ways = ways // shared * ((int(n) - taken) // ((taken + 1) // shared))
    return ways

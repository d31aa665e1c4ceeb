"""Measure the math functions against mpmath, and print the table in docs/vectors.md.

Run `python tools/accuracy.py [samples]`. An error is in units in the last place of the exact result.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp
import numpy as np
from numpy.typing import NDArray

from plait import vector
from plait.prelude import arithmetic

Array = NDArray[Any]
Sampler = Callable[[np.random.Generator, np.dtype[Any], int], list[Array]]


def any_float(rng: np.random.Generator, dtype: np.dtype[Any], count: int) -> Array:
    """Finite bit patterns, so every exponent is as likely as any other."""
    values = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    return np.where(np.isfinite(values), values, dtype.type(1))


def scattered(rng: np.random.Generator, low: float, high: float, count: int) -> Array:
    """Either sign, with exponents uniform between these."""
    return rng.choice([-1.0, 1.0], count) * np.exp2(rng.uniform(low, high, count))


def general(low: float = -math.inf, high: float = math.inf) -> Sampler:
    """Bit patterns, moderate numbers, numbers near 1 and the range of `exp`, in equal shares, within a domain."""

    def sample(rng: np.random.Generator, dtype: np.dtype[Any], count: int) -> list[Array]:
        info = np.finfo(dtype)
        reach = -math.log(info.smallest_subnormal)
        shares = [
            any_float(rng, dtype, count),
            rng.uniform(max(low, -4), min(high, 4), count),
            scattered(rng, -info.nmant - 4, 5, count),
            np.sign(scattered(rng, 0, 1, count)) + scattered(rng, -info.nmant, -1, count),
            rng.uniform(-reach, reach, count) * rng.choice([1, 1 / math.log(2), 1 / math.log(10)], count),
        ]
        x = np.concatenate([share.astype(dtype) for share in shares])
        return [rng.permutation(x[(x > low) & (x < high)])[:count]]

    return sample


def angles(rng: np.random.Generator, dtype: np.dtype[Any], count: int) -> list[Array]:
    """Also the floats nearest to multiples of pi / 2, where reduction cancels most."""
    multiples = np.rint(scattered(rng, 0, np.finfo(dtype).nmant, count // 4)) * (np.pi / 2)
    closest = 16367173 * 2.0**72 if dtype == np.float32 else 6381956970095103 * 2.0**797
    others = general()(rng, dtype, count - count // 2 - 1)[0]
    return [np.concatenate([[closest], multiples, scattered(rng, 0, 34, count // 4), others]).astype(dtype)]


def powers(rng: np.random.Generator, dtype: np.dtype[Any], count: int) -> list[Array]:
    """Exponents that spread the results over the whole range."""
    x = general(0)(rng, dtype, count)[0]
    x = np.where(x == 1, dtype.type(2), x)
    reach = -math.log(np.finfo(dtype).smallest_subnormal)
    return [x, (rng.uniform(-reach, reach, count) * rng.choice([1, 0.01], count) / np.log(x)).astype(dtype)]


def points(rng: np.random.Generator, dtype: np.dtype[Any], count: int) -> list[Array]:
    """Half with coordinates of similar size."""
    x, y = general()(rng, dtype, count)[0], general()(rng, dtype, count)[0]
    return [x, np.where(rng.random(count) < 0.5, (x * scattered(rng, -3, 0, count)).astype(dtype), y)]


@dataclass(frozen=True)
class Subject:
    function: Callable[..., Array]
    exact: Callable[..., Any]
    sample: Sampler


def _tame(function: Callable[..., Any]) -> Callable[..., Any]:
    """Far beyond overflow, mpmath would still compute every digit of the exponent."""
    return lambda x: function(max(min(x, 2000), -2000))


SUBJECTS = {
    "exp": Subject(vector.exp, _tame(mp.exp), general()),
    "exp2": Subject(vector.exp2, _tame(lambda x: mp.power(2, x)), general()),
    "exp10": Subject(vector.exp10, _tame(lambda x: mp.power(10, x)), general()),
    "expm1": Subject(vector.expm1, _tame(mp.expm1), general()),
    "log": Subject(vector.log, mp.log, general(0)),
    "log2": Subject(vector.log2, lambda x: mp.log(x, 2), general(0)),
    "log10": Subject(vector.log10, mp.log10, general(0)),
    "log1p": Subject(vector.log1p, mp.log1p, general(-1)),
    "pow": Subject(vector.pow, mp.power, powers),
    "sin": Subject(vector.sin, mp.sin, angles),
    "cos": Subject(vector.cos, mp.cos, angles),
    "tan": Subject(vector.tan, mp.tan, angles),
    "asin": Subject(vector.asin, mp.asin, general(-1, 1)),
    "acos": Subject(vector.acos, mp.acos, general(-1, 1)),
    "atan": Subject(vector.atan, mp.atan, general()),
    "atan2": Subject(vector.atan2, mp.atan2, points),
    "sinh": Subject(vector.sinh, _tame(mp.sinh), general()),
    "cosh": Subject(vector.cosh, _tame(mp.cosh), general()),
    "tanh": Subject(vector.tanh, _tame(mp.tanh), general()),
    "erf": Subject(vector.erf, _tame(mp.erf), general()),
    "erfc": Subject(arithmetic.erfc, _tame(mp.erfc), general(-30, 30)),
    "hypot": Subject(arithmetic.hypot, mp.hypot, points),
    "cbrt": Subject(arithmetic.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x)), general()),
    "arcsinh": Subject(arithmetic.arcsinh, mp.asinh, general()),
    "arccosh": Subject(arithmetic.arccosh, mp.acosh, general(1)),
    "arctanh": Subject(arithmetic.arctanh, mp.atanh, general(-1, 1)),
}


def ulps(result: float, exact: Any, dtype: np.dtype[Any]) -> float:
    """Infinity counts as the power of two after the largest float."""
    if math.isnan(result):
        return math.inf
    info = np.finfo(dtype)
    limit = mp.ldexp(1, info.maxexp)
    result, exact = (max(min(mp.mpf(value), limit), -limit) for value in (result, exact))
    exponent = min(max(mp.frexp(exact)[1] - 1, info.minexp), info.maxexp - 1) if exact else info.minexp
    return float(mp.ldexp(abs(result - exact), int(info.nmant - exponent)))


def worst_error(name: str, dtype: np.dtype[Any], count: int, seed: int = 0) -> float:
    subject = SUBJECTS[name]
    operands = subject.sample(np.random.default_rng(seed), dtype, count)
    rows = zip(subject.function(*operands).tolist(), *(operand.tolist() for operand in operands), strict=True)
    with mp.workprec(100):
        return max(ulps(result, subject.exact(*map(mp.mpf, args)), dtype) for result, *args in rows)


def main(count: int = 100_000) -> None:
    print("| function | float32 | float64 |\n|---|---|---|")
    for name in SUBJECTS:
        errors = (worst_error(name, np.dtype(dtype), count) for dtype in (np.float32, np.float64))
        print(f"| `{name}` |", *(f"{math.ceil(error * 100) / 100:.2f} |" for error in errors), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

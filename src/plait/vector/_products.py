"""Products of vectors, as chains of fused multiply-adds."""

import re
from collections.abc import Sequence

import numpy as np

from plait import ops
from plait.ops import BOOL, Vector
from plait.vector._operands import convert, fresh, is_half, stretch, unify, widened
from plait.vector._reductions import kind_named

CHAIN = 1024
"""A matrix product adds up chains of so many multiply-adds. One float32 chain of ones would stop at 2**24."""
SHORT_DOT = 16
"""A product with a longer 1-D operand is an even-odd sum, which unlike a chain can use SIMD lanes and threads."""


def multiply(a: Vector, b: Vector) -> Vector:
    return ops.and_(a, b) if a.dtype == BOOL else ops.mul(a, b)


def _accumulate(kind: str, a: Vector, b: Vector, acc: Vector) -> Vector:
    if kind == "add" and ops.kind(a.dtype) == "f":
        return ops.fma(a, b, acc)
    return kind_named(kind).combine(acc, multiply(a, b))


def outerproduct(a: Vector, b: Vector, acc: Vector = None, *, kind: str = "add") -> Vector:
    """Every element of `a` times every element of `b`, combined with `acc`; a float sum is fused."""
    takes = kind_named(kind).takes
    a, b, *given = unify(f"outerproduct of kind {kind!r}", takes, *([a, b] if acc is None else [a, b, acc]))
    shape = a.shape + b.shape
    a = a[(..., *[None] * b.ndim)]
    if not given:
        return multiply(a, b)
    return _accumulate(kind, a, b, stretch("the accumulator of outerproduct", given[0], shape))


def contract(a: Vector, b: Vector, acc: Vector = None, *, einsum: str, kind: str = "add") -> Vector:
    """`acc = fma(a, b, acc)` over the letters that the result of `einsum` lacks, such as k in `"ik,kj->ij"`.

    They ascend in row-major order, taken as they first appear. `acc` is +0 by default, and a wider one widens the
    products. 16-bit floats accumulate in float32.
    """
    takes = kind_named(kind).takes
    a, b, *given = unify(f"contract of kind {kind!r}", takes, *([a, b] if acc is None else [a, b, acc]))
    left, right, result = _parse(einsum)
    extents = _extents(einsum, [(left, a), (right, b)])
    summed = "".join(letter for letter in extents if letter not in result)
    shape = tuple(extents[letter] for letter in result)
    if not given and kind != "add":
        raise TypeError(f"contract of kind {kind!r} needs an accumulator")
    start = stretch("the accumulator of contract", given[0], shape) if given else np.zeros(shape, a.dtype)
    steps = tuple(extents[letter] for letter in summed)
    a, b = (_align(v, letters, summed + result, steps) for letters, v in [(left, a), (right, b)])
    return chain(a, b, start, len(steps), kind)


def chain(a: Vector, b: Vector, acc: Vector, depth: int = 1, kind: str = "add") -> Vector:
    """Accumulate `a[k] * b[k]`, with k ascending over the first `depth` axes."""
    dtype = acc.dtype
    if is_half(dtype):
        return convert(chain(widened(a), widened(b), widened(acc), depth, kind), dtype)
    for k in np.ndindex(a.shape[:depth]):
        acc = _accumulate(kind, a[k], b[k], acc)
    return fresh(acc)


def _parse(einsum: str) -> tuple[str, str, str]:
    match = re.fullmatch(r"([a-zA-Z]*),([a-zA-Z]*)->([a-zA-Z]*)", einsum.replace(" ", ""))
    if not match:
        raise ValueError(f"einsum must look like 'ik,kj->ij', not {einsum!r}")
    left, right, result = match.groups()
    if any(len(set(letters)) < len(letters) for letters in (left, right, result)):
        raise ValueError(f"einsum {einsum!r} repeats a letter within one vector")
    if missing := set(result) - set(left + right):
        raise ValueError(f"einsum {einsum!r} has {min(missing)!r} in its result but in neither operand")
    return left, right, result


def _extents(einsum: str, operands: Sequence[tuple[str, Vector]]) -> dict[str, int]:
    extents: dict[str, int] = {}
    for letters, v in operands:
        if len(letters) != v.ndim:
            raise ValueError(f"einsum {einsum!r} gives the axes {letters!r} to a vector of shape {v.shape}")
        for letter, extent in zip(letters, v.shape, strict=True):
            if extents.setdefault(letter, extent) != extent:
                raise ValueError(f"axis {letter!r} of {einsum!r} has sizes {extents[letter]} and {extent}")
    return extents


def _align(v: Vector, letters: str, order: str, steps: ops.Shape) -> Vector:
    """Put the axes in this order, with size 1 for a missing letter, and the leading ones stretched to `steps`."""

    def move(array: Vector) -> Vector:
        present = np.transpose(array, [letters.index(letter) for letter in order if letter in letters])
        aligned = np.expand_dims(present, [k for k, letter in enumerate(order) if letter not in letters])
        return np.broadcast_to(aligned, steps + aligned.shape[len(steps) :])

    return ops.rearrange(move, v)

"""Call `plait.vector` and the prelude, which are plain Python over the primitives, under the type rules of kernels."""

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from plait import ops, vector
from plait.frontend import arithmetic, homes, limits, merging, strides
from plait.frontend.conversion import (
    as_num,
    as_operand,
    constant,
    constant_dtype,
    constant_shape,
    converted,
    derived,
    describe,
    every,
    stacked,
    to_element,
)
from plait.frontend.diagnostics import NotAVector, Refusal, traced
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.promotion import Element, Origin, accumulating, floating, promote
from plait.frontend.values import Num, Range
from plait.frontend.views import View
from plait.prelude import linalg, philox

_OPTIONS = frozenset({
    "UPLO", "axis", "axis1", "axis2", "axisa", "axisb", "axisc", "compute_uv", "dim", "dims", "einsum", "full_matrices",
    "hermitian", "inclusive", "keepdims", "kind", "offset", "offsets", "ord", "permutation", "strides",
})  # fmt: skip
"""The parameters that must be constants, beside a shape and a dtype."""
_INDICES = frozenset({"at", "counters", "exponent", "index", "indices", "lanes", "mask", "position", "seed", "sizes"})
"""The parameters that keep their own types. All others are operands, and meet in one type."""
_MEMORY = (vector.load, vector.store, vector.gather, vector.scatter, vector.expandload, vector.compressstore)

_signature = functools.cache(inspect.signature)


def bridged(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def translate(*arguments: Any, **keywords: Any) -> Any:
        bound = _signature(function).bind(*arguments, **keywords)
        given = {name: value for name, value in bound.arguments.items() if value is not None}
        field = _field(function, given.pop("x", None)) if function in _MEMORY else None
        if field:
            bound.arguments["x"] = field
        operands: dict[str, Num] = {}
        sources: list[Num] = []
        for name, value in given.items():
            if name == "shape":
                bound.arguments[name] = constant_shape(value)
            elif name == "dtype":
                bound.arguments[name] = constant_dtype(value)
            elif name in _OPTIONS or (name == "sizes" and function is vector.extract_strided_slice):
                bound.arguments[name] = constant(value, f"`{name}`")
            elif name in _INDICES:
                bound.arguments[name] = _indices(value, sources, nested=name in ("at", "counters", "lanes", "sizes"))
            else:
                operands[name] = (
                    _operand(value) if function.__module__.startswith("plait.vector") else as_operand(value)
                )
        element = _common(operands, field)
        for name, operand in operands.items():
            # The function itself refuses to put a float among integers.
            keeps = element is None or (operand.element.is_float and not element.is_float)
            bound.arguments[name] = operand.data if element is None or keeps else converted(operand, element)
        result = traced(function, *bound.args, **bound.kwargs)

        def wrapped(data: Any) -> Num | None:
            if data is None or field:
                return None if data is None else Num(data)
            weak = element is not None and "dtype" not in given and _is_weak(element, Element(data.dtype))
            return derived(data, weak, *operands.values(), *sources)

        return merging.transform(result, wrapped)

    return translate


def _operand(value: Any) -> Num:
    """In `plait.vector`, a sequence of Python's numbers is weak, and they give way to typed ones among them."""
    if not (isinstance(value, tuple | list) and value):
        return as_num(value)
    items = [_operand(item) for item in value]
    element = promote(*(item.element for item in items))
    return stacked([to_element(item, element) for item in items])


def _field(function: Callable[..., Any], value: Any) -> FieldRef:
    if isinstance(value, Num) and value.is_array:
        homes.move(value.place)
    if isinstance(value, View) and strides.type_of(value):
        value = strides.plain(value)
    if not isinstance(value, FieldRef) or value.is_complex:
        message = f"vector.{function.__name__} takes a field or an array of real numbers, not {describe(value)}"
        raise Refusal(message, "Index a vector, or use vector.extract and vector.insert.")
    return value


def _indices(value: Any, sources: list[Num], *, nested: bool) -> Any:
    if nested and isinstance(value, tuple):
        return tuple(_indices(item, sources, nested=False) for item in value)
    if isinstance(value, tuple | list | Range) and not value:
        return ()
    sources.append(as_num(value))
    return sources[-1].data


def _common(operands: dict[str, Num], field: FieldRef | None) -> Element | None:
    if field:
        return Element(field.dtype)
    if "dest" in operands and not operands["dest"].weak:
        return operands["dest"].element
    return promote(*(operand.element for operand in operands.values())) if operands else None


def _is_weak(operands: Element, result: Element) -> bool:
    return not result.is_bool and (operands.weak or (result.is_float and not operands.is_float))


def _inner(a: Any, b: Any, /) -> Any:
    right = as_num(b)
    if len(right.shape) > 1:
        right = derived(ops.rearrange(np.matrix_transpose, right.data), right.weak, right)
    return bridged(linalg.dot)(a, right)


def _distance(p: Any, q: Any, /) -> Num:
    """Between floats, so that unsigned coordinates do not wrap."""
    ends = [as_operand(end) for end in (p, q)]
    real = accumulating(floating(promote(*(end.element for end in ends))))
    length = bridged(linalg.norm)(arithmetic.subtract(*(to_element(end, real) for end in ends)))
    return replace(length, origin=Origin.PYTHON)  # type: ignore[no-any-return]


def _raising(function: Callable[..., Any], message: str, smallest: int) -> Callable[..., Any]:
    """As NumPy does for finite matrices, from some size on. A large one goes to memory, as its code would be long."""

    @functools.wraps(function)
    def translate(*arguments: Any) -> Any:
        operands = [as_operand(each) for each in arguments]
        size = operands[0].shape[-1] if operands[0].shape else 0
        if size > limits.SOLVED_ROWS and len(operands[0].shape) == 2:
            raise NotAVector("this matrix is solved in memory")
        result = bridged(function)(*arguments)
        if message and size >= smallest:
            is_fine = _is_finite(result.data)
            is_fine = ops.and_(is_fine, every(result.data[..., -1, -1] > 0)) if function is linalg.cholesky else is_fine
            for operand in operands:
                is_fine = ops.or_(is_fine, ops.not_(_is_finite(operand.data)))
            emitter().check_value(is_fine, functools.partial(np.linalg.LinAlgError, message))
        return result

    return translate


def _is_finite(values: Any) -> Any:
    return every(ops.lt(ops.absolute(values), values.dtype.type(np.inf))) if ops.kind(values.dtype) == "f" else np.True_


TABLE: dict[Any, Callable[..., Any]] = {
    **{function: bridged(function) for function in (getattr(vector, name) for name in vector.__all__)},
    **{getattr(np, name): bridged(getattr(linalg, name)) for name in ("dot", "outer", "cross", "trace")},
    **{
        getattr(np.linalg, name): bridged(getattr(linalg, name))
        for name in ("norm", "svd", "eigh", "matmul", "outer", "cross")
    },
    np.linalg.det: _raising(linalg.det, "", 0),
    np.linalg.inv: _raising(linalg.inv, "Singular matrix", 4),
    np.linalg.solve: _raising(linalg.solve, "Singular matrix", 4),
    np.linalg.cholesky: _raising(linalg.cholesky, "Matrix is not positive definite", 1),
    **{function: bridged(function) for function in (linalg.polar, linalg.signed_svd)},
    np.linalg.eigvalsh: lambda a, UPLO="L": bridged(linalg.eigh)(a, UPLO)[0],
    np.linalg.svdvals: lambda x: bridged(linalg.svd)(x)[1],
    np.inner: _inner,
    math.dist: _distance,
    philox.random: bridged(philox.random),
}

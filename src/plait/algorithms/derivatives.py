"""What the functions of derivatives are in a kernel, and the rules that are written in the language."""

from typing import Any

import numpy as np

from plait._language import Const, call_as_kernel, differentiate, differentiate_into, grid, new_array, with_rule
from plait.algorithms.products import within


def gradient(f: Any, argnums: Any, memory: Any, /, *args: Any, **kwargs: Any) -> Any:
    return differentiate(f, argnums, memory, args, kwargs)[1]


def value_and_gradient(f: Any, argnums: Any, memory: Any, /, *args: Any, **kwargs: Any) -> Any:
    return differentiate(f, argnums, memory, args, kwargs)


def custom(f: Any, backward: Any, /, *args: Any, **kwargs: Any) -> Any:
    return with_rule(f, backward, args, kwargs)


def backward(outputs: Any, cotangents: Any, f: Any, argnums: Const[Any], memory: Any, args: Any) -> Any:
    """The kernel of a gradient that Python asks for."""
    return differentiate_into(outputs, cotangents, f, argnums, memory, args)


def forward(f: Any, args: Any) -> Any:
    return call_as_kernel(f, args)


def weighed(result: Any, cotangent: Any) -> Any:
    """The number whose gradient is the pullback of a cotangent."""
    return np.sum(result * cotangent, dtype=np.float64)


def weighed_cells(result: Any, cotangent: Any) -> Any:
    """The same for a sparse field."""
    total = np.float64(0)
    for p in result:
        total += np.sum(result[p] * cotangent[p], dtype=np.float64)
    return total


def of_matmul(g: Any, a: Any, b: Any) -> Any:
    return _summed_to(_product(g, b.mT), a), _summed_to(_product(g.mT, a).mT, b)


def _product(g: Any, factor: Any) -> Any:
    """A cotangent of 0 counts for nothing, even beside a NaN."""
    result = g @ factor
    if not np.all(np.isfinite(factor)):
        for p in grid(result.shape):
            *batch, i, j = p
            total = result.dtype.type(0)
            for k in range(g.shape[-1]):
                share = g[(*within(g, batch), i, k)]
                total += share * factor[(*within(factor, batch), k, j)] if share != 0 else share
            result[p] = total
    return result


def _summed_to(slopes: Any, operand: Any) -> Any:
    """Over the batches that the operand was broadcast along."""
    if slopes.ndim == 2:
        return slopes
    total = new_array(operand.shape, slopes.dtype)
    total[...] = 0
    for p in grid(slopes.shape):
        *batch, i, j = p
        total[(*within(total, batch), i, j)] += slopes[p]
    return total

"""Give the result of a product: in a new array, or in `out`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.library.copies import copy_to_dense
from plait.library.operands import Operand, destination, is_sparse, may_overlap
from plait.ops import DType, Shape
from plait.storage import Field


def produce(compute: Callable[[Operand], None], shape: Shape, dtype: DType, inputs: Sequence[Operand], out: Any) -> Any:
    """`compute` is given an array or a field without a cell, which is not empty and lies apart from the inputs."""
    if out is None:
        result = np.empty(shape, dtype)
        if result.size:
            compute(result)
        return result if shape else result[()]
    goal = destination(out, "out", shape, dtype)
    if not all(shape):
        return out
    if not (isinstance(goal, Field) and goal.cell) and not any(may_overlap(x, goal) for x in inputs):
        compute(goal)
    else:
        assign(produce(compute, shape, dtype, inputs, None), goal)
    return out


def assign(values: Any, goal: Operand) -> None:
    """Write every cell. Unlike `copy`, this leaves the other fields of a sparse tree alone."""
    if is_sparse(goal):
        goal[...] = values
    else:
        copy_to_dense(np.asarray(values), goal)

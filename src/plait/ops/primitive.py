"""What an element-wise primitive is: a name, a type rule, a meaning in NumPy and, for floats, a pullback."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from plait._lightclass import lightclass
from plait.ops.structure import broadcast
from plait.ops.tracing import OPERATORS, DType, Traced, Vector, tracer_of

BOOL = np.dtype(np.bool_)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
UINT32 = np.dtype(np.uint32)
UINT64 = np.dtype(np.uint64)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

PRIMITIVES: dict[str, "Primitive"] = {}
"""Every element-wise primitive by name, filled by `plait.ops.table`."""

Pullback: TypeAlias = Callable[..., Sequence[Any]]
"""`pullback(g, y, *operands)` gives the cotangent of each operand, or None, from the result y and its cotangent g."""

_VECTORS = (Traced, np.ndarray)


def kind(dtype: DType) -> str:
    """NumPy's letter: b, i, u or f. bfloat16, which NumPy files under V, is a float too."""
    return "f" if dtype.kind == "V" else dtype.kind


@lightclass(eq=False)
class Primitive:
    """A pure and total function of elements. Operands are broadcast, and a Python number takes the others' dtype."""

    name: str
    arity: int
    kinds: str
    """The kinds of dtype that it takes."""
    meaning: Callable[..., Any]
    rule: Literal["same", "compare", "select", "convert"] = "same"
    """Operands share one dtype, which is the result's, except that `compare` gives bool, `select` takes a bool
    first, and `convert` is told its result."""
    pullback: Pullback | None = None

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = OPERATORS[self.name] = self

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Vector, to: DTypeLike | None = None) -> Vector:
        if self.arity == len(operands) == 2:  # most of what the passes emit needs none of the work below
            a, b = operands
            if isinstance(a, Traced) and a.dtype.kind in self.kinds:
                if type(b) is int and not a.shape:
                    if a.dtype is INT64 and -(2**63) <= b < 2**63:
                        return a.tracer.apply(self, (a, b), BOOL if self.rule == "compare" else INT64)
                    b = np.asarray(b, a.dtype)
                if isinstance(b, _VECTORS) and b.dtype == a.dtype and b.shape == a.shape:
                    return a.tracer.apply(self, (a, b), BOOL if self.rule == "compare" else a.dtype)
        if all(isinstance(operand, Traced) and operand.shape == operands[0].shape for operand in operands):
            return operands[0].tracer.apply(self, operands, self.result([operand.dtype for operand in operands], to))
        typed = self._typed(operands)
        dtype = self.result([operand.dtype for operand in typed], to)
        tracer = tracer_of(*typed)
        if tracer is None:
            return self.evaluate(typed, dtype)
        shapes = {operand.shape for operand in typed}
        if len(shapes) > 1:
            shapes.discard(())
            shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else shapes.pop()
            typed = [broadcast(o, shape) if isinstance(o, Traced) else np.full(shape, o, o.dtype) for o in typed]
        return tracer.apply(self, typed, dtype)

    def result(self, dtypes: Sequence[DType], to: DTypeLike | None = None) -> DType:
        """The type rule."""
        dtype = dtypes[-1]
        expected = [BOOL, dtype, dtype] if self.rule == "select" else [dtype] * self.arity
        if list(dtypes) != expected or kind(dtype) not in self.kinds:
            raise TypeError(f"{self.name} does not take ({', '.join(map(str, dtypes))})")
        if self.rule == "convert":
            return np.dtype(to)
        return BOOL if self.rule == "compare" else dtype

    def evaluate(self, operands: Sequence[Vector], dtype: DType) -> Vector:
        with np.errstate(all="ignore"):
            value = self.meaning(*operands, dtype) if self.rule == "convert" else self.meaning(*operands)
            return np.asarray(value, dtype)[()]

    def _typed(self, operands: Sequence[Vector]) -> list[Vector]:
        first = 1 if self.rule == "select" else 0
        dtype = next((operand.dtype for operand in operands[first:] if hasattr(operand, "dtype")), None)
        return [
            operand if hasattr(operand, "dtype") else np.asarray(operand, dtype if k >= first else BOOL)
            for k, operand in enumerate(operands)
        ]

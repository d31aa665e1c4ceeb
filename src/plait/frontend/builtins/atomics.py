"""`pt.atomic_add` and its relatives."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from plait import _language, ops
from plait.frontend.conversion import as_num, describe, stored
from plait.frontend.diagnostics import Refusal, counted
from plait.frontend.emitter import emitter
from plait.frontend.places import place, spliced
from plait.frontend.values import Num
from plait.frontend.views import Stored, View
from plait.ir import Type


def _atomic(reducer: str, field: Any, key: Any, *values: Any) -> Num:
    """On a vector cell or a row, each element is updated on its own."""
    if not isinstance(field, Stored):
        hint = "Pass the field and the index separately, as in pt.atomic_add(x, (i, j), v)."
        raise Refusal(f"an atomic acts on a field or an array, not on {describe(field)}", hint)
    if field.dtype == ops.BOOL and reducer != "cas":
        reducer = "and" if reducer == "minimum" else "or"
    if (given := len(spliced(key))) < field.ndim and not as_num(values[0]).shape:
        message = f"`{field.name}` has {counted(field.ndim, 'axis', 'axes')}"
        raise Refusal(f"{message}, but is given {counted(given, 'index', 'indices')}", "Write the index as a tuple.")
    index, shape = place(field, tuple(spliced(key))).elements()
    value, *expected = (stored(operand, field.dtype, shape, field.name) for operand in values)
    operands = [value, *(ops.broadcast(axis, shape) for axis in index), *expected]
    update = partial(emitter().emit, "atomic", types=[Type(field.dtype)], label=field.name, reducer=reducer)
    olds = [
        update([View.of(field).field.buffer, True, *(operand[at] for operand in operands)])[0]
        for at in np.ndindex(shape)
    ]
    return Num(ops.shuffle(olds, ops.positions(shape)) if olds else np.zeros(shape, field.dtype))


TABLE: dict[Any, Callable[..., Any]] = {
    _language.atomic_add: lambda x, q, v: _atomic("add", x, q, v),
    _language.atomic_min: lambda x, q, v: _atomic("minimum", x, q, v),
    _language.atomic_max: lambda x, q, v: _atomic("maximum", x, q, v),
    _language.atomic_cas: lambda x, q, old, new: _atomic("cas", x, q, new, old),
}

"""A call of a kernel that can be made later, and again, on its arrays as they were."""

from collections.abc import Hashable, Sequence
from typing import Any

from plait._floatmode import default_float_mode
from plait.analysis.slices import backward_slice
from plait.ir import Fault, Function, Outgrown, Region, interpret
from plait.ir.operations import Check
from plait.runtime import watching
from plait.runtime.kernels import Kernel, runner_for
from plait.runtime.specialisation import Specialisation, user_error
from plait.storage import Field, asfield
from plait.storage.made import exact_copies

Copies = dict[Hashable, tuple[Field, Field]]
"""Fields, each with a copy."""


def copies_for(kernel: Kernel, *args: Any) -> Copies:
    """Of all the fields that a call would use, those in globals and closures too."""
    _, fields, _ = _specialised(kernel, args)
    return _copies(fields)


def _copies(fields: Sequence[Field]) -> Copies:
    return {_identity(field): (field, copy) for field, copy in zip(fields, exact_copies(fields), strict=True)}


class FrozenCall:
    def __init__(self, kernel: Kernel, args: Sequence[Any], earlier: Copies, open: Sequence[Any]) -> None:
        """`earlier` has copies of some fields, which count instead. Each run gives others for those that are `open`."""
        self._specialisation, fields, self._values = _specialised(kernel, args)
        runner_for(self._specialisation)  # which refuses what has no derivative
        places = {_identity(field): position for position, field in enumerate(fields)}
        self._open = [places[_identity(asfield(array))] for array in open]
        others = [x for position, x in enumerate(fields) if _identity(x) not in earlier and position not in self._open]
        copies = earlier | _copies(others)
        self._fields = [copies.get(_identity(field), (field,))[-1] for field in fields]

    @default_float_mode()
    def run(self, arrays: Sequence[Any]) -> None:
        """They have the types of the open ones."""
        fields, specialisation = [*self._fields], self._specialisation
        for position, array in zip(self._open, arrays, strict=True):
            fields[position] = asfield(array)
        written = [position for position in specialisation.translation.writes if position not in self._open]
        if any(fields[position]._type.sparse for position in written):
            written = [k for k, x in enumerate(fields) if k in written or (x._type.sparse and k not in self._open)]
        for position, copy in zip(written, exact_copies([fields[position] for position in written]), strict=True):
            fields[position] = copy
        try:
            specialisation.launch(runner_for(specialisation), fields, self._values)
        except Fault as fault:
            raise user_error(fault) from None


def _identity(field: Field) -> Hashable:
    return field._type, field._words


@default_float_mode()
def _specialised(kernel: Kernel, args: Sequence[Any]) -> tuple[Specialisation, Sequence[Field], Sequence[Any]]:
    try:
        while True:
            specialisation, (fields, values) = kernel._specialise(kernel._bind(*args), watching.Mode())
            specialisation.translation.overlaps.check(fields, values)
            if _meets_premises(specialisation.translation.function, fields, values):
                return specialisation, fields, values
            kernel._forget(specialisation)
    except Fault as fault:
        raise user_error(fault) from None


def _meets_premises(function: Function, fields: Sequence[Field], values: Sequence[Any]) -> bool:
    """A frozen call cannot be translated again, so they are tested beforehand."""
    body = function.body
    conditions = tuple(op.condition for op in body.ops if isinstance(op, Check) and op.error is Outgrown)
    tests = Function("premises", function.fields, Region(body.args, backward_slice(body.ops, conditions), conditions))
    return all(interpret(tests, fields, values))

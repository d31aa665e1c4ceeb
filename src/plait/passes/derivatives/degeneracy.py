"""Reverse a factorisation whose values and vectors are both used; `prelude.spectra` has the mathematics.

Where the usual quotient is doubtful, its `Continuation` is run and reversed again, with the vectors turned each way in
that plane. That gives the limit to rounding, whatever the scale of the values.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from plait import ops
from plait.ir import Region, Value
from plait.ir.operations import Composite
from plait.ops import Vector
from plait.passes.derivatives.activity import Activity
from plait.passes.derivatives.editing import outer_values, splice, substitute, zeros
from plait.passes.derivatives.hazards import Hazards, families_in
from plait.passes.derivatives.sweep import Scope, Sweep
from plait.prelude import spectra
from plait.prelude.spectra import Factors
from plait.vector import _floats as floats


def reverse_factorisation(sweep: Sweep, op: Composite) -> None:
    size, continuation = op.sizes[0][0], sweep.continuations.pop(op)
    g = Factors.of(sweep.b.values(sweep.take_or_zeros(op.results)), size)
    factors = Factors.of([*map(sweep.primal, op.results)], size)
    seeds, quotients = sweep.b.values(sweep.take_or_zeros(continuation.probes)), spectra.quotients(g, factors)
    if not continuation.is_whole:
        _refuse_where(sweep, [each.is_narrow for each in quotients.values()], _left_apart)
        parts, taken = {plane: each.value for plane, each in quotients.items()}, list[Vector]()
    else:
        limits = _limits(sweep, continuation.body, seeds, factors, [each.is_doubtful for each in quotients.values()])
        parts, taken, kinks = {}, [], []
        for (plane, each), limit in zip(quotients.items(), limits, strict=True):
            is_limit = each.has_limit(limit)
            parts[plane] = ops.select(is_limit, limit, each.value)
            taken.append(ops.select(is_limit, limit, 0))
            kinks.append(ops.eq(each.gap, 0) & ops.ne(each.twist, 0) & ops.eq(each.twist, each.twist) & ~is_limit)
        _refuse_where(sweep, kinks, _not_smooth)
    rows = spectra.gradient(g, factors, parts, taken)
    for operand, slope in zip(op.operands, (entry for row in rows for entry in row), strict=True):
        sweep.add(operand, slope)


def _limits(
    sweep: Sweep, body: Region, seeds: Sequence[Value], factors: Factors, wanted: Sequence[Vector]
) -> Sequence[Value]:
    """For each plane where it is wanted. The loop has two trials for each."""
    b, planes, like = sweep.b, factors.planes, factors.values[0]
    substitute(body, {value: sweep.primal(value) for value in outer_values(body)})
    nothing = [np.zeros(like.shape, like.dtype)] * len(planes)

    def trial(number: Value, *totals: Value) -> Sequence[Vector]:
        are_turned = [is_wanted & ops.eq(number >> 1, k) for k, is_wanted in enumerate(wanted)]
        direction = ops.cast(1 - 2 * (number & 1), to=like.dtype)

        def run() -> Sequence[Vector]:
            turned = factors
            for plane, is_turned in zip(planes, are_turned, strict=True):
                half = ops.cast(is_turned, to=like.dtype) * math.sqrt(0.5)
                turned = turned.turned(plane, ops.select(is_turned, half, 1), half * direction)
            of_values = _pull_back(sweep, body, turned, seeds)
            return [
                ops.select(is_turned, total + direction * spectra.share_of_limit(plane, of_values), total)
                for plane, is_turned, total in zip(planes, are_turned, totals, strict=True)
            ]

        return b.when(_anywhere(are_turned), run, lambda: totals)

    return b.when(_anywhere(wanted), lambda: b.count(0, 2 * len(planes), nothing, trial), lambda: nothing, likely=False)


def _pull_back(sweep: Sweep, body: Region, factors: Factors, seeds: Sequence[Value]) -> list[Vector]:
    """Emit the continuation of these factors and its reverse. Gives the cotangents of the values."""
    b, context = sweep.b, sweep.context
    values = Factors.of(body.args, len(factors.values)).values
    context.active.update(Activity(body, values).active & body.own_values())
    scope = Scope(body, b.region())
    inner = Sweep(context, Hazards(body, families_in(body)), sweep.reversals, sweep)
    adjoints = inner.reverse(scope, [*zip(body.results, seeds, strict=True)])
    with b.inside(scope.reverse):
        results = b.values([adjoints.get(value, zeros(value.type)) for value in values])
    return list(splice(b, Region(body.args, body.ops + scope.reverse.ops, results), factors.entries))


def _anywhere(conditions: Sequence[Vector]) -> Vector:
    return floats.anywhere(reduce(ops.or_, conditions))


def _refuse_where(sweep: Sweep, conditions: Sequence[Vector], error: Callable[[], Exception]) -> None:
    sweep.b.emit("check", [~_anywhere(conditions)], error=error, unordered=True)
    sweep.context.checks.add(sweep.b.last)


def _left_apart() -> Exception:
    return ValueError(
        "this matrix has equal singular values or eigenvalues, so its vectors have no derivative; "
        "combine the factors before they are stored or leave this block, as in u * f(s) @ vh"
    )


def _not_smooth() -> Exception:
    return ValueError("this matrix has equal singular values or eigenvalues, and the result has no derivative there")

"""Put a reverse sweep in the place of each `gradient`.

Assumes the front end's IR. Whole-array statements are fused and made ordinary loops first, so that a chain of them is
reversed as one loop. Guarantees that no statement is left, and nothing of derivatives but `stash` and `unstash`.
"""

from collections.abc import Sequence
from dataclasses import replace

from plait import ops
from plait.analysis.aliasing import Aliases
from plait.ir import Buffer, Builder, Function, Op, Region, Value
from plait.ir.operations import Composite, Detach, For, Gradient, Mark, Parallel, Rule, Store, While
from plait.ops import Vector
from plait.passes.arrays.fuse import fuse
from plait.passes.arrays.scalarise import scalarise
from plait.passes.core.options import Report
from plait.passes.core.prune import prune
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Derivatives
from plait.passes.derivatives import mirrors, preparation
from plait.passes.derivatives.activity import Activity
from plait.passes.derivatives.context import Context
from plait.passes.derivatives.custom import reverse_rule
from plait.passes.derivatives.degeneracy import reverse_factorisation
from plait.passes.derivatives.editing import Copier, substitute
from plait.passes.derivatives.hazards import Hazards, families_in
from plait.passes.derivatives.loops import reverse_loop
from plait.passes.derivatives.parallel import reverse_parallel
from plait.passes.derivatives.shadows import passed_on
from plait.passes.derivatives.sweep import Reversal, Scope, Sweep
from plait.passes.values.sizes import is_worth_unrolling

_REVERSALS: dict[type[Op], Reversal] = {
    For: reverse_loop,
    While: reverse_loop,
    Parallel: reverse_parallel,
    Rule: reverse_rule,
    Composite: reverse_factorisation,
}


def differentiate(function: Function, report: Report) -> Function:
    function = _ShortLoops().run(scalarise(fuse(function, report), report))
    b = Builder()
    function = replace(function, body=Copier(b).region(function.body))
    _expand_in(b, function, function.body, 0)
    _remove_marks(function.body)
    prune(function.body)
    return function


class _ShortLoops(Rewriter):
    """Unrolls those in parallel loops, as `unroll` would later. They then need no tape."""

    depth = 0

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        trips = self.b.trips(*operands[:2]) if isinstance(op, For) and self.depth else None
        if trips is not None and is_worth_unrolling(trips, op):
            start, _, *state = operands
            for trip in range(trips):
                state = self.inline(op.body, start + trip, *state)
            return state
        self.depth += isinstance(op, Parallel)
        results = self.copy(op, operands)
        self.depth -= isinstance(op, Parallel)
        return results


def _expand_in(b: Builder, function: Function, region: Region, depth: int) -> None:
    """One that a custom rule takes goes before the gradient around that."""
    for op in [op for op in region.ops if op.regions or isinstance(op, Gradient)]:
        for inner in op.regions:
            _expand_in(b, function, inner, depth + isinstance(op, Parallel))
        if isinstance(op, Gradient):
            _expand(b, function, region, op, depth)


def _expand(b: Builder, function: Function, region: Region, gradient: Gradient, depth: int) -> None:
    mark = gradient.token.op
    assert isinstance(mark, Mark)
    start, end = region.ops.index(mark) + 1, region.ops.index(gradient)
    run, inputs = Region((), region.ops[start:end], (gradient.loss,)), [*mark.results[1:], *gradient.outputs]
    activity, families = Activity(run, inputs), families_in(function.body)
    preparation.refuse_unsupported(run, activity, Aliases(function))
    if preparation.serialise_extremes(b, run, activity):
        activity = Activity(run, inputs)
    (loss,), before, after = run.results, Region(()), Region(())
    context = Context(b, gradient, activity.active, families, depth)
    preparation.forbid_activation(context, run)

    b.site, shadows = gradient.site, _OuterShadows(context, run, before)
    sweep = Sweep(context, Hazards(run, families), _REVERSALS, None)
    sweep.outer_shadow = shadows.of
    with b.inside(after):
        adjoints = sweep.reverse(Scope(run, after), [(run.results[0], b.value(loss.dtype.type(1)))])
        shadows.deliver()
        slopes = b.values(
            [ops.add(adjoints.get(x, ops.broadcast(x.dtype.type(0), x.shape)), 0.0) for x in mark.results[1:]]
        )
    with b.inside(before):
        allowance = ops.select(gradient.memory < 0, Derivatives.default_memory, gradient.memory) // max(
            context.recorders, 1
        )
    region.ops[start : end + 1] = before.ops + run.ops + after.ops
    substitute(
        region, {context.allowance: allowance, gradient.loss: loss, **dict(zip(gradient.results, slopes, strict=True))}
    )


class _OuterShadows:
    """Those of the arrays from before a run. An input's is its gradient, unless it needs the input's very strides."""

    def __init__(self, context: Context, run: Region, before: Region) -> None:
        self.context, self.before, self.whole = context, before, passed_on(run)
        self.made: dict[Buffer, Buffer] = {}

    def of(self, array: Buffer) -> Buffer:
        context, outputs = self.context, self.context.gradient.outputs
        if array not in self.made:
            with context.b.inside(self.before):
                if array in outputs and array not in self.whole:
                    shadow = outputs[array]
                else:
                    new = mirrors.congruent if array in self.whole else mirrors.mirror
                    shadow = mirrors.zeroed(context.b, new(context, array, "an adjoint"))
            self.made[array] = context.note_shadow(shadow, array)
        return self.made[array]

    def deliver(self) -> None:
        for array, output in self.context.gradient.outputs.items():
            if self.made.get(array, output) is not output:
                mirrors.copy_into(self.context, output, self.made[array])


def _remove_marks(body: Region) -> None:
    """Nor may `fuse` take a loop for the mere filling of an array, now that it may save values too."""
    same: dict[Value, Value] = {}
    for op in body.walk():
        if isinstance(op, Mark | Detach | Rule):
            given = [x for x in op.outputs if not isinstance(x, Buffer)] if isinstance(op, Rule) else op.operands
            same.update(zip(op.results[isinstance(op, Mark) :], (same.get(x, x) for x in given), strict=True))
        elif isinstance(op, Store) and op.fills:
            op.set_attributes({**op.attrs, "fills": False})
    for region in body.all_regions():
        region.ops = [op for op in region.ops if not isinstance(op, Mark | Detach | Rule)]
    substitute(body, same)

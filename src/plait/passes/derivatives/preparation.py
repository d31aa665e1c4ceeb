"""Refuse what has no derivative, and rewrite what the reverse sweep does not take as it is."""

from functools import partial, reduce
from itertools import combinations

import numpy as np

from plait import ops
from plait.analysis.aliasing import Aliases
from plait.errors import CompileValueError
from plait.ir import Buffer, Builder, Op, Region, Value
from plait.ir.operations import Access, Atomic, Elementwise, Parallel, Restride, Rule, Scatter, Topology
from plait.passes.derivatives.activity import Activity
from plait.passes.derivatives.context import Context, refuse
from plait.passes.derivatives.editing import aliases_in, homes_in, inserting, outer_values, serialise, substitute
from plait.passes.derivatives.mirrors import Cells

_DETACH = "Write pt.detach(...) around the value to treat it as a constant, or give a rule with pt.custom_vjp."


def refuse_unsupported(run: Region, activity: Activity, aliases: Aliases) -> None:
    active = activity.active
    for op in run.walk():
        match op:
            case Elementwise(name="bitcast") if op.results[0] in active:
                refuse("cannot differentiate through the bits of a float", op.site, _DETACH)
            case Restride() if op.array.type.dtype != op.memory.type.dtype and _is_used_actively(op, run, activity):
                refuse(f"cannot differentiate through `{op.label}`, a view of the bits of an array", op.site, _DETACH)
            case Restride(repeats=True) if op.array in active:
                hint = "Write .copy() after np.broadcast_to(...)."
                refuse(f"cannot differentiate through `{op.label}` here, as it repeats its elements", op.site, hint)
            case Atomic(reducer="cas") if op.buffer in active:
                refuse(f"cannot differentiate pt.atomic_cas on `{op.label}`", op.site, "Add with +=.")
            case Atomic() if op.results[0] in active:
                refuse("cannot differentiate the old value of an atomic, which has no fixed order", op.site, _DETACH)
            case Topology() if op.writes and op.buffer.type.sparse:
                hint = "Activate its cells before the function that is differentiated."
                refuse(
                    f"cannot differentiate a function that changes which cells of `{op.label}` are active",
                    op.site,
                    hint,
                )
            case Rule():
                _refuse_closure(op, activity)
    _refuse_aliases(run, activity, aliases)


def _is_used_actively(view: Restride, run: Region, activity: Activity) -> bool:
    aliases = activity.downstream([view.array], {value for value in run.own_values() if isinstance(value, Buffer)})
    is_written = any(op.writes and op.buffer in aliases for op in run.find(Access))
    return view.array in activity.active or (is_written and view.memory in activity.active)


def _refuse_closure(op: Rule, activity: Activity) -> None:
    computed = [x.op.memory if isinstance(x, Buffer) and isinstance(x.op, Restride) else x for x in op.outputs]
    if not activity.useful.isdisjoint((*op.results, *op.outputs)) and not activity.varied.isdisjoint(computed):
        hint = "Pass that value as an argument, which a sparse field cannot be."
        refuse("this function has a custom rule, which leaves out a differentiated value that it uses", op.site, hint)


def _refuse_aliases(run: Region, activity: Activity, aliases: Aliases) -> None:
    """Two names from before the run would have shadows of their own. For two fields, each call is checked."""
    arrays = [value for value in outer_values(run) if isinstance(value, Buffer)]
    inner = aliases_in(run)
    writes = {origin: op for op in run.find(Access) if op.writes for origin in inner.origins(op.buffer)}
    for pair in combinations(arrays, 2):
        write = writes.get(pair[0]) or writes.get(pair[1])
        may_share = aliases.origins(pair[0]) & aliases.origins(pair[1]) and aliases.may_overlap(*pair)
        if write and may_share and not activity.varied.isdisjoint(pair):
            message = f"cannot differentiate this write to `{write.label}`, which is also used under another name"
            refuse(message, write.site, "Pass a copy, or the whole array once.")


def serialise_extremes(b: Builder, run: Region, activity: Activity) -> bool:
    """An update of a cell that is no sum needs the cell's old value, so its loop must have an order.

    Gives whether anything has changed.
    """
    changed = False
    for op in [op for op in run.walk() if isinstance(op, Parallel | Atomic)]:
        updates = [each for each in op.walk() if isinstance(each, Scatter | Atomic) and each.reducer != "add"]
        if any(each.buffer in activity.active for each in updates) and op in (homes := homes_in(run)):
            region, _ = homes[op]
            with inserting(b, region, region.ops.index(op), replaced=1):
                renamed = _in_order(b, op)
            substitute(run, renamed)
            changed = True
    return changed


def _in_order(b: Builder, op: Op) -> dict[Value, Value]:
    """Emit an operation without parallel loops. Gives what replaces its results."""
    b.site = op.site
    if isinstance(op, Scatter | Atomic) and op.reducer != "cas":
        for cells, value in Cells(op.buffer, op.mask, op.index, op.proved).pieces(b, op.value):
            old = cells.load(b, label=op.label)
            cells.store(b, ops.PRIMITIVES[op.reducer](old, value), label=op.label)
        return dict.fromkeys(op.results, old)
    for region in op.regions:
        listed, region.ops, renamed = region.ops, [], dict[Value, Value]()
        with b.inside(region):
            for inner in listed:
                renamed |= _in_order(b, inner)
        substitute(region, renamed)
    if not isinstance(op, Parallel):
        b.append(op)
        return {}
    if op.sparse:
        message = f"cannot differentiate a loop over `{op.sparse.name}` that scatters a product, a minimum or a maximum"
        refuse(message, op.site, "Loop over the cells of the target, and gather.")
    return dict(zip(op.results, serialise(b, op), strict=True))


def forbid_activation(context: Context, run: Region) -> None:
    """Check before each write to a sparse field that its cell is active."""
    b, homes = context.b, homes_in(run)
    for op in [op for op in run.find(Access) if op.writes and op.buffer.type.sparse]:
        (region, _), b.site, ndim = homes[op], op.site, op.buffer.type.ndim
        numbers, _ = context.numbering(op.buffer)
        with inserting(b, region, region.ops.index(op)):
            cells = Cells(numbers, op.mask, op.index[:ndim], op.proved & frozenset(range(ndim)))
            is_active = cells.load(b, np.int64(0), label=op.label, clip=op.clip) >= 0
            everywhere = reduce(ops.and_, (is_active[k] for k in np.ndindex(is_active.shape)))
            b.emit("check", [everywhere], error=partial(_activation, op.label), unordered=True)


def _activation(name: str) -> Exception:
    return CompileValueError(
        f"cannot differentiate a function that activates a cell of `{name}`; activate it before the function is called"
    )

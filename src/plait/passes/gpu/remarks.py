"""What the report says of a loop on a GPU."""

from collections.abc import Container
from math import prod

from plait.ir import Buffer
from plait.ir.operations import Access, Atomic, Parallel, Scatter
from plait.passes.core.buffers import stands_for_field
from plait.passes.core.options import Report
from plait.passes.gpu.groups import ThreadPlan
from plait.passes.gpu.nests import Survey, accesses
from plait.passes.gpu.staging import Staging, swizzle_for
from plait.passes.memory.accesses import subject_of


def threaded(
    report: Report, survey: Survey, loop: Parallel, plan: ThreadPlan, aligned: Container[Buffer], takers: str
) -> None:
    lead, axis = survey.lead(loop)[0], plan.grouping.fastest
    if loop.results and survey.is_ordered(loop):
        report.add(loop.site, "reduction: in the even-odd order, through warp shuffles; threads go along the last axis")
    else:
        report.add(
            loop.site, f"parallel loop: on {takers}" + (f", in the storage order of `{lead.name}`" if lead else "")
        )
    if (cells := prod(plan.grouping.sides) * plan.repeats) > 1:
        bits = max((8 * field.type.unit * n for field, n in plan.widths if field in aligned), default=0)
        condition, accessed = (" and the fields are aligned", f", with {bits}-bit accesses") if bits else ("", "")
        report.add(loop.site, f"where no index can be bad{condition}, {cells} cells a thread{accessed}")
    for access in accesses(loop.body):
        if stands_for_field(access.buffer):
            report.add(access.site, f"{subject_of(access)}: {_pattern(survey, loop, access, axis)}")


def staged(report: Report, loop: Parallel, staging: Staging) -> None:
    for load in staging.loads:
        swizzle, side = swizzle_for(staging.side, load.results[0].dtype.itemsize), staging.side
        tile = f"a {side} x {side} tile of shared memory with {swizzle}"
        report.add(load.site, f"{subject_of(load)}: where no index can be bad, contiguous, through {tile}")


def _pattern(survey: Survey, loop: Parallel, access: Access, axis: int) -> str:
    """What the threads of a warp touch together."""
    body = loop.body
    if isinstance(access, (Scatter, Atomic)):
        return "atomic"
    varying = {body.args[axis]}
    for op in body.walk():
        if isinstance(op, Atomic) or op.regions or not varying.isdisjoint(op.operands):
            varying.update(op.results)
    atoms = {atom for form in survey.index(access) for atom, _ in form.terms} & varying
    if not atoms:
        return "one element for all threads"
    if atoms != {body.args[axis]}:
        return "gather, because its index differs between threads by amounts known only at run time"
    if survey.step(access, body.args[axis]) is None:
        return "gather, because its threads' cells lie far apart in memory"
    return "contiguous"

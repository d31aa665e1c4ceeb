"""The passes from the front end's IR to a back end's, in order."""

from collections.abc import Iterator

from plait.ir import Function, Stage
from plait.ir.machine import Version
from plait.ir.operations import Parallel, Scatter
from plait.passes.arrays.fuse import fuse
from plait.passes.arrays.lifetimes import manage_arrays
from plait.passes.arrays.scalarise import scalarise
from plait.passes.arrays.strips import run_in_strips
from plait.passes.arrays.transpose import transpose_arrays
from plait.passes.core.options import Machine, Report
from plait.passes.core.outline import outline_rare_loops, outline_versions
from plait.passes.core.parts import uses_topology
from plait.passes.derivatives import expand_gradients
from plait.passes.loops.expand import expand_loops
from plait.passes.loops.partition import partition
from plait.passes.loops.scalar_loops import tighten_scalar_loops
from plait.passes.loops.scalar_replacement import carry_stores
from plait.passes.loops.transposes import version_transposes
from plait.passes.memory.accesses import lower_accesses
from plait.passes.memory.bundles import bundle_accesses
from plait.passes.schedule.plan import plan
from plait.passes.transforms.blocking import block_contractions
from plait.passes.transforms.cell_totals import lift_totals
from plait.passes.transforms.collapse import collapse
from plait.passes.transforms.fission import fission
from plait.passes.transforms.induction import simplify_induction
from plait.passes.transforms.outer import parallelise_outer_loops
from plait.passes.transforms.packing import pack_rows
from plait.passes.transforms.parallelise import parallelise
from plait.passes.transforms.searches import share_searches
from plait.passes.transforms.time_tiling import tile_in_time
from plait.passes.transforms.unswitch import unswitch
from plait.passes.values.halves import widen_halves
from plait.passes.values.legalise import legalise
from plait.passes.values.narrow import narrow
from plait.passes.values.reassociate import reassociate
from plait.passes.values.shuffles import stage_shuffles
from plait.passes.values.sink import sink_broadcasts
from plait.passes.values.unroll import unroll
from plait.passes.values.vectorise import vectorise


def lower(function: Function, machine: Machine, report: Report) -> Function:
    *_, (_, lowered) = stages(function, machine, report)
    return lowered


def stages(function: Function, machine: Machine, report: Report) -> Iterator[tuple[Stage, Function]]:
    """The function after each pass, with the stage that it has reached. A version resumes where it was outlined."""
    loops, tasks, lowered = Stage.LOOPS, Stage.TASKS, Stage.MACHINE
    start = function.stage if isinstance(function, Version) else Stage.SOURCE
    if start is Stage.SOURCE:
        yield start, (function := expand_gradients(function, report))  # to reverse sweeps
        yield start, (function := fuse(function, report))  # temporaries into the statements that read them
        yield start, (function := run_in_strips(function, report))  # the others into a few rows at a time
        yield start, (function := tile_in_time(function, report))  # several steps at once on what is in the cache
        yield start, (function := scalarise(function, report))  # whole-array statements to ordinary loops
        yield start, (function := parallelise_outer_loops(function, report))  # `range` loops around those
        yield start, (function := transpose_arrays(function, report))  # local arrays into the order of their loops
        yield start, (function := unswitch(function))  # the choices that all iterations share
        yield loops, (function := unroll(function, machine, report))  # n-D values to elements or registers
        yield loops, (function := manage_arrays(function))  # arrays to addresses, with their lifetimes
        yield loops, (function := block_contractions(function, machine, report))  # products and the like, into tiles
        yield loops, (function := share_searches(function, report))  # a best item with its place, by chunks
        yield loops, (function := outline_rare_loops(function))  # for overlaps and broadcasts that seldom happen
        yield loops, (function := fission(function, report))  # lanes for the loop around a column sum
    if not (isinstance(function, Version) and function.is_planned):
        report = report if start is Stage.SOURCE else Report(is_read=False)  # it describes the usual way alone
        yield loops, (function := lift_totals(function))  # out of their cells, for the next pass
        yield loops, (function := parallelise(function, report))  # serial loops that could be parallel
        yield loops, (function := pack_rows(function, report))  # that lanes would gather from many times
        yield loops, (function := carry_stores(function))  # recurrences through registers
        yield loops, (function := reassociate(function))  # with `fastmath`, shorter recurrences and no divisions
        yield loops, (function := simplify_induction(function))  # the counters of `while` loops
        yield loops, (function := collapse(function))  # packed rows as one
        yield loops, (function := _lower_topology(function))  # masks, lists and deactivation to plain accesses
        yield loops, (function := plan(function, machine, report))  # boxes and lanes for each parallel loop
        yield loops, (function := _order_reductions(function, machine, report))  # float sums through tiles of scratch
        yield loops, (function := _divide_scatters(function, machine, report))  # chunks with own cells, copies or logs
        yield loops, (function := plan(function, machine, Report(is_read=False)))  # the loops that those two have added
        yield loops, (function := version_transposes(function, machine))  # smaller tiles, and staging
        yield loops, (function := outline_versions(function, loops))  # each choice among loops, for later
    if start is not tasks:
        yield loops, (function := partition(function))  # a version of its body without checks
        yield tasks, (function := expand_loops(function, machine))  # tasks and serial loops
        yield tasks, (function := outline_versions(function, tasks))  # large edges and streaming loops, for later
    yield tasks, (function := vectorise(function))  # iterations to lanes, branches to masks
    yield tasks, (function := tighten_scalar_loops(function))  # checks and flags out of loops without lanes
    yield tasks, (function := bundle_accesses(function))  # the neighbours of a gather or scatter together
    yield lowered, (function := lower_accesses(function, machine, report))  # coordinates to addresses
    yield lowered, (function := widen_halves(function))  # 16-bit floats to 32
    yield lowered, (function := narrow(function))  # 64-bit lanes to 32 bits
    yield lowered, (function := legalise(function, machine))  # total operations to the machine's
    yield lowered, (function := stage_shuffles(function))  # transposes to two-source shuffles
    yield lowered, sink_broadcasts(function)  # each broadcast to its first use


# These three have a third of the passes' modules, which a kernel that does not need them should not wait for.


def _lower_topology(function: Function) -> Function:
    if not uses_topology(function):
        return function
    from plait.passes.sparse.topology import lower_topology

    return lower_topology(function)


def _order_reductions(function: Function, machine: Machine, report: Report) -> Function:
    if not any(isinstance(op, Parallel) and op.reducers for op in function.body.walk()):
        return function
    from plait.passes.reductions.reduce import order_reductions

    return order_reductions(function, machine, report)


def _divide_scatters(function: Function, machine: Machine, report: Report) -> Function:
    if not any(isinstance(op, Scatter) for op in function.body.walk()):
        return function
    from plait.passes.reductions.scatter import divide_scatters

    return divide_scatters(function, machine, report)

"""The passes from the front end's IR to a host function and the kernels that it launches, in order."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from plait.ir import Function, Stage
from plait.ir.machine import Device, Grid, Heap
from plait.ir.operations import Parallel
from plait.passes.arrays.fuse import fuse
from plait.passes.arrays.scalarise import scalarise
from plait.passes.core.options import Machine, Report
from plait.passes.derivatives import expand_gradients
from plait.passes.gpu.accesses import lower_accesses
from plait.passes.gpu.arrays import place_arrays, place_scratch
from plait.passes.gpu.bins import copy_bins
from plait.passes.gpu.blocks import list_blocks
from plait.passes.gpu.composites import expand_composites
from plait.passes.gpu.distribute import distribute
from plait.passes.gpu.divisions import prepare_divisions
from plait.passes.gpu.heap import lower_heap
from plait.passes.gpu.narrow import narrow_scalars
from plait.passes.gpu.offload import offload
from plait.passes.gpu.outline import Kernel, outline
from plait.passes.gpu.polls import insert_polls
from plait.passes.gpu.reduce import RESULT_BYTES, cut_reductions
from plait.passes.gpu.totals import total_scatters
from plait.passes.gpu.trees import GpuTree
from plait.passes.gpu.vectors import join_accesses
from plait.passes.gpu.workspace import with_workspace
from plait.passes.sparse.topology import lower_topology
from plait.passes.transforms.parallelise import parallelise
from plait.passes.values.halves import widen_halves
from plait.passes.values.legalise import legalise
from plait.passes.values.unroll import unroll

THREAD = Machine(
    register_bits=32,
    has_ieee_minimum=False,
    has_saturation=True,
    has_wide_conversions=True,
    has_permutes=False,
    masked_itemsize=1,
    stream_from=None,
)
"""One thread of a GPU, which is a machine without lanes."""


class Lowered(NamedTuple):
    host: Function
    kernels: Sequence[Kernel]
    scratch_bytes: int
    mailbox_bytes: int
    has_heap: bool
    """Whether threads make arrays."""


def lower(function: Function, report: Report) -> Lowered:
    combined, fetched, has_heap = 0, 1, False
    for _, stage in stages(function, report):
        for op in stage.body.walk():
            combined = max(combined, len(op.results) if isinstance(op, Parallel) and op.small else 0)
            fetched = max(fetched, len(op.results) if isinstance(op, Device) else 0)
            has_heap |= isinstance(op, Grid) and bool(op.body.find(Heap))
    return Lowered(*outline(stage), combined * RESULT_BYTES, fetched * 8, has_heap)


def stages(function: Function, report: Report) -> Iterator[tuple[Stage, Function]]:
    """The function after each pass, with the stage that it has reached."""
    loops, grids, device = Stage.LOOPS, Stage.GRIDS, Stage.DEVICE
    yield Stage.SOURCE, (function := expand_gradients(function, report))  # to reverse sweeps
    yield Stage.SOURCE, (function := fuse(function, report))  # temporaries into the statements that read them
    yield Stage.SOURCE, (function := scalarise(function, report))  # whole-array statements to ordinary loops
    yield loops, (function := unroll(with_workspace(function), THREAD, report))  # n-D values to elements
    yield loops, (function := place_arrays(function))  # arrays to addresses, with their lifetimes
    yield loops, (function := parallelise(function, report))  # serial loops that could be parallel
    yield loops, (function := lower_topology(function, GpuTree))  # masks and deactivation to plain accesses
    yield loops, (function := list_blocks(function, report))  # for the loops over sparse fields
    yield loops, (function := place_scratch(function))  # in the heap
    yield loops, (function := total_scatters(function))  # updates of one cell to a reduction
    yield loops, (function := copy_bins(function))  # a histogram in each block's shared memory
    yield loops, (function := cut_reductions(function))  # chunks for blocks, and then one block for their results
    yield loops, (function := offload(function))  # serial accesses to the device
    yield grids, (function := distribute(function, report))  # loops to grids of threads
    yield device, (function := lower_accesses(function, THREAD))  # coordinates to addresses, scatters to atomics
    yield device, (function := lower_heap(function))  # to requests and routines
    yield device, (function := join_accesses(function))  # neighbours to 128-bit vectors
    yield device, (function := prepare_divisions(function))  # divisions to multiplications
    yield device, (function := insert_polls(function))  # a way out of long loops
    yield device, (function := expand_composites(function))  # math functions to primitives
    yield device, (function := widen_halves(function))  # 16-bit floats to 32
    yield device, (function := legalise(function, THREAD))  # total operations to the machine's
    yield device, narrow_scalars(function)  # 64-bit integers to 32 bits

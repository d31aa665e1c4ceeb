"""The thresholds of the passes, in one table for each kind of target.

Sizes and work count operations, as `plait.analysis.cost` does. Each threshold names the workloads of `benchmarks/` that
depend on it: time those before and after a change.
"""

from typing import ClassVar


class Cpu:
    # How large a body may be for a pass to copy it
    light_body = 48  # ragged, ported
    """Its time goes to memory or to the loop itself, so a copy for a special case pays."""
    small_body = 112  # dense, sums
    """In a larger one, other work hides a wait for memory, and the ends of a row matter little."""
    unrolled_size = 320  # tiles, band
    """Of all the copies of a body in one group."""
    tiled_size = 400  # transpose
    """Of all the rows of a tile that is transposed in registers."""
    cheap_branch = 16  # raymarch
    """It runs without a test for whether any lane takes it."""
    cheap_masked_body = 64  # masked
    """The same for a loop over a masked field, whose rows are empty too irregularly for a test to pay."""

    # How large a cold branch must be to be compiled on demand
    outlined_once = 32  # first-call
    """Outside loops, where a call costs nothing that matters. A smaller one is quicker to compile than to set aside."""
    outlined_alone = 500  # ordering
    """For a branch around parallel loops that is not marked as cold, and has no other to choose from."""
    outlined_edge = 100  # ragged, simulations
    """For lanes in a loop, to which the call then adds only a few percent."""
    outlined_scalars = 400  # ported
    """The same for code without lanes, which may be a loop that ends at once."""

    # Boxes and lanes
    box_cells = 4096  # tiles
    """The most in a box of a tiled field."""
    tile_rows = 8  # transpose
    """The most in a tile that is transposed in registers."""
    block_side = 128  # transpose
    """Of a block of such tiles, whose rows stay in the cache for both fields."""
    stage_rows = 256  # transpose
    """Of the buffer through which a large transpose goes, which should fit the second-level cache..."""
    stage_row_bytes = 1024  # transpose
    """...while both arrays are still accessed in long runs."""
    worth_a_gather = 5  # ported
    """The operations that must share each gather of an uneven loop, for lanes to make up for it."""
    many_gathers = 3  # ported
    """With so many in an even loop, and less arithmetic, one lane is quicker."""
    gathers_a_division = 2  # ported
    """What a division of integers costs in lanes."""
    long_arm = 3  # time-steps, pipelines
    """From so many neighbours along a row, those in the middle are permuted out of the two at its ends."""
    crossing_loads = 4  # loops, time-steps
    """With so many of one field in a light loop, most cross cache lines, which costs 512-bit registers far more."""
    fission_bytes = 2**20  # sums
    """What the values that pass between the pieces of a loop may take."""
    rows_a_thread = 2  # sums
    """With fewer, threads share the reduction of one row."""
    inline_work = 2**12  # loops
    """A loop that starts very often runs so little where it stands, without the calls that a launch takes."""
    task_room = 16384  # softmax
    """The bytes that a task sets aside for an allocation whose size is not a constant."""

    # `range` loops that become parallel, also on a GPU
    shortest_range = 16  # ported
    """The fewest iterations."""
    shortest_total = 128  # ported
    """The same with a total, which takes long to fold, unless it is a float sum, which takes longer in order."""
    shortest_search = 2**13  # ordering
    """The same for a search that also keeps where its best item is."""
    search_chunks = 512  # ordering
    """The most into which that is cut. One of them runs a second time, without lanes."""
    widest_step = 4  # ported
    """Lanes that lie so many elements apart still move in whole registers."""

    # Contractions
    tile_totals = 6  # loops
    """In one column of a tile. With its `tile_registers` they leave room for a row of the panel and for a product."""
    tile_registers: ClassVar = {128: 2, 256: 2, 512: 4}  # loops
    """In one row, by their bits. Only the widest come in sets of 32."""
    least_tiled = 2**15  # loops
    """The fewest iterations of the whole nest."""
    least_depth = 8  # loops
    """The fewest terms of a total."""
    slab_bytes = 2**17  # loops
    """Of what a task packs at a time, which should stay in the second-level cache."""
    block_rows = 512  # loops
    """The most that share a slab."""
    packed_rows = 128  # loops
    """Of a chunk whose rows are transposed for its lanes..."""
    packed_columns = 256  # loops
    """...if they are no longer than this."""
    panels_a_thread = 4  # loops
    """With fewer, the rows are cut too, and each part packs the panel again."""

    # Time tiling
    least_time_tiled = 3 * 2**19  # time-steps
    """The bytes of a time loop's arrays, for each thread."""
    idle_intensity = 4  # time-steps
    """With more operations for each byte, a step does not wait for the last cache, and needs 8 times the size."""
    time_tile_bytes = 2**20  # time-steps
    """Of all that lies behind a wavefront, which should stay in the second-level cache."""
    time_depths = (3, 4, 6, 8, 12, 16)  # time-steps
    """The steps that a tile may take at once."""
    trapezoid_slant = 4  # time-steps
    """A tile is at least so many times as wide as its last sweep lags."""
    front_bytes = 2**15  # time-steps
    """The least that a sweep takes at a time, so that starting it costs little."""
    widest_stencil = 32  # none: with more, no tile would fit
    """In cells."""

    # Scalar replacement
    held_cells = 32  # ported
    """Of one field."""
    hoisted_loads = 96  # ported
    """Each takes a check of its own, and a place in every task."""

    # Caches
    band_cells = 2**14  # dense
    """Of one plane, in a task of a stencil."""
    aligned_row = 4  # loops, time-steps
    """The fewest groups that make up for one more, by which the others are stored in whole cache lines."""
    streamed_row = 2**14  # dense
    """The shortest row that streams, or 128 times that of a stencil with no edge."""
    tile_bytes_ahead = 128  # transpose, channels
    """How far a loop that moves tiles prefetches along rows."""
    tile_rows_ahead = 16  # transpose, channels
    """The same across rows."""
    blocks_ahead = 4  # tiles, band
    """How many tiles or blocks of a field lie between a read and its prefetch."""
    nearest_prefetch = 2**9  # sums
    """The fewest bytes by which a reduction prefetches."""
    prefetch_window = 2**16  # sums
    """The most."""
    prefetch_streams = 4  # sums
    """A reduction asks for the next window in so many parts..."""
    prefetch_from = 2**24  # sums
    """...if its field has more bytes than this."""

    # Ordered reductions
    fold_bytes = 16384  # sums, softmax
    """Of a tile of scratch: half of the smallest first-level cache."""
    stream_fold_bytes = 4096  # sums
    """For one long row. Memory is idle while a tile is folded, unless prefetches outlast that."""
    wide_fold_bytes = 65536  # sums
    """For lanes across the last axis, which need long rows as well as many."""
    spans_a_thread = 16  # sums
    """Each leaves partial results of its own."""
    few_results = 4  # sums
    """The most that are folded in registers."""

    # Scatters. A change to these changes the bits of a float scatter
    chunk_work = 2**15  # histogram, mpm
    """The least for a chunk."""
    most_chunks = 128  # histogram
    """With private copies."""
    bytes_an_operation = 4  # mpm
    """What it costs to clear and merge a copy."""
    lane_update = 3  # mpm
    """The operations that it takes to update one cell."""
    least_columns = 32  # sums
    """Of a chunk that is cut along the fastest axis."""
    scatter_bytes = 15 * 10**6  # bins
    """The most for the copies or logs of a loop, unless a twelfth of its other fields is more."""
    wave_chunks = 32  # mpm-3d
    """In one wave of logs."""
    fewest_logged = 2**16  # sparse-mpm
    """Fewer updates are not worth logs."""
    least_records = 1024  # sparse-mpm
    """In a chunk."""
    cached_target = 2**25  # bins
    """A target of more bytes misses the caches, so logs pay on two threads."""
    some_threads = 4  # bins
    """From so many, logs pay for a smaller one too, if its updates lie far apart."""
    many_threads = 8  # bins
    """From so many, they pay wherever the updates lie."""


class Fusion:
    """For both targets. The workloads are those of `benchmarks.whole_arrays`."""

    recomputed_size = 16  # diffusion, softmax
    """The operations that are worth doing again for an element, rather than keeping it in memory."""
    trivial_size = 2  # pairwise
    """A value of so few, and of no loads, is computed wherever it is read."""
    least_strips = 2**19  # pipelines
    """The bytes of a pipeline's temporaries, from which it runs in strips."""
    shortest_row = 256  # pipelines
    """The fewest bytes in a row of each, since every row starts a loop."""
    strip_bytes = 2**18  # pipelines
    """The most for the rolling buffers of a task..."""
    halo_share = 4  # pipelines
    """...unless a strip would then be less than so many times as wide as its border."""
    strips_a_thread = 4  # pipelines
    """Each computes the first rows of its temporaries again."""
    widest_window = 64  # none: it bounds the buffers
    """Of a temporary, around one cell of the last loop."""
    longest_chain = 100  # none: it bounds the depth of recursion
    """Of temporaries that are fused into each other."""


class Gpu:
    """The workloads are those of `benchmarks.gpu`."""

    jammed_size = 1024  # stencil
    """Of all the copies of a body that one thread runs side by side."""
    cheap_branch = 64  # stencil
    """Both branches of such an `if` run, without a test."""
    planes = 2  # stencil
    """A thread of a stencil without vectors takes so many, which share loads. More cost too many registers."""
    in_flight = 16  # sums
    """The iterations that a thread which is alone with a loop takes at once."""
    longest_step = 64  # stencil
    """Cells that are more bytes apart do not share accesses."""
    cells_a_thread = 16  # softmax
    """Of an inner loop, where there are many blocks."""
    many_blocks = 1024  # softmax
    """Enough to fill a large GPU."""
    chunk_work = 2**15  # sums
    """Of the part of a reduction that one block takes."""
    bin_bytes = 2**14  # none yet
    """The most for a block's copy of a scatter's target."""
    updates_a_bin = 32  # none yet
    """The fewest, so that filling and merging that copy cost little."""
    staged_bytes = 32768  # transpose
    """The most for the tiles that a transpose takes through shared memory."""
    local_bytes = 2048  # none yet
    """The most for an array in a thread's own memory, which the driver sets aside for all the threads that can run."""
    looks = 256  # none yet
    """For each element of a node: how often a thread looks at another's claim before it makes a node of its own."""
    task_work, most_tasks = 2**12, 2**12  # none yet
    """For an algorithm that cuts itself into tasks, each of which is one thread."""


class Derivatives:
    default_memory = 768 << 20  # gradients
    """The bytes of saved states, unless a budget is given. A third is for the first iterations of the loops."""
    strip = 64  # gradients
    """The parallel iterations whose tapes lie side by side."""
    stencil_elements = 256  # gradients
    """The most reads that are reversed as one gather."""

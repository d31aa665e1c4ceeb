"""Find the pipelines of a function: a loop, and the temporaries before it of which it needs only a few rows at a time.

These are what `fuse` has left, because each of their elements is read by several neighbours.
"""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from plait.analysis.aliasing import Aliases
from plait.analysis.nests import Nest
from plait.analysis.stencils import Window, joined, window_of
from plait.ir import Buffer, Function, Op, Region
from plait.ir.operations import Access, Allocate, Check, If, Load, Loop, Parallel, Store, Stretch, Topology
from plait.passes.core.options import Report
from plait.passes.core.tuning import Fusion


class Stage(NamedTuple):
    """A loop of a pipeline. Its coordinates are cut along the same one or two directions as those of the last."""

    loop: Parallel
    axes: tuple[int, ...]
    """Of the loop, for each direction. The last is across the strips, and any other is along them."""
    needs: tuple[range, ...]
    """For each direction, the distances from a cell of the last loop at which it is needed."""
    array: Allocate | None = None
    rows: int = 1
    """That are in use at once."""


Pipeline = Sequence[Stage]
"""In the order of the program."""


def find_pipelines(function: Function, report: Report) -> Iterator[Pipeline]:
    finder = _Finder(function, report)
    return (pipeline for region in _serial_regions(function.body) for pipeline in finder.pipelines(region))


def leading_accesses(stage: Stage, kept: Container[Buffer]) -> list[Access]:
    """Those by which a stage comes to each row of the program's own arrays for the first time."""
    nest, leaders = Nest(stage.loop), dict[Hashable, tuple[int, Access]]()
    down, across = (nest.axes[axis] for axis in stage.axes)
    for op in stage.loop.body.ops:
        if isinstance(op, Load | Store) and op.buffer not in kept and op.buffer.type.is_plain and op.is_unconditional:
            windows = [window_of(nest, op, axis) for axis in range(len(op.index))]
            moving = {window.counter: window for window in windows if window}
            if down in moving and across in moving and not nest.is_from_data(nest.reference(op)):
                key = op.buffer, *(window for window in windows if window not in (moving[down], moving[across]))
                if key not in leaders or leaders[key][0] < moving[down].high:
                    leaders[key] = moving[down].high, op
    return [op for _, op in leaders.values()]


def _serial_regions(region: Region) -> Iterator[Region]:
    yield region
    for op in region.ops:
        for inner in () if isinstance(op, Parallel) else op.regions:
            yield from _serial_regions(inner)


class _Finder:
    def __init__(self, function: Function, report: Report) -> None:
        self.report, self.aliases = report, Aliases(function)
        self.nests: dict[Parallel, Nest] = {}
        self.users = defaultdict[Buffer, list[Op | None]](list)
        """None stands for a region that gives the buffer."""
        for region in function.body.all_regions():
            for user, values in (*((op, op.operands) for op in region.ops), (None, region.results)):
                for buffer in (value for value in values if isinstance(value, Buffer)):
                    self.users[buffer].append(user)

    def nest(self, loop: Parallel) -> Nest:
        if loop not in self.nests:
            self.nests[loop] = Nest(loop)
        return self.nests[loop]

    def pipelines(self, region: Region) -> Iterator[Pipeline]:
        arrays, taken = {op.array: op for op in region.ops if isinstance(op, Allocate)}, set[Op]()
        for position, last in reversed(list(enumerate(region.ops)) if arrays else []):
            if isinstance(last, Parallel) and last not in taken and self.may_end(last):
                stages = self.stages(last, region.ops[:position], arrays)
                taken.update(stage.loop for stage in stages)
                yield from [stages] if stages else ()

    def may_end(self, loop: Parallel) -> bool:
        """Whether a loop may run in parts, none of which changes what another reads."""
        nest, stores = self.nest(loop), loop.body.find(Store)
        own = {(op.buffer, nest.reference(op).coordinates) for op in stores}
        loads = (op for op in loop.body.find(Load) if any(op.buffer is store.buffer for store in stores))
        return _is_plain(loop) and all((op.buffer, nest.reference(op).coordinates) in own for op in loads)

    def stages(self, last: Parallel, earlier: Sequence[Op], arrays: Mapping[Buffer, Allocate]) -> list[Stage]:
        stages, written = list[Stage](), list[Buffer]()
        targets = {op.buffer for op in last.body.find(Store)}
        for op in reversed(earlier):
            filled = {store.buffer for store in op.body.find(Store) if store.fills} if isinstance(op, Parallel) else ()
            if isinstance(op, Parallel) and len(filled) == 1 and (array := arrays.get(*filled)):
                sources = [load.buffer for load in op.body.find(Load)]
                is_stale = any(self.aliases.may_overlap(each, source) for each in written for source in sources)
                found = self.extended(stages, last, op, array)
                if found and (is_stale or not targets.isdisjoint(sources)):
                    self.report.add(op.site, "it is kept whole, since what it is computed from is overwritten")
                elif found:
                    stages = found
            else:
                written += (each.buffer for each in op.walk() if isinstance(each, Access | Topology) and each.writes)
        return stages

    def extended(self, stages: list[Stage], last: Parallel, loop: Parallel, array: Allocate) -> list[Stage] | None:
        """With one more stage in front, if only these read its array, and only nearby."""
        buffer, type = array.array, array.array.type
        loads = {
            reader: own
            for reader in [stage.loop for stage in stages] or [last]
            if (own := [op for op in reader.body.find(Load) if op.buffer is buffer])
        }
        if not loads:
            return None
        if len(self.users[buffer]) > sum(map(len, loads.values())) + len(loop.body.find(Store)):
            self.report.add(loop.site, "it is kept whole, since more than one statement needs it")
            return None
        may_fail = loop.body.find(Check) or not all(op.is_proved for own in loads.values() for op in own)
        if may_fail or not (type.is_plain and _is_plain(loop) and all(op.is_proved for op in loop.body.find(Load))):
            return None
        axes = tuple(digit.axis for digit in reversed(type.block.digits) if type.extents[digit.axis] is None)[:2]
        uses = {reader: [self.reach(reader, own, axis) for axis in axes] for reader, own in loads.items()}
        if axes and not stages and all(uses[last]):
            stages = [Stage(last, tuple(use[0] for use in uses[last] if use), (range(1),) * len(axes))]
        readers = [stage for stage in stages if stage.loop in uses]
        if not readers or any([use and use[0] for use in uses[each.loop]] != [*each.axes] for each in readers):
            self.report.add(loop.site, "it is kept whole, since it is not read only near where its reader writes")
            return None
        windows = [(each.needs, [use[1] for use in uses[each.loop] if use]) for each in readers]
        needs = tuple(
            range(
                min(own[k].start + at[k].low for own, at in windows),
                max(own[k].stop + at[k].high for own, at in windows),
            )
            for k in range(len(axes))
        )
        if len(set(readers[0].axes)) < len(axes) or max(map(len, needs)) > Fusion.widest_window:
            return None
        rows = needs[0].stop - min(own[0][-1] + at[0].low for own, at in windows)
        return [Stage(loop, axes, needs, array, rows), *stages]

    def reach(self, reader: Parallel, loads: Sequence[Load], axis: int) -> tuple[int, Window] | None:
        """The axis of a loop with which some loads move along an axis of their array, and how far from it they go."""
        nest = self.nest(reader)
        window = joined([window_of(nest, op, axis) for op in loads])
        places = (place for place, counter in enumerate(nest.axes) if window and window.counter is counter)
        return next(((place, window) for place in places if window), None)


def _is_plain(loop: Parallel) -> bool:
    """Whether it only reads and writes dense arrays."""
    inner = list(loop.body.walk())
    is_dense = not loop.sparse and not any(op.buffer.type.sparse for op in loop.body.find(Access))
    kinds = Load | Store | If | Loop | Parallel | Stretch
    has_order = any(
        not (op.is_pure or isinstance(op, kinds) or (isinstance(op, Check) and op.unordered)) for op in inner
    )
    return is_dense and not (
        loop.results or has_order or any(isinstance(x, Buffer) for op in inner for x in op.results)
    )

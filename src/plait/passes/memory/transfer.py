"""Move lanes between a field and registers: by loads and shuffles where they make runs, else one by one.

Positions count from the origin, and are inside the field in every lane of the mask.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import gcd, prod

import numpy as np

from plait import ops
from plait.analysis.affine import Form
from plait.ir import Buffer, Type, Value
from plait.ops import INT32, INT64, Vector
from plait.passes.core.buffers import word
from plait.passes.core.folder import Folder
from plait.passes.core.tuning import Cpu
from plait.passes.memory.addressing import Cover, Run, covers, scattered, stride_of
from plait.passes.memory.windows import read_windows, write_windows
from plait.passes.routines.trees import Tree
from plait.storage.fieldtype import CACHE_LINE, FieldType, Word

_PREFETCHED_TILES = range(256, 16385)
"""In bytes. The faces of neighbouring tiles are too scattered for the hardware to foresee."""


class Transfer:
    """One access to one field, of the shape of `mask`."""

    def __init__(
        self, b: Folder, field: Buffer, positions: Sequence[Value], mask: Value, register_bits: int, *, fixed: bool
    ) -> None:
        """`fixed` says that no block of the field is activated in the launch around."""
        self.b, self.field, self.positions, self.mask, self.fixed = b, field, positions, mask, fixed
        self.type, self.register_bits = field.type, register_bits
        self.lanes = prod(mask.shape)
        self.data = word(b, field, Word.DATA)
        is_packed = self.type.unit == self.type.dtype.itemsize
        self.width = register_bits // (8 * self.type.dtype.itemsize) if is_packed else 1
        forms = [form for position in positions if (form := b.facts.form(position)) is not None]
        self.is_regular = len(forms) == len(positions)
        self.covers = covers(b, field, forms, self.lanes) if self.is_regular else None

    def shifted(self, shift: Sequence[int]) -> "Transfer":
        """The same for a neighbour of each lane's cell."""
        positions = [at + steps for at, steps in zip(self.positions, shift, strict=True)]
        return (
            Transfer(self.b, self.field, positions, self.mask, self.register_bits, fixed=self.fixed)
            if any(shift)
            else self
        )

    def describe(self) -> str:
        """For the report: how the lanes move, and why."""
        if not self.is_regular:
            return "gather, because its index differs between lanes by amounts known only at run time"
        runs = [run for cover in self.covers or () for run in cover.runs]
        count = sum(len(self._windows(run)) for run in runs)
        if len(runs) == 1 and len(set(runs[0].offsets)) == 1:
            return "one element for all lanes" if self.mask.shape else "one element"
        if len(runs) == 1 and self.width > 1 and np.all(np.diff(runs[0].offsets) == 1):
            return "contiguous"
        if not runs or count >= self.lanes:
            return "gather, because its lanes lie far apart in memory"
        why = "lie in more than one row or block" if len(runs) > 1 else "are not consecutive in memory"
        return f"shuffle of {count} stretch{'es' * (count > 1)} of memory, because its lanes {why}"

    # Reading

    def read(self, *, safe: bool) -> Value:
        """`safe` says that the lanes outside the mask are inside the field too. They give anything."""
        if self.covers is None:
            offsets = self.offsets(self.b.value(True) if safe else self.mask, activate=False)
            return self.gather(self.data, offsets)
        # A block's slot is always valid, and so is an offset made of bounded digits.
        safe |= self.type.sparse and all(digit.size for digit in self.type.block.digits)
        result = None
        for cover in self.covers:
            value = self._read_cover(cover, self.b.value(True) if safe else self.mask)
            result = value if result is None else ops.select(cover.mask, value, result)
        assert result is not None
        return result

    def gather(self, base: Value, offsets: Value) -> Value:
        type = Type(self.type.dtype, self.mask.shape)
        return self.b.emit("gather", [base, offsets], [type], unit=self.type.unit, forward=self.is_forward)[0]

    @property
    def is_forward(self) -> bool:
        return all(digit.stride is not None and digit.stride >= 0 for digit in self.type.block.digits)

    def _read_cover(self, cover: Cover, mask: Value) -> Value:
        mask = ops.broadcast(mask & cover.mask, self.mask.shape)
        sources: list[Value] = []
        picks, tile = [0] * self.lanes, _tile_elements(self.type)
        for run in cover.runs:
            address = self._address(run, self._find(run))
            for window in self._windows(run):
                if self.b.is_in_launch and tile * self.type.unit in _PREFETCHED_TILES:
                    self._prefetch(address, window, Cpu.blocks_ahead * tile)
                inside, first = _inside(run, window), sum(prod(source.shape) for source in sources)
                for lane, place in inside:
                    picks[lane] = first + place
                sources.append(self._read_window(address, window, _window_mask(self.b, mask, inside, window)))
        result: Value = ops.shuffle(sources, picks if self.mask.shape else picks[0])
        return result

    def _read_window(self, address: tuple[Value, Value], window: range, mask: Value) -> Value:
        b, operands = self.b, [address[0], address[1] + window.start]
        if b.facts.number(mask) == 1:
            return self._emit("read", operands, mask.shape)
        if mask.shape:
            return self._emit("read", [*operands, mask], mask.shape)
        return b.when(mask, lambda: [self._emit("read", operands, ())], self._zero)[0]

    def look_ahead(self, shift: Sequence[int]) -> None:
        """Ask for the lines that the lanes would touch at a shifted index. The field is strided."""
        b, digits = self.b, self.type.block.digits
        distance = b.value(sum(shift[d.axis] * stride_of(b, self.field, d) for d in digits if shift[d.axis]))
        for run in (run for cover in self.covers or () for run in cover.runs):
            for window in self._windows(run):
                self._prefetch(self._address(run, b.value(0)), window, distance)

    def _prefetch(self, address: tuple[Value, Value], window: range, distance: Vector) -> None:
        """Once for each line, ask for the one so many elements on."""
        b, unit = self.b, self.type.unit
        if len(window) > 1:
            base, offset = (b.facts.scalar_form(part) for part in address)
            byte = base.plus(offset.shifted(window.start), unit)
            line, ahead = ("line", byte.terms, byte.constant // CACHE_LINE), window.start + distance
            b.remember(line, lambda: b.emit("prefetch", [address[0], address[1] + ahead], unit=unit))

    def _windows(self, run: Run) -> list[range]:
        size = self.type.block.size
        alignment = gcd(size, *(factor for _, factor in run.base.terms)) if size else 1
        return read_windows(run.offsets, self.width, alignment)

    # Writing

    def write(self, value: Value, *, active: bool, stream: Vector = False) -> None:
        """`active` says that the cells are. Where `stream` holds, whole aligned registers go around the caches."""
        b = self.b
        if self.covers is None:
            offsets = self.offsets(self.mask, activate=not active)
            if self.type.sparse:  # stores that miss the cache would wait for each other, and activation for them all
                self.prefetch(offsets)
            b.emit("spread", [self.data, offsets, value, self.mask], unit=self.type.unit)
            return

        def write_runs(runs: Sequence[Run], mask: Value) -> None:
            for run in runs:
                write = partial(self._write_run, run, value, mask, active=active, stream=stream)
                needs_block = self.type.sparse and not active
                b.when(b.any(mask[run.lanes]) if needs_block and mask.shape else True, write)

        for cover in self.covers:
            mask, everything = self.mask & cover.mask, b.value(np.ones(self.mask.shape, bool))
            some = partial(write_runs, cover.runs, mask) if mask.shape else tuple
            b.when(b.all(mask), partial(write_runs, cover.runs, everything), some)

    def prefetch(self, offsets: Value) -> None:
        for lane in np.ndindex(offsets.shape):
            self.b.emit("prefetch", [self.data, ops.cast(offsets[lane], to=INT64)], unit=self.type.unit)

    def _write_run(self, run: Run, value: Value, mask: Value, *, active: bool, stream: Vector) -> None:
        b = self.b
        base, offset = self._address(run, self._find(run) if active else self._activate(run))
        is_masked = b.facts.number(mask) != 1
        has_twins = len(set(run.offsets)) < len(run.offsets)
        if is_masked and has_twins:
            stores = [(range(at, at + 1), [(lane, 0)]) for lane, at in zip(run.lanes, run.offsets, strict=True)]
        else:
            windows = read_windows(run.offsets, self.width, 1) if is_masked else write_windows(run.offsets, self.width)
            stores = [(window, _inside(run, window)) for window in windows]
        for window, inside in stores:
            picks = np.full(len(window), inside[0][0])
            for lane, place in inside:
                picks[place] = lane
            operands = [base, offset + window.start, ops.shuffle([value], picks.squeeze())]
            write = partial(b.emit, "write", unit=self.type.unit)
            window_mask = _window_mask(b, mask, inside, window)
            if is_masked and window_mask.shape:
                write([*operands, window_mask])
            elif is_masked or not 1 < len(window) == self.width:
                b.when(window_mask if is_masked else True, partial(write, operands))
            else:
                streams = self._is_aligned(*operands[:2]) & stream
                b.when(streams, partial(write, operands, stream=True), partial(write, operands))

    def _is_aligned(self, base: Value, offset: Value) -> Value:
        """Whether an address is a multiple of a register's size. The terms that always are do not come into it."""
        size, form = self.width * self.type.unit, self.b.facts.scalar_form
        address = form(base).plus(form(offset), self.type.unit)
        rest = Form(frozenset(term for term in address.terms if term[1] % size), address.constant % size)
        is_aligned: Value = ops.eq(self.b.compute(rest) % size, 0)
        return is_aligned

    def each_lane(self, action: Callable[[int, Value, Value], Sequence[Vector]], *, active: bool) -> list[Value]:
        """Run `action(lane, base, offset)` for the lanes of the mask, in order. The others give zeros."""
        offsets = ops.rearrange(np.ravel, self.offsets(self.mask, activate=not active))
        mask = ops.rearrange(np.ravel, self.mask)
        return [
            self.b.when(mask[lane], partial(action, lane, self.data, offsets[lane]), self._zero)[0]
            for lane in range(self.lanes)
        ]

    # Addresses

    def _find(self, run: Run) -> Value:
        if not self.type.sparse:
            return self.b.value(0)
        b = self.b

        def find() -> Value:
            return Tree(b, self.field).find([b.compute(entry) for entry in run.entries], fixed=self.fixed)

        return b.remember(("slot", self.field, run.entries), find) if self.fixed else find()

    def _activate(self, run: Run) -> Value:
        if not self.type.sparse:
            return self.b.value(0)
        b = self.b
        activate = partial(Tree(b, self.field).activate, [b.compute(entry) for entry in run.entries], b.value(True))
        # Outside a launch, the block may be released before the next write.
        return b.remember(("block", self.field.tree, run.entries), activate) if b.is_in_launch else activate()

    def _address(self, run: Run, slot: Value) -> tuple[Value, Value]:
        """A base that the innermost loop does not change, and an offset from it."""
        b = self.b
        form = run.base.plus(b.facts.scalar_form(slot), self.type.block.size or 0)
        deepest = max((b.depth(atom) for atom, _ in form.terms), default=0)
        inner = Form(frozenset(term for term in form.terms if b.depth(term[0]) == deepest))
        base = Form.of(self.data).plus(form.plus(inner, -1), self.type.unit)
        return b.compute(base), b.compute(inner)

    def offsets(self, mask: Value, *, activate: bool) -> Value:
        """Each lane's offset from the data, and 0 for the lanes outside the mask."""
        b = self.b
        *entries, offset = scattered(b, self.field, self.positions)
        if entries:
            tree = Tree(b, self.field)
            if activate:
                make = partial(tree.activate, [ops.broadcast(entry, self.mask.shape) for entry in entries], mask)
                slot = b.remember(("blocks", self.field.tree, mask, *entries), make) if b.is_in_launch else make()
            else:
                slot = tree.find(entries, fixed=self.fixed)
            offset = offset + slot * (self.type.block.size or 0)
        return self.narrowed(ops.select(mask, offset, 0))

    def narrowed(self, offset: Value) -> Value:
        lanes = ops.broadcast(offset, self.mask.shape)
        return self.b.value(ops.cast(lanes, to=INT32) if self.type.narrow else lanes)

    def _zero(self) -> list[Vector]:
        return [self.type.dtype.type(0)]

    def _emit(self, name: str, operands: Sequence[Value], shape: ops.Shape) -> Value:
        return self.b.emit(name, operands, [Type(self.type.dtype, shape)], unit=self.type.unit)[0]


def _tile_elements(type: FieldType) -> int:
    """How far apart a field's blocks or tiles lie, or 0 if it has none."""
    digits = type.block.digits
    if type.sparse or not digits or digits[0].size is None:
        return (type.sparse and type.block.size) or 0
    return next((digit.stride or 0 for digit in digits if digit.size is None), 0)


def _inside(run: Run, window: range) -> list[tuple[int, int]]:
    """The lanes that a window holds, with their places in it."""
    return [(lane, at - window.start) for lane, at in zip(run.lanes, run.offsets, strict=True) if at in window]


def _window_mask(b: Folder, mask: Value, inside: Sequence[tuple[int, int]], window: range) -> Value:
    """Which elements of a window some lane of the mask wants."""
    shape = (len(window),) if len(window) > 1 else ()
    if b.facts.number(mask) == 1:
        return b.value(np.ones(shape, bool))
    off = prod(mask.shape)
    layers: list[list[int]] = []
    for lane, place in inside:
        layer = next((layer for layer in layers if layer[place] == off), None)
        if layer is None:
            layers.append(layer := [off] * len(window))
        layer[place] = lane
    result: Value = reduce(ops.or_, (ops.shuffle([mask, np.False_], np.reshape(layer, shape)) for layer in layers))
    return result

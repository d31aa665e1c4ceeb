"""Random fields for a case: what a kernel's author needs to know of each, and the source that makes it."""

from dataclasses import dataclass
from math import prod

from plait.layout import Layout, Swizzle

INTEGERS = ["int8", "int16", "int32", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float32", "float32", "float32", "float64"]
HALVES = ["float16", "bfloat16"]
LETTERS = "ijklmn"


@dataclass(eq=False)
class Field:
    names: list[str]
    """More than one if it is passed more than once."""
    dtype: str
    axes: list[int | None]
    """The axis of the case's domain that each of its axes resembles, if any."""
    spans: list[range]
    """The coordinates along each axis."""
    cell: tuple[int, ...] = ()
    boundary: str = "error"
    tree: str | None = None
    """What a sparse field has in common with its siblings."""
    is_array: bool = False
    is_rows: bool = False
    """Whether it is an array whose last axes only serve as the cell."""
    is_tally: bool = False
    """Whether it holds small whole numbers, which a float scatter adds exactly."""

    @property
    def shape(self):
        return tuple(map(len, self.spans))

    @property
    def origin(self):
        return tuple(span.start for span in self.spans)


class FieldMaker:
    """Chooses a domain, and fields that more or less cover it. `lines` make them, given `make`, an `Inputs`."""

    def __init__(self, rng, dtypes, cells, size):
        self.rng, self.dtypes, self.cells = rng, dtypes, cells
        self.flavour = "wild" if rng.random() < 0.3 else "plain"
        self.domain = self._domain(size)
        self.fields, self.lines = [], []

    def add(self, *, is_table=False, is_tally=False):
        """One more field, or two siblings. A table has one axis, which is unrelated to the domain's."""
        rng = self.rng
        axes = [None] if is_table else list(range(len(self.domain)))
        if rng.random() < 0.15:
            rng.shuffle(axes)
        spans = [range(rng.choice([1, 3, 4, 9, 40])) if axis is None else self._near(axis) for axis in axes]
        boundary = rng.choice(["error", "error", "constant", "constant", "clamp", "wrap"])
        field = self._declared(axes, spans, boundary, is_tally)
        rng.choice([self._array] * 4 + [self._tiles] * 2 + [self._nested] * 2 + [self._sparse] * 3)(field)
        if not is_tally and rng.random() < 0.05:
            field.names.append(f"{field.names[0]}2")
            self.lines.append(f"{field.names[1]} = {field.names[0]}")

    def _domain(self, size):
        rng = self.rng
        ndim = rng.choice([1, 1, 2, 2, 2, 3, 3, 4])
        longest = min([0, 300, 70, 35, 18][ndim], 2 * size // ndim)
        shape = [rng.choice([rng.randint(1, longest), rng.randint(longest // 2, longest), 16, 32])]
        for _ in range(ndim - 1):
            shape.append(rng.randint(1, max(min(size // prod(shape), 20), 2)))
        shape.reverse()
        if rng.random() < 0.3:
            rng.shuffle(shape)
        if rng.random() < 0.02:
            shape[rng.randrange(ndim)] = 0
        lows = (
            [rng.choice([0, -1, -8, 5, -37, 2**31 - 9, -(2**40)]) for _ in shape] if rng.random() < 0.3 else [0] * ndim
        )
        return [range(low, low + extent) for low, extent in zip(lows, shape, strict=True)]

    def _near(self, axis):
        span, rng = self.domain[axis], self.rng
        if rng.random() < 0.85:
            return span
        start = span.start - rng.choice([0, 0, 1, 3])
        return range(start, max(span.stop + rng.choice([-1, 1, 2, 8]), start + 1))

    def _declared(self, axes, spans, boundary, is_tally):
        dtype = self.rng.choice(["float32", "float64", "int32"] if is_tally else self.dtypes)
        name = "abcdefghxyz"[len(self.fields)]
        self.fields.append(Field([name], dtype, axes, spans, self.rng.choice(self.cells), boundary, is_tally=is_tally))
        return self.fields[-1]

    def _data(self, field):
        """The arguments that choose a field's values."""
        return f"{self.rng.randrange(1000)}, {'whole' if field.is_tally else self.flavour!r}"

    def _options(self, field, **more):
        vector = list(range(1, field.cell[-1] + 1)) if field.cell and field.tree is None else 5
        options = {"origin": any(field.origin) and field.origin, "background": self.rng.choice([0, 0, 0, 3, vector])}
        options |= {"boundary": field.boundary != "error" and field.boundary, **more}
        return "".join(f", {name}={value!r}" for name, value in options.items() if value)

    def _array(self, field):
        rng, shape = self.rng, field.shape + field.cell
        order, steps = list(range(len(shape))), [1] * len(shape)
        match rng.choice(["rows", "rows", "rows", "columns", "any"]):
            case "columns":
                order.reverse()
            case "any":
                rng.shuffle(order)
        if rng.random() < 0.3:
            steps = [rng.choice([1, 1, 1, -1, 2, -2, 3, 5]) for _ in shape]
        array = f"make.array({shape}, {field.dtype!r}, {self._data(field)}, order={order}, steps={steps})"
        if rng.random() < 0.12:
            array = f"make.{rng.choice(['packed', 'spread'])}({shape}, {field.dtype!r}, {self._data(field)})"
        if field.boundary == "error" and not any(field.origin):
            field.is_array, field.is_rows = True, bool(field.cell)
        else:
            array = f"pt.asfield({array}{self._options(field, cell=len(field.cell))})"
        self.lines.append(f"{field.names[0]} = {array}")

    def _split(self, extent, parts):
        """Sizes, the innermost first, whose product covers an extent."""
        sizes = [self.rng.choice([1, 2, 3, 4, 4, 5, 8, 8, 8, 16]) for _ in range(parts - 1)]
        sizes = [
            size if prod(sizes[: n + 1]) <= 2 * extent else self.rng.choice([1, 1, 2]) for n, size in enumerate(sizes)
        ]
        return [*sizes, max(-(-extent // prod(sizes)), 1)]

    def _lists(self, shape, kinds):
        axis = self.rng.randrange(len(shape))
        others, letters = shape[:axis] + shape[axis + 1 :], LETTERS.replace(LETTERS[axis], "")
        above = self._tree(others, kinds, letters) if others else "pt.root"
        return f"{above}.dynamic({LETTERS[axis]!r}, {shape[axis] + self.rng.choice([1, 1, 50, 3000])})"

    def _tree(self, shape, kinds, letters=LETTERS):
        rng = self.rng
        sizes = [self._split(extent, len(kinds))[::-1] for extent in shape]
        levels = []
        for depth, kind in enumerate(kinds):
            axes = [n for n in range(len(shape)) if sizes[n][depth] > 1 or depth == 0 or rng.random() < 0.5] or [0]
            if rng.random() < 0.3:
                rng.shuffle(axes)
            levels.append(f".{kind}({''.join(letters[n] for n in axes)!r}, {[sizes[n][depth] for n in axes]})")
        return "pt.root" + "".join(levels)

    def _place(self, fields, tree, share):
        names = ", ".join(field.names[0] for field in fields)
        dtypes = ", ".join(repr((field.dtype, field.cell) if field.cell else field.dtype) for field in fields)
        self.lines.append(f"{names} = {tree}.place({dtypes}{self._options(fields[0], shape=fields[0].shape)})")
        self.lines += (f"make.written({field.names[0]}, {self._data(field)}, {share})" for field in fields)

    def _tiles(self, field):
        self._place([field], self._tree(field.shape, ["dense"] * self.rng.choice([2, 2, 3])), 1.0)

    def _sparse(self, field):
        rng, fields = self.rng, [field]
        kinds = rng.choice(["pd", "pd", "pd", "ppd", "dpd", "pdd", "pdpd", "p", "dp", "pp"])
        kinds = rng.choice([kinds, rng.choice(["pb", "pb", "b", "db", "bd", "pdb", "bb", "bpd"])])
        if not field.is_tally and rng.random() < 0.6:
            fields.append(self._declared(field.axes, field.spans, field.boundary, is_tally=False))
        for member in fields:
            member.tree = field.names[0]
        levels = [{"p": "pointer", "b": "bitmasked", "d": "dense"}[kind] for kind in kinds]
        tree = self._lists(field.shape, levels) if rng.random() < 0.2 else self._tree(field.shape, levels)
        self._place(fields, tree, rng.choice([0, 0.01, 0.03, 0.03, 0.1, 0.3, 1.0]))

    def _nested(self, field):
        """Any order of the tiles' modes, the cell's included, with gaps, an offset or a swizzle."""
        rng = self.rng
        swizzle = None if field.cell else rng.choice([None, Swizzle(1, 0, 3), Swizzle(2, 2, 3), Swizzle(3, 3, 3)])
        sizes = [self._split(extent, rng.choice([1, 2, 2])) for extent in field.shape] + [[n] for n in field.cell]
        leaves = [(axis, n) for axis, mode in enumerate(sizes) for n in range(len(mode))]
        rng.shuffle(leaves)
        if rng.random() < 0.6:
            leaves.sort(key=lambda leaf: leaf[1])
        strides, step = [[0] * len(mode) for mode in sizes], 1
        for axis, n in leaves:
            strides[axis][n] = step
            step = step * sizes[axis][n] + (rng.random() < 0.1)
        layout = Layout(sizes, strides, offset=rng.choice([0, 0, 0, 3, 8]), swizzle=swizzle)
        options = self._options(field, shape=field.shape, cell=len(field.cell))
        self.lines.append(f"{field.names[0]} = make.through({layout!r}, {field.dtype!r}, {self._data(field)}{options})")

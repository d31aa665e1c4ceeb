"""`Tree`: the description of a field's memory as levels, from the root down."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, SupportsIndex, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from plait.errors import LayoutError
from plait.layout import Layout
from plait.storage.dense import allocate
from plait.storage.dtypes import as_cell_dtype, parse_dtype
from plait.storage.fields import Field
from plait.storage.fieldtype import COORDINATE_LIMIT, Boundary
from plait.storage.gpu.driver import Gpu, as_device
from plait.storage.levels import LETTERS, Kind, Level, is_dense, layout_of, letters_of, shape_of
from plait.storage.lists import Listed
from plait.storage.masked import Masked
from plait.storage.nodes import Nodes
from plait.storage.options import Shape, as_integer, as_options, trimmed
from plait.storage.pictures import tree_picture
from plait.storage.records import assembled, flattened
from plait.storage.refinement import LevelRow, StepRow, Table, refinement_of, table_of
from plait.storage.skeleton import Member
from plait.storage.sparse import Sparse
from plait.storage.store import Store

Integers = SupportsIndex | Sequence[SupportsIndex]


class _FieldOptions(TypedDict, total=False):
    shape: Integers | None
    origin: Integers | None
    background: ArrayLike
    boundary: Boundary
    device: str
    planar: bool


@dataclass(frozen=True, repr=False)
class Tree:
    """An immutable description of levels, built from `plait.root` downward.

    A field's axes are the letters that its tree uses, in the order of "ijklmn". Within a level, the last letter
    written varies fastest. `sizes` is one integer for all the letters, or one for each.
    """

    _levels: tuple[Level, ...] = ()

    def dense(self, axes: str, sizes: Integers) -> "Tree":
        """This tree with one more level, which holds all its children in place."""
        return self._extended("dense", axes, sizes)

    def bitmasked(self, axes: str | None = None, sizes: Integers | None = None) -> "Tree":
        """This tree with one more level, each of whose children is active or not.

        With no arguments, the last level, which must be dense, becomes such a level.
        """
        if axes is not None or sizes is not None:
            return self._extended("bitmasked", axes, sizes)
        if not self._levels or self._levels[-1].kind != "dense":
            raise LayoutError(f"bitmasked() masks a dense level, but {self} does not end in one; give axes and sizes")
        return Tree((*self._levels[:-1], replace(self._levels[-1], kind="bitmasked")))

    def dynamic(self, axis: str, limit: SupportsIndex) -> "Tree":
        """This tree with a last level of lists, which grow along an axis of their own up to `limit` cells."""
        return self._extended("dynamic", axis, limit)

    def pointer(self, axes: str, sizes: Integers) -> "Tree":
        """This tree with one more level, which holds a child only once it is written."""
        return self._extended("pointer", axes, sizes)

    @property
    def shape(self) -> Shape:
        """The extent of each axis."""
        return shape_of(self._levels, letters_of(self._levels))

    @property
    def layout(self) -> Layout:
        """The layout of one scalar field, if all levels are dense."""
        if not is_dense(self._levels):
            raise LayoutError(f"{self} has no layout, as a sparse level's children have no fixed place; dense trees do")
        return layout_of(self._levels)

    def table(self, axis: str = "i") -> Table[LevelRow]:
        """Each level's share of an axis, root first: `kind, size, num_bits, mask, acc_offset, start`.

        `start` is where the level's bits lie in the coordinate, and `acc_offset` where the axis's bits lie in the
        level's child index. These columns are None where a size is no power of two.
        """
        return table_of(self._levels, axis)

    def refine(self, leaf: SupportsIndex, axis: str = "i") -> Table[StepRow]:
        """How the `leaf`-th cell in storage order gets its coordinate, root first: `l, addition, before, after`.

        `l` is each level's own child index.
        """
        return refinement_of(self._levels, axis, as_integer(leaf, "leaf"))

    @overload
    def place(self, dtype: DTypeLike, /, **options: Unpack[_FieldOptions]) -> Field: ...
    @overload
    def place(
        self, first: DTypeLike, second: DTypeLike, /, *more: DTypeLike, **options: Unpack[_FieldOptions]
    ) -> tuple[Field, ...]: ...
    def place(self, *dtypes: DTypeLike, **options: Unpack[_FieldOptions]) -> Field | tuple[Field, ...]:
        """A field for each dtype, in a tuple if there are several. They share which cells are active.

        The options are those of `plait.field`.
        """
        if not dtypes:
            raise TypeError("place() needs a dtype for each field, as in tree.place(np.float32)")
        if unknown := sorted(options.keys() - _FieldOptions.__annotations__):
            raise TypeError(
                f"place() has no option {unknown[0]!r}; it takes {', '.join(_FieldOptions.__annotations__)}"
            )
        gpu = as_device(options.get("device", "cpu"))
        shape = trimmed(options.get("shape"), self.shape)
        given, parsed = (options.get("origin"), options.get("boundary", "error")), list(map(parse_dtype, dtypes))
        parts = [part for dtype in parsed for part in flattened(dtype, options.get("background"))]
        cells = [as_cell_dtype(dtype) for dtype, _ in parts]
        checked = [as_options(shape, *cell, *given, part[1]) for cell, part in zip(cells, parts, strict=True)]
        members = [Member(*cell, each.background) for cell, each in zip(cells, checked, strict=True)]
        leaves = map(Field, self._stores(members, shape, gpu, options.get("planar", False)), checked)
        fields = tuple(assembled(dtype, leaves) for dtype in parsed)
        return fields if len(fields) > 1 else fields[0]

    def __repr__(self) -> str:
        return ".".join(["root", *map(str, self._levels)])

    def _repr_svg_(self) -> str:
        return tree_picture(self._levels)

    def _stores(self, members: Sequence[Member], shape: Shape, gpu: Gpu | None, planar: bool) -> list[Store]:
        """A sparse field's blocks are always planar."""
        if is_dense(self._levels):
            return [allocate(self.layout, shape, *member, gpu, planar) for member in members]
        nodes = Nodes(self._levels, members, gpu)
        return [sparse_store(nodes, n, shape) for n in range(len(members))]

    def _extended(self, kind: Kind, axes: Any, sizes: Any) -> "Tree":
        def impossible(reason: str) -> LayoutError:
            letters = f'"{axes}"' if isinstance(axes, str) else repr(axes)
            return LayoutError(f"cannot add {kind}({letters}, {sizes!r}) to {self}: {reason}")

        if not isinstance(axes, str) or not axes or not set(axes) <= set(LETTERS):
            raise impossible(f"name the axes with letters from {LETTERS!r}, such as 'ij'")
        if self._levels and self._levels[-1].kind == "dynamic":
            raise impossible("a list is the last level; for a vector in each cell, place a dtype like (np.float32, 3)")
        if kind == "dynamic" and (len(axes) > 1 or axes in letters_of(self._levels)):
            raise impossible("a list grows along one axis, which no other level may use")
        if len(set(axes)) < len(axes):
            raise impossible("a level can split an axis only once; add another level to split it again")
        try:
            counts = tuple(map(operator.index, sizes if np.iterable(sizes) else [sizes] * len(axes)))
        except TypeError:
            raise impossible("sizes must be integers") from None
        if len(counts) != len(axes):
            raise impossible(f"give one size for all the axes, or {len(axes)}, one for each")
        if min(counts) < 1:
            raise impossible("each size must be at least 1")
        tree = Tree((*self._levels, Level(kind, axes, counts)))
        if max(tree.shape) > COORDINATE_LIMIT:
            raise impossible(f"an axis would have {max(tree.shape):,} cells; keep each within 2**60")
        return tree


def sparse_store(nodes: Nodes, member: int, shape: Shape, partial: bool = False) -> Sparse:
    store = {"mask": Masked, "length": Listed}.get(nodes.gates[-1].test, Sparse)
    return store(Tree(nodes.levels), nodes, member, shape, partial)


root = Tree()
"""The tree with no levels, from which all others grow."""

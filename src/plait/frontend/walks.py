"""Python's iteration over arrays and views, also through `enumerate`, `zip` and `reversed`, at any length."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from plait import ops
from plait._lightclass import lightclass
from plait.algorithms import indices
from plait.frontend import arithmetic, arrays, branching, growing, lanes, limits, places, shapes, strides
from plait.frontend.conversion import as_index, as_scalar_index, constant_int, every, typed
from plait.frontend.diagnostics import Refusal
from plait.frontend.emitter import emitter, known
from plait.frontend.fieldref import FieldRef
from plait.frontend.promotion import INDEX
from plait.frontend.values import Closed, Growing, Num
from plait.frontend.views import Stored, View


@lightclass(frozen=False, eq=False)
class Walk(Closed):
    """An iterator whose items are computed from their positions, each when it is reached."""

    length: Num
    item: Callable[[Num], Any]
    is_used: bool = False


@lightclass(frozen=False, eq=False, kw_only=True)
class Flat(Walk):
    """`array.flat`, which can also be indexed."""

    array: View

    def coordinate(self, position: Num) -> tuple[Num, ...]:
        return _unravelled(self.array, position)

    def place(self, key: Any) -> places.Place:
        position = lanes.position(as_scalar_index(key, "the index of `.flat`"), self.length, of="flat array")
        return places.place(self.array, self.coordinate(position))


def flat(array: Stored) -> Flat:
    view = View.of(array)
    size = shapes.size(shapes.shape_of(view))

    def by_coordinate(position: Num) -> Any:
        return arrays.element(view, [index.data for index in _unravelled(view, position)])

    def item(position: Num) -> Any:
        if view.ndim < 2 or strides.type_of(view) is None or emitter().is_differentiating:
            return by_coordinate(position)
        along_line = partial(places.item, View.of(strides.as_line(view, size)), position)
        return branching.choose(Num(strides.is_contiguous(view)), along_line, partial(by_coordinate, position))

    return Flat(size, item, array=view)


def _unravelled(view: View, position: Num) -> tuple[Num, ...]:
    return emitter().inline(indices.unravel, position, tuple(view.shape))  # type: ignore[no-any-return]


class Unrolling(Sequence[Any]):
    """The items of a walk whose length is compiled in."""

    def __init__(self, walk: Walk) -> None:
        self._item, self._count = walk.item, constant_int(walk.length, "the length of an array in an unrolled loop")
        limits.check_unrolling(self._count)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, position: Any) -> Any:
        return self._item(as_index(range(self._count)[position]))


def is_walked(value: Any) -> bool:
    """A field is not: it gives its coordinates."""
    return isinstance(value, Walk | View | Growing) or (isinstance(value, FieldRef) and value.is_array)


def is_long(value: Any) -> bool:
    """Whether it is walked, and too long or of too uncertain a length to unroll."""
    if not is_walked(value) or not getattr(value, "ndim", 1):
        return False
    count = known(value.length.data) if isinstance(value, Walk | Growing) else View.of(value).known_extent(0)
    return count is None or bool(count > limits.SHORT_WALK)


def walk(source: Walk | View | FieldRef | Growing) -> Walk:
    if isinstance(source, Growing):
        return Walk(source.length, partial(growing.item_at, source))
    if isinstance(source, Walk):
        if source.is_used:
            raise Refusal("this iterator has already been used up", "Make it again where it is needed.")
        source.is_used = True
        return Walk(source.length, source.item)
    if not source.ndim:
        raise Refusal(f"cannot iterate over `{source.name}`, which has no axes", f"Write {source.name}[()].")
    view = View.of(source)
    return Walk(view.extent(0), partial(places.item, view))


def enumerated(source: Walk, start: Any) -> Walk:
    return Walk(source.length, lambda position: (arithmetic.add(start, position), source.item(position)))


def zipped(sources: Sequence[Walk], *, strict: bool) -> Walk:
    lengths = [source.length for source in sources]
    shortest = typed(reduce(ops.minimum, (length.data for length in lengths)), INDEX, *lengths)
    if strict:
        are_equal = every(ops.stack([ops.eq(length.data, shortest.data) for length in lengths]))
        emitter().check(are_equal, lambda: ValueError("the arguments of zip() have different lengths"))
    return Walk(shortest, lambda position: tuple(source.item(position) for source in sources))


def first_and_rest(source: Walk, error: Callable[[], Exception]) -> tuple[Any, Walk]:
    emitter().check(ops.lt(0, source.length.data), error)
    rest = typed(ops.sub(source.length.data, 1), INDEX, source.length)
    return source.item(as_index(0)), Walk(rest, lambda position: source.item(as_index(arithmetic.add(position, 1))))


def backwards(source: Walk) -> Walk:
    last = ops.sub(source.length.data, 1)
    return Walk(source.length, lambda position: source.item(Num.of(ops.sub(last, position.data), INDEX)))

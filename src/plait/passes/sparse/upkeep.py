"""What the serial code does to a whole tree. Masks are dilated by compiled code, and Python is asked for the rest."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from plait import ops
from plait.ir import Buffer, Op, Value
from plait.ir.operations import Deactivate, Parallel, Upkeep
from plait.ops import Shape, Vector
from plait.passes.core.buffers import address_of
from plait.passes.core.folder import Folder
from plait.passes.core.parts import state_of
from plait.passes.routines.building import call
from plait.passes.routines.dilation import STEPS, dilators
from plait.passes.routines.trees import Tree
from plait.passes.sparse.cells import Cell
from plait.passes.sparse.deferral import with_snapshot
from plait.storage import Gate, Header
from plait.storage.fieldtype import Tiling
from plait.storage.nodes import Nodes
from plait.storage.skeleton import tree_at
from plait.storage.trees import sparse_store

_BLOCK_WORK = 64


def expand_tiles(b: Folder, op: Op) -> None:
    """Before an outermost operation: give blocks to the active tiles whose cells it lists or deactivates."""
    fields = [each.sparse for each in op.walk() if isinstance(each, Parallel) and each.sparse]
    fields += (each.buffer for each in op.walk() if isinstance(each, Deactivate) or each.name == "dilate")  # type: ignore[attr-defined]
    for field in {field.tree: field for field in fields if field.type.gate().test == "mask"}.values():
        has_tiles = ops.eq(Tree(b, field).word(Header.TILING, fixed=False), int(Tiling.ACTIVE))
        b.when(has_tiles, partial(_request, b, field, Nodes.expand_tiles), likely=False)


def keep_up(tree: Tree, op: Upkeep) -> None:
    """The operation has new operands."""
    b, field, type = tree.b, op.buffer, op.buffer.type
    shape = tuple(extent or 0 for extent in type.extents[: type.ndim])
    if op.name == "clear":
        _request(b, field, Nodes.clear)
    elif type.gate().test != "mask" or type.wraps_within_a_block:
        _request(b, field, partial(_dilate, shape, type.boundary == "wrap"), *op.index)
    elif all(shape):
        axes = [axis for axis, extent in enumerate(shape) if extent > 1]
        steps = ops.minimum(op.index[0], max(shape))
        b.count(0, steps, (), lambda _: [done for axis in axes for done in _step(tree, op.label, axis)])


def _step(tree: Tree, name: str, axis: int) -> Sequence[Value]:
    """First make the blocks that marks spill into. Then each block gathers its own, so no two threads meet."""
    b, field = tree.b, tree.field
    type, (spills, gather) = field.type, dilators(field.type, axis)

    def each_block(action: Callable[[list[Value]], object]) -> Sequence[Value]:
        def visit(blocks: Value, block: Value) -> None:
            action([tree.block_number(blocks, block, own, is_inside=False) for own in range(type.ndim)])

        tree.refresh_list()
        return tree.with_list(lambda blocks, count: b.parallel([0], [count], partial(visit, blocks)), private=False)

    def make_neighbours(numbers: list[Value]) -> None:
        (flags,) = call(b, spills, tree.header, *numbers, work=_BLOCK_WORK)
        for bit, step in enumerate(STEPS):
            places = zip(numbers, type.block_shape, type.origin, strict=False)
            index = [
                (number + step * (own == axis)) * side + (low or 0) for own, (number, side, low) in enumerate(places)
            ]
            b.when(
                ops.ne(flags & 1 << bit, 0), partial(Cell(b, field, name, index).activate, Gate("slot", len(type.hops)))
            )

    def gather_all(before: Buffer) -> Sequence[Value]:
        return each_block(
            lambda numbers: call(b, gather, address_of(b, before), tree.header, *numbers, work=_BLOCK_WORK)
        )

    each_block(make_neighbours)
    return with_snapshot(tree, state_of(b, field, writing=True), gather_all, is_shared=False)


def _request(b: Folder, field: Buffer, action: Callable[..., None], *values: Vector) -> None:
    b.emit("request", [Tree(b, field).header, *values], render=partial(_serve, action))


def _serve(action: Callable[..., None], header: int, *values: Any) -> str:
    """The thread that has called the kernel holds the tree's lock, and is the one that asks."""
    nodes = cast(Nodes, tree_at(header))
    nodes.settle()
    action(nodes, *map(int, values))
    return ""


def _dilate(shape: Shape, wrap: bool, nodes: Any, cells: int) -> None:
    sparse_store(cast(Nodes, nodes), 0, shape).dilate(cells, wrap)

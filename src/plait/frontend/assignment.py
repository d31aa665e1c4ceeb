"""Assignment to names, to elements of vectors and lists, and to fields."""

import ast
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from plait.frontend import (
    aliasing,
    arithmetic,
    arrays,
    comparisons,
    growing,
    homes,
    lanes,
    limits,
    lists,
    liveness,
    merging,
    objects,
    overloads,
    records,
    reductions,
    shapes,
    strides,
    ufuncs,
)
from plait.frontend.attributes import attribute
from plait.frontend.branching import choose
from plait.frontend.conversion import as_num, as_scalar_index, constant_int, describe
from plait.frontend.diagnostics import Refusal, ValueRefusal, counted
from plait.frontend.emitter import emitter
from plait.frontend.expressions import evaluate, overloaded
from plait.frontend.fieldref import FieldRef
from plait.frontend.frame import Frame
from plait.frontend.operators import NAMES, binary
from plait.frontend.ownership import check_items_shared, check_owned, lists_in, may_be_one
from plait.frontend.places import Place, place
from plait.frontend.selections import Gathered, Masked
from plait.frontend.subscripts import needs_memory, note_index, subscript
from plait.frontend.unpacking import unpack
from plait.frontend.values import Complex, Growing, Instance, Num, Records, Share, literal
from plait.frontend.views import Stored, View, loaded
from plait.frontend.walks import Flat


def assign(frame: Frame, target: ast.expr, value: Any) -> None:
    if isinstance(target, ast.Tuple | ast.List):
        _assign_each(frame, target, value, set())
    elif isinstance(target, ast.Name):
        if isinstance(share := frame.names.get(target.id), Share):
            frame.at(target)
            reductions.refuse_assignment(share)
        frame.names[target.id] = value
        frame.borrowed.discard(target.id)
    else:
        change(frame, target, None, lambda: value)


def _assign_each(frame: Frame, targets: ast.Tuple | ast.List, value: Any, overwritten: set[Hashable]) -> None:
    def bind(frame: Frame, target: ast.expr, item: Any) -> None:
        if aliasing.spelling_of(item) in overwritten:
            raise Refusal("this is given a view that the same statement has overwritten", aliasing.COPY_IT)
        if isinstance(target, ast.Tuple | ast.List):
            _assign_each(frame, target, item, overwritten)
            return
        assign(frame, target, item)
        if isinstance(target, ast.Subscript):
            overwritten.add(frame.spelling(target))

    unpack(frame, targets, value, bind)


def _retire(frame: Frame, target: ast.expr, value: Any) -> None:
    """After `old = a[i]` and `a[i] = ...`, NumPy's `old` shows the new row, which is rarely what is meant."""
    spelling = frame.spelling(target)
    message = f"`{{}}` is a view of `{ast.unparse(target)}`, which has been assigned since"
    aliasing.retire(
        frame.names,
        lambda leaf: leaf is not value and aliasing.spelling_of(leaf) == spelling,
        message,
        is_for_good=True,
    )


def change(frame: Frame, target: ast.expr, operator: arithmetic.Operator | None, operand: Callable[[], Any]) -> None:
    """`target op= operand()`, or without an operator `target[...] = operand()`. The frame is at the operation."""
    site = frame.here
    root, subscripts = liveness.subscripted(target)
    name = ast.unparse(root)
    owner: Any
    if isinstance(root, ast.Attribute):
        holder = evaluate(frame, root.value)
        if isinstance(holder, Instance):
            frame.at(root)
            _change_member(frame, holder, root, subscripts, operator, operand)
            return
        if not (subscripts or operator or isinstance(holder, Records)):
            if root.attr == "shape" and isinstance(root.value, ast.Name) and root.value.id in frame.locals:
                _reshape(frame, root.value.id, operand())
                return
            _refuse_outer(frame, root)
        frame.at(root)
        if isinstance(holder, Records):
            owner, keys = holder, [root.attr]
        else:
            owner, keys = attribute(frame, holder, root.attr), []
            owner = owner.named(name) if isinstance(owner, FieldRef) else owner
    else:
        owner, keys = frame.names[name] if isinstance(frame.names.get(name), Share) else evaluate(frame, root), []
    keys += (evaluate(frame, key) for key in subscripts)

    def evaluated() -> Any:
        value = operand()
        frame.resume(site)
        return value

    frame.at(target)
    reached = _place(frame, owner, keys, in_place=bool(operator))
    if isinstance(reached, Records):
        if operator:
            raise Refusal("records have no arithmetic", "Update each member.")
        for part, value in records.assignments(frame.context.inputs, reached, evaluated()):
            _store(frame, target, part, None, partial(_itself, value))
        return
    if reached:
        value = _store(frame, target, reached, operator, evaluated)
        if reached.is_view and keys:
            _retire(frame, target, value)
        if reached.field.buffer in emitter().copied:
            aliasing.retire_copies(frame.names, reached.field.buffer, value, frame.spelling(target))
        return
    if isinstance(owner, Growing) and len(keys) == 1:
        value = binary(operator, growing.item(owner, keys[0]), evaluated()) if operator else evaluated()
        check_items_shared(frame, name, items := frame.lookup(name))
        growing.replaced(items, keys[0], value)
        return
    if isinstance(owner, Growing) and not keys and operator is arithmetic.add and name in frame.locals:
        lists.change(frame, name, "extend", evaluated())
        return
    if name not in frame.locals:
        homes.move(owner.memory if isinstance(owner, Num) else None)
        _refuse_outer(frame, root)
    note_index(keys)
    vector = owner.reduction.start if isinstance(owner, Share) else owner
    if isinstance(vector, Num) and keys and needs_memory(vector, _joined(keys), limits.SHORT_STACK, is_write=True):
        homes.move(vector.place)
    if isinstance(owner, Share):
        if operator is None:
            homes.move(vector.place if isinstance(vector, Num) and keys else None)
            reductions.refuse_assignment(owner)
        if isinstance(vector, Num) and vector.chosen and vector.is_array:
            check_owned(frame, name, vector)
        update = partial(_updated, keys=keys, operator=operator, operand=evaluated(), name=name)
        frame.names[name] = reductions.contribute(owner, operator, update)
        return
    if keys or isinstance(owner, list) or (isinstance(owner, Num) and owner.shape and not owner.coord):
        check_owned(frame, name, owner)
    value = evaluated()
    is_masked = keys and _is_mask(keys[0]) and shapes.shape_of(value)
    if (
        isinstance(owner, Num)
        and owner.is_array
        and (is_masked or (shapes.is_large(value, owner) and shapes.is_large(value)))
    ):
        homes.move(owner.place)
    if keys and not operator:
        frame.at(target)
    found = operator in NAMES and not keys and overloads.find(NAMES[operator], [owner, value], in_place=True)
    if (
        operator
        and not (keys or found)
        and isinstance(owner, Num)
        and isinstance(value, Num)
        and name in frame.definition.liveness.hashes
    ):
        frame.names[name] = arithmetic.updated(operator, owner, value, name, is_hash=True)
        return
    if found:
        frame.names[name] = overloaded(frame, found)
    elif not (isinstance(owner, Num) and owner.is_array):
        frame.names[name] = _changed(frame, frame.names[name] if keys else owner, keys, operator, value, name)
    else:
        current = frame.lookup(name)  # a call in the operand may have written it
        frame.names[name] = _changed(frame, current, keys, operator, value, name)
        _retire(frame, target, frame.names[name] if not keys else value)


def _itself(value: Any) -> Any:
    return value


def _change_member(
    frame: Frame,
    owner: Instance,
    root: ast.Attribute,
    subscripts: Sequence[ast.expr],
    operator: arithmetic.Operator | None,
    operand: Callable[[], Any],
) -> None:
    """For the length of the statement, the member is a variable that is named by its text."""
    member, variable, site = frame.definition.mangled(root.attr), ast.unparse(root), frame.here
    if not (subscripts or operator):
        objects.assign(frame, owner, member, operand())
        return
    target: ast.expr = ast.copy_location(ast.Name(variable, ast.Load()), root)
    for key in subscripts:
        target = ast.copy_location(ast.Subscript(target, key, ast.Store()), root)
    own, old = frame.locals, attribute(frame, owner, root.attr)
    if isinstance(old, list | Growing):
        raise Refusal(f"cannot change the list `{variable}` in place", "Use an array, or assign a new list.")
    frame.locals = own | {variable}
    with frame.holding(variable, old):
        change(frame, target, operator, operand)
        new = frame.lookup(variable)
    frame.locals = own
    frame.resume(site)
    if not subscripts:  # the elements of an array have already been shown to all its names
        objects.assign(frame, owner, member, new)


def _store(
    frame: Frame, target: ast.expr, reached: Place, operator: arithmetic.Operator | None, operand: Callable[[], Any]
) -> Any:
    """Assign or update elements in memory, and give the value that is stored."""
    field, site = reached.field, frame.here
    if isinstance(reached.target, Gathered | Masked):
        reached.target.assign(growing.as_view(operand()), operator)
        return None
    # As in NumPy, a view is read after the operand has been computed, and an element before.
    old = loaded(field, *reached.elements()) if operator and not reached.is_view else None
    value, operation = growing.as_view(operand()), frame.here
    if isinstance(view := reached.target, View) and view.ndim and shapes.is_large(view, value):
        if operator is arithmetic.matmul:
            value, operator = binary(operator, reached.checked(), value), None
        arrays.assign(reached.checked(), value, operator and partial(ufuncs.apply, operator))
        return value
    if isinstance(value, Stored) and shapes.is_large(value) and not reached.elements()[1]:
        raise ValueRefusal(f"cannot store {describe(value)} in one element of `{field.name}`")
    index, shape = reached.elements()
    if 0 in shape and reached.is_view:
        reached.checked()  # there is no access to do that
    if operator:
        frame.resume(site)
        old = old or loaded(field, index, shape)
        frame.resume(operation)
        value = binary(operator, old, value)
    data = arrays.storable(value, field, shape)
    if not operator:
        frame.at(target)
    field.check_writable()
    field.write(index, data, augmented=bool(operator))
    return value


def _reshape(frame: Frame, name: str, shape: Any) -> None:
    """`name.shape = shape`, which all the names of that array see."""
    old = frame.lookup(name)
    if name in frame.borrowed or not isinstance(old, Num | Stored):
        raise Refusal(f"cannot change the shape of `{name}` in place", f"Write {name} = {name}.reshape(...).")
    old = homes.in_memory(old)
    new = strides.reshaped(old, shapes.requested(shape))
    View.of(new).field.check_writable()
    for other, value in frame.names.items():
        if value is frame.names[name] or (
            isinstance(value, FieldRef) and isinstance(old, FieldRef) and value.buffer is old.buffer
        ):
            frame.names = frame.names | {other: new}


def _joined(keys: Sequence[Any]) -> Any:
    """`v[i][j]` is `v[i, j]`, as far as the axes that it names."""
    return (
        keys[0]
        if len(keys) == 1
        else tuple(part for key in keys for part in (key if isinstance(key, tuple) else (key,)))
    )


def _is_mask(key: Any) -> bool:
    return isinstance(key, Num) and key.element.is_bool and key.depends is None


def _refuse_outer(frame: Frame, root: ast.expr) -> None:
    frame.at(root)
    raise Refusal(
        f"cannot assign to `{ast.unparse(root)}`: a kernel changes only its own variables and the elements of fields",
        "Return the value, or store it in an array or a field.",
    )


def _place(frame: Frame, owner: Any, keys: Sequence[Any], *, in_place: bool) -> Place | Records | None:
    """The elements of a field that the subscripts lead to, perhaps through records, a tuple or a dictionary."""
    for position, key in enumerate(keys):
        if isinstance(owner, Records) and not isinstance(
            picked := records.subscript(frame.context.inputs, owner, key), Records
        ):
            found = records.writable(owner, picked)
            if isinstance(picked, FieldRef) and keys[position + 1 :]:
                return _place(frame, picked, keys[position + 1 :], in_place=in_place)
        elif isinstance(owner, Stored):
            found = place(owner, key)
        elif isinstance(owner, Flat):
            found = owner.place(key)
        else:
            found = None
        if found:
            for further in keys[position + 1 :]:
                if not isinstance(found.target, View):
                    raise Refusal(
                        "a list or a mask picks a copy, so this assignment would be lost", "Use one subscript."
                    )
                if not found.target.axes:
                    raise Refusal("an element is a copy, so this assignment would be lost", "Use one subscript.")
                found = found.subscript(further)
            return found
        if isinstance(owner, Num | Share | Growing):
            return None
        owner = subscript(frame.context.inputs, owner, key)
        if isinstance(owner, Num) and owner.chosen:
            homes.move(owner.place)
            raise Refusal("cannot store to an array that is chosen at run time", "Loop over the tuple of arrays.")
    if isinstance(owner, Records):
        return owner
    return Place(View.of(owner)) if isinstance(owner, Stored) and in_place else None


def _changed(
    frame: Frame, owner: Any, keys: Sequence[Any], operator: arithmetic.Operator | None, operand: Any, name: str
) -> Any:
    """A variable's value after a change to its part at `keys`, which the other names of an array see too."""
    if isinstance(owner, Num) and (keys or operator):
        new = _updated(owner, keys, operator, operand, name)
        return frame.publish(owner, new, apart_from=name) if owner.is_array else new
    if not keys:
        return binary(operator, owner, operand) if operator else operand
    if isinstance(owner, Growing) and len(keys) == 1:
        growing.replaced(
            owner, keys[0], binary(operator, growing.item(owner, keys[0]), operand) if operator else operand
        )
        return owner
    if not isinstance(owner, list):
        raise Refusal(f"cannot assign to an element of {describe(owner)}", "Make it a vector with np.array(...).")

    def change_item(item: Any) -> Any:
        if (
            isinstance(item, list)
            and (operator or keys[1:])
            and sum(may_be_one(each, item) for each in lists_in(owner)) > 1
        ):
            raise Refusal(f"`{name}` holds this list more than once", "Make each with a comprehension.")
        if (operator or keys[1:]) and isinstance(item, Num) and item.is_array:
            if keys[0].depends is None:  # only one of the items is written, so another name cannot be kept in step
                frame.publish(replace(item, memory=item.place.perhaps(item.shape)), item, apart_from=name)
                return replace(_updated(item, keys[1:], operator, operand, name), memory=item.place)
            if sum(aliasing.is_held(item, {name: other}) for other in merging.leaves(owner)) > 1:
                raise Refusal(f"`{name}` may hold this array more than once", "Give it a .copy() each time.")
        return _changed(frame, item, keys[1:], operator, operand, name)

    return _changed_list(owner, keys[0], change_item)


def _updated(vector: Num, keys: Sequence[Any], operator: arithmetic.Operator | None, operand: Any, name: str) -> Any:
    if not keys:
        if (
            operator
            and not (isinstance(vector, Num) and vector.shape)
            and (isinstance(vector, Complex) or isinstance(operand, Complex) or shapes.is_large(operand))
        ):
            return binary(operator, vector, operand)
        return arithmetic.updated(operator, vector, operand, name) if operator else operand
    key, rest = keys[0], keys[1:]
    if operator and not rest:
        return lanes.update(vector, key, operator, operand, name)
    part = _updated(lanes.read(vector, key), rest, operator, operand, name) if rest else operand
    return lanes.write(vector, key, as_num(part), name)


def _changed_list(items: list[Any], key: Any, change: Callable[[Any], Any]) -> list[Any]:
    index = as_scalar_index(key, "the index of a list")
    if index.depends is None:
        emitter().insist_on_constant(index.data)
        lane = lanes.position(index, literal(len(items)))
        return [
            choose(comparisons.equal(lane, k), partial(change, item), partial(items.__getitem__, k))
            for k, item in enumerate(items)
        ]
    position = constant_int(index, "the index of a list")
    if not -len(items) <= position < len(items):
        raise Refusal(f"index {position} is out of range for a list of {counted(len(items), 'item')}")
    changed = list(items)
    changed[position] = change(items[position])
    return changed

"""Assignment to names, to elements of vectors and lists, and to fields."""

import ast
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from plait.frontend import aliasing, arithmetic, comparisons, lanes, liveness, merging, overloads, reductions
from plait.frontend.branching import choose
from plait.frontend.conversion import as_num, as_scalar_index, constant_int, describe, stored
from plait.frontend.diagnostics import Refusal, counted
from plait.frontend.emitter import emitter
from plait.frontend.expressions import evaluate, overloaded
from plait.frontend.frame import Frame
from plait.frontend.operators import NAMES, binary
from plait.frontend.places import Picked, Place, place
from plait.frontend.subscripts import note_index, subscript
from plait.frontend.unpacking import unpack
from plait.frontend.values import Num, Share, literal
from plait.frontend.views import Stored, View, loaded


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
    aliasing.retire(frame.names, lambda leaf: leaf is not value and aliasing.spelling_of(leaf) == spelling, message)


def change(frame: Frame, target: ast.expr, operator: arithmetic.Operator | None, operand: Callable[[], Any]) -> None:
    """`target op= operand()`, or without an operator `target[...] = operand()`. The frame is at the operation."""
    site = frame.here
    root, subscripts = liveness.subscripted(target)
    name = ast.unparse(root)
    if isinstance(root, ast.Attribute) and not subscripts and operator is None:
        _refuse_outer(frame, root)
    owner = frame.names[name] if isinstance(frame.names.get(name), Share) else evaluate(frame, root)
    keys = [evaluate(frame, key) for key in subscripts]

    def evaluated() -> Any:
        value = operand()
        frame.resume(site)
        return value

    frame.at(target)
    if reached := _place(frame, owner, keys, in_place=bool(operator)):
        field, (index, shape) = reached.field, reached.elements()
        if operator and reached.is_view:  # as in NumPy, it is read after the operand has been computed
            value = evaluated()
            frame.at(target)
            old = loaded(field, index, shape)
            frame.resume(site)
            value = operator(old, value)
        else:
            value = operator(loaded(field, index, shape), evaluated()) if operator else evaluated()
        data = stored(value, field.dtype, shape, field.name)
        if not operator:
            frame.at(target)
        field.assign(index, data, augmented=bool(operator))
        if reached.is_view and keys:
            _retire(frame, target, value)
        if field.param in emitter().copied:
            aliasing.retire_copies(frame.names, field.param, value, frame.spelling(target))
        return
    if name not in frame.locals:
        _refuse_outer(frame, root)
    note_index(keys)
    if isinstance(owner, Share):
        if operator is None:
            reductions.refuse_assignment(owner)
        update = partial(_updated, keys=keys, operator=operator, operand=evaluated(), name=name)
        frame.names[name] = reductions.contribute(owner, operator, update)
        return
    if keys or isinstance(owner, list) or (isinstance(owner, Num) and owner.shape and not owner.coord):
        check_owned(frame, name, owner)
    value = evaluated()
    if keys and not operator:
        frame.at(target)
    found = operator in NAMES and not keys and overloads.find(NAMES[operator], [owner, value], in_place=True)
    if operator and not (keys or found) and isinstance(owner, Num) and name in frame.definition.liveness.hashes:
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


def check_owned(frame: Frame, name: str, value: Any) -> None:
    """Lists and coordinates are values. Refuse a change in place that Python would show through another name."""
    if name in frame.borrowed and frame.caller is None:
        raise Refusal(f"cannot assign into `{name}`, which is {describe(value)}", "Pass an array or a field.")
    if name in frame.borrowed and not (isinstance(value, Num) and value.is_array):
        raise Refusal(
            f"cannot assign into the parameter `{name}`: a list or a coordinate is passed as a copy",
            f"Write `{name} = {name}.copy()` first, and return the result.",
        )
    if isinstance(value, Num) and value.chosen:
        raise Refusal(
            f"cannot assign into `{name}`, a copy of an array that was chosen at run time or reshaped",
            f"Store to the array itself, or write `{name} = {name}.copy()` first.",
        )
    if isinstance(value, list) and any(other is value for key, other in frame.names.items() if key != name):
        raise Refusal(f"cannot change the list `{name}`, which has another name too", "Make one of them a list(...).")


def _refuse_outer(frame: Frame, root: ast.expr) -> None:
    frame.at(root)
    raise Refusal(
        f"cannot assign to `{ast.unparse(root)}`: a kernel changes only its own variables and the elements of fields",
        "Return the value, or store it in an array or a field.",
    )


def _place(frame: Frame, owner: Any, keys: Sequence[Any], *, in_place: bool) -> Place | None:
    """The elements of a field that the subscripts lead to, perhaps through a tuple or a dictionary of fields."""
    for position, key in enumerate(keys):
        if isinstance(owner, Stored):
            found = place(owner, key)
            for further in keys[position + 1 :]:
                if isinstance(found.target, Picked):
                    raise Refusal(
                        "a list or a mask picks a copy, so this assignment would be lost", "Use one subscript."
                    )
                found = found.subscript(further)
            return found
        if isinstance(owner, Num | Share):
            return None
        owner = subscript(frame.context.inputs, owner, key)
        if isinstance(owner, Num) and owner.chosen:
            raise Refusal("cannot store to an array that is chosen at run time", "Loop over the tuple of arrays.")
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
    if not isinstance(owner, list):
        raise Refusal(f"cannot assign to an element of {describe(owner)}", "Make it a vector with np.array(...).")

    def change_item(item: Any) -> Any:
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

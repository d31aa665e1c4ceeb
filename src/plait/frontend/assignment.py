"""Assignment to names, to elements of vectors and lists, and to fields."""

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from plait import ops
from plait.frontend import arithmetic, comparisons, lanes, liveness, overloads, reductions
from plait.frontend.branching import choose
from plait.frontend.conversion import as_num, as_scalar_index, constant_int, describe, stored
from plait.frontend.diagnostics import Refusal, counted
from plait.frontend.emitter import emitter
from plait.frontend.expressions import evaluate, overloaded
from plait.frontend.fieldref import FieldRef
from plait.frontend.frame import Frame
from plait.frontend.operators import NAMES, binary
from plait.frontend.places import Place
from plait.frontend.subscripts import subscript
from plait.frontend.unpacking import unpack
from plait.frontend.values import Num, Share, literal


def assign(frame: Frame, target: ast.expr, value: Any) -> None:
    if isinstance(target, ast.Tuple | ast.List):
        unpack(frame, target, value, assign)
    elif isinstance(target, ast.Name):
        if isinstance(share := frame.names.get(target.id), Share):
            frame.at(target)
            reductions.refuse_assignment(share)
        frame.names[target.id] = value
        frame.borrowed.discard(target.id)
    else:
        change(frame, target, None, lambda: value)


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
    if place := _place(frame, owner, keys):
        field, (index, shape) = place.field, place.index()
        value = operator(Num(ops.load(field, index)), evaluated()) if operator else evaluated()
        data = stored(value, field.dtype, shape, field.name)
        if not operator:
            frame.at(target)
        field.assign(index, data, augmented=bool(operator))
        return
    if name not in frame.locals:
        _refuse_outer(frame, root)
    if isinstance(owner, Share):
        if operator is None:
            reductions.refuse_assignment(owner)
        update = partial(_changed, keys=keys, operator=operator, operand=evaluated(), name=name)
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
    frame.names[name] = overloaded(frame, found) if found else _changed(owner, keys, operator, value, name)


def check_owned(frame: Frame, name: str, value: Any) -> None:
    """Vectors and lists are values. Refuse a change in place that Python would show through another name."""
    if name in frame.borrowed and frame.caller is None:
        raise Refusal(f"cannot assign into `{name}`, which is {describe(value)}", "Pass an array or a field.")
    if name in frame.borrowed:
        raise Refusal(
            f"cannot assign into the parameter `{name}`: vectors are passed by value, so the caller would not see it",
            f"Write `{name} = {name}.copy()` first, and return the result.",
        )
    if isinstance(value, Num) and value.chosen:
        raise Refusal(
            f"cannot assign into `{name}`, a copy of an array that was chosen at run time",
            f"Store to the array in each branch, or write `{name} = {name}.copy()` first.",
        )
    if isinstance(value, list) and any(other is value for key, other in frame.names.items() if key != name):
        raise Refusal(f"cannot change the list `{name}`, which has another name too", "Make one of them a list(...).")


def _refuse_outer(frame: Frame, root: ast.expr) -> None:
    frame.at(root)
    raise Refusal(
        f"cannot assign to `{ast.unparse(root)}`: a kernel changes only its own variables and the elements of fields",
        "Return the value, or store it in an array or a field.",
    )


def _place(frame: Frame, owner: Any, keys: Sequence[Any]) -> Place | None:
    """The elements of a field that the subscripts lead to, perhaps through a tuple or a dictionary of fields."""
    for position, key in enumerate(keys):
        if isinstance(owner, FieldRef):
            place = Place.at(owner, key)
            for further in keys[position + 1 :]:
                place = place.subscript(further)
            return place
        if isinstance(owner, Num | Share):
            return None
        owner = subscript(frame.context.inputs, owner, key)
        if isinstance(owner, Num) and owner.chosen:
            raise Refusal("cannot store to an array that is chosen at run time", "Loop over the tuple of arrays.")
    return Place.whole(owner) if isinstance(owner, FieldRef) and not keys else None


def _changed(owner: Any, keys: Sequence[Any], operator: arithmetic.Operator | None, operand: Any, name: str) -> Any:
    """A local value after a change to its part at `keys`."""
    if not keys:
        if operator is None:
            return operand
        if isinstance(owner, Num):
            return arithmetic.updated(operator, owner, operand, name)
        return binary(operator, owner, operand)
    key, rest = keys[0], keys[1:]
    if isinstance(owner, Num):
        if operator and not rest:
            return lanes.update(owner, key, operator, operand, name)
        part = _changed(lanes.read(owner, key), rest, operator, operand, name) if rest else operand
        return lanes.write(owner, key, as_num(part), name)
    if isinstance(owner, list):
        return _changed_list(owner, key, lambda item: _changed(item, rest, operator, operand, name))
    raise Refusal(f"cannot assign to an element of {describe(owner)}", "Make it a vector with np.array(...).")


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

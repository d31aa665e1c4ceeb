"""Translate a choice: one side if the condition is constant, and otherwise both, merging what they leave behind."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from plait.frontend import merging, ownership
from plait.frontend.decisions import blame
from plait.frontend.diagnostics import DeadEnd, Refusal, Restart
from plait.frontend.emitter import emitter
from plait.frontend.fieldref import FieldRef
from plait.frontend.frame import FLAGS, NORMALLY, RESULT, RETURNING, SKIPPING, STOPPING, End, Frame
from plait.frontend.liveness import Names
from plait.frontend.merging import IRRELEVANT, Mismatch
from plait.frontend.values import FALSE, TRUE, UNASSIGNED, Num, Unassigned, Unusable
from plait.frontend.views import View
from plait.ir import Buffer, Region

Action = Callable[[], Any]

DISCARDED = Unusable(
    "a nested function reads `{}` after a run-time branch or loop has changed it", "Pass it as an argument."
)


def choose(condition: Num, then: Action, otherwise: Action) -> Any:
    """The value of one of two expressions."""
    if condition.is_constant:
        return then() if condition.data else otherwise()
    site = emitter().site
    regions = emitter().region(), emitter().region()
    with _pinning_on_refusal(condition):
        values, dead_ends = [], []
        for region, action in zip(regions, (then, otherwise), strict=True):
            with emitter().inside(region):
                try:
                    values.append(action())
                except DeadEnd as end:
                    emitter().fail(end)
                    values.append(IRRELEVANT)
                    dead_ends.append(end)
        if dead_ends[1:]:
            raise dead_ends[0]
        emitter().site = site
        try:
            form = _form(condition, *values)
        except Mismatch as mismatch:
            message = f"this is {mismatch.first} on one path and {mismatch.second} on the other"
            raise Refusal(message, mismatch.hint) from None
        return _merged(condition, regions, [form], [[value] for value in values])[0]


def branch(frame: Frame, condition: Num, then: Action, otherwise: Action, live: Names) -> None:
    """Run one of two blocks. `live` is what is needed after them."""
    if condition.is_constant:
        (then if condition.data else otherwise)()
        return
    site, before = emitter().site, frame.names
    regions = emitter().region(), emitter().region()
    sides: list[dict[str, Any]] = []
    needs: list[Names] = []
    ends: frozenset[End] = frozenset()
    with _pinning_on_refusal(condition):
        for region, action in zip(regions, (then, otherwise), strict=True):
            frame.names, frame.ends = dict(before), NORMALLY
            with emitter().inside(region):
                action()
            sides.append(frame.names)
            needs.append(frame.needed(live))
            ends |= frame.ends
        emitter().site = site
        frame.names, frame.ends = dict(before), ends
        forms: dict[str, Any] = {}
        values: tuple[list[Any], list[Any]] = [], []
        for name in dict.fromkeys(name for side in sides for name in side if side[name] is not before.get(name, side)):
            pair = [
                side.get(name, UNASSIGNED) if name in need else IRRELEVANT
                for side, need in zip(sides, needs, strict=True)
            ]
            forms[name] = _variable_form(condition, name, before.get(name, UNASSIGNED), *pair)
            values[0].append(pair[0])
            values[1].append(pair[1])
        paths = ([side.get(name) for name in need] for side, need in zip(sides, needs, strict=True))
        forms = ownership.told_apart(frame, forms, paths)
        frame.names.update(zip(forms, _merged(condition, regions, list(forms.values()), values), strict=True))


def unless_left(frame: Frame, action: Action, live: Names) -> None:
    """Run a block on the paths that have not left early."""
    if frame.ends == NORMALLY:
        action()
        return
    early = frame.ends - NORMALLY
    if early == frame.ends:
        return

    def left() -> None:
        frame.ends = early
        frame.names[SKIPPING] = TRUE
        for flag, ends in ((STOPPING, {End.BREAK, End.RETURN}), (RETURNING, {End.RETURN})):
            if early <= ends or not early & ends:
                frame.names[flag] = TRUE if early <= ends else FALSE

    def stayed() -> None:
        frame.ends = NORMALLY
        frame.names.update(FLAGS)
        action()

    branch(frame, frame.names[SKIPPING], left, stayed, live)


@contextmanager
def _pinning_on_refusal(condition: Num) -> Iterator[None]:
    """Where only inputs decide a branch and the two sides cannot both be compiled, a constant is needed."""
    pins = blame(condition)
    try:
        yield
    except Refusal:
        if pins:
            raise Restart(pins) from None
        raise


def _form(condition: Num, a: Any, b: Any, *, widening: bool = False) -> Any:
    if a is IRRELEVANT or b is IRRELEVANT:
        return merging.join(a, b)
    if (pins := blame(condition)) and (
        (a is None) != (b is None)
        or _fields(a) != _fields(b)
        or _are_of_two_arrays(a, b)
        or [] != _shapes(a) != _shapes(b) != []
        or (isinstance(a, list) and isinstance(b, list) and len(a) != len(b))
    ):
        raise Restart(pins)
    return merging.join(a, b, widening=widening)


def _are_of_two_arrays(a: Any, b: Any) -> bool:
    return isinstance(a, View) and isinstance(b, View) and _fields(a.field) != _fields(b.field)


def _fields(value: Any) -> list[Buffer]:
    return [leaf.buffer for leaf in merging.leaves(value) if isinstance(leaf, FieldRef) and leaf.example]


def _shapes(value: Any) -> list[tuple[int, ...]]:
    return [leaf.shape for leaf in merging.leaves(value) if isinstance(leaf, Num) and leaf.shape]


def _variable_form(condition: Num, name: str, before: Any, a: Any, b: Any) -> Any:
    relevant = [value for value in (a, b) if value is not IRRELEVANT]
    if not relevant:
        return DISCARDED
    if all(value is before for value in relevant):
        return before
    for value in relevant:
        if isinstance(value, Unusable) and not isinstance(value, Unassigned):
            return Unusable(value.message, value.hint, value.depends or blame(condition))
    is_partial = any(isinstance(value, Unassigned) for value in relevant)
    try:
        return merging.join(a, b) if is_partial else _form(condition, a, b, widening=a is before or b is before)
    except Mismatch as mismatch:
        if name == RESULT:
            raise mismatched_returns(mismatch) from None
        if is_partial:
            message = f"`{{}}` is {mismatch.first} on only some of the paths that lead here"
            return Unusable(message, "Define it before the `if`.", blame(condition))
        message = f"`{{}}` is {mismatch.first} on one path and {mismatch.second} on another"
        return Unusable(message, mismatch.hint, blame(condition))


def mismatched_returns(mismatch: Mismatch) -> Refusal:
    return Refusal(
        f"the function returns {mismatch.first} on one path and {mismatch.second} on another",
        "End every path with a `return` of the same shape.",
    )


def _merged(condition: Num, regions: Sequence[Region], forms: list[Any], values: Sequence[Sequence[Any]]) -> list[Any]:
    results = []
    for region, side in zip(regions, values, strict=True):
        with emitter().inside(region):
            results.append(merging.flatten(forms, side))
    vectors = iter(emitter().choose(condition.data, regions, results))
    return [merging.fill(form, vectors, condition.depends) for form in forms]

"""Serial loops: unrolled ones, and run-time ones, whose body is translated until the types that it carries settle."""

import ast
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from plait import ops
from plait._lightclass import lightclass
from plait.frontend import aliasing, growing, limits, liveness, merging, ownership, ranges, settling, walks
from plait.frontend.assignment import assign
from plait.frontend.branching import DISCARDED, branch, choose, mismatched_returns, unless_left
from plait.frontend.conversion import as_index, constant_range, derived
from plait.frontend.diagnostics import Refusal, Restart
from plait.frontend.emitter import Unrolled, emitter, known
from plait.frontend.expressions import condition, evaluate
from plait.frontend.frame import FLAGS, NORMALLY, RESULT, RETURNING, SKIPPING, STOPPING, End, Frame
from plait.frontend.liveness import Loop
from plait.frontend.merging import IRRELEVANT, Mismatch
from plait.frontend.values import FALSE, NOTHING, UNASSIGNED, Num, Perhaps, Range, Unassigned, Unusable, together
from plait.frontend.views import Stored
from plait.ir import Region, Site, Type, Value, types_of
from plait.ops import INT64, Vector

_STOPS = frozenset({End.BREAK, End.RETURN})


def unrolled(frame: Frame, node: ast.For, items: Sequence[Any], vector: Num | None = None) -> None:
    """As in Python, the loop sees what its body has changed. `vector` is what the items come from, if that is one."""

    def iteration(position: int) -> None:
        assign(frame, node.target, items[position])
        frame.context.run(frame, node.body)
        _end_iteration(frame)

    sources = {name: frame.names[name] for name in liveness.sources(node) if _is_mutable(frame.names.get(name))}
    rebound = liveness.rebound([node.target, *node.body]).intersection(sources) if sources else set()
    if lost := rebound.intersection(liveness.iterated(node)):
        name = min(lost)
        raise Refusal(f"this loop over `{name}` both changes it and assigns the name", f"Loop over {name}.copy().")
    hidden, arrays = f"<items {id(node)}>", vector or (isinstance(items, list) and aliasing.has_arrays(items) and items)
    held = arrays, [sources[name] for name in rebound if not vector]
    with frame.in_loop(node), frame.holding(hidden, held), emitter().unrolling(len(items)):
        position = 0
        while position < len(items) and End.NORMALLY in frame.ends:
            frame.at(node.iter)
            unless_left(frame, partial(iteration, position), frame.definition.liveness.between[node])
            position, now = position + 1, frame.names[hidden]
            if End.NORMALLY not in frame.ends:
                break
            if not (vector or rebound) and any(frame.names[name] is not sources[name] for name in sources):
                items = _items_again(frame, node, len(items))
            elif isinstance(now, Unusable) or merging.leaves(now[1]) != merging.leaves(held[1]):
                frame.at(node.iter)
                raise Refusal("this loop may change what it goes through, under another name", "Loop over a copy.")
            elif now is not held and arrays:
                items = ranges.items_of(now[0])
    finish(frame, node)


def _is_mutable(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, Num) and bool(value.shape))


def _items_again(frame: Frame, node: ast.For, count: int) -> Sequence[Any]:
    items = ranges.sequence_of(evaluate(frame, node.iter))
    if len(items) != count:
        frame.at(node.iter)
        raise Refusal("this loop changes the length of the list that it goes through", "Loop over a copy of it.")
    return items


def over_walk(frame: Frame, node: ast.For, walk: walks.Walk, counters: set[Value] | None = None) -> None:
    """The loop's counter is added to `counters`."""

    def item(position: Num) -> Any:
        if counters is not None:
            counters.add(position.data)
        frame.at(node.iter)
        return walk.item(position)

    is_short = walk.length.is_constant and walk.length.data <= limits.SHORT_WALK and counters is None
    if is_short or Unrolled(frame.here) in emitter().pins:
        unrolled(frame, node, walks.Unrolling(walk))
    else:
        over_range(frame, node, ranges.make_range(walk.length), item)


@lightclass
class Peeled:
    """A pin: the first iteration of the loop at this site stands before it, because it makes an array of a number."""

    site: Site | None


def _no_first_iteration() -> Exception:
    return ValueError(
        "this loop turns a number into an array, so it must run at least once; start from np.zeros(shape)"
    )


def over_range(frame: Frame, node: ast.For, axis: Range, item: Callable[[Num], Any] = lambda index: index) -> None:
    pin = Unrolled(frame.here)
    if pin in emitter().pins:
        unrolled(frame, node, [as_index(k) for k in constant_range(axis)])
        return
    start, stop = ranges.counter_bounds(axis)
    depends = together(axis.start.depends, axis.stop.depends, axis.step.depends)

    def iteration(counter: Value) -> None:
        assign(frame, node.target, item(ranges.index_at(axis, counter)))
        frame.context.run(frame, node.body)

    if Peeled(pin.site) in emitter().pins:
        emitter().check(ops.lt(start, stop), _no_first_iteration)
        with frame.in_loop(node):
            iteration(emitter().value(start))
        if frame.ends != NORMALLY:
            raise Refusal(
                "a number becomes an array in this loop, which may also leave early", "Start from np.zeros.", pin.site
            )
        start = ops.add(start, 1)
    if depends != NOTHING:
        _widen_accumulators(frame, node)
    first, last = known(start), known(stop)
    _let_lists_grow(frame, node, None if first is None or last is None else int(last) - int(first))
    body = _settle(frame, node, iteration, counted=True, pin=None if depends is None else pin)
    runs = ops.lt(start, stop)
    if frame.ends & _STOPS:
        with emitter().looping(body.region):
            following = ops.add(body.region.args[0], 1)
            again = ops.and_(ops.not_(frame.names[STOPPING].data), ops.lt(following, stop))
        results = body.emit("while", [runs, start], [again, following], [Type(INT64)])[1:]
    else:
        results = body.emit("for", [start, stop], [], [])
    body.leave(frame, results, derived(runs, False))
    finish(frame, node)


def while_loop(frame: Frame, node: ast.While) -> None:

    def test() -> Num:
        before, holds = dict(frame.names), condition(frame, node.test)
        if any(frame.names[name] is not before[name] for name in before.keys() - liveness.bound([node.test])):
            frame.at(node.test)
            raise Refusal(
                "the test of a `while` loop cannot write to a vector or an object", "Write `while True`, and `break`."
            )
        return holds

    with emitter().inside(emitter().region()):
        first = test()
    if first.is_constant and not first.data:
        finish(frame, node)
        return
    prepare_variables(frame, node)
    body = _settle(frame, node, lambda: frame.context.run(frame, node.body), counted=False)
    ends = frame.ends
    with emitter().looping(body.region):
        # Both tests see the variables in their settled types, as the body does.
        stopping = frame.names[STOPPING]
        frame.names = body.names_with(body.final)
        again = choose(stopping, lambda: FALSE, test) if ends - _STOPS else FALSE
    frame.names = body.names_with(body.initial)
    runs = test()
    frame.at(node.test)
    results = body.emit("while", [runs.data], [again.data], [])
    frame.ends = ends
    body.leave(frame, results, runs, endless=runs.is_constant)
    finish(frame, node)


def prepare_variables(frame: Frame, node: Loop) -> None:
    """For a loop that may run any number of times."""
    _widen_accumulators(frame, node)
    _let_lists_grow(frame, node, None)


def _widen_accumulators(frame: Frame, node: Loop) -> None:
    """Before a loop with run-time bounds. Inside a parallel loop, float32 code stays float32."""
    if not emitter().parallel_loops:
        updated = (name for name, operators in liveness.recurrences(node.body) if operators)
        written = frame.names.keys() & {*liveness.written(node.body), *updated}
        frame.names = frame.names | {name: settling.in_float64(frame.names[name]) for name in written}


def _let_lists_grow(frame: Frame, node: Loop, trips: int | None) -> None:
    """Make arrays of the lists that a loop appends to, unless it is short and each iteration surely does."""
    is_short = trips is not None and trips <= limits.SHORT_LIST
    doubtful = [each for each in node.body if not (is_short and isinstance(each, ast.Expr | ast.AugAssign))]
    for name in sorted(liveness.resized(doubtful)):
        is_nested = is_short and not any(
            isinstance(part, ast.If | ast.While) for each in doubtful for part in ast.walk(each)
        )
        if isinstance(items := frame.names.get(name), list) and not is_nested:
            frame.names = frame.names | {name: growing.from_list(items, (frame.definition.node, name)) or items}


@lightclass(frozen=False)
class _Body:
    """The translated body of a run-time loop, before the loop is emitted."""

    region: Region
    before: dict[str, Any]
    """The variables as the body finds them, apart from those that it carries."""
    forms: dict[str, Any]
    initial: list[Vector]
    final: list[Vector]
    fresh: set[str]
    """The carried variables that had no value before the loop."""

    def names_with(self, state: Sequence[Vector]) -> dict[str, Any]:
        vectors = iter(state)
        return self.before | {name: merging.fill(form, vectors) for name, form in self.forms.items()}

    def emit(self, name: str, operands: list[Vector], results: list[Vector], types: list[Type]) -> Sequence[Value]:
        """Emit the loop, with its own operands and results ahead of the variables."""
        with emitter().inside(self.region):
            self.region.results = emitter().values([*results, *self.final])
        state = emitter().values(self.initial)
        return emitter().emit(name, [*operands, *state], [*types, *types_of(state)], [self.region])

    def leave(self, frame: Frame, state: Sequence[Vector], ran: Num, *, endless: bool = False) -> None:
        frame.names = self.names_with(state)
        if not known(ran.data):
            frame.names.update({name: _perhaps(frame.names[name], ran) for name in self.fresh})
        frame.ends = frame.ends & _STOPS | (frozenset() if endless else NORMALLY)
        frame.names[SKIPPING] = frame.names[STOPPING]


class _Awaited:
    """The variables that have no value before a loop, but that one iteration may leave to the next."""

    def __init__(self, entry: dict[str, Any], live: liveness.Names) -> None:
        self._entry = {name: value for name, value in entry.items() if isinstance(value, Unassigned) and name in live}
        self._reads: dict[str, list[Refusal]] = {name: [] for name in self._entry}
        self.variables = {name: replace(UNASSIGNED, reads=reads) for name, reads in self._reads.items()}

    def forget_reads(self) -> None:
        for reads in self._reads.values():
            reads.clear()

    def never_assigned(self, forms: dict[str, Any]) -> dict[str, Unassigned]:
        """Once the loop has settled. A read of one is refused, unless a loop around this one may yet assign it."""
        for name, reads in self._reads.items():
            if (outer := self._entry[name].reads) is not None:
                outer += reads
            elif reads:
                raise reads[0]
        return {name: value for name, value in self._entry.items() if forms[name] is self.variables[name]}


def _settle(
    frame: Frame, node: Loop, iteration: Callable[..., None], *, counted: bool, pin: Unrolled | None = None
) -> _Body:
    """Translate the body until it gives each variable the form in which it took it. The frame is left at its end."""
    site, entry, live = emitter().site, frame.names, frame.definition.liveness
    nodes = [node.target, *node.body] if isinstance(node, ast.For) else node.body
    kept, rebound = live.between[node] | live.after[node] | frame.lent, {*frame.find(liveness.rebound, nodes)}
    changed = frame.find(liveness.changed, nodes)
    changed += (name for name in entry if aliasing.Carried(node, name) in emitter().pins and name not in changed)
    steady = [name for name in entry if name in kept and name not in changed]
    before = entry | dict.fromkeys((name for name in changed if name in entry), DISCARDED)
    initial = {name: entry.get(name, UNASSIGNED) for name in changed if name in kept}
    before |= {name: value for name, value in initial.items() if isinstance(value, Unusable)}
    awaited = _Awaited(initial, live.entering[node] | frame.lent)
    initial |= awaited.variables
    fresh = {name for name, value in initial.items() if isinstance(value, Unusable)} - awaited.variables.keys()
    initial |= dict.fromkeys([*fresh, RESULT], IRRELEVANT) | {STOPPING: FALSE, RETURNING: FALSE}
    forms = initial | {name: merging.loosened(value) for name, value in initial.items() if name not in FLAGS}
    recalled, counters = settling.recalled(frame, node), set(frame.find(liveness.counted, node.body))
    forms |= {name: aliasing.loosened(forms[name]) for name in rebound & forms.keys()}
    forms |= {name: aliasing.as_held(form, forms.get(name)) for name, form in recalled.items()}
    shared, first_pass = set[Any](), True
    inlined = emitter().inlined
    while True:
        emitter().inlined = inlined.copy()  # only the last pass is kept
        region = emitter().region(*[Type(INT64)] * counted, *(slot.type for slot in merging.slots([*forms.values()])))
        body = _Body(region, before, forms, [], [], fresh)
        with emitter().inside(region):
            taken = body.names_with(region.args[counted:])
        frame.names = taken | FLAGS | {name: before.get(name, UNASSIGNED) for name in fresh}
        frame.ends = NORMALLY
        awaited.forget_reads()
        with frame.in_loop(node), emitter().looping(region, pin):
            iteration(*region.args[:counted])
            needed = frame.needed(live.between[node])
        emitter().site = site
        aliasing.check_carried(node, before, frame.names, needed.intersection(steady))
        given = {name: frame.names[name] if name in needed else IRRELEVANT for name in forms}
        if not node.orelse:
            given[STOPPING] = FALSE
        settled = {name: _carried_form(name, forms[name], given[name], pin, is_counted=counted) for name in forms}
        settled = {
            name: settling.adjusted(form, initial[name], taken[name], given[name]) for name, form in settled.items()
        }
        if first_pass:
            settled |= {name: initial[name] for name in forms if frame.names[name] is taken[name] and name not in fresh}
        start = {name: taken[name] for name in (*steady, *given)}
        settled = ownership.told_apart(frame, settled, ([*names.values()] for names in (start, start | given)))
        sharing = _newly_shared(start, given, [given.get(name) for name in rebound])
        if _equal(settled, forms) and sharing <= shared:
            settled = forms | {name: merging.as_counter(forms[name]) for name in counters & forms.keys()}
            if _equal(settled, forms):
                break
        forms, shared, first_pass = settled, shared | sharing, False
    forms |= awaited.never_assigned(forms)
    recalled.update(
        {name: replace(form, memory=None) for name, form in forms.items() if isinstance(form, merging.Slot)}
    )
    with emitter().looping(region):
        body.final = merging.flatten([*forms.values()], [*given.values()])
    body.initial = merging.flatten([*forms.values()], [*initial.values()])
    body.forms = {name: DISCARDED if form is IRRELEVANT else form for name, form in forms.items()}
    return body


def _carried_form(name: str, form: Any, value: Any, pin: Unrolled | None, *, is_counted: bool) -> Any:
    is_new = form is IRRELEVANT or (isinstance(form, Unassigned) and form.reads is not None)
    if isinstance(form, Unusable) and not is_new:
        return form
    if isinstance(value, Unusable):
        return value
    try:
        joined = merging.join(form, value, widening=name != RESULT, replacing=True)
    except Mismatch as mismatch:
        if name == RESULT:
            raise mismatched_returns(mismatch) from None
        if is_new:
            return Unusable(f"`{{}}` is {mismatch.first} from inside a run-time loop", "Define it outside the loop.")
        if pin and isinstance(form, list):  # it grows
            raise Restart([pin]) from None
        if isinstance(form, list) and isinstance(value, list):
            with suppress(Mismatch):
                return merging.loosened(merging.join(form, value))
        is_number = isinstance(form, merging.Slot) and not form.shape
        if is_counted and is_number and isinstance(value, Stored) and Peeled(emitter().site) not in emitter().pins:
            raise Restart([Peeled(emitter().site)]) from None
        message = f"`{name}` is {mismatch.first} before this loop, and {mismatch.second} after its body"
        raise Refusal(message, mismatch.hint) from None
    if is_new and name != RESULT:
        return merging.loosened(joined)
    return merging.transform(joined, lambda leaf: merging.loosened(leaf) if isinstance(leaf, merging.Slot) else leaf)


def _newly_shared(start: dict[str, Any], given: dict[str, Any], rebound: list[Any]) -> set[Any]:
    """The names that the body took to be apart but leaves on one array or list, as `previous = current` does."""
    lists = ownership.pairs(start | given) - ownership.pairs(start)
    return lists | (aliasing.pairs(start | given) - aliasing.pairs(start)) if aliasing.has_arrays(rebound) else lists


def _equal(a: dict[str, Any], b: dict[str, Any]) -> bool:
    return all(merging.leaves(a[name]) == merging.leaves(b[name]) for name in a)


def _perhaps(value: Any, ran: Num) -> Any:
    if isinstance(value, Unusable):
        return value
    if isinstance(value, Perhaps):
        return Perhaps(value.value, Num(ops.and_(ran.data, value.exists.data)))
    return Perhaps(value, Num(ran.data))


def _end_iteration(frame: Frame) -> None:
    """The paths that met `continue` join those that reached the end."""
    if End.CONTINUE in frame.ends:
        frame.ends = frame.ends - {End.CONTINUE} | NORMALLY
        frame.names[SKIPPING] = frame.names[STOPPING]


def finish(frame: Frame, node: Loop) -> None:
    """Run the `else` clause on the paths that did not stop, and let those that met `break` go on."""
    after = frame.definition.liveness.after[node]

    def resume() -> None:
        if End.BREAK in frame.ends:
            frame.ends = frame.ends - {End.BREAK} | NORMALLY
        frame.names[SKIPPING] = frame.names[STOPPING] = frame.names[RETURNING]

    if not node.orelse or not frame.ends & _STOPS:
        resume()
        if End.NORMALLY in frame.ends:
            frame.context.run(frame, node.orelse)
        return
    ends, stopping = frame.ends, frame.names[STOPPING]

    def stopped() -> None:
        frame.ends = ends & _STOPS
        resume()

    def exhausted() -> None:
        frame.ends = NORMALLY
        frame.names.update(FLAGS)
        frame.context.run(frame, node.orelse)

    if End.NORMALLY in ends:
        branch(frame, stopping, stopped, exhausted, after)
    else:
        stopped()

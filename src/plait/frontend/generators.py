"""A `for` statement over a generator. The generator is inlined, and the loop's body is translated at each `yield`.

Each of the two frames keeps the other's variables under hidden names while it runs. So its branches and loops carry
them, and a write to an array or an object that both can reach is seen by both.
"""

import ast
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from plait.frontend import aliasing, calls, liveness, loops
from plait.frontend.assignment import assign
from plait.frontend.branching import branch
from plait.frontend.diagnostics import Refusal
from plait.frontend.emitter import emitter
from plait.frontend.frame import FLAGS, NORMALLY, RESULT, RETURNING, SKIPPING, STOPPING, Consumer, End, Frame
from plait.frontend.merging import IRRELEVANT
from plait.frontend.values import FALSE, UNASSIGNED, Suspended


def over_generator(frame: Frame, node: ast.For, generator: Suspended) -> None:
    if not generator.unused or generator.unused.pop() != emitter().depth:
        raise Refusal("this generator may already have been used", "Call its function where it is looped over.")
    loops.prepare_variables(frame, node)
    live, nodes = frame.definition.liveness, [node.target, *node.body]
    changed, outside = frame.find(liveness.changed, nodes), f"<caller {id(node)}> "
    kept = live.between[node] | live.after[node] | frame.lent
    state = {name: frame.names.get(name, UNASSIGNED) for name in sorted(kept) if name in frame.names or name in changed}
    state |= {STOPPING: FALSE, RETURNING: FALSE, RESULT: IRRELEVANT}
    entry, ends = frame.names, set[End]()

    def resume(inner: Frame, statement: ast.stmt, item: Any) -> None:
        own = {name: value for name, value in inner.names.items() if not name.startswith(outside)}
        lent = {
            f"<generator {id(statement)}> {name}": name for name, value in own.items() if aliasing.has_arrays(value)
        }
        frame.names = entry | {name: inner.names[outside + name] for name in state} | FLAGS
        frame.names |= {hidden: own[name] for hidden, name in lent.items()}
        frame.ends, held = NORMALLY, frame.lent
        frame.lent = held.union(lent)
        with (
            frame.in_loop(node, parallel=inner.exits[End.RETURN] is None),
            calls.suspended(frame.context, generator.function),
        ):
            assign(frame, node.target, item)
            frame.context.run(frame, node.body)
            needed = frame.needed(live.between[node])
        frame.lent = held
        ends.update(frame.ends)
        inner.names |= {outside + name: frame.names[name] if name in needed else IRRELEVANT for name in state}
        inner.names |= {name: frame.names[hidden] for hidden, name in lent.items()}
        inner.at(statement)
        if not frame.ends:
            inner.ends = frozenset()
        elif frame.ends & {End.BREAK, End.RETURN}:
            branch(
                inner, frame.names[STOPPING], partial(_close, inner), tuple, inner.definition.liveness.after[statement]
            )

    def hidden(names: Callable[..., Iterable[str]]) -> list[str]:
        return [outside + name for name in (*frame.find(names, nodes), STOPPING, RETURNING, RESULT) if name in state]

    consumer = Consumer({outside + name: value for name, value in state.items()}, hidden, resume)
    site = frame.here
    calls.inline(
        frame.context, generator.function, generator.definition, generator.outer, generator.members, frame, consumer
    )
    frame.resume(site)
    final = {name: consumer.variables[outside + name] for name in state}
    frame.names = entry | {name: value for name, value in final.items() if value is not IRRELEVANT}
    frame.names |= dict.fromkeys((name for name in changed if name not in state), UNASSIGNED)
    frame.names |= {flag: final[flag] if final[flag] is not IRRELEVANT else FALSE for flag in (STOPPING, RETURNING)}
    frame.names[SKIPPING], frame.ends = frame.names[STOPPING], frozenset(ends - {End.CONTINUE}) | NORMALLY
    loops.finish(frame, node)


def _close(generator: Frame) -> None:
    generator.names[RESULT] = None
    generator.leave(End.RETURN)

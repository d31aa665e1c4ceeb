"""One call of a Python function under translation: its variables, and the ways in which control may have left."""

import ast
import builtins
import enum
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from plait._lightclass import lightclass
from plait.frontend import aliasing, homes, liveness
from plait.frontend.definitions import Definition
from plait.frontend.diagnostics import DeadEnd, Refusal, Restart
from plait.frontend.emitter import emitter
from plait.frontend.guards import Step
from plait.frontend.inputs import Inputs
from plait.frontend.liveness import Names
from plait.frontend.values import FALSE, TRUE, UNASSIGNED, Closed, Host, Num, Perhaps, Share, Unassigned, Unusable
from plait.ir import Site


class End(enum.Enum):
    """How a stretch of statements can finish."""

    NORMALLY = enum.auto()
    CONTINUE = enum.auto()
    BREAK = enum.auto()
    RETURN = enum.auto()


NORMALLY = frozenset({End.NORMALLY})

# Regions have one exit, so leaving early sets these hidden variables, and what follows is guarded by them.
SKIPPING = "<skipping>"
"""The rest of the iteration, or of the function, is skipped."""
STOPPING = "<stopping>"
"""The innermost loop ends."""
RETURNING = "<returning>"
RESULT = "<result>"
ARGUMENT = "<argument {}>"
"""A local array of the caller's. It is one more name for that array, and so has the writes that the caller must see."""
FLAGS = {SKIPPING: FALSE, STOPPING: FALSE, RETURNING: FALSE}


@dataclass(eq=False, repr=False)  # in a light class, mypy would take `kernel` for a method
class Context:
    """What the frames of one translation share."""

    inputs: Inputs
    run: Callable[["Frame", Sequence[ast.stmt]], None]
    """Translates a block. Statements hold expressions, and a call holds statements: this ties the knot."""
    kernel: types.FunctionType
    calls: list[Any] = field(default_factory=list)


@lightclass(frozen=False, eq=False)
class Consumer:
    """The loop that a generator runs for; see `generators`."""

    variables: dict[str, Any]
    """The loop's, under hidden names: as they are when the generator starts, and then when it has ended."""
    hidden: Callable[[Callable[..., Iterable[str]]], list[str]]
    """The hidden names of the variables that a function of `liveness` finds in the loop."""
    resume: Callable[["Frame", ast.stmt, Any], None]


@lightclass(frozen=False, eq=False)
class Frame:
    context: Context
    definition: Definition
    outer: "Frame | Host"
    """The enclosing scope: a frame of the kernel, or the Python function with its closure and globals."""
    caller: Site | None
    locals: Names
    names: dict[str, Any]
    borrowed: set[str] = field(default_factory=set)
    """The parameters that still hold what the caller passed."""
    lent: Names = frozenset()
    """The hidden names of each `ARGUMENT`, and of what an open loop goes through. They are always live."""
    ends: frozenset[End] = NORMALLY
    exits: dict[End, Names | None] = field(default_factory=lambda: {End.RETURN: frozenset({RESULT})})
    """What is live where each early exit leads, or None if that would leave a parallel loop."""

    raised: tuple[type[Exception], Any] | None = None
    """The class and the message of the last `raise`."""
    dead_end: DeadEnd | None = None
    """The last one that a path has met."""
    arguments: Sequence[Any] = ()
    """As they were passed, whatever the parameters hold now."""
    consumer: Consumer | None = None
    shares: Names = frozenset()
    """For a comprehension: the variables of the frame around it that hold objects, which it hands back."""

    def find(self, names: Callable[..., Iterable[str]], nodes: Sequence[ast.AST]) -> list[str]:
        """Apply a function of `liveness` to some of its code, with what runs at the `yield`s in that."""
        return [*names(nodes), *(self.consumer.hidden(names) if self.consumer and liveness.yields(nodes) else ())]

    def at(self, node: ast.AST) -> Site:
        """Attribute the operations and errors that follow to this node."""
        site = emitter().site = self.definition.source.site(node, self.definition.name, self.caller)
        return site

    @property
    def here(self) -> Site | None:
        return emitter().site

    def resume(self, site: Site | None) -> None:
        emitter().site = site

    def leave(self, end: End) -> None:
        self.ends = frozenset({end})
        self.names[SKIPPING] = TRUE
        self.names[STOPPING] = FALSE if end is End.CONTINUE else TRUE
        self.names[RETURNING] = TRUE if end is End.RETURN else FALSE

    def needed(self, live: Names) -> Names:
        """The variables that may yet be read, given those that are live if control goes on normally."""
        return self.lent.union(FLAGS, *(live if end is End.NORMALLY else self.exits[end] or () for end in self.ends))

    @contextmanager
    def in_loop(self, loop: ast.For | ast.While, *, parallel: bool = False) -> Iterator[None]:
        outer, live = self.exits, self.definition.liveness
        self.exits = {
            End.CONTINUE: live.between[loop],
            End.BREAK: None if parallel else live.after[loop],
            End.RETURN: None if parallel else outer[End.RETURN],
        }
        try:
            yield
        finally:
            self.exits = outer

    def spelling(self, node: ast.expr) -> Hashable:
        """Equal for two expressions of this call that have the same text, while their variables stay the same."""
        text, names = liveness.spelled(node)
        values = (self.names.get(name) for name in names)
        return self, text, *(_identity(value) if isinstance(value, Num) else None for value in values)

    @contextmanager
    def holding(self, name: str, value: Any) -> Iterator[None]:
        """Keep a value under a hidden name, so that it sees the writes to its arrays."""
        lent, self.names[name] = self.lent, value
        self.lent = lent | {name}
        yield
        self.lent = lent
        del self.names[name]

    def publish(self, old: Num, new: Num, *, apart_from: str = "") -> Num:
        """Overwrite a local array under all its names. Gives `new`, as the same array."""
        outer = self.outer
        while isinstance(outer, Frame):
            if aliasing.is_held(old, outer.names):
                homes.move(old.place)
                message = "a nested function or a comprehension cannot write to a vector of the function around it"
                raise Refusal(message, "Return the new vector, or define the function outside the kernel.")
            outer = outer.outer
        return aliasing.publish(self.names, old, new, apart_from=apart_from)

    def lookup(self, name: str) -> Any:
        if name in self.locals:
            return _usable(name, self.names.get(name, UNASSIGNED))
        if isinstance(self.outer, Frame):
            return self.outer.lookup(name)
        return _nonlocal(self.context.inputs, self.outer, name)


@lightclass(eq=False)
class Closure(Closed):
    """A `def` or lambda inside a kernel."""

    definition: Definition
    frame: Frame
    defaults: dict[str, Any]

    @property
    def __name__(self) -> str:
        return self.definition.name


def _identity(value: Num) -> Hashable:
    """An array stays the same when it is written."""
    return value.place.root if value.is_array else value


def _usable(name: str, value: Any) -> Any:
    match value:
        case Unassigned(reads=list() as reads):
            reads.append(Refusal(value.message.replace("{}", name), value.hint, emitter().site))
            raise DeadEnd(UnboundLocalError, emitter().site)  # until the loop is translated again
        case Unusable():
            if value.depends:
                raise Restart(value.depends)
            raise Refusal(value.message.replace("{}", name), value.hint)
        case Perhaps():
            where = " in this iteration of the parallel loop" if emitter().parallel_loops else ""
            message = f"`{name}` has no value, because nothing that assigns it has run{where}"
            emitter().check(value.exists.data, lambda: UnboundLocalError(message))
            return value.value
        case Share():
            homes.move(start.place if isinstance(start := value.reduction.start, Num) and start.is_array else None)
            raise Refusal(
                f"cannot read `{name}` inside the parallel loop that reduces it",
                f"Only update it there, as in `{name} += ...` or `{name} = max({name}, ...)`, and read it after the "
                "loop. For a running value, loop over range(...).",
            )
    return value


def _nonlocal(inputs: Inputs, owner: Host, name: str) -> Any:
    function, path = owner.object, owner.path
    if name in function.__code__.co_freevars:
        position = function.__code__.co_freevars.index(name)
        try:
            value = function.__closure__[position].cell_contents
        except ValueError:
            raise Refusal(f"`{name}` has no value yet", "Assign it before the kernel is called.") from None
        return inputs.read(value, path.attribute("__closure__").item(position).attribute("cell_contents"), name)
    path = path.attribute("__globals__")
    if name in function.__globals__:
        return inputs.read(function.__globals__[name], path.item(name), name)
    if not hasattr(builtins, name):
        raise Refusal(f"name `{name}` is not defined", "Define or import it before the kernel is called.")
    inputs.guard(path, Step.LACKS, name)
    return getattr(builtins, name)

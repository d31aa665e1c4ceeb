"""Lowered IR to an LLVM module: control flow, tasks, and the call block.

The serial part is `i32 kernel(call)`, and each launch is `i32 task(environment, call, task)`. Nothing unwinds: a
failed check records itself in the call block, and every function on the way returns 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from plait.backend.cpu import arithmetic, memory, polling
from plait.backend.cpu.calls import ENTRY, WORD, Frame, places
from plait.backend.cpu.masks import mask_bits
from plait.backend.cpu.targets import Target
from plait.backend.cpu.writer import Module, Writer
from plait.ir import Function, Op, Region, Value, types_of
from plait.storage.fieldtype import Word

LOWERINGS = arithmetic.LOWERINGS | memory.LOWERINGS

_WEIGHTS = {
    None: "",
    True: ', !prof !{!"branch_weights", i32 64, i32 1}',
    False: ', !prof !{!"branch_weights", i32 1, i32 64}',
}
_SURE = ', !prof !{!"branch_weights", i32 1000000, i32 1}'


@dataclass(frozen=True)
class Emitted:
    text: str
    sites: Sequence[Op]
    """The checks and prints, by the numbers that the code reports."""


def emit(function: Function, target: Target) -> Emitted:
    module = Module(target, function.fastmath, mask_bits(function.body, target))
    frame, sites, body = Frame(function), list[Op](), function.body
    emitter = _Emitter(module, frame, sites, task="0")
    for position, arg in enumerate(body.args, frame.arguments):
        memory.load(emitter.w, arg, emitter.at("%call", position * WORD))
    emitter.run(body)
    for position, result in enumerate(body.results, frame.results):
        memory.store(emitter.w, result, emitter.at("%call", position * WORD))
    emitter.w.do("ret i32 0")
    bits = target.machine.register_bits
    attributes = f'attributes #0 = {{ nounwind "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" }}'
    parts = [emitter.w.finish(f"i32 @{ENTRY}(ptr %call)"), *module.definitions.values(), attributes]
    return Emitted("\n\n".join(parts) + "\n", sites)


class _Emitter:
    def __init__(self, module: Module, frame: Frame, sites: list[Op], task: str, *, polls: bool = True) -> None:
        self.w = Writer(module)
        self.polls = polls
        self.w.do("%fuel = alloca i64")
        self.w.do(f"store i64 {polling.FIRST_FUEL}, ptr %fuel")
        self.frame, self.sites, self.task = frame, sites, task
        self.scratches: list[str] = []
        """What a failure must release on its way out."""

    def at(self, pointer: str, byte: int) -> str:
        return self.w.let(f"getelementptr i8, ptr {pointer}, i64 {byte}")

    def run(self, region: Region) -> None:
        w = self.w
        for op in region.ops:
            match op.name:
                case "const":
                    pass
                case "assume":
                    w.set(op.results[0], w.get(op.operands[0]))
                case "word" | "extent" | "origin":
                    position = op.attrs["position"] if op.name == "word" else Word[op.name.upper()].of(op.attrs["axis"])
                    position += self.frame.fields[op.attrs["field"].position]
                    memory.load(w, op.results[0], self.at("%call", position * WORD))
                case "share":
                    arguments = [w.typed(op.operands[0]), ("i64", str(op.attrs["most"]))]
                    w.set(op.results[0], w.call("plait_share", "i64", arguments))
                case "if":
                    self.branch(op)
                case "for" | "while":
                    self.loop(op)
                case "check":
                    self.check(op)
                case "print":
                    w.call("plait_print", "void", [("ptr", "%call"), *self.record(op, op.operands)[:2]])
                case "launch":
                    self.launch(op)
                case "call":
                    self.call(op)
                case "scratch":
                    self.scratch(op)
                case name:
                    LOWERINGS[name](w, op)

    def leave(self, values: Sequence[Value], targets: Sequence[Value]) -> list[str]:
        """The inputs that this block gives to the phis of `targets`."""
        w = self.w
        return [f"[{w.get(value, w.held_element(to))}, %{w.block}]" for value, to in zip(values, targets, strict=True)]

    def merge(self, targets: Sequence[Value], *inputs: Sequence[str]) -> None:
        for target, *sources in zip(targets, *inputs, strict=True):
            self.w.names[target] = self.w.let(f"phi {self.w.held_type(target)} {', '.join(sources)}")

    def branch(self, op: Op) -> None:
        w = self.w
        labels, end = [w.fresh("then"), w.fresh("else")], w.fresh("end")
        w.do(f"br i1 {w.get(op.operands[0])}, label %{labels[0]}, label %{labels[1]}{_WEIGHTS[op.attrs.get('likely')]}")
        inputs = []
        for label, region in zip(labels, op.regions, strict=True):
            w.start(label)
            self.run(region)
            inputs.append(self.leave(region.results, op.results))
            w.do(f"br label %{end}")
        w.start(end)
        self.merge(op.results, *inputs)

    def loop(self, op: Op) -> None:
        """Rotated: one test before the loop, and one at the end of its body."""
        w, (body,), first = self.w, op.regions, len(op.operands) - len(op.results)
        head, end, is_counted = w.fresh("loop"), w.fresh("end"), op.name == "for"
        cost = polling.cost_of_iteration(op) if self.polls and not polling.is_short(op) else 0
        state = body.args[is_counted:]
        start, stop = w.get(op.operands[0]), w.get(op.operands[first - 1])
        if cost and is_counted and polling.is_one_stretch(op):
            trips = w.call("llvm.smax.i64", "i64", [("i64", w.let(f"sub i64 {stop}, {start}")), ("i64", "0")])
            self.burn(w.let(f"mul i64 {trips}, {cost}"))
            cost = 0
        entering, skipping = self.leave(op.operands[first:], state), self.leave(op.operands[first:], op.results)
        w.do(f"br i1 {w.let(f'icmp slt i64 {start}, {stop}') if is_counted else start}, label %{head}, label %{end}")
        close = self.open_loop(head, body.args, [f"[{start}, %{w.block}]"] * is_counted + entering)
        if is_counted:
            counter = self.stretch(body, stop, cost) if cost else self.iteration(body)
            again = w.let(f"icmp ne i64 {counter}, {stop}")
        else:
            if cost:
                self.burn(str(cost))
            self.run(body)
            again = w.get(body.results[0])
        following = body.results[len(body.results) - len(state) :]
        repeating, leaving = self.leave(following, state), self.leave(following, op.results)
        close([f"[{counter}, %{w.block}]", *repeating] if is_counted else repeating)
        w.do(f"br i1 {again}, label %{head}, label %{end}{_WEIGHTS[False if is_counted and cost else None]}")
        w.start(end)
        self.merge(op.results, skipping, leaving)

    def open_loop(self, head: str, args: Sequence[Value], entering: Sequence[str]) -> Callable[[Sequence[str]], None]:
        """Start a loop's first block. The result writes its phis, given their inputs from the end of the loop."""
        w = self.w
        w.start(head)
        place, names = len(w.lines), [w.fresh() for _ in args]
        w.names.update(zip(args, names, strict=True))

        def close(repeating: Sequence[str]) -> None:
            w.lines[place:place] = (
                f"  {name} = phi {w.held_type(arg)} {before}, {after}"
                for name, arg, before, after in zip(names, args, entering, repeating, strict=True)
            )

        return close

    def iteration(self, body: Region) -> str:
        """One run of a counted loop's body. Gives the next count."""
        self.run(body)
        return self.w.let(f"add nsw i64 {self.w.names[body.args[0]]}, 1")

    def stretch(self, body: Region, stop: str, cost: int) -> str:
        """As many runs as one filling of fuel pays for."""
        w = self.w
        start, head, end = w.names[body.args[0]], w.fresh("stretch"), w.fresh("end")
        bounds = [("i64", w.let(f"sub i64 {stop}, {start}")), ("i64", str(polling.FUEL // cost))]
        count = w.call("llvm.umin.i64", "i64", bounds)
        limit = w.let(f"add i64 {start}, {count}")
        self.burn(w.let(f"mul i64 {count}, {cost}"))
        entering = [f"[{w.names[arg]}, %{w.block}]" for arg in body.args]
        w.do(f"br label %{head}")
        close = self.open_loop(head, body.args, entering)
        counter = self.iteration(body)
        repeating = self.leave(body.results, body.args[1:])
        close([f"[{counter}, %{w.block}]", *repeating])
        w.do(f"br i1 {w.let(f'icmp ne i64 {counter}, {limit}')}, label %{head}, label %{end}")
        w.start(end)
        return limit

    def burn(self, amount: str) -> None:
        """Use up fuel, and when none is left, ask whether to stop."""
        w = self.w
        left = w.let(f"sub i64 {w.let('load i64, ptr %fuel')}, {amount}")
        w.do(f"store i64 {left}, ptr %fuel")
        fine = self.unless(w.let(f"icmp sge i64 {left}, 0"))
        w.do(f"store i64 {polling.FUEL}, ptr %fuel")
        self.give_up(self.unless(w.let(f"icmp eq i32 {w.call('plait_poll', 'i32', [('ptr', '%call')])}, 0")))
        w.do(f"br label %{fine}")
        w.start(fine)

    def pack(self, values: Sequence[Value]) -> str:
        """Store values side by side on the stack."""
        starts = places(types_of(values))
        room = self.w.outgoing(starts[-1])
        for value, start in zip(values, starts, strict=False):
            memory.store(self.w, value, self.at(room, start))
        return room

    def record(self, op: Op, values: Sequence[Value]) -> list[tuple[str, str]]:
        """The site's number, its values and their size."""
        self.sites.append(op)
        return [
            ("i64", str(len(self.sites) - 1)),
            ("ptr", self.pack(values)),
            ("i64", str(places(types_of(values))[-1])),
        ]

    def unless(self, condition: str) -> str:
        """Open the block that runs if a condition fails, and give the label at which to go on otherwise."""
        w = self.w
        fine, failed = w.fresh("fine"), w.fresh("failed")
        w.do(f"br i1 {condition}, label %{fine}, label %{failed}{_SURE}")
        w.start(failed)
        return fine

    def give_up(self, fine: str) -> None:
        for address in self.scratches:
            self.w.call("plait_release", "void", [("i64", address)])
        self.w.do("ret i32 1")
        self.w.start(fine)

    def check(self, op: Op) -> None:
        fine = self.unless(self.w.get(op.operands[0]))
        self.w.call("plait_fail", "void", [("ptr", "%call"), ("i64", self.task), *self.record(op, op.operands[1:])])
        self.give_up(fine)

    def launch(self, op: Op) -> None:
        w, (body,) = self.w, op.regions
        captured = _free_values(body)
        inner = _Emitter(w.module, self.frame, self.sites, task="%task")
        inner.w.names[body.args[0]] = "%task"
        for value, start in zip(captured, places(types_of(captured)), strict=False):
            memory.load(inner.w, value, inner.at("%environment", start))
        inner.run(body)
        if any(write.attrs.get("stream") for write in body.walk()):
            inner.w.call("llvm.x86.sse.sfence", "void", [])  # streaming stores are not ordered by the pool's atomics
        inner.w.do("ret i32 0")
        name = w.fresh("task")
        w.module.definitions[name] = inner.w.finish(f"internal i32 @{name}(ptr %environment, ptr %call, i64 %task)")
        arguments = [("ptr", f"@{name}"), ("ptr", self.pack(captured)), ("ptr", "%call"), w.typed(op.operands[0])]
        self.give_up(self.unless(w.let(f"icmp eq i32 {w.call('plait_launch', 'i32', arguments)}, 0")))

    def call(self, op: Op) -> None:
        w, routine = self.w, op.attrs["routine"]
        result = "i64" if op.results else "void"
        if routine.name not in w.module.definitions:
            inner = _Emitter(w.module, self.frame, self.sites, task="0", polls=False)
            inner.w.names.update((arg, inner.w.fresh()) for arg in routine.body.args)
            inner.run(routine.body)
            inner.w.do(f"ret {result} {' '.join(map(inner.w.get, routine.body.results))}")
            parameters = ", ".join(" ".join(inner.w.typed(arg)) for arg in routine.body.args)
            w.module.definitions[routine.name] = inner.w.finish(f"internal {result} @{routine.name}({parameters})")
        outcome = w.call(routine.name, result, [w.typed(operand) for operand in op.operands])
        w.names.update((value, outcome) for value in op.results)

    def scratch(self, op: Op) -> None:
        w, (body,) = self.w, op.regions
        address = w.names[body.args[0]] = w.call("plait_allocate", "i64", [w.typed(op.operands[0])])
        self.scratches.append(address)
        self.run(body)
        w.call("plait_release", "void", [("i64", self.scratches.pop())])
        for result, value in zip(op.results, body.results, strict=True):
            w.set(result, w.get(value))


def _free_values(region: Region) -> list[Value]:
    """What a region uses from outside, constants apart."""
    own, used = set(region.args), list(region.results)
    for op in region.walk():
        own.update(op.results, *(inner.args for inner in op.regions))
        used += op.operands
        used += (result for inner in op.regions for result in inner.results)
    return [value for value in dict.fromkeys(used) if value not in own and value.constant is None]

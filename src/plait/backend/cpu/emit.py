"""Lowered IR to an LLVM module: control flow, tasks, and the call block.

The serial part is `i32 kernel(call)`, and each launch is `i32 task(environment, call, task)`. A version is a
module of its own, whose `kernel` is like a task and leaves its results in the environment. Nothing unwinds: a failed
check records itself in the call block, and every function on the way returns 1.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from plait.backend.cpu import memory, polling
from plait.backend.cpu.calls import ENTRY, FIRST_SITE, SLOTS, WORD, Frame, places
from plait.backend.cpu.masks import mask_bits
from plait.backend.cpu.polling import Payment
from plait.backend.cpu.targets import Target
from plait.backend.llvm import arithmetic
from plait.backend.llvm.control import SURE, WEIGHTS, Control
from plait.backend.llvm.writer import Module, Writer
from plait.ir import FieldParam, Function, Op, Region, Value
from plait.ir.machine import Alloc, Call, Described, Heap, Invoke, Launch, Version, WordOf, Write
from plait.ir.operations import Bound, Check, For, Loop, Print, Share
from plait.storage.fieldtype import Word

LOWERINGS = arithmetic.LOWERINGS | memory.LOWERINGS

_TASK = "ptr %environment, ptr %call, i64 %task"
_SLOT = "{ptr, ptr}"


class Emitted(NamedTuple):
    text: str
    sites: Sequence[Op]
    """The checks and prints, by the numbers that the code reports."""
    versions: Sequence[Version]
    """By slot."""


class _Unit(NamedTuple):
    """What the functions of one module share."""

    module: Module
    frame: Frame
    sites: list[Op]
    versions: list[Version]


def emit(function: Function, target: Target) -> Emitted:
    module = Module(target, target.machine, function.fastmath, mask_bits(function.body, target))
    unit, body = _Unit(module, Frame(function), [], []), function.body
    if isinstance(function, Version):
        emitter, signature = _Emitter(unit, task="%task"), _TASK
        emitter.unpack(body.args, "%environment")
        emitter.run(body)
        emitter.pack(body.results, "%environment")
    else:
        emitter, signature = _Emitter(unit, task="0"), "ptr %call"
        if function.fastmath:
            emitter.w.call("plait_flush_subnormals", "void", [])
        for position, arg in enumerate(body.args, unit.frame.arguments):
            memory.load(emitter.w, arg, emitter.at("%call", position * WORD))
        emitter.run(body)
        for position, result in enumerate(body.results, unit.frame.results):
            memory.store(emitter.w, result, emitter.at("%call", position * WORD))
    emitter.w.do("ret i32 0")
    attributes = [  # for most functions, and for narrow launches
        f'attributes #{number} = {{ nounwind "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" }}'
        for number, bits in enumerate((target.machine.register_bits, min(target.machine.register_bits, 256)))
    ]
    slots = f"@{SLOTS} = global [{len(unit.versions) + 1} x {_SLOT}] zeroinitializer"
    parts = [emitter.w.finish(f"i32 @{ENTRY}({signature})"), *module.definitions.values()]
    parts += f"@{FIRST_SITE} = global i64 0", slots, *attributes
    return Emitted("\n\n".join(parts) + "\n", unit.sites, unit.versions)


class _Emitter(Control):
    def __init__(self, unit: _Unit, task: str, *, polls: bool = True) -> None:
        self.w = Writer(unit.module)
        self.polls = polls
        self.depth = 0
        """How many loops are open."""
        self.w.do("%fuel = alloca i64")
        self.w.do(f"store i64 {polling.FIRST_FUEL}, ptr %fuel")
        self.unit, self.task = unit, task
        self.scratches: list[str] = []
        """What a failure must release on its way out."""

    def at(self, pointer: str, byte: int) -> str:
        return self.w.let(f"getelementptr i8, ptr {pointer}, i64 {byte}")

    def write(self, op: Op) -> None:
        w = self.w
        if lowering := LOWERINGS.get(op.name):
            lowering(w, op)
            return
        match op:
            case WordOf(buffer=FieldParam() as field) | Bound(buffer=FieldParam() as field):
                position = op.position if isinstance(op, WordOf) else Word[op.name.upper()].of(op.axis)
                position += self.unit.frame.fields[field.position]
                memory.load(w, op.results[0], self.at("%call", position * WORD))
            case Described():  # all that was asked of it has been folded
                pass
            case WordOf():  # an allocation is held as its address
                w.names[op.results[0]] = w.names[op.buffer]
            case Share():
                arguments = [w.typed(op.work), ("i64", str(op.most))]
                w.set(op.results[0], w.call("plait_share", "i64", arguments))
            case Heap():
                outcome = w.call(
                    f"plait_heap_{op.name}",
                    "i64" if op.results else "void",
                    [("ptr", "%call"), w.typed(op.operands[0])],
                )
                w.names.update((result, outcome) for result in op.results)
            case Check():
                self.check(op)
            case Print():
                w.call("plait_print", "void", [("ptr", "%call"), *self.record(op, op.operands)[:2]])
            case Launch():
                self.launch(op)
            case Call():
                words = [w.let(f"ptrtoint ptr {self.pack([x])} to i64") if x.shape else w.get(x) for x in op.operands]
                self.call(op, words, [("ptr", "%call")])
            case Invoke():
                self.invoke(op)
            case Alloc():
                self.allocate(op)
            case _:
                raise NotImplementedError(op.name)

    def loop(self, op: Loop) -> None:
        """Rotated: one test before the loop, and one at the end of its body."""
        w, (body,), first = self.w, op.regions, len(op.operands) - len(op.results)
        before, head, end, is_counted = w.fresh("enter"), w.fresh("loop"), w.fresh("end"), isinstance(op, For)
        payment = polling.payment(op, is_nested=self.depth > 0) if self.polls else Payment.NONE
        cost, state = polling.cost_of_iteration(op), op.carried
        start, stop = w.get(op.operands[0]), w.get(op.operands[first - 1])
        values = [start] * is_counted + self.held(op.state, state)
        types, skipping = [w.held_type(arg) for arg in body.args], self.leave(op.state, op.results)
        w.do(f"br i1 {w.let(f'icmp slt i64 {start}, {stop}') if is_counted else start}, label %{before}, label %{end}")

        w.start(before)
        if payment is Payment.ON_CREDIT:
            self.burn(w.let(f"mul i64 {w.let(f'sub i64 {stop}, {start}')}, {cost}"))
        elif payment is Payment.BY_STRETCH:
            values, types = [*values, self.first_stretch(op, cost)], [*types, "i64"]
        elif payment is Payment.FROM_REGISTER:
            values, types = [*values, w.let("load i64, ptr %fuel")], [*types, "i64"]
        edges = [self.jump(head, values)]

        w.start(head)
        place, names = len(w.lines), [w.fresh() for _ in types]
        w.names.update(zip(body.args, names, strict=False))
        if payment is Payment.FROM_REGISTER:
            # With a second way out at its end, LLVM could not turn the loop to save a jump.
            left = w.let(f"sub i64 {names[-1]}, {cost}")
            fine = self.unless(w.let(f"icmp sge i64 {left}, 0"))
            edges.append(self.jump(head, [*self.poll(types[:-1], names[:-1]), str(polling.FUEL)]))
            w.start(fine)
        self.depth += 1
        early: list[list[str]] = []

        def leave(following: Sequence[Value]) -> None:
            if payment is Payment.FROM_REGISTER:
                w.do(f"store i64 {left}, ptr %fuel")
            early.append(self.jump(end, self.held(following, op.results)))

        results = self.run_with_exits(body, None if is_counted else leave)
        self.depth -= 1
        following = results[len(results) - len(state) :]
        values, leaving = self.held(following, state), self.held(following, op.results)
        if is_counted:
            values.insert(0, w.let(f"add nsw i64 {names[0]}, 1"))
            again = w.let(f"icmp ne i64 {values[0]}, {names[-1] if payment is Payment.BY_STRETCH else stop}")
        else:
            again = w.get(results[0])

        if payment is Payment.BY_STRETCH:
            edges.append(self.jump(head, [*values, names[-1]], again))
            leaving = self.jump(end, leaving, w.let(f"icmp eq i64 {values[0]}, {stop}"), SURE)
            values = self.poll(types[:-1], values)
            edges.append(self.jump(head, [*values, self.pay_ahead(values[0], stop, cost)]))
        elif payment is Payment.BY_ITERATION:
            leaving = self.jump(end, leaving, w.let(f"xor i1 {again}, true"), WEIGHTS[False])
            edges.append(self.jump(head, values, self.burn(str(cost)), SURE))
            edges.append(self.jump(head, self.poll(types, values)))
        elif payment is Payment.FROM_REGISTER:
            edges.append(self.jump(head, [*values, left], again))
            w.do(f"store i64 {left}, ptr %fuel")
            leaving = self.jump(end, leaving)
        else:
            edges.append(self.jump(head, values, again))
            leaving = self.jump(end, leaving)
        phis = zip(names, types, *edges, strict=True)
        w.lines[place:place] = (f"  {name} = phi {type} {', '.join(inputs)}" for name, type, *inputs in phis)
        w.start(end)
        self.merge(op.results, skipping, *early, leaving)
        if payment is Payment.AFTERWARDS and (counter := polling.counter_of(op)):
            distance = w.let(f"sub i64 {w.get(op.results[counter.slot])}, {w.get(counter.start)}")
            self.burn(w.let(f"mul i64 {distance}, {cost if counter.step > 0 else -cost}"))

    def first_stretch(self, loop: Loop, cost: int) -> str:
        """Pay for a counted loop, and give how far it may run. The fuel usually covers all of it."""
        w, (start, stop) = self.w, map(self.w.get, loop.operands[:2])
        count = w.let(f"sub i64 {stop}, {start}")
        if loop.most * cost >= 2**62:
            count = w.call("llvm.umin.i64", "i64", [("i64", count), ("i64", str(polling.FUEL + 1))])
        has_fuel, whole = self.burn(w.let(f"mul i64 {count}, {cost}")), f"[{stop}, %{w.block}]"
        fine = self.unless(has_fuel)
        self.poll([], [])
        (part,) = self.jump(fine, [self.pay_ahead(start, stop, cost)])
        w.start(fine)
        return w.let(f"phi i64 {whole}, {part}")

    def pay_ahead(self, start: str, stop: str, cost: int) -> str:
        """Burn at most one filling of fuel for a stretch of a counted loop, and give the stretch's limit."""
        w = self.w
        wanted = w.let(f"sub i64 {stop}, {start}")
        count = w.call("llvm.umin.i64", "i64", [("i64", wanted), ("i64", str(polling.FUEL // cost))])
        self.burn(w.let(f"mul i64 {count}, {cost}"))
        return w.let(f"add i64 {start}, {count}")

    def poll(self, types: Sequence[str], values: Sequence[str]) -> list[str]:
        """Refuel, or give up if the call must stop. Gives copies of a loop's state that have waited in memory.

        Left to save that state around the call itself, LLVM would spill it in every iteration.
        """
        w, (*starts, size) = self.w, accumulate(map(_bytes_of, types), initial=0)
        places = [self.at(w.outgoing(size), start) for start in starts]
        for type, value, place in zip(types, values, places, strict=True):
            w.do(f"store volatile {type} {value}, ptr {place}, align 1")
        w.do(f"store i64 {polling.FUEL}, ptr %fuel")
        self.give_up(self.unless(w.let(f"icmp eq i32 {w.call('plait_poll', 'i32', [('ptr', '%call')])}, 0")))
        return [w.let(f"load volatile {type}, ptr {place}, align 1") for type, place in zip(types, places, strict=True)]

    def pack(self, values: Sequence[Value], room: str | None = None) -> str:
        """Store values side by side, by default on the stack."""
        starts = places(values)
        room = room or self.w.outgoing(starts[-1])
        for value, start in zip(values, starts, strict=False):
            memory.store(self.w, value, self.at(room, start))
        return room

    def unpack(self, values: Sequence[Value], room: str) -> None:
        for value, start in zip(values, places(values), strict=False):
            memory.load(self.w, value, self.at(room, start))

    def record(self, op: Op, values: Sequence[Value]) -> list[tuple[str, str]]:
        """The site's number, its values and their size."""
        self.unit.sites.append(op)
        return [
            ("i64", self.w.let(f"add i64 {self.w.let(f'load i64, ptr @{FIRST_SITE}')}, {len(self.unit.sites) - 1}")),
            ("ptr", self.pack(values)),
            ("i64", str(places(values)[-1])),
        ]

    def give_up(self, fine: str) -> None:
        for address in self.scratches:
            self.w.call("plait_release", "void", [("i64", address)])
        self.w.do("ret i32 1")
        self.w.start(fine)

    def check(self, op: Check) -> None:
        fine = self.unless(self.w.get(op.condition))
        self.w.call("plait_fail", "void", [("ptr", "%call"), ("i64", self.task), *self.record(op, op.values)])
        self.give_up(fine)

    def launch(self, op: Launch) -> None:
        w, (body,) = self.w, op.regions
        captured = body.free_values()
        inner = _Emitter(self.unit, task="%task")
        inner.w.names[body.args[0]] = "%task"
        inner.unpack(captured, "%environment")
        inner.run(body)
        if w.module.target.is_x86 and (body.find(Invoke) or any(write.stream for write in body.find(Write))):
            inner.w.call("llvm.x86.sse.sfence", "void", [])  # streaming stores are not ordered by the pool's atomics
        inner.w.do("ret i32 0")
        name = w.fresh("task")
        w.module.definitions[name] = inner.w.finish(f"internal i32 @{name}({_TASK})", int(op.is_narrow))
        arguments = [("ptr", f"@{name}"), ("ptr", self.pack(captured)), ("ptr", "%call"), w.typed(op.tasks)]
        self.give_up(self.unless(w.let(f"icmp eq i32 {w.call('plait_launch', 'i32', arguments)}, 0")))

    def invoke(self, op: Invoke) -> None:
        w = self.w
        slot = w.let(f"getelementptr {_SLOT}, ptr @{SLOTS}, i64 {len(self.unit.versions)}")
        self.unit.versions.append(op.version)
        room = w.outgoing(places(op.results)[-1])
        arguments = [("ptr", slot), ("ptr", self.pack(op.operands)), ("ptr", "%call"), ("i64", self.task)]
        self.give_up(self.unless(w.let(f"icmp eq i32 {w.call('plait_invoke', 'i32', arguments)}, 0")))
        self.unpack(op.results, room)

    def for_routine(self, name: str, body: Region) -> Control:
        return _Emitter(self.unit, task="0", polls=False)

    def allocate(self, op: Alloc) -> None:
        w, (body,) = self.w, op.regions
        address = w.names[body.args[0]] = w.call("plait_allocate", "i64", [w.typed(op.size)])
        self.scratches.append(address)
        self.run(body)
        w.call("plait_release", "void", [("i64", self.scratches.pop())])
        for result, value in zip(op.results, body.results, strict=True):
            w.set(result, w.get(value))


def _bytes_of(type: str) -> int:
    """Room enough for a value of an LLVM type."""
    return 8 * int(type[1:].partition(" x ")[0]) if type.startswith("<") else 8

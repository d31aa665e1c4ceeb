"""Lowered grids to an LLVM module for NVPTX: entries, loops, and the ways out of a kernel.

A kernel has one parameter, the words of the host's request. A thread that fails a check logs that and exits. Barriers
and shuffles do not wait for it, and the rest of its block exits at the next barrier, before its garbage can part them.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from string import Template

from plait._lightclass import lightclass
from plait.backend.cpu.calls import WORD, places
from plait.backend.cuda import log, memory
from plait.backend.cuda.memory import GLOBAL
from plait.backend.cuda.targets import PARAMETER_BYTES
from plait.backend.llvm import arithmetic
from plait.backend.llvm.control import Control
from plait.backend.llvm.generator import Processor
from plait.backend.llvm.writer import Module, Writer, stored_type
from plait.errors import CompileError
from plait.ir import Op, Region, Value, types_of
from plait.ir.machine import Barrier, Call, Described, Poll, Product, Rank, Reserve, WordOf
from plait.ir.operations import Check, For, Loop, Print
from plait.passes.gpu.outline import HEADER, Kernel
from plait.passes.gpu.pipeline import THREAD
from plait.passes.gpu.threads import BLOCK

LOWERINGS = arithmetic.LOWERINGS | memory.LOWERINGS

_FUEL = 2**14
"""The iterations between two looks at the host's memory, each of which takes a microsecond."""
_SHARED_BYTES = 48 * 1024


@lightclass
class Emitted:
    text: str
    sites: Sequence[Op]
    """The checks and prints, by the numbers that the code logs."""


def entry_name(number: int) -> str:
    return f"grid{number}"


def emit(kernels: Sequence[Kernel], target: Processor, *, fastmath: bool) -> Emitted:
    module, sites = Module(target, THREAD, fastmath, defaultdict(lambda: 1)), list[Op]()
    names = [entry_name(number) for number in range(len(kernels))]
    entries = [_Emitter(module, sites, name, kernel).entry() for name, kernel in zip(names, kernels, strict=True)]
    if sites:
        numbers = {"head": log.HEAD, **{flag.name.lower(): flag.value for flag in log.Flag}}
        text = Path(__file__).with_name("device.ll").read_text("utf-8")
        module.definitions["plait_record"] = Template(text).substitute(numbers)
    notes = [f'!{number} = !{{ptr @{name}, !"maxntidx", i32 {BLOCK}}}' for number, name in enumerate(names)]
    notes.append(f"!nvvm.annotations = !{{{', '.join(f'!{number}' for number in range(len(names)))}}}")
    parts = [*entries, *module.definitions.values(), "attributes #0 = { convergent nounwind }", "\n".join(notes)]
    return Emitted("\n\n".join(parts) + "\n", sites)


class _Emitter(Control):
    def __init__(self, module: Module, sites: list[Op], name: str, kernel: Kernel) -> None:
        self.w, self.sites, self.name, self.kernel = Writer(module), sites, name, kernel
        self.may_exit = any(isinstance(op, (Check, Poll)) for op in kernel.body.walk())
        self.rank = "0"
        self.frame = ["  %fuel = alloca i64", f"  store i64 {_FUEL}, ptr %fuel"]
        self.rooms, self.shared_bytes = count(), 0

    def entry(self) -> str:
        w, kernel = self.w, self.kernel
        *positions, words = (len(HEADER) + start // WORD for start in places(types_of(kernel.parameters)))
        for arg, register in zip(kernel.body.args, ("ctaid", "tid"), strict=True):
            w.set(arg, w.let(f"zext i32 {w.call(f'llvm.nvvm.read.ptx.sreg.{register}.x', 'i32', [])} to i64"))
        for position, value in zip(positions, kernel.parameters, strict=True):
            w.receive(value, self.parameter(position, stored_type(value)))
        self.run(kernel.body)
        w.do("ret void")
        if words * WORD > PARAMETER_BYTES or self.shared_bytes > _SHARED_BYTES:
            advice = "Keep large vectors in fields, and read them inside the loop."
            raise CompileError(f"a loop of this kernel takes or gives more values than a GPU can pass\n  {advice}")
        w.lines[:0] = self.frame
        return w.finish(f"ptx_kernel void @{self.name}(ptr byval([{words} x i64]) align 8 %request)")

    def parameter(self, position: int, type: str) -> str:
        w = self.w
        return w.let(f"load {type}, ptr {w.let(f'getelementptr i64, ptr %request, i64 {position}')}, align 8")

    def address(self, name: str) -> str:
        return self.w.let(f"inttoptr i64 {self.parameter(HEADER.index(name), 'i64')} to {GLOBAL}")

    def run(self, region: Region) -> None:
        rank = self.rank
        super().run(region)
        self.rank = rank

    def write(self, op: Op) -> None:
        w = self.w
        match op:
            case WordOf():  # what is reserved is held as its address
                w.names[op.results[0]] = w.names[op.buffer]
            case Described():  # all that was asked of it has been folded
                pass
            case Call():
                self.call(op, [*map(w.get, op.operands)])
            case Reserve():
                w.names[op.results[0]] = self.reserve(op.space, op.size)
            case Rank():
                self.rank = w.get(op.number)
            case Print():
                self.record(op, op.operands)
            case Check():
                fine = self.unless(w.get(op.condition))
                self.record(op, op.values)
                self.exit(fine)
            case Product():
                first, second = (w.let(f"zext i32 {w.get(operand)} to i64") for operand in op.operands)
                w.set(op.results[0], w.let(f"mul i64 {first}, {second}"))
            case Barrier():
                self.barrier()
            case Poll():
                self.poll(op.iterations)
            case _:
                LOWERINGS[op.name](w, op)

    def loop(self, op: Loop) -> None:
        """Rotated: one test before the loop, and one at the end of its body."""
        w, (body,), is_counted = self.w, op.regions, isinstance(op, For)
        head, end, (start, *_) = w.fresh("loop"), w.fresh("end"), map(w.get, op.operands)
        stop, state = w.get(op.operands[is_counted]), [w.get(value) for value in op.state]
        entering = self.jump(
            head, [start] * is_counted + state, w.let(f"icmp slt i64 {start}, {stop}") if is_counted else start
        )
        skipping = self.jump(end, state)
        w.start(head)
        place, names = len(w.lines), [w.fresh() for _ in body.args]
        w.names.update(zip(body.args, names, strict=True))
        self.run(body)
        values = [w.get(result) for result in body.results]
        if is_counted:
            values.insert(0, w.let(f"add nsw i64 {names[0]}, 1"))
        again = w.let(f"icmp ne i64 {values[0]}, {stop}") if is_counted else values.pop(0)
        phis = zip(body.args, names, entering, self.jump(head, values, again), strict=True)
        w.lines[place:place] = (f"  {name} = phi {w.held_type(arg)} {a}, {b}" for arg, name, a, b in phis)
        leaving = self.jump(end, values[is_counted:])
        w.start(end)
        self.merge(op.results, skipping, leaving)

    def for_routine(self, name: str, body: Region) -> Control:
        return _Emitter(self.w.module, self.sites, name, Kernel(body, ()))

    def reserve(self, space: str, size: int) -> str:
        name = f"{self.name}_{space}{next(self.rooms)}"
        if space == "local":
            self.frame.append(f"  %{name} = alloca [{size} x i8], align 8")
            return f"%{name}"
        self.shared_bytes += -(-size // WORD) * WORD
        self.w.module.definitions[name] = f"@{name} = internal addrspace(3) global [{size} x i8] undef, align 8"
        return f"@{name}"

    def record(self, op: Op, values: Sequence[Value]) -> None:
        w, words = self.w, [len(self.sites), self.rank, len(values) * WORD]
        self.sites.append(op)
        room = [(GLOBAL, self.address("log")), ("i64", self.parameter(HEADER.index("log_bytes"), "i64"))]
        arguments = [*room, (GLOBAL, self.address("flags")), *(("i64", str(word)) for word in words)]
        place = w.call("plait_record", GLOBAL, [*arguments, ("i1", str(isinstance(op, Check)).lower())])
        done = self.unless(w.let(f"icmp eq {GLOBAL} {place}, null"))
        for position, value in enumerate(values):
            memory.store(w, value, f"{GLOBAL} {w.let(f'getelementptr i64, {GLOBAL} {place}, i64 {position}')}")
        self.jump(done, [])
        w.start(done)

    def barrier(self) -> None:
        w = self.w
        if not self.may_exit:
            w.call("llvm.nvvm.barrier0", "void", [])
            return
        arrived = w.call("llvm.nvvm.barrier0.popc", "i32", [("i32", "1")])
        self.exit(self.unless(w.let(f"icmp eq i32 {arrived}, {w.call('llvm.nvvm.read.ptx.sreg.ntid.x', 'i32', [])}")))

    def poll(self, iterations: Value) -> None:
        w = self.w
        done = self.unless(self.burn(w.get(iterations)))
        w.do(f"store i64 {_FUEL}, ptr %fuel")
        flag = w.let(f"getelementptr i64, {GLOBAL} {self.address('flags')}, i64 {log.Flag.STOP.value}")
        self.jump(done, [], w.let(f"icmp eq i64 {w.let(f'load volatile i64, {GLOBAL} {flag}')}, 0"))
        self.exit(done)

    def exit(self, label: str) -> None:
        """End the thread, and go on writing at a label."""
        self.w.call("llvm.nvvm.exit", "void", [])
        self.w.do("unreachable")
        self.w.start(label)

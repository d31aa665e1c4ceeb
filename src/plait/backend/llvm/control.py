"""Regions to basic blocks and phis."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from plait.backend.llvm.writer import Writer
from plait.ir import Op, Region, Value
from plait.ir.machine import Assume, Call
from plait.ir.operations import Const, If, Loop

WEIGHTS = {
    None: "",
    True: ', !prof !{!"branch_weights", i32 64, i32 1}',
    False: ', !prof !{!"branch_weights", i32 1, i32 64}',
}
"""For a branch, by whether its condition is likely to hold."""
SURE = ', !prof !{!"branch_weights", i32 1000000, i32 1}'


class Control(ABC):
    """The part of an emitter that is the same for every target."""

    w: Writer

    def run(self, region: Region) -> None:
        for op in region.ops:
            if isinstance(op, Assume):
                self.w.set(op.results[0], self.w.get(op.value))
            elif isinstance(op, If):
                self.branch(op)
            elif isinstance(op, Loop):
                self.loop(op)
            elif not isinstance(op, Const):
                self.write(op)

    @abstractmethod
    def loop(self, op: Loop) -> None: ...

    @abstractmethod
    def write(self, op: Op) -> None:
        """Any other operation."""

    @abstractmethod
    def for_routine(self, name: str, body: Region) -> "Control":
        """The emitter of another function of the same module."""

    def call(self, op: Call, words: Sequence[str], context: Sequence[tuple[str, str]] = ()) -> None:
        """The routine is defined at its first call. It takes the `context` under the same names, and then the words."""
        w, body, routines = self.w, op.routine.body, self.w.module.routines
        result = "i64" if op.results else "void"
        name = routines.setdefault(op.routine, f"{op.routine.name.replace('.', '_')}_{len(routines)}")
        if name not in w.module.definitions:
            inner = self.for_routine(name, body)
            inner.w.names.update((arg, inner.w.fresh()) for arg in body.args)
            inner.run(body)
            inner.w.do(f"ret {result} {' '.join(map(inner.w.get, body.results))}")
            parameters = ", ".join(map(" ".join, [*context, *map(inner.w.typed, body.args)]))
            w.module.definitions[name] = inner.w.finish(f"internal {result} @{name}({parameters})")
        outcome = w.call(name, result, [*context, *(("i64", word) for word in words)])
        w.names.update((value, outcome) for value in op.results)

    def branch(self, op: If) -> None:
        w = self.w
        labels, end = [w.fresh("then"), w.fresh("else")], w.fresh("end")
        w.do(f"br i1 {w.get(op.condition)}, label %{labels[0]}, label %{labels[1]}{WEIGHTS[op.likely]}")
        inputs = []
        for label, region in zip(labels, op.regions, strict=True):
            w.start(label)
            self.run(region)
            inputs.append(self.leave(region.results, op.results))
            w.do(f"br label %{end}")
        w.start(end)
        self.merge(op.results, *inputs)

    def run_with_exits(self, body: Region, leave: Callable[[Sequence[Value]], None] | None) -> Sequence[Value]:
        """Run a loop's body, and give its results. Where that of a `while` loop ends in a branch of which one side
        ends the loop, that side calls `leave` with the state, and only the other goes on."""
        w, run, results = self.w, body.ops, list(body.results)
        while leave and run and isinstance(last := run[-1], If):
            given = [dict(zip(last.results, region.results, strict=True)) for region in last.regions]
            sides = [[own.get(result, result) for result in results] for own in given]
            ends = [side[0].constant is not None and not side[0].constant for side in sides]
            if sum(ends) != 1:
                break
            self.run(Region((), run[:-1]))
            labels, ending = [w.fresh("then"), w.fresh("else")], ends.index(True)
            w.do(f"br i1 {w.get(last.condition)}, label %{labels[0]}, label %{labels[1]}{WEIGHTS[bool(ending)]}")
            w.start(labels[ending])
            self.run(last.regions[ending])
            leave(sides[ending][1:])
            w.start(labels[1 - ending])
            run, results = last.regions[1 - ending].ops, sides[1 - ending]
        self.run(Region((), run))
        return results

    def unless(self, condition: str) -> str:
        """Open the block that runs if a condition fails, and give the label at which to go on otherwise."""
        w = self.w
        fine, failed = w.fresh("fine"), w.fresh("failed")
        w.do(f"br i1 {condition}, label %{fine}, label %{failed}{SURE}")
        w.start(failed)
        return fine

    def jump(self, label: str, values: Sequence[str], condition: str | None = None, weights: str = "") -> list[str]:
        """Give the inputs of the label's phis. With a condition, a new block follows for when it fails."""
        w, inputs = self.w, [f"[{value}, %{self.w.block}]" for value in values]
        if condition is None:
            w.do(f"br label %{label}")
        else:
            w.do(f"br i1 {condition}, label %{label}, label %{(otherwise := w.fresh('next'))}{weights}")
            w.start(otherwise)
        return inputs

    def held(self, values: Sequence[Value], targets: Sequence[Value]) -> list[str]:
        return [self.w.get(value, self.w.held_element(to)) for value, to in zip(values, targets, strict=True)]

    def leave(self, values: Sequence[Value], targets: Sequence[Value]) -> list[str]:
        """The inputs that this block gives to the phis of `targets`."""
        return [f"[{text}, %{self.w.block}]" for text in self.held(values, targets)]

    def merge(self, targets: Sequence[Value], *inputs: Sequence[str]) -> None:
        for target, *sources in zip(targets, *inputs, strict=True):
            self.w.names[target] = self.w.let(f"phi {self.w.held_type(target)} {', '.join(sources)}")

    def burn(self, amount: str) -> str:
        """Use up some of the function's `%fuel`, and give whether any is left."""
        w = self.w
        left = w.let(f"sub i64 {w.let('load i64, ptr %fuel')}, {amount}")
        w.do(f"store i64 {left}, ptr %fuel")
        return w.let(f"icmp sge i64 {left}, 0")

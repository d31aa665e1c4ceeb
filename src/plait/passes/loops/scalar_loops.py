"""Make each small innermost loop without lanes as tight as one written in C.

    checks    those that one test before the loop can settle go. The loop stays as it was for when that test fails
    polls     a `while` loop that a counter is seen to end soon is marked so, and need not look for Ctrl-C
    exits     what follows a `break` is copied into both sides of its test, so the loop never tests a flag for it

Assumes vectorised IR.
"""

from collections.abc import Iterator, Sequence
from functools import partial

from plait.analysis import cost
from plait.analysis.conditions import implied
from plait.analysis.ranges import LazyFacts
from plait.ir import Function, Op, Region, Value
from plait.ir.machine import Version
from plait.ir.operations import Access, Check, For, If, Loop, While
from plait.ops import Vector
from plait.passes.core.rewrite import Rewriter
from plait.passes.core.tuning import Cpu
from plait.passes.memory.proofs import Proof

_SHORT = 2**21


def tighten_scalar_loops(function: Function) -> Function:
    if isinstance(function, Version) and function.is_cold and function.growing is not None:
        return function  # the edge of a loop
    loops = set(_candidates(function.body))
    return _Tightener(loops, LazyFacts(function.body)).run(function) if loops else function


def _candidates(region: Region) -> Iterator[Op]:
    for op in region.ops:
        if isinstance(op, Loop) and not op.body.find(Loop):
            if _is_small_and_scalar(op.body) and (isinstance(op, While) or _has_checks(op.body)):
                yield op
        else:
            for inner in op.regions:
                yield from _candidates(inner)


def _is_small_and_scalar(body: Region) -> bool:
    values = (value for op in body.walk() for value in op.operands)
    is_edge = any(op.at_edge for op in body.find(Access))
    return not is_edge and cost.size(body) <= Cpu.small_body and not any(value.shape for value in values)


def _has_checks(body: Region) -> bool:
    return bool(body.find(Check)) or not all(op.is_proved for op in body.find(Access))


def _exits(loop: While) -> dict[Value, bool]:
    """The tests in a `while` loop of which one outcome ends it, each with the other outcome."""
    known, earlier = implied(loop.body.results[0]), [op for op in loop.body.ops[:-1] if op.results]
    tests = (op.results[0] for op in earlier if op.name not in ("and", "or", "not", "if"))
    decisive = {
        operand for op in loop.body.walk() if isinstance(op, If) or op.name == "select" for operand in op.operands
    }
    decisive |= {value.op.operands[0] for value in decisive if value.op and value.op.name == "not"}
    return {test: known[test] for test in tests if test in known and test in decisive}


class _Tightener(Rewriter):
    def __init__(self, loops: set[Op], facts: LazyFacts) -> None:
        super().__init__()
        self.loops, self.facts = loops, facts
        self.covered: set[Op] = set()

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Vector]:
        if op in self.covered:
            return self.copy(op, operands, proved=frozenset(range(len(op.index)))) if isinstance(op, Access) else []
        if op not in self.loops:
            return self.copy(op, operands)
        proof = Proof(self.b, self.facts, self.new, op)
        covered, is_short = proof.as_far_as_possible(), proof.is_short(_SHORT)
        is_safe = proof.spans.hold & (is_short is None or is_short)

        def tight() -> Sequence[Value]:
            self.covered = covered
            results: Sequence[Value]
            if isinstance(op, While):
                most = op.most if is_short is None else _SHORT
                results = self.b.repeat(operands[0], operands[1:], partial(self.iteration, op), most=most)
            else:
                results = self.copy(op, operands)
            self.covered = set()
            return results

        def checked() -> Sequence[Value]:
            return self.copy(op, operands)

        is_idle = operands[0] >= operands[1] if isinstance(op, For) else ~operands[0]
        return self.b.when(is_safe | is_idle, tight, checked, likely=True)

    def iteration(self, loop: While, *state: Value) -> Sequence[Value]:
        self.new.update(zip(loop.body.args, state, strict=True))
        return self.rest(loop.body, 0, _exits(loop))

    def rest(self, body: Region, first: int, exits: dict[Value, bool]) -> Sequence[Value]:
        """The results of a body, of which the operations before the `first` have been rewritten."""
        for position, op in enumerate(body.ops[first:], first + 1):
            self.rewrite_all([op])
            if op.results and (test := op.results[0]) in exits:

                def side(outcome: bool, test: Value = test, position: int = position) -> Sequence[Value]:
                    self.new[test] = self.b.value(outcome)
                    return self.rest(body, position, exits if outcome == exits[test] else {})

                return self.b.when(self.new[test], partial(side, True), partial(side, False))
        return [self.new[result] for result in body.results]

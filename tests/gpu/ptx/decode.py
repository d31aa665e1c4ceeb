"""Turn each instruction that does not jump into steps: closures over the slots of the registers that they use."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tests.gpu.ptx import accesses, atomics, integers, warps
from tests.gpu.ptx.arithmetic import meaning
from tests.gpu.ptx.errors import Fault
from tests.gpu.ptx.memory import SPACES, WINDOW
from tests.gpu.ptx.syntax import Instruction, Register, Variable, items
from tests.gpu.ptx.values import PRED, S64, TYPES, U32, U64, UNSIGNED

_ORDERINGS = {"relaxed", "acquire", "release", "acq_rel"}
_SCOPES = {"cta", "cluster", "gpu", "sys"}
_HINTS = {"weak", "ca", "cg", "cs", "lu", "cv", "wb", "wt"}
_SPACE_NAMES = {name: name for name in SPACES} | {"const": "global", "shared::cta": "shared"}


class Step(NamedTuple):
    run: Callable
    """Takes the values by slot, the batch and the running lanes."""
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    instruction: Instruction


class Decoder:
    """Decodes one instruction. An operand is read as a slot and the type to view it as."""

    def __init__(self, program, function, instruction):
        self.program, self.function, self.instruction = program, function, instruction
        self.steps, self.after, self.meeting, self.polls = [], [], None, ()

    def decode(self):
        words, operands = self.instruction.opcode.split("."), self.instruction.operands
        match words:
            case ["ld" | "ldu" | "st" | "atom" | "red", *_]:
                self._access(words[0], words[1:], operands)
            case ["mov", kind] if "{" in operands[0] + operands[1]:
                self._repack(TYPES[kind], *operands)
            case ["cvta", *to, space, "u64"]:
                window = SPACES.index(_SPACE_NAMES[space]) << WINDOW
                sources = [self.read(operands[1], U64), self.read(str(window), U64)]
                self.pure(np.subtract if to else np.add, self.write(operands[0], U64), sources)
            case ["isspacep", space]:
                window = SPACES.index(space)
                self.pure(lambda a: a >> WINDOW == window, self.write(operands[0], PRED), [self.read(operands[1], U64)])
            case ["bar" | "barrier" | "shfl" | "vote" | "match" | "redux" | "activemask", *_]:
                self._collective([word for word in words if word not in ("cta", "aligned")], operands)
            case ["fence" | "membar" | "prefetch" | "nanosleep", *_]:
                pass
            case ["trap"]:
                self.effect(_trap, [], [])
            case _:
                self._arithmetic(words[0], operands)
        return self.steps + self.after

    def _register(self, text):
        register = self.instruction.scope[text] or self.program.special(text)
        if not isinstance(register, Register):
            raise Fault(f"{text} is not a declared register")
        return self.program.slot(register), register.dtype

    def read(self, text, dtype, narrowing=False):
        if text[0] in "-0123456789":
            return self.program.constant(text, dtype), dtype
        if text[0] == "!":
            return self._derived(np.invert, [self.read(text[1:], PRED)], PRED)
        if text[0] != "%" and isinstance(variable := self.instruction.scope[text], Variable):
            return self.read(str(self.program.locate(self.function, variable)[1]), dtype)
        slot, declared = self._register(text)
        if narrowing and declared.itemsize > dtype.itemsize:
            narrow = UNSIGNED[dtype.itemsize]
            return self._derived(lambda x: x.astype(narrow), [(slot, UNSIGNED[declared.itemsize])], dtype)
        _check_width(text, declared, dtype)
        return slot, dtype

    def write(self, text, dtype, widening=False):
        if text == "_":
            return self.program.slot(Register(dtype))
        slot, declared = self._register(text)
        if widening and declared.itemsize > dtype.itemsize:
            narrow, wide = self.program.slot(Register(dtype)), UNSIGNED[declared.itemsize]
            source = narrow, dtype if dtype.kind == "i" else UNSIGNED[dtype.itemsize]
            self.after.append(
                Step(_pure(lambda x: x.astype(wide), slot, [source]), (narrow,), (slot,), self.instruction)
            )
            return narrow
        _check_width(text, declared, dtype)
        return slot

    def _derived(self, function, sources, dtype):
        slot = self.program.slot(Register(dtype))
        self.pure(function, slot, sources)
        return slot, dtype

    def _add(self, run, targets, sources):
        self.steps.append(Step(run, tuple([slot for slot, _ in sources]), tuple(targets), self.instruction))

    def pure(self, function, target, sources):
        self._add(_pure(function, target, sources), [target], sources)

    def effect(self, function, targets, sources):
        """`function` also takes the batch and the lanes, and returns a sequence: results beyond `targets` are lost."""

        def run(values, batch, lanes):
            results = function(batch, lanes, *[values[slot].view(dtype) for slot, dtype in sources])
            for index, target in enumerate(targets):
                values[target] = results[index]

        self._add(run, targets, sources)

    def _arithmetic(self, name, operands):
        result, types, function = meaning(self.instruction.opcode)
        if len(operands) != 1 + len(types):
            raise Fault(f"expected {1 + len(types)} operands")
        sources = [self.read(text, dtype, name == "cvt") for text, dtype in zip(operands[1:], types, strict=True)]
        if "|" not in operands[0]:
            self.pure(function, self.write(operands[0], result, name == "cvt"), sources)
            return
        # The second predicate of `setp` is what the opposite comparison would give.
        _, order, *logic, kind = self.instruction.opcode.split(".")
        compare = meaning(f"setp.{order}.{kind}").function
        combine = meaning(f"{logic[0]}.pred").function if logic else np.asarray
        targets = [self.write(text.strip(), PRED) for text in operands[0].split("|")]
        self.effect(lambda _, __, a, b, *c: (function(a, b, *c), combine(~compare(a, b), *c)), targets, sources)

    def _repack(self, dtype, target, source):
        parts = items(target if "{" in target else source)
        part = UNSIGNED[dtype.itemsize // len(parts)]
        if "{" in source:
            self.pure(integers.join, self.write(target, dtype), [self.read(text, part) for text in parts])
        else:
            targets = [self.write(text, part) for text in parts]
            self.effect(lambda _, __, x: integers.split(x, len(parts)), targets, [self.read(source, dtype)])

    def _address(self, space, text):
        base, _, offset = (part.strip() for part in text.strip("[]").partition("+"))
        named = self.instruction.scope[base]
        if isinstance(named, Variable):
            home, address = self.program.locate(self.function, named)
            if space not in (None, home, named.space):
                raise Fault(f"{base} is not in {space} memory")
            return home, self.read(str(address + int(offset or "0", 0)), S64)
        if isinstance(named, Register) and named.dtype.itemsize == 4:
            address = self._derived(lambda x: x.astype(S64), [self.read(base, U32)], S64)
        else:
            address = self.read(base, S64)
        if offset:
            address = self._derived(np.add, [address, self.read(offset, S64)], S64)
        return "local" if space == "param" and not self.function.is_entry else space, address

    def _access(self, name, words, operands):
        dtype, modes = TYPES[words[-1]], set(words[:-1]) - _SCOPES - _HINTS
        space = next((_SPACE_NAMES[word] for word in modes if word in _SPACE_NAMES), None)
        rest = modes - _SPACE_NAMES.keys() - _ORDERINGS
        space, address = self._address(space, operands[name not in ("st", "red")])
        if name in ("atom", "red"):
            (operation,) = rest
            targets = [self.write(operands[0], dtype)] if name == "atom" else []
            sources = [self.read(text, dtype) for text in operands[len(targets) + 1 :]]
            self.effect(accesses.atomic(space, atomics.OPERATIONS[operation], dtype), targets, [address, *sources])
            if operands[0] in self.program.used(self.function):
                self.polls = tuple(targets)
            return
        parts = items(operands[name == "st"])
        if rest - {"volatile", "nc"} != ({f"v{len(parts)}"} if len(parts) > 1 else set()):
            raise Fault("unknown instruction")
        atomic = "atomic " if modes & _ORDERINGS else ""
        if name == "st":
            sources = [self.read(text, dtype, narrowing=True) for text in parts]
            self.effect(accesses.store(space, atomic + "write", dtype, len(parts)), [], [address, *sources])
            return
        kind = atomic + "read"
        if "nc" in modes:
            kind, self.program.reads_cached = "cached read", True
        elif operands[1] in self.program.swapped(self.function):
            kind = "atomic read"  # LLVM starts a compare-and-swap loop with a plain load, whose value is only a guess.
        targets = [self.write(text, dtype, widening=True) for text in parts]
        self.effect(accesses.load(space, kind, dtype, len(parts)), targets, [address])
        if atomic or "volatile" in modes:
            self.polls = tuple(targets)

    def _collective(self, words, operands):
        match words:
            case ["activemask", "b32"]:
                self.effect(warps.active_mask, [self.write(operands[0], U32)], [])
                return
            case ["bar" | "barrier", "sync"]:
                function, results, types = warps.block_barrier, [], [U32]
            case ["bar" | "barrier", "red", mode, kind]:
                function, results, types = warps.voting_barrier(warps.BARRIER_VOTES[mode]), [TYPES[kind]], [U32, PRED]
            case ["bar", "warp", "sync"]:
                function, results, types, self.program.warp_barriers = warps.warp_barrier, [], [U32], True
            case ["shfl", "sync", "up" | "down" | "bfly" | "idx" as mode, "b32"]:
                function, results, types = warps.shuffle(mode), [U32, PRED], [U32] * 4
            case ["vote", "sync", mode, kind]:
                function, results, types = warps.vote(warps.VOTES[mode]), [TYPES[kind]], [PRED, U32]
            case ["match", "any" | "all" as mode, "sync", kind]:
                function = warps.match_any if mode == "any" else warps.match_all
                results, types = [U32, PRED], [TYPES[kind], U32]
            case ["redux", "sync", mode, kind]:
                function, results, types = warps.reduce(atomics.OPERATIONS[mode]), [TYPES[kind]], [TYPES[kind], U32]
            case _:
                raise Fault("unknown instruction")
        sources = [self.read(text, dtype) for text, dtype in zip(operands[bool(results) :], types, strict=True)]
        names = operands[0].split("|")
        targets = [self.write(text.strip(), dtype) for text, dtype in zip(names, results, strict=False)]
        self.effect(function, targets, sources)
        whole_block = words[0] in ("bar", "barrier") and words[1] != "warp"
        self.meeting = self.instruction, None if whole_block else sources[-1][0]


def _check_width(text, declared, dtype):
    if declared.itemsize != dtype.itemsize or (declared.kind == "b") != (dtype.kind == "b"):
        raise Fault(f"{text} holds {declared}, where {dtype} is needed")


def _trap(batch, lanes):
    raise Fault("trap", lanes[0])


def _pure(function, target, sources):
    """The usual numbers of operands are spelt out, because this is where the time goes."""
    match sources:
        case [(a, a_type)]:

            def run(values, batch, lanes):
                values[target] = function(values[a].view(a_type))

        case [(a, a_type), (b, b_type)]:

            def run(values, batch, lanes):
                values[target] = function(values[a].view(a_type), values[b].view(b_type))

        case _:

            def run(values, batch, lanes):
                values[target] = function(*[values[slot].view(dtype) for slot, dtype in sources])

    return run

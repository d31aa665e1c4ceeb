"""Link a kernel with the functions that it calls into one graph of blocks.

PTX from LLVM has no recursion here, so each register and variable has one place, and each call is a copy of the
callee's blocks. The parameters of calls are in local memory.
"""

import re
from dataclasses import replace

import numpy as np

from tests.gpu.ptx import flow
from tests.gpu.ptx.decode import Decoder, Step
from tests.gpu.ptx.errors import Fault, PtxError
from tests.gpu.ptx.flow import Block
from tests.gpu.ptx.memory import Regions
from tests.gpu.ptx.schedule import SPECIAL_REGISTERS
from tests.gpu.ptx.syntax import Instruction, Label, Register, items
from tests.gpu.ptx.values import PRED, U32, literal


class Program:
    def __init__(self, kernel, functions, statics):
        """`statics` gives the address of a variable in global or constant memory."""
        self.kernel, self._functions, self._statics = kernel, functions, statics
        self.regions = {space: Regions() for space in ("param", "shared", "local")}
        self.types, self.constants, self.specials = [], {}, {}
        self.reads_cached = self.warp_barriers = False
        self._slots, self._graphs, self._places, self._used, self._swapped = {}, {}, {}, {}, {}
        for parameter in kernel.parameters:
            self._places[parameter] = "param", self.regions["param"].place(parameter)
        self.blocks = flow.arrange(self._graph(kernel)[0])
        flow.connect(self.blocks, set(self.constants))

    def slot(self, register):
        if register not in self._slots:
            self._slots[register] = len(self.types)
            self.types.append(register.dtype)
        return self._slots[register]

    def constant(self, text, dtype):
        if (text, dtype) not in self._slots:
            self._slots[text, dtype] = slot = self.slot(Register(dtype))
            self.constants[slot] = literal(text, dtype)
        return self._slots[text, dtype]

    def special(self, name):
        return self.specials.setdefault(name, Register(U32)) if name in SPECIAL_REGISTERS else None

    def locate(self, function, variable):
        """Its space and its address there."""
        if variable.space in ("global", "const"):
            return "global", self._statics(variable)
        key, space = variable, variable.space
        if space == "param" and variable not in self._places:
            key, space = (function, variable.name, variable.size, variable.align), "local"  # Calls share theirs.
        if key not in self._places:
            self._places[key] = space, self.regions[space].place(variable)
        return self._places[key]

    def used(self, function):
        """The names that `function` reads."""
        if function not in self._used:
            text = " ".join(" ".join(item.operands[1:]) for item in function.body if isinstance(item, Instruction))
            self._used[function] = set(re.findall(r"[%\w$]+", text))
        return self._used[function]

    def swapped(self, function):
        """The addresses, as written, to which `function` applies compare-and-swap."""
        if function not in self._swapped:
            swaps = (item for item in function.body if isinstance(item, Instruction) and ".cas." in item.opcode)
            self._swapped[function] = {swap.operands[1] for swap in swaps}
        return self._swapped[function]

    def _graph(self, function):
        """Its first block, and the empty one that its returns lead to."""
        if function not in self._graphs:
            self._graphs[function] = None
            labels = {item: Block() for item in function.body if isinstance(item, Label)}
            block, end = entry, _ = Block(), Block()
            for item in function.body:
                if isinstance(item, Label):
                    block = _follow(block, labels[item])
                    continue
                try:
                    block = self._append(block, Decoder(self, function, item), labels, end)
                except Fault as fault:
                    raise PtxError(f"{fault}\n  {item}") from None
                except (KeyError, ValueError, IndexError) as error:
                    raise PtxError(f"unknown instruction or operand\n  {item}") from error
            _follow(block, end)
            self._graphs[function] = entry, end
        if self._graphs[function] is None:
            raise Fault("recursion is not emulated")
        return self._graphs[function]

    def _append(self, block, decoder, labels, end):
        """Add an instruction to `block`, and return the block in which the next one goes."""
        instruction = decoder.instruction
        name, operands, scope = instruction.opcode.partition(".")[0], instruction.operands, instruction.scope
        skip = None
        if guard := instruction.guard:
            skip, taken = Block(), labels[scope[operands[0]]] if name == "bra" else Block()
            block.selector, block.last = decoder.read(guard.lstrip("!"), PRED)[0], instruction
            block.targets = [taken, skip] if guard[0] == "!" else [skip, taken]
            if name == "bra":
                return skip
            block = taken
        block.last = instruction
        if name in ("bra", "ret", "exit"):
            block.targets = [labels[scope[operands[0]]]] if name == "bra" else [end] if name == "ret" else []
            block = Block()
        elif name == "brx":
            block.selector = decoder.read(operands[0], U32)[0]
            block.targets = [labels[scope[label]] for label in scope[operands[1]].table]
            block = Block()
        elif name == "call":
            block = self._call(block, decoder.function, instruction)
        else:
            steps = decoder.decode()
            if decoder.meeting:
                block = _follow(block, Block(meeting=decoder.meeting))
            block.steps += steps
            block.polls += decoder.polls
        return _follow(block, skip) if skip else block

    def _call(self, block, caller, instruction):
        operands, scope = instruction.operands, instruction.scope
        results, name, *arguments = operands if operands[0][0] == "(" else ["()", *operands]
        if name not in self._functions:
            raise Fault(f"{name} is not defined in this module")
        callee = self._functions[name]
        entry, end = self._graph(callee)
        copies = {
            original: replace(original, steps=list(original.steps), code=[])
            for original in {end, *flow.reverse_postorder(entry)}
        }
        for copy in copies.values():
            copy.targets = [copies[target] for target in copy.targets]
        for text, parameter in zip(items("".join(arguments)), callee.parameters, strict=True):
            block.steps.append(self._copy(instruction, (caller, scope[text]), (callee, parameter)))
        for text, result in zip(items(results), callee.results, strict=True):
            copies[end].steps.append(self._copy(instruction, (callee, result), (caller, scope[text])))
        _follow(block, copies[entry])
        return copies[end]

    def _copy(self, instruction, source, target):
        size = target[1].size
        if source[1].size != size:
            raise Fault(f"{source[1].name} and {target[1].name} differ in size")
        addresses, regions = [np.array([self.locate(*x)[1]]) for x in (source, target)], self.regions["local"]
        start, goal = (int(address[0] + regions.check("local", [0], address, 1)) for address in addresses)

        def run(values, batch, lanes):
            frames = batch.spaces["local"].data.reshape(batch.size, -1)
            frames[lanes, goal : goal + size] = frames[lanes, start : start + size]

        return Step(run, (), (), instruction)


def _follow(block, successor):
    block.targets = [successor]
    return successor

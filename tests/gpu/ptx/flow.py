"""Basic blocks, and the order in which to prefer them so that threads which diverge meet again soon."""

import math
from dataclasses import dataclass, field

from tests.gpu.ptx.syntax import Instruction


@dataclass(eq=False, slots=True)
class Block:
    """Registers are known by their slots. `selector` picks among the `targets`, and with none the threads exit."""

    steps: list = field(default_factory=list)
    targets: list["Block"] = field(default_factory=list, repr=False)
    selector: int | None = None
    last: Instruction | None = None
    meeting: tuple[Instruction, int | None] | None = None
    """The first instruction, if threads wait there for others: those in a member mask, or else their whole block."""
    polls: tuple[int, ...] = ()
    """The registers that it reads from memory in a way that can wait for another thread."""
    yields: bool = False
    """It closes a loop that polls, so other threads get a turn first."""
    retries: bool = False
    """It closes a loop whose every way out depends on what it polled."""
    rank: int = 0
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    code: list = field(default_factory=list)


def reverse_postorder(entry):
    order, seen, stack = [], {entry}, [(entry, iter(entry.targets))]
    while stack:
        _, targets = stack[-1]
        if (target := next((target for target in targets if target not in seen), None)) is None:
            order.append(stack.pop()[0])
        else:
            seen.add(target)
            stack.append((target, iter(target.targets)))
    return order[::-1]


def arrange(entry):
    """Rank the blocks so that each follows its predecessors, and a loop's blocks come before all that follows it.

    Each loop gets a last block, through which all its back edges go.
    """
    blocks = reverse_postorder(entry)
    number = {block: index for index, block in enumerate(blocks)}
    sources, loops = {block: [] for block in blocks}, dict.fromkeys(blocks, ())
    for block in blocks:
        for target in block.targets:
            sources[target].append(block)
    keys = {}
    for header in blocks:
        if work := [source for source in sources[header] if number[source] >= number[header]]:
            latch = Block(targets=[header], last=work[0].last)
            for source in work:
                source.targets = [latch if target is header else target for target in source.targets]
            body = {header}
            while work:
                if (block := work.pop()) not in body and number[block] > number[header]:
                    body.add(block)
                    work += sources[block]
            for block in body:
                loops[block] += (number[header],)
            keys[latch] = (*loops[header], math.inf)
            latch.yields = any(block.polls for block in body)
            latch.retries = latch.yields and _retries(sorted(body, key=number.get), latch)
    keys |= {block: (*loops[block], number[block]) for block in blocks}
    blocks = sorted(keys, key=keys.get)
    for rank, block in enumerate(blocks):
        block.rank = rank
    return blocks


def _retries(body, latch):
    polled = {slot for block in body for slot in block.polls}
    for step in [step for block in body for step in block.steps] * 2:  # Twice, for what the back edge carries.
        if not polled.isdisjoint(step.reads):
            polled.update(step.writes)
    inside = {*body, latch}
    return all(block.selector in polled for block in body if not inside.issuperset(block.targets))


def connect(blocks, constants):
    """Find the registers that each block takes from others and leaves for them, and where the rest can be dropped."""
    for block in blocks:
        wanted = {block.selector} - {None}
        for step in reversed(block.steps):
            wanted.difference_update(step.writes)
            wanted.update(step.reads)
        block.inputs = list(wanted - constants)
    carried = {slot for block in blocks for slot in block.inputs}
    for block in blocks:
        block.outputs = list(carried.intersection(slot for step in block.steps for slot in step.writes))
        needed = {block.selector, *block.outputs}
        for step in reversed(block.steps):
            dead = {*step.reads, *step.writes} - needed - constants
            needed |= dead
            block.code.append((step.run, tuple(dead), step.instruction))
        block.code.reverse()

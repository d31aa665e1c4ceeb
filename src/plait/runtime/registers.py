"""The vector registers of the current target, for kernels that size their tiles by them."""

from typing import NamedTuple

from plait.runtime import targets


class Registers(NamedTuple):
    number: int
    nbytes: int
    """Of each one."""


def registers() -> Registers:
    """Only a kernel's speed may depend on the answer."""
    if (name := targets.current()) == targets.INTERPRETER:
        return Registers(16, 32)
    from plait.backend.cpu.targets import find_target

    target = find_target(name, to_run=True)
    return Registers(16 if target.is_x86 and not target.has_mask_registers else 32, target.machine.register_bits // 8)

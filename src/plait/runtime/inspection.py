"""What `kernel.inspect` returns: the code of one specialisation, at each stage."""

from functools import cached_property

from plait import ir
from plait._floatmode import default_float_mode
from plait.runtime import targets


class Inspection:
    """A kernel as compiled for some arguments. `mlir`, `llvm`, `asm` and `report` are strings."""

    def __init__(self, function: ir.Function, target: str | None) -> None:
        self._function = function
        self._code = targets.machine_code(function, target)

    @cached_property
    @default_float_mode()
    def mlir(self) -> str:
        """The kernel in logical coordinates, before it is vectorised."""
        from plait.ir.mlir import to_mlir

        return to_mlir(targets.without_gradients(self._function))

    @property
    def llvm(self) -> str:
        """The LLVM IR. The interpreter has none."""
        return self._code.llvm if self._code else ""

    @property
    def asm(self) -> str:
        """The machine code. The interpreter has none."""
        return self._code.asm if self._code else ""

    @property
    def report(self) -> str:
        """For each source line, how its loop was split and what its accesses became."""
        return self._code.report if self._code else "The interpreter runs one iteration at a time.\n"

    def __repr__(self) -> str:
        return f"<inspection of {self._function.name}: .mlir .llvm .asm .report>"

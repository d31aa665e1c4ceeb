"""What all parts of one gradient share."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple, NoReturn

from plait.errors import CompileError
from plait.ir import Buffer, Builder, Op, Site, Type, Value, report
from plait.ir.operations import Gradient
from plait.ops import INT64
from plait.passes.derivatives.editing import Copier, placeholder


class _Shadow(NamedTuple):
    """The family of the arrays that hold the adjoints of another."""

    of: Hashable


class Context:
    def __init__(
        self, b: Builder, gradient: Gradient, active: set[Value], families: dict[Buffer, Hashable], depth: int
    ) -> None:
        self.b, self.gradient, self.active, self.families = b, gradient, active, families
        self.twins: dict[Buffer, Buffer] = {}
        """The shadows that the forward sweep passes along with their arrays."""
        self.pending: set[Op] = set()
        """The scatters in reversed parallel loops that `updates` has yet to settle. They follow a read's boundary."""
        self.checks: set[Op] = set()
        """Those of the reverse sweep's own. The others have already passed in the forward sweep."""
        self.stacks: set[Hashable] = set()
        """The families of the tapes that keep arrays alive."""
        self.depth = depth
        """The parallel loops around the gradient."""
        self.allowance, self.recorders = placeholder(b, Type(INT64)), 0
        """The bytes that each outermost serial loop may save, which follow from how many of them save any."""

    def family(self, buffer: Buffer) -> Hashable:
        return self.families.get(buffer, buffer)

    def is_shadow(self, buffer: Buffer) -> bool:
        return isinstance(self.family(buffer), _Shadow)

    def note_shadow(self, shadow: Buffer, of: Buffer) -> Buffer:
        self.families[shadow], shadow.name = _Shadow(self.family(of)), f"adjoint of {of.name}"
        return shadow

    def note_alias(self, new: Value, old: Value) -> Value:
        if isinstance(new, Buffer) and isinstance(old, Buffer):
            self.families[new], new.name = self.family(old), old.name
        return new

    def note_copies(self, copier: Copier) -> None:
        for old, new in copier.values.items():
            self.note_alias(new, old)
            if old in self.active:
                self.active.add(new)
        self.pending.update(new for old, new in copier.ops.items() if old in self.pending)

    def numbering(self, field: Buffer) -> tuple[Buffer, Value]:
        numberings: Mapping[Buffer, tuple[Buffer, Value]] = self.gradient.numberings
        if field not in numberings:
            hint = "Call pt.grad from Python, or use a dense field."
            refuse(
                f"a gradient inside a kernel can only read single cells of `{field.name}`, which is sparse",
                self.b.site,
                hint,
            )
        return numberings[field]


def refuse(message: str, site: Site | None, hint: str) -> NoReturn:
    raise CompileError(report(message, site, hint))

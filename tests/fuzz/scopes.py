"""What generated code may use at a point of a kernel without racing, leaving its fields or running for long."""

from dataclasses import dataclass, field, replace

from tests.fuzz.fields import Field


@dataclass(frozen=True)
class Variable:
    name: str
    dtype: str
    shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class Index:
    """An integer expression whose values lie in `span`."""

    text: str
    span: range
    axis: int | None = None
    """The axis of the domain that it runs along, if any."""

    def mapped(self, factor, shift):
        ends = [factor * end + shift for end in (self.span.start, max(self.span.stop - 1, self.span.start))]
        text = self.text if factor == 1 else f"{factor} * {self.text}"
        text += f" {'-' if shift < 0 else '+'} {abs(shift)}" if shift else ""
        return Index(text, range(min(ends), max(ends) + 1))

    def fits(self, span):
        return span.start <= self.span.start and self.span.stop <= span.stop and bool(span)


@dataclass(frozen=True)
class Place:
    """The one cell of a field that each iteration of a parallel loop owns."""

    loop: tuple[Index, ...]
    index: str
    guard: str
    """A condition for the cell to be inside the field, or ""."""


@dataclass(frozen=True)
class Scope:
    readable: tuple[Field, ...] = ()
    owned: dict[Field, Place | None] = field(default_factory=dict)
    """The fields that the enclosing parallel loops write, with their places once the first write has chosen one."""
    scattered: dict[Field, str] = field(default_factory=dict)
    """The fields that they scatter into, with the operator."""
    constants: tuple[Variable, ...] = ()
    variables: tuple[Variable, ...] = ()
    reductions: tuple[tuple[Variable, str], ...] = ()
    indices: tuple[Index, ...] = ()
    parallel: tuple[Index, ...] = ()
    """The indices of the enclosing parallel loops."""
    exits: tuple[str, ...] = ()
    """The statements that can leave the innermost loop or the function."""
    trips: int = 1
    """How often code here runs, at most."""

    def plus(self, **more):
        return replace(self, **{name: (*getattr(self, name), *items) for name, items in more.items()})

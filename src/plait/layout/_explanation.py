"""What `explain` returns."""

from dataclasses import dataclass, field
from typing import Any

from plait.layout._trace import Call


@dataclass(frozen=True, repr=False)
class Explanation:
    """A result, and the steps that led to it. On a refusal `result` is None, and the last step says why."""

    result: Any
    steps: tuple[str, ...]
    _call: Call | None = field(default=None, compare=False)
    _refusal: str | None = None

    def __str__(self) -> str:
        return "\n".join(self.steps)

    __repr__ = __str__

"""What a composite is: a name, a type rule, a definition over the primitives, and a pullback.

Math functions and factorisations are composites. Called on NumPy values, a composite runs its definition, which is
the reference. Traced, it is one operation, until a late pass replaces it by the same definition. So the earlier
passes copy one operation instead of hundreds, and they see `exp` instead of a polynomial and some bitcasts.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import update_wrapper
from importlib import import_module
from math import prod
from typing import Any, TypeAlias

import numpy as np

from plait.ops.primitive import Pullback
from plait.ops.structure import broadcast
from plait.ops.tracing import Shape, Vector, tracer_of

Argument: TypeAlias = Any
"""An entry, a list of entries, or a list of such rows. An entry is a vector: one number, or a batch of them."""
Rule: TypeAlias = Callable[..., Sequence[Shape]]
"""The sizes of the results from those of the arguments, as in NumPy's generalised ufuncs. An entry's size is ()."""

_DECLARED: dict[tuple[str, str], "CompositeFunction"] = {}


class CompositeFunction:
    """A pure and total function. All entries, of its arguments and of its results, have one dtype and one shape."""

    def __init__(self, definition: Callable[..., Any], rule: Rule, pullback: Pullback | None) -> None:
        update_wrapper(self, definition)
        self.definition, self.rule, self.pullback = definition, rule, pullback
        self.name = definition.__name__.lstrip("_")
        _DECLARED[definition.__module__, self.name] = self

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _declared_in, (self.definition.__module__, self.name)

    def __call__(self, *arguments: Argument) -> Any:
        entries = _entries(arguments)
        if (tracer := tracer_of(*entries)) is None:
            return self.definition(*arguments)
        sizes, shape = tuple(map(_size, arguments)), np.broadcast_shapes(*(entry.shape for entry in entries))
        operands = [broadcast(entry, shape) for entry in entries]
        return self._results(sizes, tracer.compose(self, sizes, operands))

    def _results(self, sizes: Sequence[Shape], entries: Sequence[Vector]) -> Any:
        results = _grouped(entries, self.rule(*sizes))
        return results[0] if len(results) == 1 else tuple(results)

    def count(self, sizes: Sequence[Shape]) -> int:
        """How many entries the results have, for arguments of these sizes."""
        return sum(map(prod, self.rule(*sizes)))

    def expand(self, sizes: Sequence[Shape], entries: Sequence[Vector]) -> list[Vector]:
        """Run the definition on the entries of arguments of these sizes, and give those of its results."""
        with np.errstate(all="ignore"):
            return _entries(self.definition(*_grouped(entries, sizes)))

    def pull_back(
        self, sizes: Sequence[Shape], cotangents: Sequence[Vector], results: Sequence[Vector], entries: Sequence[Vector]
    ) -> list[Vector]:
        """The cotangent of each entry of the arguments, or None, from those of the results."""
        assert self.pullback
        with np.errstate(all="ignore"):
            g, y = self._results(sizes, cotangents), self._results(sizes, results)
            return _entries(self.pullback(g, y, *_grouped(entries, sizes)))


def composite(
    rule: Rule = lambda *sizes: [()], *, pullback: Pullback | None = None
) -> Callable[[Callable[..., Any]], CompositeFunction]:
    """Declare a composite by its definition. Without a rule, it gives one entry. One of floats needs a pullback."""
    return lambda definition: CompositeFunction(definition, rule, pullback)


def _declared_in(module: str, name: str) -> CompositeFunction:
    """For unpickling. The module's own attribute of this name may be a wrapper."""
    import_module(module)
    return _DECLARED[module, name]


def _size(argument: Argument) -> Shape:
    return (len(argument), *_size(argument[0])) if isinstance(argument, list) else ()


def _entries(nested: Any) -> list[Vector]:
    return [entry for part in nested for entry in _entries(part)] if isinstance(nested, list | tuple) else [nested]


def _grouped(entries: Sequence[Vector], sizes: Sequence[Shape]) -> list[Argument]:
    def take(rest: Iterator[Vector], size: Shape) -> Argument:
        return [take(rest, size[1:]) for _ in range(size[0])] if size else next(rest)

    rest = iter(entries)
    return [take(rest, size) for size in sizes]

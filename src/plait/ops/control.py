"""The primitives that decide on a 0-D bool at run time."""

from collections.abc import Callable, Sequence

from plait.ops.tracing import Vector, tracer_of


def check(condition: Vector, error: Callable[..., Exception], *values: Vector) -> None:
    """Raise `error(*values)` unless the condition holds."""
    if tracer := tracer_of(condition, *values):
        tracer.check(condition, error, *values)
    elif not condition:
        raise error(*values)


def when(
    condition: Vector,
    then: Callable[[], Sequence[Vector]],
    otherwise: Callable[[], Sequence[Vector]],
    *,
    likely: bool | None = None,
) -> tuple[Vector, ...]:
    """The results of one branch. A SIMD loop skips a costly branch that no lane takes. `likely` is only a hint."""
    if tracer := tracer_of(condition):
        return tracer.when(condition, then, otherwise, likely=likely)
    return tuple(then() if condition else otherwise())


def repeat(condition: Vector, state: Sequence[Vector], body: Callable[..., Sequence[Vector]]) -> tuple[Vector, ...]:
    """`while condition: condition, *state = body(*state)`, giving the last state."""
    while not (tracer := tracer_of(condition, *state)):
        if not condition:
            return tuple(state)
        condition, *state = body(*state)
    return tracer.repeat(condition, state, body)

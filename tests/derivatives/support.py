"""Check a gradient against central differences of the function, as plain Python or as a plain kernel."""

import copy

import numpy as np

import plait as pt
from plait.ir.verify import verify
from tests.passes.watching import watching

STEP = 1e-6


def numbers(*shape, seed=0):
    """Between 0.5 and 1.5, and so away from most kinks."""
    return np.random.default_rng([seed, *shape]).uniform(0.5, 1.5, shape)


def as_array(value):
    return value.to_numpy() if isinstance(value, pt.Field) else np.asarray(value)


def differences(run, args, position):
    """For each element of an argument; of a sparse field, for each active one."""
    argument = args[position]

    def moved(at, step):
        own = list(copy.deepcopy(args))
        if isinstance(argument, float):
            own[position] += step
        else:
            own[position][at] = own[position][at] + step
        return run(*own)

    slopes = np.zeros(as_array(argument).shape)
    origin = (*argument.origin, *[0] * len(argument.cell)) if isinstance(argument, pt.Field) else (0,) * slopes.ndim
    for place in np.ndindex(slopes.shape):
        at = tuple(k + low for k, low in zip(place, origin, strict=True))
        if not isinstance(argument, pt.Field) or argument.is_active(at[: argument.ndim]):
            slopes[place] = (moved(at, STEP) - moved(at, -STEP)) / (2 * STEP)
    return slopes


def check(f, *args, argnums=None, compiled=False, tolerance=1e-6, **options):
    """Also that the value and the arguments come out as from one plain call. Gives the gradients.

    By default it is by all arguments that hold floats. Python cannot loop over a field, so some must be `compiled`.
    """
    if argnums is None:
        argnums = tuple(k for k, each in enumerate(args) if as_array(each).dtype.kind == "f")
    kernel, plain, own = pt.kernel(f), copy.deepcopy(args), copy.deepcopy(args)
    with watching(verify):
        value, gradients = pt.value_and_grad(f, argnums, **options)(*own)
    assert value == kernel(*plain)
    for left, expected in zip(own, plain, strict=True):
        np.testing.assert_array_equal(as_array(left), as_array(expected))
    for position, gradient in zip(argnums, gradients, strict=True):
        assert type(gradient) is type(args[position])
        expected = differences(kernel if compiled else f, args, position)
        np.testing.assert_allclose(as_array(gradient), expected, rtol=tolerance, atol=tolerance * max(abs(value), 1))
    return gradients

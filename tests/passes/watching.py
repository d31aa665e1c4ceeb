"""A look at the IR between the passes."""

import pytest

from plait.backend.cpu import compiler
from plait.passes import pipeline


def interior_of(kernel, *arguments):
    """The interior of a kernel's one loop, just before the loop is expanded."""
    found = []

    def watched(function, machine, report):
        for function in pipeline.stages(function, machine, report):  # noqa: B020
            found.extend(op.regions[1] for op in function.body.walk() if op.name == "parallel" and op.regions[1:])
        return function

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "lower", watched)
        kernel.inspect(*arguments, target="x86-64-v3")
    return found[-1]

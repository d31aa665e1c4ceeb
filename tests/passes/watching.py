"""A look at the IR between the passes."""

import os
import tracemalloc
from contextlib import ExitStack, contextmanager
from unittest import mock

from plait.ir import Stage
from plait.ir.machine import Partitioned, Version
from plait.ir.operations import If, Loop
from plait.ir.verify import verify
from plait.passes import pipeline
from plait.passes.gpu import pipeline as gpu_pipeline


@contextmanager
def watching(visit):
    """Call `visit(function, stage)` on what the front end and each pass give, for either kind of target."""

    def watched(stages):
        def run(function, *options):
            visit(function, getattr(function, "stage", Stage.SOURCE))
            for stage, lowered in stages(function, *options):
                visit(lowered, stage)
                yield stage, lowered

        return run

    with ExitStack() as stack:
        for module in (pipeline, gpu_pipeline):
            stack.enter_context(mock.patch.object(module, "stages", watched(module.stages)))
        yield


def verifying():
    return watching(verify)


def interior_of(kernel, *arguments):
    """The interior of a kernel's one loop, just before the loop is expanded."""
    found = []
    with watching(lambda function, _: found.extend(op.interior for op in function.body.find(Partitioned))):
        kernel.inspect(*arguments, target="x86-64-v3")
    return found[-1]


@contextmanager
def compiled_versions():
    """Gives a list that gets the unplanned IR of each large nest that a call goes on to compile."""
    found = []

    def visit(function, _):
        if isinstance(function, Version) and not function.is_planned:
            found.append(function)

    with watching(visit), mock.patch.dict(os.environ, PLAIT_CACHE="off"):
        yield found


def inner_loops(kernel, *arguments, target="x86-64-v3"):
    """The innermost loops of a kernel as the back end gets them, apart from those in cold branches and versions."""

    def hot(region):
        for op in region.ops:
            yield from [op] if isinstance(op, Loop) and not op.body.find(Loop) else ()
            for inner in op.regions:
                yield from () if isinstance(op, If) and inner is op.cold else hot(inner)

    found = []
    with watching(lambda function, _: None if isinstance(function, Version) else found.append(function)):
        kernel.inspect(*arguments, target=target)
    return list(hot(found[-1].body))


def result_and_peak(function, *args):
    """The peak is the most bytes that NumPy and compiled code held at once during the call."""
    tracemalloc.start()
    try:
        return function(*args), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

"""A look at the IR between the passes."""

from contextlib import ExitStack, contextmanager
from unittest import mock

from plait.ir import Stage
from plait.ir.machine import Partitioned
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

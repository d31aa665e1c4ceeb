"""Random kernels give the interpreter's bits, or Python's answer, on a GPU. `FUZZ_KERNELS` is for each family."""

import os

import pytest

from tests.gpu.fuzzing import ALL_FAMILIES, OnGpu, faults

pytestmark = pytest.mark.slow

KERNELS = int(os.environ.get("FUZZ_KERNELS", "8"))
FIRST = int(os.environ.get("FUZZ_SEED", "0")) << 32


def seeds_of(family):
    """A gradient takes ten times as long to compile."""
    return range(FIRST, FIRST + (-(-KERNELS // 8) if family == "gradients" else KERNELS))


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_on_the_emulator(family):
    assert next(faults(family, seeds_of(family), OnGpu(is_real=False)), None) is None


@pytest.mark.gpu
@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_on_hardware(hardware, family):
    assert next(faults(family, seeds_of(family), OnGpu(is_real=True)), None) is None

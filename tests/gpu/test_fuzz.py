"""Random kernels on random dense layouts give the interpreter's bits on a GPU. `FUZZ_KERNELS` is for each family."""

import os

import pytest

from tests.fuzz.kernels import FAMILIES
from tests.gpu.fuzzing import OnGpu, faults

pytestmark = pytest.mark.slow

KERNELS = int(os.environ.get("FUZZ_KERNELS", "8"))
FIRST = int(os.environ.get("FUZZ_SEED", "0")) << 32


@pytest.mark.parametrize("family", FAMILIES)
def test_on_the_emulator(family):
    assert next(faults(family, range(FIRST, FIRST + KERNELS), OnGpu(is_real=False)), None) is None


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
def test_on_hardware(hardware, family):
    assert next(faults(family, range(FIRST, FIRST + KERNELS), OnGpu(is_real=True)), None) is None

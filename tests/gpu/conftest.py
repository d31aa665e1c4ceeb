"""The fixtures that give a test a GPU."""

import pytest

from tests.gpu.driver import emulated, why_no_hardware


@pytest.fixture(params=["emulated", pytest.param("hardware", marks=pytest.mark.gpu)])
def gpu(request):
    """The name of a device. The test runs once with the driver replaced, and once on a real GPU if there is one."""
    request.getfixturevalue("driver" if request.param == "emulated" else "hardware")
    return "cuda"


@pytest.fixture
def driver():
    """The stand-in for the driver, which is in use throughout the test."""
    with emulated() as stand_in:
        yield stand_in


@pytest.fixture
def hardware():
    """The name of a real GPU. A test that asks for this alone must be marked `gpu`."""
    if reason := why_no_hardware():
        pytest.skip(reason)
    return "cuda"

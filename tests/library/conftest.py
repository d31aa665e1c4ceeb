import pytest

import plait as pt


@pytest.fixture
def set_threads():
    """`pt.set_threads`, undone after the test."""
    before = pt.get_threads()
    yield pt.set_threads
    pt.set_threads(before)

"""Fixtures for every test package."""

import importlib.util
import itertools
import tempfile
import textwrap
import types

import pytest

_numbers = itertools.count()


def pytest_configure(config):
    """Give the whole run, with the processes that it starts, a disk cache of its own."""
    folder, environment = tempfile.TemporaryDirectory(prefix="plait-cache-"), pytest.MonkeyPatch()
    environment.setenv("PLAIT_CACHE", folder.name)
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(environment.undo)


@pytest.fixture(params=["interpreter", "native"])
def target(request, monkeypatch):
    """Run the test once on the reference interpreter and once as machine code."""
    monkeypatch.setenv("PLAIT_TARGET", request.param)
    return request.param


@pytest.fixture
def interpreter(monkeypatch):
    """Run the test on the reference interpreter alone."""
    monkeypatch.setenv("PLAIT_TARGET", "interpreter")


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Makes a module of source text, as `sim.py` in the working directory. Line 1 imports np, math and pt."""

    def load(text: str) -> types.ModuleType:
        folder = tmp_path / str(next(_numbers))
        folder.mkdir()
        monkeypatch.chdir(folder)
        path = folder / "sim.py"
        path.write_text("import math, numpy as np, plait as pt\n" + textwrap.dedent(text).lstrip("\n"), "utf-8")
        spec = importlib.util.spec_from_file_location("sim", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return load
